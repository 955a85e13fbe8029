"""Reading and decoding response bodies, with size limits."""

import base64
import json
import re
from collections.abc import AsyncIterator, Collection
from typing import Any

import httpx
from pydantic_core import SchemaValidator, core_schema, from_json

from orchestral_core import sniff_media

MAX_REPLY_BYTES = 512 * 2**20
"""The limit for replies that are held in memory. Downloads are streamed, and use the policy's limit."""

_HEAD_BYTES = 4096
_BASE64 = SchemaValidator(core_schema.bytes_schema(), {"val_json_bytes": "base64"})
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f\xff]")


class BodyTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the body is over {limit:,} bytes")


class NotMedia(Exception):
    """Raised when a download is text, such as a proxy's error page, or ends early."""


class _LenientResponse(httpx.Response):
    def json(self, **options: Any) -> Any:
        return lenient_json(self.content)


def lenient_json(data: bytes) -> Any:
    """Parse JSON, tolerating invalid UTF-8 and unescaped line breaks, because the reply has been paid for."""
    try:
        return from_json(data)  # much faster on a reply that holds media
    except ValueError:
        return json.loads(data.decode("utf-8-sig", "replace"), strict=False)


def with_whole_characters(value: Any) -> Any:
    """Return JSON with surrogate pairs joined, and lone surrogates, which no store accepts, replaced by U+FFFD."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {with_whole_characters(key): with_whole_characters(item) for key, item in value.items()}
    return [with_whole_characters(item) for item in value] if isinstance(value, list) else value


def redacted(body: bytes, secrets: Collection[str]) -> bytes:
    for secret in secrets:
        body = body.replace(secret.encode(), b"[redacted]")
    return body


async def read_reply(response: httpx.Response, secrets: Collection[str]) -> httpx.Response:
    """Read a response's body, and return a copy of the response with any echoed secrets redacted."""
    chunks = []
    try:
        async for chunk in limited_chunks(response, MAX_REPLY_BYTES):
            chunks.append(chunk)
    except httpx.HTTPError:
        if response.is_success:  # of an error, the status is what matters
            raise
    body = redacted(b"".join(chunks), secrets)
    headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
    return _LenientResponse(response.status_code, headers=headers, content=body, request=response.request)


async def media_chunks(response: httpx.Response, limit: int) -> AsyncIterator[bytes]:
    chunks, head = limited_chunks(response, limit), b""
    async for chunk in chunks:
        if len(head := head + chunk) >= _HEAD_BYTES:
            break
    if not head:
        raise NotMedia("the file is empty")
    require_media(head)
    yield head
    async for chunk in chunks:
        yield chunk


def from_base64(text: str) -> bytes:
    """Decode base64 in either alphabet, with or without padding, on its own or as a data URL."""
    text = text[text.find(",") + 1 :]
    try:
        return bytes(_BASE64.validate_python(text))  # six times faster, but it rejects line breaks
    except ValueError:
        return base64.urlsafe_b64decode(text + "==")


def require_media(head: bytes) -> None:
    """Raise `NotMedia` for text. Binary data in an unknown format is accepted, because it has been paid for."""
    if sniff_media(head).modality == "other" and not _CONTROL_CHARACTER.search(head, 0, _HEAD_BYTES):
        raise NotMedia("the reply is text, not media")


async def limited_chunks(response: httpx.Response, limit: int) -> AsyncIterator[bytes]:
    if int(response.headers.get("content-length", 0)) > limit:
        raise BodyTooLarge(limit)
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > limit:
            raise BodyTooLarge(limit)
        yield chunk
