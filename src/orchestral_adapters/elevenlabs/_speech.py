"""Speech, by `/text-to-speech/{voice}/with-timestamps`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import httpx
from pydantic.alias_generators import to_snake

from orchestral_patterns.atomics import TextToSpeechInput

from .._providers.audio import audio_output
from .._providers.fields import extras, request_body
from .._providers.pieces import speak_in_pieces
from ..http import Call, from_base64
from . import _history
from ._formats import playable, pop_query

_OPTIONS = ("voice", "seed", "languageCode", "voiceSettings", "previousText", "nextText")
_MAX_WORD_LENGTH = 256
_MAX_CHARACTERS = {"(flash|turbo)_v2_5": 40_000, "(flash|turbo)_v2": 30_000, "lingual_v": 10_000, "": 5_000}


def _request(input: TextToSpeechInput, call: Call) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the voice, the query and the body."""
    body = request_body(input, call, {"text": input.text, **extras(input, *_OPTIONS)}) | {"model_id": call.model_id}
    voice = str(body.pop("voice", ""))
    if not re.fullmatch(r"[\w-]+", voice):
        raise call.error("invalid_input", f"{voice!r} is not the id of a voice")
    if isinstance(settings := body.get("voice_settings"), Mapping):
        body["voice_settings"] = {to_snake(name): value for name, value in settings.items()}
    return voice, pop_query(body), body


async def find_speech(input: TextToSpeechInput, call: Call) -> list[Mapping[str, Any]] | None:
    voice, query, body = _request(input, call)
    return await _history.search(call, voice, body.get("voice_settings"), query.get("output_format"))


async def speak(input: TextToSpeechInput, call: Call) -> dict[str, Any]:
    voice, query, body = _request(input, call)
    if item_id := (call.checkpoint or {}).get("history_item_id"):
        return await _timed(call, *await _history.fetch(call, item_id, query.get("output_format")))

    async def speak_piece(texts: Sequence[str], index: int) -> dict[str, Any]:
        # What the user says comes before and after the text belongs to its first and last piece.
        outer = {"previous_text": index == 0, "next_text": index == len(texts) - 1}
        piece = {name: value for name, value in body.items() if outer.get(name, True)} | {"text": texts[index]}
        if len(texts) == 1 and str(query.get("enable_logging")).lower() != "false":
            await call.ctx.save_order(_history.identity_of(piece | {"voice_id": voice}))
        response = await call.order(f"text-to-speech/{voice}/with-timestamps", params=query, json=piece)
        return await _output(call, response, query.get("output_format"))

    limit = next(limit for name, limit in _MAX_CHARACTERS.items() if re.search(name, call.model_id))
    return await speak_in_pieces(call, body["text"], limit, speak_piece)


async def _output(call: Call, response: httpx.Response, output_format: object) -> dict[str, Any]:
    is_bare = response.headers.get("content-type", "").startswith("audio/")  # from a gateway that gives no times
    reply = {} if is_bare else response.json()
    audio = response.content if is_bare else from_base64(reply.get("audio_base64") or "")
    return await _timed(call, playable(audio, output_format), reply.get("alignment"))


async def _timed(call: Call, audio: bytes, alignment: Any) -> dict[str, Any]:
    output = await audio_output(call, audio)
    with suppress(KeyError, TypeError, ValueError):  # the speech is paid for, and good without its times
        # Not `normalized_alignment`, which spells "$5" as it is spoken.
        if words := _words(alignment):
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
