"""What passes as a finished result, and what a reply says of its cost."""

import tracemalloc

import httpx
import pytest
from pydantic import BaseModel

from orchestral_adapters.openai import openai_model
from orchestral_core import DispatchResult, JobSpec, meta, model
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.moves import Production
from tests.adapters.mocks.blocking import NAMED, candidate, completion, inline, message, openai_error, response
from tests.adapters.mocks.media import JPEG, PCM, PNG, WAV, b64, noise, recording
from tests.adapters.mocks.queues import fal_outcome
from tests.adapters.mocks.server import KEY, Reply
from tests.adapters.providers.sdks.compare import SCHEMA
from tests.adapters.providers.vendors import ledger, run_one, runtime_of

GO = {"prompt": "go"}
AS_JSON = GO | {"responseFormat": "json", "jsonSchema": SCHEMA}
openai, gemini, elevenlabs, fal = (
    pytest.mark.parametrize("name", [name]) for name in ("openai", "gemini", "elevenlabs", "fal")
)
SOUNDS = {"wav": "pcm_s16le", "mp3": "libmp3lame", "ogg": "libopus", "mp4": "aac", "webm": "libopus"}
SOUNDS |= {"flac": "flac", "adts": "aac", "aiff": "pcm_s16be"}


async def outcome(data, capability="text-to-image", stored=False):
    @model("acme:own", capability)
    async def own(input, ctx):
        return await ctx.media.put(data) if stored else data

    job, _ = await run_one(own, GO)
    return job.error.code if job.error else job.status


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP", "AVIF", *SOUNDS])
async def test_media_that_ends_early_is_no_result_and_trailing_bytes_pass(format, stored):
    data = recording(format, SOUNDS[format]) if format in SOUNDS else noise(format)
    capability = "text-to-audio" if format in SOUNDS else "text-to-image"
    files = [data, data + b"\0tail" * 9, data[:12], data[: len(data) // 2], data[: len(data) * 7 // 8]]
    assert [await outcome(file, capability, stored) for file in files] == ["done"] * 3 + ["PROVIDER_RESULT_CUT"] * 2


async def test_a_signature_before_other_bytes_passes():
    for data in (PNG[:8] + b"a red fox at dawn" * 9, PNG[:8] + bytes(64), JPEG[:3] + b"\xe0fox", b"GIF89a fox"):
        assert await outcome(data) == "done"


@openai
@pytest.mark.parametrize("length", [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\0\xf0\xff\x7f"])
async def test_streamed_sound_is_measured_from_its_data(vendor, mock, length):
    mock.next("order", Reply(WAV[:4] + length + WAV[8:40] + length + PCM))
    job, _ = await run_one(vendor.model(mock.url, "text-to-speech"), {"text": "Hi"})
    assert job.output["audioDurationMs"] == 100


@gemini
@pytest.mark.parametrize("finish", ["OTHER", "MAX_TOKENS"])
async def test_speech_that_ends_early_is_billed_and_kept_but_not_reused(vendor, mock, finish):
    mock.next("order", candidate(inline(PCM, "audio/L16;rate=24000"), finish=finish))
    spec = JobSpec(pattern_id="text-to-speech", input={"text": "Hi"})
    async with runtime_of(vendor.model(mock.url, "text-to-speech"), policy={"prices": {"gemini": 0.5}}) as runtime:
        job = await runtime.submit_job(spec)
        assert (job.error.code, await ledger(runtime, job)) == ("PROVIDER_RESULT_CUT", [("billed", 0.5)])
        assert await runtime.media.read(job.error.details["assetId"]) == WAV
        assert (await runtime.submit_job(spec)).status == "done"


@openai
async def test_json_that_is_off_its_schema_is_no_result_but_is_kept(vendor, mock):
    mock.next("order", completion('{"name": 3}'))
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), AS_JSON)
    assert (job.error.code, job.error.details["rawOutput"]) == ("REPLY_UNUSABLE", '{"name": 3}')
    assert "name must be of type string" in job.error.message


@openai
async def test_a_description_that_ran_out_of_tokens_is_no_result(vendor, mock):
    mock.next("order", completion("A fo", "length"))
    job, _ = await run_one(vendor.model(mock.url, "image-to-text"), {}, source=[PNG])
    assert (job.error.code, job.error.details["rawOutput"]) == ("PROVIDER_RESULT_CUT", "A fo")


@openai
async def test_a_server_without_json_schemas_is_told_the_schema_in_words(vendor, mock):
    mock.next("order", openai_error(400, None, "This response_format type is unavailable now"))
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), AS_JSON | {"system": "Be brief."})
    body = mock.requests[1].json
    assert (job.output["text"], body["response_format"], len(body["messages"])) == (NAMED, {"type": "json_object"}, 2)
    assert body["messages"][0]["content"].startswith("Be brief.") and '"required"' in body["messages"][0]["content"]


