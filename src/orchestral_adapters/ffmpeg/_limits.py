"""The limits on media and arguments, and the errors for exceeding them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from orchestral_core import InputError

MAX_PIXELS = 80_000_000
MAX_SECONDS = 6 * 3600
MAX_SIDE = 8192
MAX_PARTS = 10_000


@dataclass(frozen=True)
class Limits:
    max_pixels: int
    max_seconds: float

    @property
    def decoder_pixels(self) -> str:
        """A safety limit for frames that are larger than their header claims. It allows for the decoder's padding."""
        return str(min(2 * self.max_pixels + 2**16, 2**31 - 1))

    def check_pixels(self, name: str, width: int, height: int) -> None:
        if width * height > self.max_pixels:
            raise self.too_many_pixels(name)

    def too_many_pixels(self, name: str) -> InputError:
        message = f"{name} is over the limit of {self.max_pixels:,} pixels. Scale it down, or raise max_pixels."
        return InputError(message, code="MEDIA_TOO_LARGE", details={"maxPixels": self.max_pixels})

    def check_length(self, name: str, seconds: float | Fraction) -> None:
        if seconds > self.max_seconds:
            message = f"{name} is over the limit of {self.max_seconds:,g} seconds. Split it, or raise max_seconds."
            raise InputError(message, code="MEDIA_TOO_LARGE", details={"maxSeconds": self.max_seconds})

    def seconds(self, name: str, value: float, *, may_be_zero: bool = False) -> Fraction:
        """Validate a duration argument, and return it as an exact fraction."""
        if not isinstance(value, int | float) or not math.isfinite(value) or value < 0 or not (value or may_be_zero):
            raise InputError(
                f"{name} is {value!r}. Use a number of seconds, {'0 or more' if may_be_zero else 'more than 0'}."
            )
        self.check_length(name, value)
        return Fraction(value).limit_denominator(10**9)


def check_size(size: tuple[int, int], *, even: bool = True) -> tuple[int, int]:
    match size:
        case (int(width), int(height)) if all(0 < side <= MAX_SIDE and not (even and side % 2) for side in size):
            return width, height
    wanted = f"even numbers from 2 to {MAX_SIDE}, as H.264 needs" if even else f"numbers from 1 to {MAX_SIDE}"
    raise InputError(f"size is {size!r}. Pass (width, height) as {wanted}.")


def check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Use one of {', '.join(choices)}.")


def check_loudness(loudness: float | None) -> None:
    if loudness is not None and not (isinstance(loudness, int | float) and -40 <= loudness <= -9):
        raise InputError(f"loudness is {loudness!r}. Use a LUFS value from -40 to -9, such as -16.")


def check_parts(asset_ids: Sequence[str]) -> None:
    if isinstance(asset_ids, str) or not 1 <= len(asset_ids) <= MAX_PARTS:
        raise InputError(f"joining needs a list of 1 to {MAX_PARTS:,} asset ids.")


def unreadable(asset_id: str, reason: str) -> InputError:
    return InputError(f"asset {asset_id} {reason}", code="MEDIA_UNREADABLE", details={"assetId": asset_id})
