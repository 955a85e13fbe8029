"""Speech, by `/text-to-speech/{voice}/with-timestamps`."""

import re
from contextlib import suppress
from itertools import groupby
from typing import Any

from orchestral_patterns.atomics import TextToSpeechInput

from .._providers.audio import speech_output, wav_of
from .._providers.fields import extras, request_body
from ..http import Call, from_base64

_OPTIONS = ("voice", "seed", "languageCode", "voiceSettings", "previousText", "nextText")
_IN_QUERY = ("output_format", "enable_logging")
_MAX_WORD_LENGTH = 256


async def speak(input: TextToSpeechInput, call: Call) -> dict[str, Any]:
    body = request_body(input, call, {"text": input.text, **extras(input, *_OPTIONS)}) | {"model_id": call.model_id}
    voice = str(body.pop("voice", ""))
    if not re.fullmatch(r"[\w-]+", voice):
        raise call.error("invalid_input", f"{voice!r} is not the id of a voice")
    query = {name: body.pop(name) for name in _IN_QUERY if name in body}
    response = await call.order(f"text-to-speech/{voice}/with-timestamps", params=query, json=body)
    is_bare = response.headers.get("content-type", "").startswith("audio/")  # from a gateway that gives no times
    reply = {} if is_bare else response.json()
    audio = response.content if is_bare else from_base64(reply.get("audio_base64") or "")
    if pcm := re.fullmatch(r"pcm_(\d+)", str(query.get("output_format"))):
        audio = wav_of(audio, int(pcm[1]))
    output = await speech_output(call, audio)
    with suppress(KeyError, TypeError, ValueError):  # the speech is paid for, and good without its times
        # Not `normalized_alignment`, which spells "$5" as it is spoken.
        if words := _words(reply["alignment"]):
            output["words"] = words
    return output


def _words(alignment: dict[str, list[Any]]) -> list[dict[str, Any]]:
    starts, ends = alignment["character_start_times_seconds"], alignment["character_end_times_seconds"]
    characters = zip(map(str, alignment["characters"]), map(float, starts), map(float, ends), strict=True)
    runs = [list(run) for is_space, run in groupby(characters, lambda timed: timed[0].isspace()) if not is_space]
    # A script that is written without spaces makes runs longer than a word may be.
    words = [run[start : start + _MAX_WORD_LENGTH] for run in runs for start in range(0, len(run), _MAX_WORD_LENGTH)]
    return [
        {"startSecond": word[0][1], "endSecond": word[-1][2], "text": "".join(text for text, _, _ in word)}
        for word in words
    ]
