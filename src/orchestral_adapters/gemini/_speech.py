"""Speech."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from orchestral_patterns.atomics import TextToSpeechInput

from .._providers.audio import speech_output, wav_of
from .._providers.fields import extra
from ..http import Call
from ._content import generate

_DEFAULT_RATE = 24_000


def speaker(voice: str) -> Callable[[TextToSpeechInput, Call], Awaitable[dict[str, Any]]]:
    async def speak(input: TextToSpeechInput, call: Call) -> dict[str, Any]:
        speech = {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": extra(input, "voice") or voice}}}
        reply = await generate(input, call, input.text, {"responseModalities": ["AUDIO"], "speechConfig": speech})
        pieces = reply.media(call, "audio")
        audio, mime = b"".join(data for data, _ in pieces), pieces[0][1]
        if re.search("l16|pcm|wav", mime, re.IGNORECASE):
            rate = re.search(r"rate=(\d+)", mime)
            audio = wav_of(audio, int(rate[1]) if rate else _DEFAULT_RATE)
        return await speech_output(call, audio)

    return speak
