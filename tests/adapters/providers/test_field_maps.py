"""From a pattern's input to a marketplace model's fields, and from its output back."""

import pytest

from orchestral_core import InputError
from tests.adapters.mocks.media import JPEG, MP4, PNG, WAV, b64
from tests.adapters.mocks.queues import fal_outcome, prediction
from tests.adapters.mocks.server import Reply
from tests.adapters.providers.vendors import QUEUES, ledger, run_one, runtime_of

PNG_URL, JPEG_URL = f"data:image/png;base64,{b64(PNG)}", f"data:image/jpeg;base64,{b64(JPEG)}"
WAV_URL, MP4_URL = f"data:audio/wav;base64,{b64(WAV)}", f"data:video/mp4;base64,{b64(MP4)}"
GO = {"prompt": "go"}


@pytest.fixture(params=QUEUES)
def name(request):
    return request.param


def sent(mock):
    body = mock.seen("order")[-1].json
    return body.get("input", body)


USUAL = {
    "text-to-image": (
        (GO | {"aspectRatio": "16:9", "n": 2, "seed": 0}, {}, "out.png", PNG),
        GO | {"aspect_ratio": "16:9", "image_size": "landscape_16_9", "num_images": 2, "seed": 0},
        GO | {"aspect_ratio": "16:9", "num_outputs": 2, "seed": 0},
    ),
    "image-to-image": (
        (GO, {"source": [PNG, JPEG], "mask": [PNG]}, "out.jpg", JPEG),
        GO | {"image_urls": [PNG_URL, JPEG_URL], "mask_url": PNG_URL},
        GO | {"image_input": [PNG_URL, JPEG_URL], "mask": PNG_URL},
    ),
    "text-to-video": (
        (GO | {"durationSeconds": 5.0}, {}, "out.mp4", MP4),
        GO | {"duration": "5"},
        GO | {"duration": 5},
    ),
    "image-to-video": (
        ({}, {"startFrame": [PNG], "endFrame": [JPEG]}, "out.mp4", MP4),
        {"image_url": PNG_URL, "end_image_url": JPEG_URL},
        dict.fromkeys(("image", "start_image", "first_frame_image"), PNG_URL)
        | dict.fromkeys(("end_image", "last_frame_image"), JPEG_URL),
    ),
    "video-to-video": ((GO, {"source": [MP4]}, "out.mp4", MP4), GO | {"video_url": MP4_URL}, GO | {"video": MP4_URL}),
    "text-to-speech": (
        ({"text": "Hi", "voice": "ada"}, {"voiceClone": [WAV]}, "out.wav", WAV),
        {"text": "Hi", "voice": "ada", "audio_url": WAV_URL},
        {"text": "Hi", "voice": "ada", "speaker": WAV_URL},
    ),
    "text-to-audio": (
        (GO, {}, "out.wav", WAV),
        GO | {"duration": 10, "seconds_total": 10},
        GO | {"duration": 10, "output_format": "mp3"},
    ),
}


@pytest.mark.parametrize("capability", USUAL)
async def test_usual_fields_and_slots_map_by_default(name, vendor, mock, capability):
    (input, slots, file, data), *expected = USUAL[capability]
    mock.gives(file)
    _, results = await run_one(vendor.model(mock.url, capability), input, **slots)
    assert (sent(mock), results) == (expected[QUEUES.index(name)], [data])


async def test_a_user_maps_other_fields(vendor, mock):
    fields = {
        "prompt": "text",
        "seed": None,
        "aspect_ratio": lambda ratio: {"wide": ratio == "16:9"},
        "reference": "looks[]",
        "control": lambda urls: {"nets": [{"url": urls[0]}]},
    }
    model = vendor.model(mock.url, fields=fields, defaults={"steps": 4, "text": "unused"})
    await run_one(model, GO | {"seed": 1, "aspectRatio": "16:9", "cfg_scale": 2}, reference=[PNG], control=[JPEG])
    expected = {"text": "go", "wide": True, "looks": [PNG_URL], "nets": [{"url": JPEG_URL}]}
    assert sent(mock) == expected | {"steps": 4, "cfg_scale": 2}


