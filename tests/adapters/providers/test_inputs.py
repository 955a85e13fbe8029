"""Photos, recordings and long texts as people have them, and what reaches the provider."""

import asyncio
import base64
import io
import math
import struct
import sys
import wave

import av
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from orchestral_adapters._providers.pieces import split_text
from orchestral_adapters.openai import _image, _model, _transcription
from orchestral_core import JobSpec
from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.mocks.media import JPEG, PNG, WAV, noise, picture, recording
from tests.adapters.mocks.server import HANG_UP, Reply
from tests.adapters.providers.vendors import made, progress_of, run_one, runtime_of, until

GO = {"prompt": "go"}
ASR = "automatic-speech-recognition"
openai = pytest.mark.parametrize("name", ["openai"])


def sent_picture(name, mock):
    request = mock.seen("order")[-1]
    if name == "openai":
        return request.form["image"][0].data
    if name == "gemini":
        return base64.b64decode(request.json["contents"][0]["parts"][1]["inlineData"]["data"])
    return base64.b64decode(request.json["image_url"].partition(",")[2])


def on_its_side(format):
    """As a phone saves it: shown 32 wide and 64 high with white on top, and stored lying down."""
    stored, exif, file = Image.new("RGB", (64, 32)), Image.Exif(), io.BytesIO()
    stored.paste("white", (0, 0, 32, 32))
    exif[0x0112] = 6
    pillow_heif.register_heif_opener()
    stored.save(file, format, exif=exif.tobytes())
    return file.getvalue()


def seconds_of(data):
    with av.open(io.BytesIO(data)) as file:
        return sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))


@pytest.mark.parametrize("name", ["openai", "gemini", "fal"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
async def test_a_photo_arrives_upright_in_a_format_that_is_taken(name, vendor, mock, format):
    await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[on_its_side(format)])
    with Image.open(io.BytesIO(sent_picture(name, mock))) as sent:
        assert (sent.format in ("PNG", "JPEG"), sent.size, sent.getexif().get(0x0112, 1)) == (True, (32, 64), 1)
        assert sent.convert("L").getpixel((16, 8)) > 200 > 50 > sent.convert("L").getpixel((16, 56))


@openai
@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("CMYK", (0, 0, 0, 0), "JPEG", (255, 255, 255)),
        ("I;16", 128 * 257, "TIFF", (128, 128, 128)),
        ("RGBA", (9, 8, 7, 6), "TIFF", (9, 8, 7, 6)),
        ("RGB", (255, 0, 0), "GIF", (255, 0, 0)),
    ],
)
async def test_an_editors_picture_keeps_its_colours(name, vendor, mock, mode, colour, format, expected):
    Image.new(mode, (8, 8), colour).save(file := io.BytesIO(), format)
    await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[file.getvalue()])
    assert Image.open(io.BytesIO(sent_picture(name, mock))).getpixel((4, 4)) == expected


@openai
async def test_a_picture_above_the_limit_is_made_to_fit_with_its_mask(name, vendor, mock, monkeypatch):
    monkeypatch.setattr(_image, "_MAX_BYTES", 3000)
    await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[noise("PNG")], mask=[PNG])
    mask, sent = mock.seen("order")[0].form["mask"][0].data, sent_picture(name, mock)
    assert (len(sent) <= 3000, Image.open(io.BytesIO(sent)).size) == (True, Image.open(io.BytesIO(mask)).size)


@openai
async def test_without_the_extra_only_what_needs_converting_is_refused(vendor, mock, monkeypatch):
    bitmap, memo = picture("BMP"), recording("aiff", "pcm_s16be")
    for module in ("PIL", "av"):
        monkeypatch.setitem(sys.modules, module, None)
    for module in ("pictures", "sounds"):
        monkeypatch.delitem(sys.modules, f"orchestral_adapters._providers.{module}", raising=False)
    for capability, input, slots in (
        ("image-to-image", GO, {"source": [bitmap]}),
        (ASR, {}, {"source": [memo]}),
        ("text-to-speech", {"text": "Tea. " * 1000}, {}),
    ):
        job, _ = await run_one(vendor.model(mock.url, capability), input, **slots)
        assert ("[ffmpeg] extra" in job.error.message, mock.requests) == (True, [])
    assert (await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[JPEG]))[1] == [PNG]


@openai
async def test_a_damaged_file_is_refused_before_paying(vendor, mock):
    for capability, file in (("image-to-image", noise("BMP")[:200]), (ASR, b"FORM\0\0\0\0AIFF" + bytes(64))):
        job, _ = await run_one(vendor.model(mock.url, capability), GO, source=[file])
        assert (job.error.code, mock.requests) == ("PROVIDER_INVALID_INPUT", [])


@pytest.mark.parametrize("name", ["openai", "fal"])
@pytest.mark.parametrize(("container", "codec"), [("adts", "aac"), ("aiff", "pcm_s16be"), ("matroska", "libopus")])
async def test_a_recording_arrives_in_a_format_that_is_taken(name, vendor, mock, container, codec):
    mock.output = {"text": "Fox tea."}
    job, _ = await run_one(vendor.model(mock.url, ASR), {}, source=[recording(container, codec)])
    (request,) = mock.seen("order")
    if name == "openai":
        _, mime, data = request.form["file"][0]
    else:
        mime, _, text = request.json["audio_url"].removeprefix("data:").partition(";base64,")
        data = base64.b64decode(text)
    assert (job.status, mime, seconds_of(data)) == ("done", "audio/mpeg", pytest.approx(1, abs=0.1))