@openai
async def test_a_model_without_stop_sequences_has_its_text_cut_here(vendor, mock):
    mock.next("order", openai_error(400, None, "Unsupported parameter: 'stop'.", "stop"), completion("One. END Two."))
    job, _ = await run_one(vendor.model(mock.url, "text-generation"), GO | {"stopSequences": ["END"]})
    assert (job.output["text"], "stop" in mock.requests[1].json) == ("One. ", False)


async def test_openai_itself_gets_responses_unless_an_option_needs_chat_completions():
    sent = []

    def service(request):
        sent.append((request.url.path, b'"store":false' in request.content))
        return httpx.Response(200, json=(response(message("Hi")) if sent[-1][1] else completion("Hi")).body)

    async with httpx.AsyncClient(transport=httpx.MockTransport(service)) as client:
        for input in (GO, GO | {"seed": 1}):
            job, _ = await run_one(openai_model("m", "text-generation", api_key=KEY, client=client), input)
            assert job.output["text"] == "Hi"
    assert sent == [("/v1/responses", True), ("/v1/chat/completions", False)]


@openai
@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (response(status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "PROVIDER_RESULT_CUT"),
        (response(status="incomplete", incomplete_details={"reason": "content_filter"}), "PROVIDER_REFUSED"),
        (response(message("", content=[{"type": "refusal", "refusal": "No."}])), "PROVIDER_REFUSED"),
        (response(status="failed", error={"code": "server_error", "message": "Oops."}), "PROVIDER_FAILED"),
        (response(message("Let me see.", phase="commentary")), "PROVIDER_RESULT_EMPTY"),
    ],
)
async def test_each_end_of_a_response_is_classed(vendor, mock, reply, code):
    mock.next("order", reply)
    assert (await run_one(vendor.model(mock.url, "text-generation", api="responses"), GO))[0].error.code == code


@pytest.mark.parametrize(
    ("name", "capability", "options"),
    [("openai", "text-generation", {"background": True}), ("gemini", "text-to-video", {})],
)
async def test_a_background_call_is_fetched_again_and_not_ordered_again(vendor, mock, capability, options):
    mock.next("poll", Reply(b"", 403))
    mock.next("file", Reply({"state": "PROCESSING"}))
    async with runtime_of(vendor.model(mock.url, capability, **options)) as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id=capability, input=GO))
        assert (job.status, (await runtime.resume_job(job.id)).status) == ("error", "done")
    assert (len(mock.seen("order")), len(mock.seen("file"))) == (1, 0 if options else 2)


@gemini
@pytest.mark.parametrize(("said", "code"), [("Blocked for safety.", "PROVIDER_REFUSED"), ("Oops.", "PROVIDER_FAILED")])
async def test_a_failed_interaction_is_classed(vendor, mock, said, code):
    mock.next("poll", Reply({"status": "failed", "errors": [{"code": "x", "message": said}]}))
    assert (await run_one(vendor.model(mock.url, "text-to-video"), GO))[0].error.code == code


