"""What is particular to the providers that answer at once, and the hints that providers give for waiting."""

import asyncio
import io
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
from PIL import Image

from orchestral_core import DispatchContext, JobSpec, ProviderError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.atomics import TextToImageInput
from tests.adapters.mocks.blocking import candidate, completion, gemini_error, inline, openai_error
from tests.adapters.mocks.media import JPEG, PCM, PNG, WAV, b64, picture
from tests.adapters.mocks.queues import problem
from tests.adapters.mocks.server import KEY, LoseReply, Reply
from tests.adapters.providers.vendors import run_one, runtime_of, second_model

GO = {"prompt": "go"}
openai, gemini, elevenlabs = (pytest.mark.parametrize("name", [name]) for name in ("openai", "gemini", "elevenlabs"))


async def draw_directly(model):
    try:
        return await model.call(TextToImageInput(**GO), DispatchContext(media=InMemoryMediaStore()))
    finally:
        await model.aclose()


@pytest.mark.parametrize(
    ("name", "reply", "seconds"),
    [
        ("openai", Reply(b"", 429, {"Retry-After": "7"}), 7),
        ("openai", Reply(b"", 429, {"Retry-After": "7", "retry-after-ms": "1500"}), 1.5),
        ("openai", Reply(b"", 503, {"Retry-After": formatdate(0, usegmt=True)}), 0),
        ("openai", Reply(b"", 429, {"Retry-After": "nan"}), None),
        ("openai", Reply({"error": {"message": "Slow down"}}, 429, cut=True), None),
        ("gemini", gemini_error(429, "RESOURCE_EXHAUSTED", "Slow down.", {"retryDelay": "17s"}), 17),
        ("gemini", Reply([gemini_error(429, "RESOURCE_EXHAUSTED", "Slow.", {"retryDelay": "2.5s"}).body], 429), 2.5),
        ("replicate", problem(429, "", "Request was throttled. Your rate limit resets in ~30s."), 30),
    ],
)
async def test_the_wait_that_a_provider_asks_for_is_passed_on(vendor, mock, reply, seconds):
    mock.next("order", reply)
    with pytest.raises(ProviderError) as caught:
        await draw_directly(vendor.model(mock.url))
    assert (caught.value.kind, caught.value.retry_after, len(mock.sent)) == ("transient", seconds, 1)


@openai
@pytest.mark.parametrize(
    "headers", [{"Retry-After": formatdate(time.time() + 86_400, usegmt=True)}, {"x-should-retry": "false"}]
)
async def test_a_provider_that_says_a_retry_is_of_no_use_is_passed_over_at_once(vendor, mock, headers):
    mock.always("order", Reply(b"", 429, headers))
    async with runtime_of(vendor.model(mock.url), second_model("text-to-image", PNG)[0]) as runtime:
        job = await runtime.submit_job(vendor.spec)
    assert (job.output["model"], len(mock.requests)) == ("other:second", 1)


@openai
async def test_an_older_server_gets_the_token_limit_under_its_older_name(vendor, mock):
    model, input = vendor.model(mock.url, "text-generation"), GO | {"maxOutputTokens": 9}
    mock.next("order", openai_error(400, None, "Unrecognized request argument supplied: max_completion_tokens"))
    assert (await run_one(model, input))[0].status == "done"
    mock.next("order", openai_error(400, None, "max_completion_tokens is too large"))
    assert (await run_one(model, input))[0].error.code == "PROVIDER_INVALID_INPUT"
    assert [request.json.get("max_tokens") for request in mock.requests] == [None, 9, None]


@openai
async def test_a_transcriber_that_gives_no_times_still_gives_its_text(vendor, mock):
    mock.next("order", openai_error(400, "unsupported_value", "Use json with this model.", "response_format"))
    job, _ = await run_one(vendor.model(mock.url, "automatic-speech-recognition"), {}, source=[WAV])
    assert (job.output["text"], mock.requests[1].form["response_format"]) == ("Fox tea.", ["json"])


@openai
async def test_base64_may_be_a_data_url_and_lack_its_padding(vendor, mock):
    pictures = [PNG, PNG + b"\xff"]
    links = [{"b64_json": f"data:image/png;base64,{b64(each).rstrip('=')}"} for each in pictures]
    mock.next("order", Reply({"data": links}))
    assert (await run_one(vendor.model(mock.url), GO))[1] == pictures