@pytest.mark.parametrize(
    ("capability", "input", "slots", "code"),
    [
        ("text-to-image", GO, {"reference": [PNG]}, "PROVIDER_UNUSABLE"),
        ("image-to-image", GO, {"source": [PNG, JPEG]}, "PROVIDER_UNUSABLE"),
        ("text-to-audio", GO | {"n": 2}, {}, "PROVIDER_UNUSABLE"),
        ("text-to-image", GO | {"size": "large"}, {}, "PROVIDER_INVALID_INPUT"),
        ("text-to-image", GO | {"providerOptions": "fast"}, {}, "PROVIDER_INVALID_INPUT"),
    ],
)
async def test_what_cannot_be_sent_is_refused_before_paying(vendor, mock, capability, input, slots, code):
    job, _ = await run_one(vendor.model(mock.url, capability, fields={"source": "picture"}), input, **slots)
    assert (job.error.code, mock.sent) == (code, [])


@pytest.mark.parametrize("options", [{"model_id": "acme/../../account"}, {"model_id": "a/b?c"}, {"fields": {"n": 3}}])
def test_an_id_or_a_map_that_makes_no_sense_is_refused(vendor, options):
    with pytest.raises(InputError):
        vendor.model("http://127.0.0.1", **options)


async def test_media_of_the_wanted_kind_is_found_in_any_output(vendor, mock):
    mock.output = {"seed": 1, "cover": mock.link("out.png"), "film": {"hd": {"url": mock.link("out.mp4")}}}
    assert (await run_one(vendor.model(mock.url, "text-to-video"), GO))[1] == [MP4]
    job, _ = await run_one(vendor.model(mock.url, "text-to-image", output="film"), GO)
    assert job.error.code == "PROVIDER_RESULT_EMPTY"


async def test_a_log_is_not_fetched_and_a_file_that_is_gone_spares_the_rest(vendor, mock):
    mock.output = [mock.link(name) for name in ("log.txt", "out.png", "out.jpg")]
    mock.next("download", *[Reply(b"", 404)] * 3)
    assert (await run_one(vendor.model(mock.url), GO))[1] == [JPEG]
    assert "/files/log.txt" not in [request.path for request in mock.requests]


async def test_a_wrong_output_path_can_be_mended_without_paying_again(vendor, mock):
    mock.output = {"takes": [mock.link("out.png"), mock.link("out.jpg")]}
    async with runtime_of(vendor.model(mock.url, output="take.1")) as first:
        job = await first.submit_job(vendor.spec)
    assert "take.1" in job.error.message
    async with runtime_of(vendor.model(mock.url, output="takes.1"), store=first.store) as runtime:
        (asset,) = (await runtime.resume_job(job.id)).output["assets"]
        assert (await runtime.media.read(asset["assetId"]), len(mock.seen("order"))) == (JPEG, 1)


SEGMENT = {"startSecond": 0, "endSecond": 1, "text": "Fox tea."}
WORDS = [{"startSecond": 0, "endSecond": 0.4, "text": "Fox"}, {"startSecond": 0.5, "endSecond": 0.5, "text": "tea."}]
CHUNKS = [{"timestamp": [0, 0.4], "text": " Fox"}, {"timestamp": [0.5, None], "text": " tea."}]
SEGMENTS = [{"start": 0, "end": 1, "text": " Fox tea."}]


@pytest.mark.parametrize(
    ("output", "timestamps", "expected"),
    [
        ("Fox tea.", "segment", {}),
        (["Fox", " tea."], "segment", {}),
        ({"text": "Fox tea.", "chunks": []}, "segment", {}),
        ({"text": "Fox tea.", "chunks": CHUNKS}, "word", {"words": WORDS}),
        ({"text": "Fox tea.", "chunks": [{"timestamp": [0, 1], "text": "Fox tea."}]}, "word", {"segments": [SEGMENT]}),
        ({"transcription": " Fox tea.", "segments": SEGMENTS}, "segment", {"segments": [SEGMENT]}),
        ({"segments": SEGMENTS, "detected_language": "en"}, "none", {"language": "en"}),
    ],
)
async def test_transcripts_come_in_many_shapes(vendor, mock, output, timestamps, expected):
    mock.output = output
    model = vendor.model(mock.url, "automatic-speech-recognition")
    job, _ = await run_one(model, {"timestamps": timestamps, "language": "en-GB"}, source=[WAV])
    assert job.output["text"] == "Fox tea."
    assert {key: job.output[key] for key in ("segments", "words", "language") if key in job.output} == expected
    assert (WAV_URL in sent(mock).values(), sent(mock)["language"]) == (True, "en")


