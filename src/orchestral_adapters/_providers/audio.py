"""Speech and transcripts, as outputs."""

import io
import wave
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..http import Call


def wav_of(pcm: bytes, rate: int) -> bytes:
    """Headerless 16-bit mono samples as a file that players can open."""
    if not pcm or pcm.startswith(b"RIFF"):
        return pcm
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()


async def speech_output(call: Call, audio: bytes) -> dict[str, Any]:
    asset = await call.keep(audio)
    output: dict[str, Any] = {"modality": "audio", "assets": [{"assetId": asset.asset_id, "modality": "audio"}]}
    with suppress(wave.Error, EOFError, RuntimeError, ZeroDivisionError), wave.open(io.BytesIO(audio)) as reader:
        # Counted, because the header of a WAV that was streamed holds no true length.
        frames = len(reader.readframes(len(audio))) / (reader.getnchannels() * reader.getsampwidth())
        output["audioDurationMs"] = round(frames * 1000 / reader.getframerate())
    return output


def transcript_output(call: Call, reply: Any, timestamps: object = None) -> dict[str, Any]:
    """The output for a reply in any of the shapes that servers of Whisper and its peers use."""
    if isinstance(reply, list) and all(isinstance(fragment, str) for fragment in reply):
        reply = "".join(reply)
    if isinstance(reply, str):
        reply = {"text": reply}
    if not isinstance(reply, Mapping):
        raise call.no_result("the reply holds no transcript")
    given = reply.get("segments") or []
    segments = _timed(given)
    words = _timed(reply.get("words") or [word for segment in given for word in segment.get("words") or []])
    chunks = _timed(reply.get("chunks") or [])
    # Chunks are whatever was asked for, if the model took the hint.
    if timestamps == "word" and not any(" " in chunk["text"] for chunk in chunks):
        words = words or chunks
    else:
        segments = segments or chunks
    text = reply.get("text", reply.get("transcription"))
    if text is None and "segments" in reply:
        text = " ".join(segment["text"] for segment in segments)
    if not isinstance(text, str):
        raise call.no_result("the reply holds no transcript")
    output: dict[str, Any] = {"modality": "text", "text": text.strip()}
    if timestamps != "none":
        output |= {name: spans for name, spans in (("segments", segments), ("words", words)) if spans}
    languages = [reply.get(name) for name in ("language", "detected_language", "language_code")]
    if language := next((name for name in languages if isinstance(name, str)), None):
        output["language"] = language
    with suppress(KeyError, TypeError, ValueError):
        output["audioDurationMs"] = round(float(reply["duration"]) * 1000)
    return output


def _timed(items: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    spans = []
    for item in items:
        start, end = item.get("timestamp") or (item.get("start"), item.get("end"))
        text = (item.get("text") or item.get("word") or "").strip()
        if text and start is not None:  # Whisper may leave the last end open
            spans.append({"startSecond": float(start), "endSecond": float(start if end is None else end), "text": text})
    return spans


def language_code(tag: str | None) -> str | None:
    """`pt` for `pt-BR`: providers take the language alone."""
    return tag.replace("_", "-").partition("-")[0].lower() if tag else None
