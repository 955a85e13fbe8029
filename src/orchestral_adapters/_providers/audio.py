"""Building the outputs of speech and transcription."""

import math
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..http import Call

_WAV_ENCODINGS = {"pcm": (1, 2), "alaw": (6, 1), "ulaw": (7, 1)}
_MAX_SPAN_CHARACTERS = {"segments": 4096, "words": 256}


def wav_of(samples: bytes, rate: int, encoding: str = "pcm", channels: int = 1) -> bytes:
    """Wrap raw samples in a WAV header. The `pcm` encoding is 16-bit."""
    if not samples or samples.startswith(b"RIFF"):
        return samples
    tag, width = _WAV_ENCODINGS[encoding]
    format = struct.pack("<IHHIIHH", 16, tag, channels, rate, rate * width * channels, width * channels, 8 * width)
    body = b"WAVEfmt %bdata%b%b" % (format, struct.pack("<I", len(samples)), samples)
    return b"RIFF" + struct.pack("<I", len(body)) + body


async def audio_output(call: Call, audio: bytes) -> dict[str, Any]:
    asset = await call.keep(audio)
    output: dict[str, Any] = {"modality": "audio", "assets": [{"assetId": asset.asset_id, "modality": "audio"}]}
    if asset.mime == "audio/wav" and (seconds := _wav_seconds(audio)) is not None:
        output["audioDurationMs"] = round(seconds * 1000)
    return output


def _wav_seconds(wav: bytes) -> float | None:
    """Return a WAV's duration. The `wave` module would trust the length of 0 that some streams declare."""
    at, bytes_per_second = 12, 0
    while at + 8 <= len(wav):
        kind, length = struct.unpack_from("<4sI", wav, at)
        at += 8
        if kind == b"fmt ":
            bytes_per_second = int.from_bytes(wav[at + 8 : at + 12], "little")
        elif kind == b"data" and bytes_per_second:
            return float(min(length or len(wav), len(wav) - at) / bytes_per_second)
        at += length + length % 2
    return None


def transcript_output(call: Call, reply: Any, timestamps: object = None) -> dict[str, Any]:
    """Build a transcript's output from any of the reply formats that Whisper servers and similar ones use."""
    if isinstance(reply, list) and all(isinstance(fragment, str) for fragment in reply):
        reply = "".join(reply)
    if isinstance(reply, str):
        reply = {"text": reply}
    if not isinstance(reply, Mapping):
        raise call.no_result("the reply contains no transcript")
    given = reply.get("segments") or []
    segments = _timed(given)
    nested = (word for segment in given for word in segment.get("words") or [])
    words, chunks = _timed(reply.get("words") or nested), _timed(reply.get("chunks") or [])
    # Chunks are whatever was asked for, if the model took the hint.
    if timestamps == "word" and not any(" " in chunk["text"] for chunk in chunks):
        words = words or chunks
    else:
        segments = segments or chunks
    text = reply.get("text", reply.get("transcription"))
    if text is None and "segments" in reply:
        text = " ".join(segment["text"] for segment in segments)
    if not isinstance(text, str):
        raise call.no_result("the reply contains no transcript")
    output: dict[str, Any] = {"modality": "text", "text": text.strip()}
    if timestamps != "none":
        for name, spans in (("segments", segments), ("words", words)):
            if spans:  # the text is whole, so a span that is too long to store loses nothing by being cut
                output[name] = [span | {"text": span["text"][: _MAX_SPAN_CHARACTERS[name]]} for span in spans]
    languages = [reply.get(name) for name in ("language", "detected_language", "language_code")]
    if language := next((name for name in languages if isinstance(name, str)), None):
        output["language"] = language[:64]
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        output["audioDurationMs"] = round(float(reply["duration"]) * 1000)
    return output


def _timed(items: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    spans = []
    with suppress(TypeError, ValueError, AttributeError):  # the text is paid for, and good without its times
        for item in items:
            start, end = item.get("timestamp") or (item.get("start"), item.get("end"))
            text = (item.get("text") or item.get("word") or "").strip()
            if text and start is not None:
                end = start if end is None else end  # Whisper may leave the last end open
                if math.isfinite(float(start) + float(end)):
                    spans.append({"startSecond": float(start), "endSecond": float(end), "text": text})
    return spans


def language_code(tag: str | None) -> str | None:
    """Return the language of a tag, such as `pt` for `pt-BR`, because providers do not accept a region."""
    return tag.replace("_", "-").partition("-")[0].lower() if tag else None