@gemini
async def test_gemini_gets_no_default_temperature_and_a_ratio_only_if_it_refuses_pixels(vendor, mock, caplog):
    await run_one(vendor.model(mock.url, "text-generation"), GO)
    mock.next("order", mock.invalid_input)
    await run_one(vendor.model(mock.url), GO | {"size": "1920x1088"})
    written, _, drawn = (request.json["generationConfig"] for request in mock.requests)
    assert ("temperature" in written, drawn["imageConfig"]) == (False, {"aspectRatio": "16:9"})
    assert "nearest aspect ratio" in caplog.text


@pytest.mark.parametrize(
    ("name", "capability", "model_id", "input"),
    [
        ("openai", "automatic-speech-recognition", "gpt-transcribe", {"timestamps": "word"}),
        ("elevenlabs", "automatic-speech-recognition", "scribe_v2", {"prompt": "It is a long talk about green tea."}),
        ("elevenlabs", "text-to-audio", "effects", GO | {"durationSeconds": 31}),
        ("elevenlabs", "text-to-audio", "music_v1", GO | {"mode": "sfx"}),
        ("elevenlabs", "text-to-audio", "music_v1", GO | {"n": 2}),
        ("gemini", "text-to-video", "omni", GO | {"aspectRatio": "1:1"}),
    ],
)
async def test_a_model_that_cannot_give_what_was_asked_is_not_paid(vendor, mock, capability, model_id, input):
    slots = {"source": [WAV]} if capability.startswith("automatic") else {}
    job, _ = await run_one(vendor.model(mock.url, capability, model_id), input, **slots)
    assert (job.error.details["reason"], mock.requests) == ("unsupported", [])


@openai
async def test_a_transcript_survives_times_that_make_no_sense(vendor, mock):
    segments = [{"start": 0, "end": 1, "text": "a" * 5000}, {"start": "soon", "text": "b"}, 7]
    mock.next("order", Reply({"text": "Tea \ud83e", "segments": segments, "duration": "long"}))
    job, _ = await run_one(vendor.model(mock.url, "automatic-speech-recognition"), {}, source=[WAV])
    assert (job.output["text"], len(job.output["segments"])) == ("Tea \ufffd", 1)


@elevenlabs
async def test_telephone_audio_gets_a_header(vendor, mock):
    job, (sound,) = await run_one(vendor.model(mock.url, defaults={"output_format": "ulaw_8000"}), {"text": "Hi"})
    assert (sound[20:22], sound[44:], job.output["audioDurationMs"]) == (b"\7\0", PCM, 600)


