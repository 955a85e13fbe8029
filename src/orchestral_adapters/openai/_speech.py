"""Speech, by `/audio/speech`."""

from collections.abc import Sequence
from typing import Any

from orchestral_patterns.atomics import TextToSpeechInput

from .._providers.audio import audio_output, wav_of
from .._providers.fields import extras, request_body
from .._providers.pieces import speak_in_pieces
from ..http import Call

_PCM_RATE = 24_000


async def speak(max_characters: int | None, input: TextToSpeechInput, call: Call) -> dict[str, Any]:
    body = request_body(input, call, {"input": input.text, **extras(input, "voice", "instructions", "speed")})

    async def speak_piece(texts: Sequence[str], index: int) -> dict[str, Any]:
        audio = (await call.order("audio/speech", json=body | {"model": call.model_id, "input": texts[index]})).content
        return await audio_output(call, wav_of(audio, _PCM_RATE) if body.get("response_format") == "pcm" else audio)

    return await speak_in_pieces(call, body["input"], max_characters, speak_piece)
