"""H.264 without an encoder: one frame of raw (I_PCM) blocks, then frames that skip all but a progress bar.

Field names in comments are those of ITU-T H.264, section 7.3.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ._scene import Colour, Run

_BLOCK = 16
_PCM_IN_I_SLICE, _PCM_IN_P_SLICE = 25, 30


@dataclass(frozen=True)
class H264Stream:
    sps: bytes
    pps: bytes
    frames: list[bytes]


class _YuvFrame:
    """Y, Cb and Cr planes in 4:2:0, padded to whole blocks."""

    def __init__(self, width: int, height: int) -> None:
        self.across, self.down = -(-width // _BLOCK), -(-height // _BLOCK)
        self._planes = [(bytearray(b"\x80") * (self.across * self.down * side**2), side) for side in (16, 8, 8)]

    def paint(self, y: int, run: Run) -> None:
        start, end, shade = run
        for (plane, side), value in zip(self._planes, _ycbcr(shade), strict=True):
            row, left, right = (place * side // _BLOCK for place in (y, start, end))
            at = row * self.across * side
            plane[at + left : at + right] = bytes([value]) * (right - left)

    def block(self, number: int) -> bytes:
        down, across = divmod(number, self.across)
        return b"".join(
            plane[(at := ((down * side + row) * self.across + across) * side) : at + side]
            for plane, side in self._planes
            for row in range(side)
        )


def encode(rows: Iterable[list[Run]], width: int, height: int, frames: int, fps: int, bar: Colour) -> H264Stream:
    """Encode the picture as Constrained Baseline, with a progress bar at the bottom. The sides must be even."""
    frame = _YuvFrame(width, height)
    for y, runs in enumerate(rows):
        for run in runs:
            frame.paint(y, run)
    # Ids, CAVLC, one slice group, one reference, no weights, default quantisers, deblocking_filter_control_present.
    pps = _unit(0x68, _pack(_ue(0, 0) + "00" + _ue(0, 0, 0) + "000" + _ue(0, 0, 0) + "100" + "1"))
    return H264Stream(_sps(frame, width, height, fps), pps, list(_slices(frame, width, height, frames, bar)))


def _slices(frame: _YuvFrame, width: int, height: int, frames: int, bar: Colour) -> Iterator[bytes]:
    blocks = frame.across * frame.down
    # first_mb, slice_type, pps id, frame_num, idr_pic_id, marking, slice_qp_delta, no deblocking.
    header = _ue(0, 7, 0) + "0000" + _ue(0) + "00" + _ue(0, 1)
    yield _unit(0x65, _coded(header, [(_ue(_PCM_IN_I_SLICE), frame.block(at)) for at in range(blocks)], ""))
    foot, drawn = range(max((frame.down - 1) * _BLOCK, height - 6), height), 0
    for number in range(1, frames):
        reach = width * number // (frames - 1)
        for y in foot:
            frame.paint(y, (0, reach, bar))
        changed, done = [], 0
        for across in range(drawn // _BLOCK, -(-reach // _BLOCK)):
            at = blocks - frame.across + across
            changed.append((_ue(at - done, _PCM_IN_P_SLICE), frame.block(at)))  # mb_skip_run, mb_type
            done = at + 1
        drawn = reach
        header = _ue(0, 5, 0) + f"{number % 16:04b}" + "000" + _ue(0, 1)
        yield _unit(0x41, _coded(header, changed, _ue(blocks - done) if done < blocks else ""))


def _sps(frame: _YuvFrame, width: int, height: int, fps: int) -> bytes:
    blocks = frame.across * frame.down
    level = 32 if blocks <= 3600 else 42 if blocks <= 8192 else 52
    crop = (0, (frame.across * _BLOCK - width) // 2, 0, (frame.down * _BLOCK - height) // 2)
    fields = [
        f"{66:08b}11000000{level:08b}",
        _ue(0, 0, 2, 1) + "0",  # id, 4 bits of frame_num, shown in decoding order, one reference, no gaps
        _ue(frame.across - 1, frame.down - 1) + "11" + "1" + _ue(*crop),
        f"11{1:08b}0",  # VUI: square pixels
        f"110101{1:08b}{1:08b}{1:08b}0",  # limited range, BT.709
        f"1{1:032b}{2 * fps:032b}1000",  # a fixed frame rate
        "11" + _ue(0, 0, 10, 10, 0, 1),  # no frame is held back
    ]
    return _unit(0x67, _pack("".join(fields) + "1"))


def _coded(header: str, blocks: list[tuple[str, bytes]], ending: str) -> bytes:
    parts = []
    for bits, samples in blocks:
        parts += [_pack(header + bits), samples]
        header = ""
    return b"".join([*parts, _pack(header + ending + "1")])


def _ue(*values: int) -> str:
    """Return Exp-Golomb codes. A signed 0 has the same code."""
    return "".join("0" * ((value + 1).bit_length() - 1) + f"{value + 1:b}" for value in values)


def _pack(bits: str) -> bytes:
    size = -(-len(bits) // 8)
    return int(bits.ljust(size * 8, "0"), 2).to_bytes(size)


def _unit(kind: int, payload: bytes) -> bytes:
    """Return a NAL unit, escaped so that nothing in it looks like a start code."""
    return bytes([kind]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


def _ycbcr(shade: Colour) -> tuple[int, int, int]:
    red, green, blue = (part / 255 for part in shade)
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return round(16 + 219 * luma), round(128 + 224 * (blue - luma) / 1.8556), round(128 + 224 * (red - luma) / 1.5748)
