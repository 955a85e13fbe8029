"""Detects truncated media files from their container structure, without decoding them."""

import re
from collections.abc import Awaitable, Callable, Iterator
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
    tail = await _tail(read, size)
    page = tail[tail.rfind(b"OggS\0") :]
    return size > 128 and len(page) > 27 and len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


async def _mp3(read: _Read, size: int) -> bool:
    """An MP3 file declares its length only in a Xing header, which streamed files lack.

    A short last frame proves nothing, because players accept it and files that were split by size end that way.
    """
    tag = await read(0, 10)
    start = 10 + sum(byte << 7 * shift for shift, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0
    stated = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", await read(start, 64), re.DOTALL)
    return stated is not None and size < int.from_bytes(stated[1])


async def _aiff(read: _Read, size: int) -> bool:
    return 64 < size < 7 + int.from_bytes(await read(4, 4)) < _STREAMED_LENGTH


async def _adts(read: _Read, size: int) -> bool:
    """Raw AAC is a chain of frames, each of which starts with the same three bytes and states its length."""
    start, tail = await read(0, 3), await _tail(read, size)
    at = tail.find(start)
    while tail[at : at + 3] == start and (length := int.from_bytes(tail[at + 3 : at + 6]) >> 5 & 0x1FFF):
        at += length
    return at > len(tail) > 128


async def _flac(read: _Read, size: int) -> bool:
    """A streamed FLAC file states no length, but every frame ends with a checksum (RFC 9639, section 9)."""
    at = 4
    for _ in range(_MAX_BOXES):
        if len(block := await read(at, 4)) < 4:
            return False
        at += 4 + int.from_bytes(block[1:])
        if block[0] & 0x80:  # the last block of metadata
            break
    first, tail = await read(at, 16), await _tail(read, size)
    if not _is_flac_header(first, first):
        return False
    found = (each.start() for each in re.finditer(re.escape(first[:2]), tail))
    starts = [start for start in found if _is_flac_header(tail[start : start + 16], first)]
    # Samples can look like a header. The last one is real if a whole frame ends just before it.
    is_real = len(starts) > 1 and [*_checksums(tail[starts[-2] : starts[-1]], 0x18005)][-1] == 0
    return is_real and 0 not in _checksums(tail[starts[-1] :], 0x18005)


def _is_flac_header(head: bytes, first: bytes) -> bool:
    """Return whether these bytes start a frame with the sample rate and depth of the first one."""
    if len(head) < 6 or head[0] != 0xFF or (int.from_bytes(head[:4]) ^ int.from_bytes(first[:4])) & 0xFFFF0F0F:
        return False
    number_bytes = max(8 - (head[4] ^ 0xFF).bit_length(), 1)
    extra_bytes = {6: 1, 7: 2}.get(head[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(head[2] & 15, 0)
    return [*_checksums(head[: 5 + number_bytes + extra_bytes], 0x107)][-1] == 0


def _checksums(data: bytes, polynomial: int) -> Iterator[int]:
    """Yield the CRC after each byte. It is 0 after a block that ends with its own CRC."""
    crc, width = 0, polynomial.bit_length() - 1
    for byte in data:
        crc ^= byte << width - 8
        for _ in range(8):
            crc = crc << 1 ^ (polynomial if crc >> width - 1 else 0)
        yield crc


async def _tail(read: _Read, size: int) -> bytes:
    return await read(max(size - _HEAD_BYTES, 0), _HEAD_BYTES)


_CHECKS: dict[str, Callable[[_Read, int], Awaitable[bool]]] = {
    "png": _png,
    "jpeg": _jpeg,
    "gif": _gif,
    "webp": _riff,
    "x-msvideo": _riff,
    "wav": _wav,
    "aiff": _aiff,
    "aac": _adts,
    "flac": _flac,
    "ogg": _ogg,
    "mpeg": _mp3,
    "webm": _matroska,
    "x-matroska": _matroska,
    **dict.fromkeys(("mp4", "quicktime", "avif", "heic"), _iso_boxes),
}