@pytest.mark.parametrize(
    ("name", "reply"),
    [("elevenlabs", Reply(WAV, 200, {"Content-Type": "audio/wav"})), ("gemini", candidate(inline(PCM, "audio/wav")))],
)
async def test_speech_in_an_unexpected_wrapping_is_kept(vendor, mock, reply):
    mock.next("order", reply)
    assert (await run_one(vendor.model(mock.url, "text-to-speech"), {"text": "Hi"}))[1] == [WAV]


@openai
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply({"error": "model 'llama9' not found, try pulling it first"}, 400), "unknown_model"),
        (Reply({"object": "error", "message": "The model `x` does not exist."}, 400), "unknown_model"),
        (openai_error(400, None, "x/y is not a valid model ID"), "unknown_model"),
        (openai_error(404, "model_not_found", "No access."), "unknown_model"),
        (openai_error(400, "billing_hard_limit_reached", "Limit reached."), "no_credit"),
        (openai_error(400, "moderation_blocked", "Blocked."), "refused"),
        (openai_error(400, None, "This model's maximum context length is 8192 tokens."), "invalid_input"),
        (openai_error(429, "429", "litellm.RateLimitError: You exceeded your current quota."), "no_credit"),
        (openai_error(400, "400", "litellm.ContentPolicyViolationError: No."), "refused"),
        (Reply({"error": ["odd"]}, 413), "invalid_input"),
        (Reply({"data": [], "error": {"code": "content_filter", "message": "Blocked."}}), "refused"),
    ],
)
async def test_compatible_servers_word_their_errors_loosely(vendor, mock, reply, reason):
    mock.next("order", reply)
    assert (await run_one(vendor.model(mock.url), GO))[0].error.details["reason"] == reason


@openai
async def test_optional_fields_are_sent_only_when_set(vendor, mock):
    await run_one(vendor.model(mock.url), GO)
    await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[PNG])
    await run_one(vendor.model(mock.url, "text-generation"), GO)
    drawn, edited, written = mock.seen("order")
    assert drawn.json == GO | {"model": "draw-1"}
    assert drawn.headers["x-litellm-num-retries"] == "0"
    assert set(edited.form) == {"model", "prompt", "image"}
    assert set(written.json) == {"model", "messages", "max_completion_tokens", "temperature"}


@openai
async def test_options_are_layered_and_cannot_change_the_model(vendor, mock):
    defaults = {"quality": "low", "size": "1x1", "user": "me", "background": None, "style": {"ink": 1}}
    own = {"model": "dearer", "style": {"wash": 2}, "openai": {"n": 2}, "fal": {"steps": 4}}
    input = GO | {"aspectRatio": "9:16", "background": "transparent", "providerOptions": own}
    async with runtime_of(vendor.model(mock.url, defaults=defaults)) as runtime:
        host = {"quality": "high", "n": 3}
        await runtime.submit_job(JobSpec(pattern_id="text-to-image", input=input, provider_options=host))
    expected = {"model": "draw-1", "quality": "high", "size": "864x1536", "user": "me", "n": 2}
    assert mock.seen("order")[0].json == GO | expected | {"style": {"ink": 1, "wash": 2}}


@openai
async def test_references_go_to_the_edit_route(vendor, mock):
    await run_one(vendor.model(mock.url), GO, reference=[JPEG])
    assert mock.seen("order")[0].form["image"] == [("reference.jpg", "image/jpeg", JPEG)]


@openai
async def test_the_white_of_a_mask_becomes_transparent(vendor, mock):
    mask, file = Image.new("1", (8, 8)), io.BytesIO()
    mask.putpixel((0, 0), 1)
    mask.save(file, "BMP")
    model = vendor.model(mock.url, "image-to-image")
    await run_one(model, GO, source=[PNG], mask=[file.getvalue()])
    sent = Image.open(io.BytesIO(mock.seen("order")[0].form["mask"][0].data))
    assert (sent.format, sent.getpixel((0, 0))[3], sent.getpixel((1, 1))[3]) == ("PNG", 0, 255)
    job, _ = await run_one(model, GO, source=[PNG], mask=[PNG[:20]])
    assert (job.error.code, len(mock.requests)) == ("PROVIDER_INVALID_INPUT", 1)


@openai
async def test_only_the_default_temperature_is_dropped_for_a_model_that_rejects_it(vendor, mock):
    rejection = openai_error(400, "unsupported_value", "Only the default (1) value is supported.", "temperature")
    model = vendor.model(mock.url, "text-generation")
    mock.next("order", rejection)
    assert (await run_one(model, GO))[0].status == "done"
    mock.next("order", rejection)
    assert (await run_one(model, GO | {"temperature": 0}))[0].error.code == "PROVIDER_INVALID_INPUT"
    assert [request.json.get("temperature") for request in mock.requests] == [0.7, None, 0]


