import base64

import pytest
from google import genai

from tests.adapters.mocks.blocking import NAMED
from tests.adapters.mocks.media import JPEG, MP4, PCM, PNG, WAV, b64
from tests.adapters.mocks.server import KEY
from tests.adapters.providers.sdks.compare import FAULTS, SCHEMA
from tests.adapters.providers.vendors import run_one

pytestmark = pytest.mark.parametrize("name", ["gemini"])


def gemini_body(request):
    """Google's JSON takes a field in either case and base64 in either alphabet, and the SDK mixes them."""

    def plain(value, key=""):
        if isinstance(value, dict):
            return {name.replace("_", "").lower(): plain(item, name) for name, item in value.items() if item != {}}
        if isinstance(value, list):
            return [plain(item) for item in value]
        return base64.urlsafe_b64decode(value) if key == "data" else value

    body = plain(request.json)
    body.get("systeminstruction", {}).pop("role", None)
    return request.path, request.query, request.headers["x-goog-api-key"], body


@pytest.fixture
def generate(mock):
    options = {"base_url": mock.origin, "api_version": "v1beta"}
    with genai.Client(api_key=KEY, vertexai=False, http_options=options) as client:

        def generate(text, *pictures, **config):
            parts = [genai.types.Part.from_bytes(data=data, mime_type=mime) for data, mime in pictures]
            return client.models.generate_content(model="draw-1", contents=[text, *parts], config=config)

        yield generate


def assert_same(mock):
    theirs, ours = map(gemini_body, mock.seen("order"))
    assert ours == theirs


async def test_text(vendor, mock, generate):
    config = {"max_output_tokens": 50, "temperature": 0.2, "top_p": 0.9, "top_k": 5, "stop_sequences": ["END"]}
    json_mode = {"response_mime_type": "application/json", "response_json_schema": SCHEMA}
    reply = generate("Name it.", system_instruction="Be brief.", **config, **json_mode)
    input = {"prompt": "Name it.", "system": "Be brief.", "responseFormat": "json", "jsonSchema": SCHEMA, **config}
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), input)
    assert_same(mock)
    assert job.output["text"] == reply.text == NAMED
    assert job.output["usage"] == {"inputTokens": 7, "outputTokens": reply.usage_metadata.total_token_count - 7}


async def test_vision(vendor, mock, generate):
    generate("Which?", (PNG, "image/png"), (JPEG, "image/jpeg"), response_mime_type="application/json")
    model = vendor.model(mock.url, "image-to-text")
    job, _ = await run_one(model, {"prompt": "Which?", "responseFormat": "json"}, source=[PNG, JPEG])
    assert_same(mock)
    assert job.output["text"] == NAMED


async def test_image(vendor, mock, generate):
    reply = generate("a fox", response_modalities=["IMAGE"], image_config={"image_size": "1920x1088"}, seed=3)
    _, images = await run_one(vendor.model(mock.url), {"prompt": "a fox", "size": "1920x1088", "seed": 3})
    assert_same(mock)
    assert images == [reply.parts[-1].inline_data.data] == [PNG]


async def test_edit(vendor, mock, generate):
    generate("bluer", (JPEG, "image/jpeg"), response_modalities=["IMAGE"])
    _, images = await run_one(vendor.model(mock.url, "image-to-image"), {"prompt": "bluer"}, source=[JPEG])
    assert_same(mock)
    assert images == [PNG]


async def test_speech(vendor, mock, generate):
    speech = {"voice_config": {"prebuilt_voice_config": {"voice_name": "Puck"}}}
    reply = generate("Hello", response_modalities=["AUDIO"], speech_config=speech)
    job, sounds = await run_one(vendor.model(mock.url, "text-to-speech", voice="Puck"), {"text": "Hello"})
    assert_same(mock)
    assert (reply.parts[0].inline_data.data, sounds, job.output["audioDurationMs"]) == (PCM, [WAV], 100)


async def test_a_stored_voice(vendor, mock, generate):
    generate("Hello", response_modalities=["AUDIO"], speech_config={"voice_config": {"voice": "voice_a1"}})
    await run_one(vendor.model(mock.url, "text-to-speech"), {"text": "Hello", "voice": "voice_a1"})
    assert_same(mock)


@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_video(vendor, mock):
    options = {"base_url": mock.origin, "api_version": "v1beta"}
    with genai.Client(api_key=KEY, vertexai=False, http_options=options) as client:
        started = client.interactions.create(
            model="draw-1",
            input=[{"type": "image", "data": b64(PNG), "mime_type": "image/png"}, {"type": "text", "text": "Run."}],
            response_format={"type": "video", "delivery": "uri", "aspect_ratio": "9:16", "duration": "6s"},
            generation_config={"video_config": {"task": "image_to_video"}},
            background=True,
        )
        clip = client.interactions.get(started.id).output_video
    input = {"prompt": "Run.", "aspectRatio": "9:16", "durationSeconds": 6}
    _, clips = await run_one(vendor.model(mock.url, "image-to-video"), input, startFrame=[PNG])
    assert_same(mock)
    assert (clips, mock.seen("download")[0].path in clip.uri) == ([MP4], True)
    assert len({request.path for request in mock.seen("poll")}) == 1


def test_errors(mock, generate):
    for reply in (getattr(mock, fault) for fault in FAULTS):
        mock.next("order", reply)
        with pytest.raises(genai.errors.ClientError) as caught:
            generate("a fox")
        assert (caught.value.code, caught.value.status) == (reply.status, reply.body["error"]["status"])
    mock.next("order", mock.refused)
    assert generate("a fox").candidates[0].finish_reason is genai.types.FinishReason.IMAGE_SAFETY
