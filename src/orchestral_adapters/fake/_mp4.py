"""Writes one H.264 stream as an MP4 file (ISO/IEC 14496-12), and reads an MP4's length and size."""

import struct
from collections.abc import Iterator

from ._h264 import H264Stream

_IDENTITY = struct.pack(">9I", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_TICKS = 512
"""The number of clock ticks in one frame."""


def mp4(stream: H264Stream, width: int, height: int, fps: int, note: str) -> bytes:
    """Return an MP4 file. The index comes first, so that a browser can play the file as it arrives."""
    samples = [len(frame).to_bytes(4) + frame for frame in stream.frames]
    clock = _ints(0, 0, 0, fps * _TICKS, len(samples) * _TICKS)
    setup = b"\1" + stream.sps[1:4] + b"\xff\xe1" + _sized(stream.sps) + b"\1" + _sized(stream.pps)
    entry = struct.pack(">6xH16xHHII4xH32xHh", 1, width, height, 72 << 16, 72 << 16, 1, 24, -1)
    placing = _ints(3, 0, 0, 1, 0, len(samples) * _TICKS, 0, 0, 0, 0) + _IDENTITY + _ints(width << 16, height << 16)

    def head(data_at: int) -> bytes:
        tables = [
            _box(b"stsd", _ints(0, 1), _box(b"avc1", entry, _box(b"avcC", setup))),
            _box(b"stts", _ints(0, 1, len(samples), _TICKS)),
            _box(b"stss", _ints(0, 1, 1)),
            _box(b"stsc", _ints(0, 1, 1, len(samples), 1)),
            _box(b"stsz", _ints(0, 0, len(samples), *map(len, samples))),
            _box(b"stco", _ints(0, 1, data_at)),
        ]
        in_this_file = _box(b"dinf", _box(b"dref", _ints(0, 1), _box(b"url ", _ints(1))))
        media = [
            _box(b"mdhd", clock, b"\x55\xc4\0\0"),
            _box(b"hdlr", _ints(0, 0), b"vide", bytes(13)),
            _box(b"minf", _box(b"vmhd", _ints(1, 0, 0)), in_this_file, _box(b"stbl", *tables)),
        ]
        movie = _box(b"mvhd", clock, _ints(1 << 16, 1 << 24, 0, 0), _IDENTITY, bytes(24), _ints(2))
        track = _box(b"trak", _box(b"tkhd", placing), _box(b"mdia", *media))
        return _box(b"ftyp", b"isom", _ints(512), b"isomiso2avc1mp41") + _box(b"moov", movie, track)

    return head(len(head(0)) + 8) + _box(b"mdat", *samples) + _box(b"free", note.encode())


def mp4_seconds(data: bytes) -> float | None:
    for header in _find(data, b"moov", b"mvhd"):
        scale, length = (header[20:24], header[24:32]) if header[:1] == b"\1" else (header[12:16], header[16:20])
        if any(scale) and any(length):
            return int.from_bytes(length) / int.from_bytes(scale)
    return None


def mp4_size(data: bytes) -> tuple[int, int] | None:
    tracks = _find(data, b"moov", b"trak", b"tkhd")
    return next(filter(all, ((int.from_bytes(t[-8:-6]), int.from_bytes(t[-4:-2])) for t in tracks)), None)


def _find(data: bytes, kind: bytes, *inner: bytes) -> Iterator[bytes]:
    at = 0
    while (size := int.from_bytes(data[at : at + 4])) >= 8:
        if data[at + 4 : at + 8] == kind:
            body = data[at + 8 : at + size]
            yield from _find(body, *inner) if inner else [body]
        at += size


def _box(kind: bytes, *parts: bytes) -> bytes:
    return (8 + sum(map(len, parts))).to_bytes(4) + kind + b"".join(parts)


def _ints(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data
