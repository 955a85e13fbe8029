"""Reading a response's body under a limit."""

import base64
import json
import re
from collections.abc import AsyncIterator, Collection
from typing import Any

import httpx
from pydantic_core import SchemaValidator, core_schema, from_json

from orchestral_core import sniff_media

MAX_REPLY_BYTES = 512 * 2**20
"""For replies that are held in memory. Downloads are streamed, and have the policy's limit."""

_HEAD_BYTES = 4096
_BASE64 = SchemaValidator(core_schema.bytes_schema(), {"val_json_bytes": "base64"})
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f\xff]")


class BodyTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the body is over {limit:,} bytes")


class NotMedia(Exception):
    """Text, such as a proxy's error page, where media should be; or a transfer that ended early."""


class _LenientResponse(httpx.Response):
    def json(self, **options: Any) -> Any:
        return lenient_json(self.content)


def lenient_json(data: bytes) -> Any:
    """A stray byte or an unescaped line break does not make a paid reply unreadable."""
    try:
        return from_json(data)  # nine times quicker on a reply that holds media
    except ValueError:
        return json.loads(data.decode("utf-8-sig", "replace"), strict=False)


def with_whole_characters(value: Any) -> Any:
    """JSON in which surrogate pairs are joined and lone halves, which no store takes, are replaced by U+FFFD."""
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
    """The response with its body read, and without any key that it echoes."""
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
    """In either alphabet, padded or not, and bare or as a data URL: servers differ, and the bytes are paid for."""
    text = text[text.find(",") + 1 :]
    try:
        return bytes(_BASE64.validate_python(text))  # six times quicker, but it refuses line breaks
    except ValueError:
        return base64.urlsafe_b64decode(text + "==")


def require_media(head: bytes) -> None:
    """Refuse text. Binary data of an unknown format passes, since it has been paid for."""
    if sniff_media(head).modality == "other" and not _CONTROL_CHARACTER.search(head, 0, _HEAD_BYTES):
        raise NotMedia("text came in place of media")


async def limited_chunks(response: httpx.Response, limit: int) -> AsyncIterator[bytes]:
    if int(response.headers.get("content-length", 0)) > limit:
        raise BodyTooLarge(limit)
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > limit:
            raise BodyTooLarge(limit)
        yield chunk