@pytest.mark.parametrize(
    ("name", "reply", "format", "expected"),
    [
        ("openai", completion('```json\n{"a": "```"}\n```'), "json", '{"a": "```"}'),
        ("openai", completion("```\ncode\n```"), "text", "```\ncode\n```"),
        ("openai", completion([{"type": "thinking"}, {"type": "text", "text": "Hi"}]), "text", "Hi"),
        ("openai", completion("Once", "length"), "text", "Once"),
        ("openai", completion("<think>\nHm.\n</think>\n\nHi"), "text", "Hi"),
        ("openai", completion("Hm.\n</think>\nHi"), "text", "Hi"),
        ("openai", completion("Write <think> or </think>."), "text", "Write <think> or </think>."),
        ("openai", completion("<think>Hm", "length"), "text", "PROVIDER_RESULT_CUT"),
        ("openai", completion("Half \ud83e."), "text", "Half \ufffd."),
        ("openai", Reply(b'{"choices": [{"message": {"content": "Caf\xe9\n"}}]}'), "text", "Caf\ufffd\n"),
        ("openai", completion('Here: {"a": 1}. Enjoy!'), "json", '{"a": 1}'),
        ("openai", completion('{"a": NaN}'), "json", "REPLY_UNUSABLE"),
        ("openai", completion("Sorry, see [1]."), "json", "REPLY_UNUSABLE"),
        ("openai", completion('{"a": [1], "b": }'), "json", "REPLY_UNUSABLE"),
        ("gemini", candidate({"text": "\udd8a"}), "text", "\ufffd"),
        ("gemini", candidate(finish="PUP_LIMITED_DISABLED"), "text", "PROVIDER_UNUSABLE"),
        ("openai", completion('{"a": ', "length"), "json", "PROVIDER_RESULT_CUT"),
        ("openai", completion(None), "text", "PROVIDER_RESULT_EMPTY"),
        ("openai", Reply({"choices": []}), "text", "PROVIDER_RESULT_EMPTY"),
        ("openai", Reply({"error": {"code": "model_not_found"}}), "text", "CALL_OUTCOME_UNKNOWN"),
        ("openai", completion(None, refusal="I cannot help."), "text", "PROVIDER_REFUSED"),
        ("openai", completion("Once", "content_filter"), "text", "PROVIDER_REFUSED"),
        ("gemini", candidate({"text": "A "}, {"text": "fox."}), "text", "A fox."),
        ("gemini", candidate(finish="MAX_TOKENS"), "text", "PROVIDER_RESULT_CUT"),
        ("gemini", Reply({"promptFeedback": {"blockReason": "SAFETY"}}), "text", "PROVIDER_REFUSED"),
    ],
)
async def test_what_counts_as_a_text_reply(vendor, mock, reply, format, expected):
    mock.next("order", reply)
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), GO | {"responseFormat": format})
    assert (job.error.code if job.error else job.output["text"]) == expected


@pytest.mark.parametrize(
    ("name", "capability", "input"),
    [
        ("openai", "text-to-image", {"size": "huge"}),
        ("openai", "text-generation", {"responseFormat": "json", "jsonSchema": "object"}),
        ("gemini", "text-generation", {"responseFormat": "json", "jsonSchema": ["a"]}),
    ],
)
async def test_a_malformed_size_or_schema_is_not_sent(vendor, mock, capability, input):
    job, _ = await run_one(vendor.model(mock.url, capability), GO | input)
    assert (job.error.code, mock.sent) == ("PROVIDER_INVALID_INPUT", [])


@openai
async def test_a_filtered_reply_keeps_its_text_in_the_error(vendor, mock):
    mock.next("order", completion("Once", "content_filter"))
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), GO)
    assert job.error.details["rawOutput"] == "Once"


@openai
async def test_json_mode_names_json_and_a_schema_loses_only_its_large_bounds(vendor, mock):
    model = vendor.model(mock.url, "text-generation")
    kept = {"maxLength": {"type": "string", "maxLength": 80, "default": None}}
    schema = {"$schema": "dialect", "properties": kept | {"essay": {"type": "string", "maxLength": 4096}}}
    await run_one(model, GO | {"responseFormat": "json"})
    await run_one(model, GO | {"responseFormat": "json", "jsonSchema": schema})
    loose, strict = (request.json for request in mock.requests)
    assert (loose["response_format"], "JSON" in loose["messages"][0]["content"]) == ({"type": "json_object"}, True)
    assert strict["response_format"]["json_schema"]["schema"] == {"properties": kept | {"essay": {"type": "string"}}}


