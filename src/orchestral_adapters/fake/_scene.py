"""A small landscape, drawn from a seed in runs of flat colour, which plain Python does quickly at any size."""

import colorsys
import math
import random
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

Colour = tuple[int, int, int]
Run = tuple[int, int, Colour]
"""A start column, an end column and a colour. Later runs cover earlier ones."""

_PNG = b"\x89PNG\r\n\x1a\n"
_GOLDEN = 0.381966
"""A step round the colour wheel that keeps any few takes far apart."""


@dataclass(frozen=True)
class ContentSeed:
    """The seed of a reply: a digest of the request, and the number of earlier replies to an identical request."""

    digest: str
    take: int = 0

    def __str__(self) -> str:
        return f"{self.digest}/{self.take}"

    def random(self) -> random.Random:
        return random.Random(str(self))

    @property
    def hue(self) -> float:
        return (random.Random(self.digest).random() + self.take * _GOLDEN) % 1


def colour(hue: float, lightness: float, saturation: float) -> Colour:
    red, green, blue = (round(part * 255) for part in colorsys.hls_to_rgb(hue % 1, lightness, saturation))
    return red, green, blue


def landscape(seed: ContentSeed, width: int, height: int) -> Iterator[list[Run]]:
    """Yield the runs of each row of a picture with a sky, a sun and three ranges of hills."""
    draw, hue = seed.random().random, seed.hue
    sun_x, sun_y, radius = (0.2 + 0.6 * draw()) * width, (0.24 + 0.14 * draw()) * height, 0.12 * min(width, height)
    sun = colour(hue + 0.2, 0.94, 0.9)
    hills = [
        (
            (place + draw()) / 3 * width,
            (0.42 + 0.15 * depth + 0.12 * draw()) * height,
            1.1 + depth * 0.6 + draw(),
            shade,
        )
        for depth, shade in enumerate(colour(hue - 0.03 * depth, 0.52 - 0.16 * depth, 0.36) for depth in range(3))
        for place in range(3)
    ]
    for y in range(height):
        shapes = [(sun_x, math.sqrt(max(0, radius**2 - (y - sun_y) ** 2)), sun)]
        shapes += [(x, (y - top) * spread, shade) for x, top, spread, shade in hills]
        runs = [(max(0, round(x - reach)), min(width, round(x + reach)), shade) for x, reach, shade in shapes]
        sky = colour(hue + 0.2 * y / height, 0.56 + 0.4 * y / height, 0.72)
        yield [(0, width, sky), *(run for run in runs if run[0] < run[1])]


@lru_cache(maxsize=32)  # the crash checker asks for the same pictures in every trial
def png(seed: ContentSeed, width: int, height: int) -> bytes:
    """Return the landscape as a PNG, with its seed in a comment so that a fake video can start on the same view."""
    packer, packed, row = zlib.compressobj(3), [], bytearray(3 * width)
    for runs in landscape(seed, width, height):
        for start, end, shade in runs:
            row[3 * start : 3 * end] = bytes(shade) * (end - start)
        packed.append(packer.compress(b"\0" + row))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        f"tEXtComment\0fake {seed};".encode(),
        b"IDAT" + b"".join(packed) + packer.flush(),
        b"IEND",
    ]
    return _PNG + b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)


def png_size(data: bytes) -> tuple[int, int] | None:
    width, height = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    return (width, height) if data.startswith(_PNG) and width and height else None


def png_seed(data: bytes) -> ContentSeed | None:
    found = re.search(rb"tEXtComment\0fake (\w+)/(\d+);", data[:200])
    return ContentSeed(found[1].decode(), int(found[2])) if found else None
