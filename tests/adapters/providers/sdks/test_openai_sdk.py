import base64

import openai
import pytest

from tests.adapters.mocks.media import JPEG, PNG, WAV, b64
from tests.adapters.mocks.server import KEY
from tests.adapters.providers.sdks.compare import FAULTS, SCHEMA, assert_same
from tests.adapters.providers.vendors import run_one

pytestmark = pytest.mark.parametrize("name", ["openai"])


@pytest.fixture
def sdk(mock):
    with openai.OpenAI(api_key=KEY, base_url=mock.url, max_retries=0) as client:
        yield client


async def test_text(vendor, mock, sdk):
    reply = sdk.chat.completions.create(
        model="draw-1",
        messages=[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name it."}],
        max_completion_tokens=50,
        temperature=0.2,
        top_p=0.9,
        stop=["END"],
        response_format={"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}},
    )
    input = {"prompt": "Name it.", "system": "Be brief.", "maxOutputTokens": 50, "temperature": 0.2, "topP": 0.9}
    input |= {"stopSequences": ["END"], "responseFormat": "json", "jsonSchema": SCHEMA}
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), input)
    assert_same(mock)
    assert job.output["text"] == reply.choices[0].message.content
    usage = {"inputTokens": reply.usage.prompt_tokens, "outputTokens": reply.usage.completion_tokens}
    assert (job.output["usage"], job.output["finishReason"]) == (usage, "stop")


async def test_a_response(vendor, mock, sdk):
    parts = [{"type": "input_image", "image_url": f"data:image/png;base64,{b64(PNG)}", "detail": "auto"}]
    parts += [{"type": "input_text", "text": "Which?"}]
    reply = sdk.responses.create(
        model="draw-1",
        input=[{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}],
        text={"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA, "strict": False}},
        reasoning={"effort": "low"},
        max_output_tokens=50,
        store=False,
    )
    input = {"prompt": "Which?", "system": "Be brief.", "reasoningEffort": "low"}
    model = vendor.model(mock.url, "image-to-text", api="responses", defaults={"max_completion_tokens": 50})
    job, _ = await run_one(model, input | {"responseFormat": "json", "jsonSchema": SCHEMA}, source=[PNG])
    assert_same(mock)
    assert (job.output["text"], job.output["usage"]["inputTokens"]) == (reply.output_text, reply.usage.input_tokens)


async def test_a_response_in_the_background(vendor, mock, sdk):
    fields = {"input": [{"role": "user", "content": "Hi"}], "max_output_tokens": 2048, "temperature": 0.7}
    started = sdk.responses.create(model="draw-1", background=True, store=True, stream=False, **fields)
    reply = sdk.responses.retrieve(started.id)
    job, _ = await run_one(vendor.model(mock.url, "text-generation", background=True), {"prompt": "Hi"})
    assert_same(mock)
    assert_same(mock, "poll")
    assert job.output["text"] == reply.output_text


async def test_vision(vendor, mock, sdk):
    urls = [f"data:image/png;base64,{b64(PNG)}", f"data:image/jpeg;base64,{b64(JPEG)}"]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    parts += [{"type": "text", "text": "Which?\n\nAnswer in at most 40 characters."}]
    sdk.chat.completions.create(model="draw-1", messages=[{"role": "user", "content": parts}])
    model = vendor.model(mock.url, "image-to-text")
    job, _ = await run_one(model, {"prompt": "Which?", "maxLength": 40}, source=[PNG, JPEG])
    assert_same(mock)
    assert job.output["text"] == "A fox."


async def test_image(vendor, mock, sdk):
    reply = sdk.images.generate(model="draw-1", prompt="a fox", size="1024x1024", n=1, output_format="png")
    input = {"prompt": "a fox", "size": "1024x1024", "n": 1, "outputFormat": "png", "seed": 3}
    _, images = await run_one(vendor.model(mock.url), input)
    assert_same(mock)
    assert images == [base64.b64decode(reply.data[0].b64_json)]


@pytest.mark.parametrize("count", [1, 2])
async def test_edit(vendor, mock, sdk, count):
    files = [("source.png", PNG, "image/png"), ("source.jpg", JPEG, "image/jpeg")]
    sdk.images.edit(model="draw-1", prompt="bluer", image=files[0] if count == 1 else files, n=1)
    model = vendor.model(mock.url, "image-to-image")
    _, images = await run_one(model, {"prompt": "bluer", "n": 1}, source=[PNG, JPEG][:count])
    assert_same(mock)
    assert images == [PNG]


async def test_speech(vendor, mock, sdk):
    reply = sdk.audio.speech.create(model="draw-1", input="Hello", voice="ash", speed=1.5)
    job, sounds = await run_one(vendor.model(mock.url, "text-to-speech", voice="ash"), {"text": "Hello", "speed": 1.5})
    assert_same(mock)
    assert (sounds, job.output["audioDurationMs"]) == ([reply.content], 100)


async def test_transcription(vendor, mock, sdk):
    reply = sdk.audio.transcriptions.create(
        model="whisper-1",
        file=("source.wav", WAV, "audio/wav"),
        language="pt",
        prompt="Fox Tea",
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    model = vendor.model(mock.url, "automatic-speech-recognition", "whisper-1")
    job, _ = await run_one(model, {"language": "pt-BR", "prompt": "Fox Tea", "timestamps": "word"}, source=[WAV])
    assert_same(mock)
    words = [{"startSecond": word.start, "endSecond": word.end, "text": word.word} for word in reply.words]
    assert (job.output["text"], job.output["words"], job.output["audioDurationMs"]) == (reply.text, words, 1000)
    assert job.output["segments"] == [{"startSecond": 0, "endSecond": reply.segments[0].end, "text": "Fox tea."}]


async def test_a_transcriber_without_times(vendor, mock, sdk):
    file = ("source.wav", WAV, "audio/wav")
    sdk.audio.transcriptions.create(model="gpt-transcribe", file=file, languages=["en"], response_format="json")
    model = vendor.model(mock.url, "automatic-speech-recognition", "gpt-transcribe")
    job, _ = await run_one(model, {"language": "en"}, source=[WAV])
    assert_same(mock)
    assert (job.output["text"], "segments" in job.output) == ("Fox tea.", False)


def test_errors(mock, sdk):
    for reply in (getattr(mock, fault) for fault in (*FAULTS, "refused")):
        mock.next("order", reply)
        with pytest.raises(openai.APIStatusError) as caught:
            sdk.images.generate(model="draw-1", prompt="a fox")
        assert (caught.value.status_code, caught.value.code) == (reply.status, reply.body["error"]["code"])