@openai
async def test_another_server_can_have_its_own_name_and_no_key(vendor, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
    mock.auth = "authorization", None
    job, _ = await run_one(vendor.model(None, api_key=None, provider="home", billed=False), GO)
    assert (job.output["model"], job.output["cost"]) == ("home:draw-1", 0)


@pytest.mark.parametrize(
    ("name", "defaults"), [("openai", {"response_format": "pcm"}), ("elevenlabs", {"output_format": "pcm_24000"})]
)
async def test_headerless_audio_is_made_playable(vendor, mock, defaults):
    assert (await run_one(vendor.model(mock.url, "text-to-speech", defaults=defaults), {"text": "Hi"}))[1] == [WAV]


@openai
async def test_an_error_page_is_not_stored_as_speech(vendor, mock):
    mock.next("order", Reply(b"<html>Sign in to this network</html>"))
    job, _ = await run_one(vendor.model(mock.url, "text-to-speech"), {"text": "Hi"})
    assert job.error.code == "CALL_OUTCOME_UNKNOWN"


@gemini
async def test_a_wav_from_gemini_is_not_wrapped_twice(vendor, mock):
    mock.next("order", candidate(inline(WAV, "audio/L16;codec=pcm;rate=24000")))
    assert (await run_one(vendor.model(mock.url, "text-to-speech"), {"text": "Hi"}))[1] == [WAV]


@gemini
async def test_the_drafts_among_geminis_thoughts_are_left_out(vendor, mock):
    draft = inline(picture(colour="grey"), "image/png") | {"thought": True}
    mock.next("order", candidate(draft, {"text": "Here."}, inline(JPEG, "image/png")))
    assert (await run_one(vendor.model(mock.url, model_id="models/draw-1"), GO))[1] == [JPEG]


@gemini
@pytest.mark.parametrize(("input", "slots"), [(GO | {"n": 2}, {}), (GO, {"mask": [PNG]})])
async def test_gemini_steps_aside_for_what_it_cannot_do(vendor, mock, input, slots):
    job, _ = await run_one(vendor.model(mock.url, "image-to-image"), input, source=[PNG], **slots)
    assert (job.error.details["reason"], mock.requests) == ("unsupported", [])


@elevenlabs
@pytest.mark.parametrize("alignment", [None, {"characters": ["a"]}])
async def test_speech_without_usable_times_is_kept_and_has_no_words(vendor, mock, alignment):
    mock.next("order", Reply({"audio_base64": b64(WAV), "alignment": alignment}))
    job, sounds = await run_one(vendor.model(mock.url), {"text": "Hi"})
    assert (sounds, "words" in job.output) == ([WAV], False)


@elevenlabs
async def test_a_voice_in_the_input_wins_and_cannot_change_the_route(vendor, mock):
    await run_one(vendor.model(mock.url), {"text": "Hi", "voice": "bob"})
    job, _ = await run_one(vendor.model(mock.url), {"text": "Hi", "voice": "../voices/bob"})
    assert [request.path for request in mock.requests] == ["/v1/text-to-speech/bob/with-timestamps"]
    assert job.error.code == "PROVIDER_INVALID_INPUT"


@openai
def test_a_model_serves_one_event_loop_after_another(vendor, mock):
    model = vendor.model(mock.url)
    assert [asyncio.run(draw_directly(model)).output["modality"] for _ in range(2)] == ["image", "image"]


def test_no_vendor_sdk_is_imported():
    script = """
import sys, threading
from orchestral_adapters import elevenlabs, fal, gemini, openai, replicate
print(sorted({"openai", "fal_client", "replicate", "google", "elevenlabs", "PIL"} & sys.modules.keys() - before))
print(threading.active_count())
"""
    script = "import sys; before = set(sys.modules)" + script
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["[]", "1"]


@pytest.mark.parametrize("name", ["replicate"])
@pytest.mark.parametrize("model_id", ["acme/draw:v2", "deployments/acme/live"])
async def test_a_lost_prediction_is_told_from_those_of_other_versions(vendor, mock, model_id):
    await run_one(vendor.model(mock.url, model_id="acme/draw:v1"), vendor.spec.input)
    mock.next("order", LoseReply())
    assert (await run_one(vendor.model(mock.url, model_id=model_id), vendor.spec.input))[0].status == "done"
    assert "job-2" in mock.seen("poll")[-1].path
