"""Transcripts, by `/audio/transcriptions`."""

import asyncio
import re
from typing import Any

from orchestral_core import ProviderError, ResolvedAssetRef
from orchestral_patterns.atomics import AutomaticSpeechRecognitionInput

from .._providers.audio import language_code, transcript_output
from .._providers.fields import extra, request_body
from .._providers.inputs import converting, named
from .._providers.pieces import joined_spans, order_in_pieces
from ..http import Call, InputFile
from ._form import form_of
from ._usage import read_usage

_FORMATS = {"audio/flac", "audio/mpeg", "audio/mp4", "audio/ogg", "audio/wav", "audio/webm", "video/mp4", "video/webm"}
_PIECE_SECONDS = 1200
"""Far below the limit in bytes, since the GPT transcribers also limit a recording's length."""
_NO_TIMES = re.compile("response_format|verbose_json|timestamp_gran")


async def transcribe(max_bytes: float, input: AutomaticSpeechRecognitionInput, call: Call) -> dict[str, Any]:
    timestamps = extra(input, "timestamps")
    body = request_body(input, call, _fields(input, call)) | {"model": call.model_id}
    if not (sources := call.ctx.assets_in("source")):
        raise call.error("invalid_input", "there is no recording in the slot 'source'")
    starts, files = zip(*await _recordings(call, sources[0], max_bytes), strict=True)
    if len(files) > 1 and body.get("response_format") in ("srt", "vtt"):
        raise call.error("unsupported", "subtitles cannot be joined from the pieces of a long recording")

    async def transcribe_piece(index: int) -> dict[str, Any]:
        try:
            response = await call.order("audio/transcriptions", data=form_of(body), files={"file": files[index]})
        except ProviderError as error:
            is_about_times = error.kind == "invalid_input" and _NO_TIMES.search(f"{error.details} {error.message}")
            if not (is_about_times and body.get("response_format") == "verbose_json"):
                raise
            if timestamps:
                raise call.error("unsupported", "it returns no timestamps") from error
            body.pop("timestamp_granularities", None)
            body["response_format"] = "json"
            return await transcribe_piece(index)
        if body.get("response_format") in ("text", "srt", "vtt"):
            return transcript_output(call, response.text, timestamps)
        reply = response.json()
        usage = read_usage(call, reply.get("usage")) if isinstance(reply, dict) else {}
        return transcript_output(call, reply, timestamps) | usage

    first, *rest = pieces = await order_in_pieces(call, len(files), transcribe_piece)
    if not rest:
        return first
    output = {"modality": "text", "text": " ".join(piece["text"] for piece in pieces), **joined_spans(pieces, starts)}
    if "audioDurationMs" in rest[-1]:
        output["audioDurationMs"] = round(starts[-1] * 1000) + rest[-1]["audioDurationMs"]
    return output | ({"language": first["language"]} if "language" in first else {})


def _fields(input: AutomaticSpeechRecognitionInput, call: Call) -> dict[str, Any]:
    timestamps, language = extra(input, "timestamps"), language_code(input.language)
    fields: dict[str, Any] = {"prompt": input.prompt, "response_format": "json"}
    if call.model_id.startswith("gpt-transcribe"):
        fields["languages"] = [language] if language else None
    else:
        fields["language"] = language
    if call.model_id.startswith("gpt-"):
        if timestamps not in (None, "none"):
            raise call.error("unsupported", "it returns no timestamps")
    elif timestamps != "none":
        fields["response_format"] = "verbose_json"
        fields["timestamp_granularities"] = ["word", "segment"] if timestamps == "word" else ["segment"]
    return fields


async def _recordings(call: Call, ref: ResolvedAssetRef, max_bytes: float) -> list[tuple[float, InputFile]]:
    """Return the files to send, each with its start time in seconds."""
    file = await call.file(ref)
    if file.mime in _FORMATS and len(file.data) <= max_bytes:
        return [(0, file)]
    with converting(call, "the recording"):
        from .._providers.sounds import compress_speech

        pieces = await asyncio.to_thread(compress_speech, file.data, _PIECE_SECONDS)
    return [(start, named(ref.slot, data)) for start, data in pieces]
