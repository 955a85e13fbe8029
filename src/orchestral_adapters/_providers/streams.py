"""Replies that arrive as server-sent events."""

import json
from collections.abc import AsyncIterator
from typing import Any

import httpx

from ..http import Call
from ..http._bodies import MAX_REPLY_BYTES, limited_chunks


async def json_events(response: httpx.Response) -> AsyncIterator[dict[str, Any]]:
    """Each event's data. A server that ignores the wish for a stream sends one JSON body, which counts as one event."""
    if "json" in response.headers.get("content-type", ""):
        yield json.loads(b"".join([chunk async for chunk in limited_chunks(response, MAX_REPLY_BYTES)]))
        return
    data: list[bytes] = []
    async for line in _lines(response):
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif data and not line:
            text, data = b"\n".join(data), []
            if text and text != b"[DONE]":
                yield json.loads(text)


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """Not `aiter_lines`, which also splits at U+2028, and JSON may hold that as it is."""
    line = bytearray()
    async for chunk in limited_chunks(response, MAX_REPLY_BYTES):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(line + end).rstrip(b"\r")
            line.clear()
        line += rest
    yield bytes(line)
    yield b""


def interrupted_error(call: Call, error: object = None) -> Exception:
    """The provider had begun to answer, so the turn may have been billed."""
    said = error.get("message", error) if isinstance(error, dict) else error
    return call.error("uncertain", f"the reply broke off ({said or 'no reason was given'})")
