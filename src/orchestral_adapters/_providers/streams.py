"""Replies that arrive as server-sent events."""

from collections.abc import AsyncIterator
from typing import Any

import httpx

from orchestral_core._internal import without_reasoning

from ..http import Call
from ..http._bodies import MAX_REPLY_BYTES, lenient_json, limited_chunks, with_whole_characters

_THINKING_TAGS = ("<think>", "<thinking>")


async def json_events(call: Call, response: httpx.Response) -> AsyncIterator[dict[str, Any]]:
    """Yield each event's JSON. If the server sends one JSON body instead of a stream, that is the only event."""
    if "json" in response.headers.get("content-type", ""):
        call.reply_body = [chunk async for chunk in limited_chunks(response, MAX_REPLY_BYTES)]
        yield lenient_json(b"".join(call.reply_body))
        return
    data: list[bytes] = []
    async for line in _lines(call, response):
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif data and not line:
            text, data = b"\n".join(data), []
            if text and text != b"[DONE]":
                yield lenient_json(text)


async def _lines(call: Call, response: httpx.Response) -> AsyncIterator[bytes]:
    """Yield lines. httpx's `aiter_lines` also splits at U+2028, which JSON may contain unescaped."""
    line = bytearray()
    async for chunk in limited_chunks(response, MAX_REPLY_BYTES):
        call.reply_body.append(chunk)
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(line + end).rstrip(b"\r")
            line.clear()
        line += rest
    yield bytes(line)
    yield b""


class StreamedText:
    """Collects a reply's text and streams it to subscribers, without the model's thinking or split characters."""

    def __init__(self, call: Call) -> None:
        self._ctx = call.ctx
        self._pieces: list[str] = []
        self._held = ""
        self._is_answering = False

    def __str__(self) -> str:
        return "".join(self._pieces)

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._held += piece
        if not self._is_answering:
            start = self._held.lstrip()
            if start.startswith(_THINKING_TAGS):
                if "</think" not in start[-len(piece) - 64 :] or not without_reasoning(start):
                    return
                self._held = without_reasoning(start)
            elif any(tag.startswith(start) for tag in _THINKING_TAGS):
                return
            self._is_answering = True
        end = len(self._held) - ("\ud800" <= self._held[-1:] <= "\udbff")
        shown, self._held = self._held[:end], self._held[end:]
        if shown:
            self._ctx.delta(with_whole_characters(shown))


async def interrupted_error(call: Call, error: object = None) -> Exception:
    """Build the error for an interrupted stream. The provider had begun to answer, so it may have billed the turn."""
    said = error.get("message", error) if isinstance(error, dict) else error
    return call.error(
        "uncertain", f"{await call.keep_reply()}The reply was interrupted ({said or 'no reason was given'})"
    )
