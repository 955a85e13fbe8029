"""Speech, by `/audio/speech`."""

from typing import Any

from orchestral_patterns.atomics import TextToSpeechInput

from .._providers.audio import speech_output, wav_of
from .._providers.fields import extras, request_body
from ..http import Call

_PCM_RATE = 24_000


async def speak(input: TextToSpeechInput, call: Call) -> dict[str, Any]:
    body = request_body(input, call, {"input": input.text, **extras(input, "voice", "instructions", "speed")})
    audio = (await call.order("audio/speech", json=body | {"model": call.model_id})).content
    return await speech_output(call, wav_of(audio, _PCM_RATE) if body.get("response_format") == "pcm" else audio)