@pytest.mark.parametrize("name", ["openai", "gemini"])
async def test_a_picture_that_waits_for_the_media_store_is_not_also_held_as_text(name, vendor, mock):
    picture, held = PNG + bytes(3_000_000), []

    class MeasuringStore(InMemoryMediaStore):
        async def put(self, source):
            snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/orchestral_adapters/*")])
            held.append(sum(trace.size for trace in snapshot.traces) / len(picture))
            return await super().put(source)

    replies = {
        "openai": Reply({"data": [{"b64_json": b64(picture)}]}),
        "gemini": candidate(inline(picture, "image/png")),
    }
    mock.next("order", replies[name])
    tracemalloc.start()
    try:
        async with runtime_of(vendor.model(mock.url), media=MeasuringStore()) as runtime:
            assert (await runtime.submit_job(vendor.spec)).status == "done"
    finally:
        tracemalloc.stop()
    assert held == [pytest.approx(1 + 4 / 3, abs=0.2)]  # the picture, and the raw reply in case it proves unusable


@openai
async def test_a_broken_picture_spares_the_others_and_is_reported(vendor, mock, caplog):
    pictures = [{"b64_json": b64(data)} for data in (PNG[:-20], JPEG, b"<html>")]
    mock.next("order", Reply({"data": pictures, "usage": {"input_tokens": 5, "output_tokens": 900}}))
    job, results = await run_one(vendor.model(mock.url), GO | {"n": 4})
    assert (results, job.output["missingAssets"], "3 of 4 results" in caplog.text) == ([JPEG], 3, True)
    assert job.output["usage"] == {"inputTokens": 5, "outputTokens": 900}


@openai
@pytest.mark.parametrize(
    ("usage", "header", "cost"),
    [
        ({"cost": 0.002}, None, 0.002),
        ({"cost": 0.0001, "is_byok": True}, None, None),
        ({"cost_in_usd_ticks": 30_000_000}, None, 0.003),
        ({}, "4e-05", 0.00004),
        ({}, "0", None),
        ({"cost": "free"}, "None", None),
    ],
)
@pytest.mark.parametrize("text", ["Hi", ""])
async def test_a_stated_cost_reaches_the_ledger_and_an_unknown_one_stays_so(vendor, mock, usage, header, cost, text):
    headers = {"x-litellm-response-cost": header} if header else {}
    mock.next("order", Reply(completion(text).body | {"usage": usage}, headers=headers))
    async with runtime_of(vendor.model(mock.url, "text-generation")) as runtime:
        job = await runtime.submit_job(JobSpec(pattern_id="text-generation", input=GO))
        assert await ledger(runtime, job) == [("billed", cost)]


@fal
@pytest.mark.parametrize(
    ("flags", "units", "price_reply", "entry", "missing"),
    [
        ([False, False], "2", None, ("billed", 0.05), None),
        ([False, False], "2", Reply(b"", 403), ("billed", 0.04), None),
        ([True, False], "2", None, ("billed", 0.05), 1),
        ([True, True], "2", None, ("failed", 0.05), None),
        ([True, True], "", None, ("failed", 0.04), None),
    ],
)
async def test_fals_units_are_priced_and_filtered_pictures_count(
    vendor, mock, flags, units, price_reply, entry, missing
):
    result = {"images": [{"url": mock.link(name)} for name in ("out.png", "out.jpg")], "has_nsfw_concepts": flags}
    mock.always("result", Reply(result, headers={"x-fal-billable-units": units}))
    mock.always("price", price_reply)
    async with runtime_of(vendor.model(mock.url), policy={"prices": {"fal": 0.04}}) as runtime:
        for prompt in "ab":
            job = await runtime.submit_job(JobSpec(pattern_id="text-to-image", input={"prompt": prompt}))
            assert (await ledger(runtime, job), (job.output or {}).get("missingAssets")) == ([entry], missing)
    assert len(mock.seen("price")) == bool(units)


@fal
async def test_a_rejection_of_no_units_is_free(vendor, mock):
    mock.next("result", Reply(fal_outcome(422, "Bad.").body, 422, {"x-fal-billable-units": "0"}))
    async with runtime_of(vendor.model(mock.url)) as runtime:
        assert await ledger(runtime, await runtime.submit_job(vendor.spec)) == [("failed", 0)]


@openai
async def test_a_meta_asks_again_for_json_that_the_adapter_rejects(vendor, mock):
    class Named(BaseModel):
        name: str

    @meta("meta_namer")
    async def namer(input: Named, ctx) -> Named:
        return await Production(ctx).plan("name", Named, system="Name it.", prompt=input.name)

    mock.next("order", completion('{"name": 3}'))
    async with runtime_of(vendor.model(mock.url, "text-generation"), patterns=[namer]) as runtime:
        assert (await runtime.run(namer, {"name": "a fox"})).name == "A fox."
    assert "name must be of type string" in mock.requests[1].json["messages"][-1]["content"]


@pytest.mark.parametrize("wrap", [dict, lambda output: DispatchResult(output)], ids=["dict", "result"])
async def test_media_that_an_adapter_stored_itself_is_checked_too(wrap):
    @model("acme:draw", "text-to-image")
    async def draw(input, ctx):
        asset = await ctx.media.put(PNG[:-14])
        return wrap({"assets": [{"assetId": asset.asset_id, "modality": "image"}]})

    assert (await run_one(draw, {"prompt": "a fox"}))[0].error.code == "PROVIDER_RESULT_CUT"
