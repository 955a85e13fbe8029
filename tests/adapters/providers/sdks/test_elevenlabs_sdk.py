import base64

import httpx
import pytest
from elevenlabs.client import ElevenLabs
from elevenlabs.core.api_error import ApiError

from tests.adapters.mocks.media import WAV
from tests.adapters.mocks.server import KEY, LoseReply
from tests.adapters.providers.sdks.compare import FAULTS, assert_same
from tests.adapters.providers.vendors import run_one

pytestmark = pytest.mark.parametrize("name", ["elevenlabs"])


@pytest.fixture
def sdk(mock):
    with httpx.Client() as client:
        yield ElevenLabs(api_key=KEY, base_url=mock.origin, httpx_client=client)


@pytest.fixture
def speak(sdk):
    return lambda **options: sdk.text_to_speech.convert_with_timestamps(
        "ada", model_id="say-1", request_options={"max_retries": 0}, **options
    )


async def test_speech(vendor, mock, speak):
    reply = speak(text="Fox  tea!", output_format="wav_24000", seed=3, voice_settings={"similarity_boost": 0.5})
    model = vendor.model(mock.url, defaults={"output_format": "wav_24000"})
    job, sounds = await run_one(model, {"text": "Fox  tea!", "seed": 3, "voiceSettings": {"similarityBoost": 0.5}})
    assert_same(mock)
    starts, ends = reply.alignment.character_start_times_seconds, reply.alignment.character_end_times_seconds
    assert sounds == [base64.b64decode(reply.audio_base_64)]
    assert job.output["words"] == [
        {"text": "Fox", "startSecond": starts[0], "endSecond": ends[2]},
        {"text": "tea!", "startSecond": starts[5], "endSecond": ends[8]},
    ]


async def test_music(vendor, mock, sdk):
    music = b"".join(sdk.music.compose(prompt="Piano.", music_length_ms=12_500, model_id="music_v1"))
    model = vendor.model(mock.url, "text-to-audio", "music_v1")
    assert (await run_one(model, {"prompt": "Piano.", "durationSeconds": 12.5}))[1] == [music]
    assert_same(mock)


async def test_an_effect(vendor, mock, sdk):
    options = {"duration_seconds": 2, "loop": True, "model_id": "say-1", "output_format": "pcm_24000"}
    b"".join(sdk.text_to_sound_effects.convert(text="Rain.", **options))
    input = {"prompt": "Rain.", "mode": "sfx", "durationSeconds": 2, "loop": True, "outputFormat": "wav"}
    assert (await run_one(vendor.model(mock.url, "text-to-audio"), input))[1] == [WAV]
    assert_same(mock)


async def test_transcription(vendor, mock, sdk):
    options = {"language_code": "en", "tag_audio_events": False, "timestamps_granularity": "word"}
    file = ("source.wav", WAV, "audio/wav")
    reply = sdk.speech_to_text.convert(model_id="say-1", file=file, keyterms=["Fox Tea", "Oslo"], **options)
    model = vendor.model(mock.url, "automatic-speech-recognition")
    job, _ = await run_one(model, {"language": "en-GB", "prompt": "Fox Tea, Oslo"}, source=[WAV])
    theirs, ours = (request.form for request in mock.seen("order"))
    assert ours == {name: value for name, value in theirs.items() if value != ["null"]}
    assert (job.output["text"], job.output["audioDurationMs"]) == (reply.text, 5000)
    assert [word["text"] for word in job.output["words"]] == ["Fox", "tea.", "Yes"]
    assert [tuple(each.values()) for each in job.output["segments"]] == [(0, 3, "Fox tea."), (4, 5, "Yes")]


def test_errors(mock, speak):
    for reply in (getattr(mock, fault) for fault in FAULTS):
        mock.next("order", reply)
        with pytest.raises(ApiError) as caught:
            speak(text="Hello")
        assert (caught.value.status_code, caught.value.body) == (reply.status, reply.body)


async def test_history(vendor, mock, sdk):
    mock.next("order", LoseReply())
    _, sounds = await run_one(vendor.model(mock.url), {"text": "Fox"})
    (ours,) = mock.seen("list")
    dates = {name: int(ours.query[name]) for name in ("date_after_unix", "date_before_unix")}
    (item,) = sdk.history.list(voice_id="ada", source="TTS", **dates).history
    assert mock.seen("list")[1].query == ours.query
    assert sdk.history.get(item.history_item_id).alignments.alignment.characters == list("Fox")
    assert sounds == [b"".join(sdk.history.get_audio(item.history_item_id))]
