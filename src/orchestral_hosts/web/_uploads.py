"""Streams an upload's bytes as they arrive, from the whole body or from a form's single file."""

from collections.abc import AsyncIterator

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from orchestral_core import InputError

from ._route import bounded_body

_BINARY = {"type": "string", "format": "binary"}
UPLOAD_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _BINARY},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
    },
}
"""The OpenAPI request body, which FastAPI cannot infer for a route that reads the body itself."""


async def upload_of(request: Request, limit: int) -> AsyncIterator[bytes]:
    message = f"the upload is over the limit of {limit:,} bytes. Send a smaller file."
    chunks = bounded_body(request, limit, InputError(message, code="MEDIA_TOO_LARGE", details={"maxBytes": limit}))
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() == b"multipart/form-data":
        chunks = _only_part(chunks, options.get(b"boundary", b""))
    is_empty = True
    async for chunk in chunks:
        is_empty = is_empty and not chunk
        yield chunk
    if is_empty:
        raise InputError("the upload is empty. Send the file's bytes as the body.", code="UPLOAD_INVALID")


async def _only_part(body: AsyncIterator[bytes], boundary: bytes) -> AsyncIterator[bytes]:
    """Stream a form's only part. Starlette's `request.form()` would first copy it to disk, with no size limit."""
    data: list[bytes] = []
    parts_ended = 0

    def on_part_begin() -> None:
        if parts_ended:
            raise ValueError("it has more than one part")

    def on_part_data(buffer: bytes, start: int, end: int) -> None:
        data.append(buffer[start:end])

    def on_part_end() -> None:
        nonlocal parts_ended
        parts_ended += 1

    try:
        parser = MultipartParser(
            boundary, {"on_part_begin": on_part_begin, "on_part_data": on_part_data, "on_part_end": on_part_end}
        )
        async for chunk in body:
            parser.write(chunk)
            yield b"".join(data)
            data.clear()
        if not parts_ended:
            raise ValueError("it ends before its file does")
    except InputError:
        raise
    except ValueError as error:
        message = f"the form cannot be read ({error}). Send one file and no other field."
        raise InputError(message, code="UPLOAD_INVALID") from None
