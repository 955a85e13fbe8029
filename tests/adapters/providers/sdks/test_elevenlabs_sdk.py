import base64

import httpx
import pytest
from elevenlabs.client import ElevenLabs
from elevenlabs.core.api_error import ApiError

from tests.adapters.mocks.server import KEY
from tests.adapters.providers.sdks.compare import FAULTS, assert_same
from tests.adapters.providers.vendors import run_one

pytestmark = pytest.mark.parametrize("name", ["elevenlabs"])


@pytest.fixture
def speak(mock):
    with httpx.Client() as client:
        sdk = ElevenLabs(api_key=KEY, base_url=mock.origin, httpx_client=client)
        yield lambda **options: sdk.text_to_speech.convert_with_timestamps(
            "ada", model_id="say-1", request_options={"max_retries": 0}, **options
        )


async def test_speech(vendor, mock, speak):
    reply = speak(text="Fox  tea!", output_format="wav_24000", seed=3, voice_settings={"speed": 1.1})
    model = vendor.model(mock.url, defaults={"output_format": "wav_24000"})
    job, sounds = await run_one(model, {"text": "Fox  tea!", "seed": 3, "voiceSettings": {"speed": 1.1}})
    assert_same(mock)
    starts, ends = reply.alignment.character_start_times_seconds, reply.alignment.character_end_times_seconds
    assert sounds == [base64.b64decode(reply.audio_base_64)]
    assert job.output["words"] == [
        {"text": "Fox", "startSecond": starts[0], "endSecond": ends[2]},
        {"text": "tea!", "startSecond": starts[5], "endSecond": ends[8]},
    ]


def test_errors(mock, speak):
    for reply in (getattr(mock, fault) for fault in FAULTS):
        mock.next("order", reply)
        with pytest.raises(ApiError) as caught:
            speak(text="Hello")
        assert (caught.value.status_code, caught.value.body) == (reply.status, reply.body)