@openai
async def test_a_long_recording_is_cut_at_pauses_and_its_times_are_joined(vendor, mock, monkeypatch):
    monkeypatch.setattr(_model, "_MAX_RECORDING_BYTES", 100_000)
    monkeypatch.setattr(_transcription, "_PIECE_SECONDS", 4)
    pauses = (3.0, 6.5)
    levels = (0 if any(abs(n / 8000 - at) < 0.15 for at in pauses) else 9000 * math.sin(n / 3) for n in range(72_000))
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(b"".join(struct.pack("<h", round(level)) for level in levels))
    job, _ = await run_one(vendor.model(mock.url, ASR), {}, source=[file.getvalue()])
    assert job.output["text"] == "Fox tea. Fox tea. Fox tea."
    assert [each["startSecond"] for each in job.output["segments"]] == pytest.approx([0, *pauses], abs=0.15)
    assert sum(seconds_of(request.form["file"][0].data) for request in mock.requests) == pytest.approx(9, abs=0.1)


ARTICLE = " ".join(f"Tea number {number} is ready." for number in range(450))
LONG = JobSpec(pattern_id="text-to-speech", input={"text": ARTICLE})


def spoken(mock):
    bodies = [request.json for request in mock.seen("order")]
    return [body.get("input") or body.get("text") or body["contents"][0]["parts"][0]["text"] for body in bodies]


@pytest.mark.parametrize("name", ["openai", "gemini", "elevenlabs"])
async def test_long_speech_is_ordered_in_sentences_and_joined(name, vendor, mock):
    job, (sound,) = await run_one(vendor.model(mock.url, "text-to-speech"), LONG.input)
    assert (" ".join(spoken(mock)), [text[-1] for text in spoken(mock)]) == (ARTICLE, ["."] * 3)
    assert (seconds_of(sound), job.output["audioDurationMs"]) == (pytest.approx(0.3), 300)
    if name == "elevenlabs":
        first_of_second_piece = job.output["words"][len(spoken(mock)[0].split())]
        assert (len(job.output["words"]), first_of_second_piece["startSecond"]) == (len(ARTICLE.split()), 0.1)


@openai
async def test_compressed_pieces_become_one_file_of_the_same_type(vendor, mock):
    mock.always("order", Reply(recording("mp3", "libmp3lame"), headers={"x-litellm-response-cost": "0.25"}))
    job, (sound,) = await run_one(vendor.model(mock.url, "text-to-speech"), LONG.input)
    with av.open(io.BytesIO(sound)) as file:
        assert (file.format.name, file.duration / av.time_base) == ("mp3", pytest.approx(3, abs=0.1))
    assert job.output["cost"] == 0.75


@openai
@pytest.mark.parametrize("fault", ["busy", "no_credit", "cut"])
async def test_a_piece_that_fails_does_not_have_the_others_paid_again(vendor, mock, fault):
    mock.next("order", Reply(WAV), Reply(WAV[:-99]) if fault == "cut" else getattr(mock, fault))
    async with runtime_of(vendor.model(mock.url, "text-to-speech")) as runtime:
        job = await runtime.submit_job(LONG)
        job = job if fault == "busy" else await runtime.resume_job(job.id)
        assert seconds_of((await made(runtime, job))[0]) == pytest.approx(0.3)
        assert (await progress_of(runtime, job))[-2:] == [(2 / 3, "piece 2 of 3"), (1, "piece 3 of 3")]
    first, failed, second, third = spoken(mock)
    assert (failed, " ".join([first, second, third])) == (second, ARTICLE)


@openai
async def test_a_piece_in_doubt_is_paid_again_only_when_somebody_asks(vendor, mock):
    mock.next("order", Reply(WAV), HANG_UP)
    async with runtime_of(vendor.model(mock.url, "text-to-speech")) as runtime:
        for _ in range(2):
            job = await runtime.submit_job(LONG)
            assert (job.error.code, len(spoken(mock))) == ("CALL_OUTCOME_UNKNOWN", 2)
        assert (await runtime.resume_job(job.id)).status == "done"
    first, lost, second, third = spoken(mock)
    assert (lost, " ".join([first, second, third])) == (second, ARTICLE)


@openai
async def test_a_stop_waits_for_the_piece_in_flight_and_the_next_process_continues(vendor, mock, tmp_path):
    def runtime():
        return runtime_of(vendor.model(mock.url, "text-to-speech"), store=SqliteJobStore(tmp_path / "jobs.db"))

    mock.next("order", Reply(WAV))
    hold = mock.hold("order")
    async with runtime() as first:
        job = await first.start_job(LONG)
        await until(lambda: len(mock.seen("order")) == 2)
        asyncio.get_running_loop().call_later(0.1, hold.set)
    async with runtime() as second:
        await second.recover()
        assert (await second.wait_job(job.id)).status == "done"
    assert " ".join(spoken(mock)) == ARTICLE


@settings(derandomize=True, deadline=None)
@given(text=st.text("ab .,\n\u3002\u8336", min_size=1, max_size=80).filter(str.strip), limit=st.integers(1, 30))
def test_splitting_keeps_every_character_in_order_within_the_limit(text, limit):
    pieces = split_text(text, limit)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(piece.strip() and len(piece) <= limit for piece in pieces)