@pytest.mark.parametrize("name", ["fal"])
async def test_pictures_that_fal_blacked_out_are_no_results(vendor, mock):
    images = [{"url": mock.link("out.png")}, {"url": mock.link("out.jpg")}]
    mock.output = {"images": images, "has_nsfw_concepts": [True, False]}
    assert (await run_one(vendor.model(mock.url), GO))[1] == [JPEG]
    mock.output = {"images": images, "has_nsfw_concepts": [True, True]}
    assert (await run_one(vendor.model(mock.url), GO))[0].error.code == "PROVIDER_REFUSED"


@pytest.mark.parametrize("name", ["fal"])
@pytest.mark.parametrize(
    ("reply", "code", "entry"),
    [
        (Reply(b"Bad gateway", 502), None, ("billed", None)),
        (Reply({"detail": "Request is still in progress"}, 400), None, ("billed", None)),
        (fal_outcome(503, "No runner"), "PROVIDER_FAILED", ("failed", 0)),
        (fal_outcome(404, "Path /fast not found"), "PROVIDER_FAILED", ("failed", 0)),
        (fal_outcome(422, [{"loc": ["body", "seed"], "msg": "bad"}]), "PROVIDER_INVALID_INPUT", ("failed", None)),
    ],
)
async def test_fals_own_verdict_is_told_from_a_fault_on_the_way(vendor, mock, reply, code, entry):
    mock.next("result", reply)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.error and job.error.code, await ledger(runtime, job)) == (code, [entry])


@pytest.mark.parametrize("name", ["fal"])
async def test_fals_key_may_come_in_two_halves(vendor, mock, monkeypatch):
    monkeypatch.setenv("FAL_QUEUE_RUN_HOST", mock.url)
    monkeypatch.setenv("FAL_KEY_ID", "the-key-id")
    monkeypatch.setenv("FAL_KEY_SECRET", "the-key-secret")
    mock.auth = "authorization", "Key the-key-id:the-key-secret"
    model = vendor.model(mock.url, api_key=None)
    assert ((await run_one(model, GO))[1], "the-key-secret" in model.secrets) == ([PNG], True)


@pytest.mark.parametrize("name", ["replicate"])
@pytest.mark.parametrize(
    ("reply", "code", "entry"),
    [
        (prediction("aborted"), "PROVIDER_FAILED", ("failed", 0)),
        (prediction("canceled"), "PROVIDER_FAILED", ("failed", None)),
        (prediction("succeeded", data_removed=True), "PROVIDER_RESULT_LOST", ("billed", None)),
        (prediction("succeeded"), "PROVIDER_RESULT_EMPTY", ("billed", None)),
        (prediction("succeeded", output=[], logs="NSFW content detected"), "PROVIDER_REFUSED", ("failed", None)),
    ],
)
async def test_each_end_of_a_prediction_is_final_at_once(vendor, mock, reply, code, entry):
    mock.always("poll", reply)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (job.error.code, await ledger(runtime, job), len(mock.seen("poll"))) == (code, [entry], 1)


@pytest.mark.parametrize("name", ["replicate"])
async def test_a_later_look_that_finds_no_output_reports_a_lost_result(vendor, mock):
    mock.next("poll", Reply(b"", 403), prediction("succeeded"))
    async with runtime_of(vendor.model(mock.url)) as runtime:
        job = await runtime.resume_job((await runtime.submit_job(vendor.spec)).id)
    assert (job.error.code, len(mock.seen("order"))) == ("PROVIDER_RESULT_LOST", 1)
