"""Detects truncated media files from their container structure, without decoding them."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from .._base.errors import InputError, StoreError
from ..media import MediaStore, StoredAsset

_Read: TypeAlias = Callable[[int, int], Awaitable[bytes]]

_HEAD_BYTES = 2**16
_MAX_BOXES = 64
_STREAMED_LENGTH = 10**9
"""A streamed WAV file declares a placeholder length: either 0, or at least this much."""


async def is_truncated(media: MediaStore, asset: StoredAsset, data: bytes | None = None) -> bool:
    """Return whether the asset's data ends early. Pass `data` if the bytes are in memory, to avoid reading them.

    A bare signature, a file with trailing bytes, and a format that declares no length do not count as truncated.
    """

    async def read(start: int, length: int) -> bytes:
        end = min(start + length, asset.size)
        if data is not None or start >= end:
            return (data or b"")[start:end]
        return b"".join([chunk async for chunk in media.stream(asset.asset_id, start, end)])

    with suppress(StoreError, InputError):  # never discard a paid result because the check itself failed
        if check := _CHECKS.get(asset.mime.partition("/")[2]):
            return await check(read, asset.size)
    return False


async def _png(read: _Read, size: int) -> bool:
    if await read(max(size - 8, 0), 8) == b"IEND\xaeB`\x82":
        return False
    data, at, has_pixels = await read(0, size), 8, False
    while (kind := data[at + 4 : at + 8]).isalpha() and kind != b"IEND":
        has_pixels = has_pixels or kind == b"IDAT"
        at += 12 + int.from_bytes(data[at : at + 4])
    return kind != b"IEND" and (has_pixels or (at > size and size > 33 and data[12:16] == b"IHDR"))


async def _jpeg(read: _Read, size: int) -> bool:
    if await read(size - 2, 2) == b"\xff\xd9":
        return False
    data, at = await read(0, size), 2
    while data[at : at + 1] == b"\xff":  # segment by segment, since a thumbnail has an end marker of its own
        if data[at + 1 : at + 2] == b"\xda":
            return data.find(b"\xff\xd9", at) < 0
        at += 1 if data[at + 1 : at + 2] == b"\xff" else 2 + int.from_bytes(data[at + 2 : at + 4])
    return at > size > 128


async def _gif(read: _Read, size: int) -> bool:
    data, has_pixels = await read(0, size), False

    def palette(flags_at: int) -> int:
        flags = int.from_bytes(data[flags_at : flags_at + 1])
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette(10)
    while (kind := data[at : at + 1]) in (b"!", b","):
        has_pixels = has_pixels or kind == b","
        at += 2 if kind == b"!" else 11 + palette(at + 9)
        while at < size and data[at]:
            at += 1 + data[at]
        at += 1
    return has_pixels and at > size


async def _riff(read: _Read, size: int) -> bool:
    head = await read(0, 16)
    return size > 32 and head[12:15] in (b"VP8", b"LIS") and size < 7 + int.from_bytes(head[4:8], "little") < 2**32


async def _wav(read: _Read, size: int) -> bool:
    head, at = await read(0, _HEAD_BYTES), 12
    while at + 8 <= len(head):
        length = int.from_bytes(head[at + 4 : at + 8], "little")
        if head[at : at + 4] == b"data":
            return 0 < size - at - 8 < length < _STREAMED_LENGTH
        at += 8 + length + length % 2
    return False


async def _iso_boxes(read: _Read, size: int) -> bool:
    at = 0
    for _ in range(_MAX_BOXES):
        head = await read(at, 16)
        length = int.from_bytes(head[8:16] if head[:4] == b"\0\0\0\1" else head[:4])
        if len(head) < 8 or length < 8:
            break
        if at + length > size:
            return head[4:8] in (b"mdat", b"moov", b"moof", b"meta")
        at += length
    return False


async def _matroska(read: _Read, size: int) -> bool:
    head = await read(0, 256)
    at = head.find(b"\x18\x53\x80\x67") + 4
    if at < 4 or at >= len(head) or not head[at]:
        return False
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width]) & unknown
    return length != unknown and at + width + length > size


async def _ogg(read: _Read, size: int) -> bool:
    tail = await read(max(size - _HEAD_BYTES, 0), _HEAD_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    return size > 128 and len(page) > 27 and len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


async def _mp3(read: _Read, size: int) -> bool:
    """An MP3 file declares its length only in a Xing header, which streamed files lack."""
    tag = await read(0, 10)
    start = 10 + sum(byte << 7 * shift for shift, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0
    stated = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", await read(start, 64), re.DOTALL)
    return stated is not None and size < int.from_bytes(stated[1])


_CHECKS: dict[str, Callable[[_Read, int], Awaitable[bool]]] = {
    "png": _png,
    "jpeg": _jpeg,
    "gif": _gif,
    "webp": _riff,
    "x-msvideo": _riff,
    "wav": _wav,
    "ogg": _ogg,
    "mpeg": _mp3,
    "webm": _matroska,
    "x-matroska": _matroska,
    **dict.fromkeys(("mp4", "quicktime", "avif", "heic"), _iso_boxes),
}
