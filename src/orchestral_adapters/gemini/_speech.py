"""Speech."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from orchestral_patterns.atomics import TextToSpeechInput

from .._providers.audio import audio_output, wav_of
from .._providers.fields import extra
from .._providers.pieces import speak_in_pieces
from ..http import Call, from_base64
from ._content import generate

_DEFAULT_RATE = 24_000
_MAX_CHARACTERS = 4000
"""About five minutes of English, well within the tokens of one reply."""


def speaker(default_voice: str) -> Callable[[TextToSpeechInput, Call], Awaitable[dict[str, Any]]]:
    async def speak(input: TextToSpeechInput, call: Call) -> dict[str, Any]:
        name = str(extra(input, "voice") or default_voice)
        is_stored = name.startswith(("voice_", "voicekey_"))
        voice = {"voice": name} if is_stored else {"prebuiltVoiceConfig": {"voiceName": name}}
        config = {"responseModalities": ["AUDIO"], "speechConfig": {"voiceConfig": voice}}

        async def speak_piece(texts: Sequence[str], index: int) -> dict[str, Any]:
            reply = await generate(input, call, texts[index], config)
            blobs = reply.media(call, "audio")
            audio, mime = b"".join(from_base64(blob["data"]) for blob in blobs), blobs[0].get("mimeType", "")
            if re.search("l16|pcm|wav", mime, re.IGNORECASE):
                rate = re.search(r"rate=(\d+)", mime)
                audio = wav_of(audio, int(rate[1]) if rate else _DEFAULT_RATE)
            output = await audio_output(call, audio)
            if reply.finish not in ("STOP", ""):
                problem, kept = f"the speech ended early ({reply.finish})", output["assets"][0]["assetId"]
                raise call.no_result(problem, code="PROVIDER_RESULT_CUT", assetId=kept)
            return output | reply.usage

        return await speak_in_pieces(call, input.text, _MAX_CHARACTERS, speak_piece)

    return speak
