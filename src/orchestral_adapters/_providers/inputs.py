"""Converting users' photos and recordings to formats that a provider accepts."""

import asyncio
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from orchestral_core import MissingExtraError, ResolvedAssetRef, needs_extra, sniff_media

from ..http import Call, InputFile

PICTURE_FORMATS = frozenset({"image/png", "image/jpeg", "image/webp"})
MARKETPLACE_FORMATS = PICTURE_FORMATS | {"audio/wav", "audio/mpeg", "audio/mp4"}
"""Each model has its own list, and these are on nearly all of them."""

# The EXIF entry for an orientation other than upright, in either byte order. Finding it needs no Pillow.
_ROTATED = re.compile(rb"\x01\x12\0\x03\0\0\0\x01\0[\x02-\x08]|\x12\x01\x03\0\x01\0\0\0[\x02-\x08]\0")
_CMYK_JPEG = re.compile(rb"\xff[\xc0-\xc2]\0\x14\x08....\x04", re.DOTALL)


async def input_file(
    call: Call, ref: ResolvedAssetRef, formats: Collection[str], max_bytes: int | None = None
) -> InputFile:
    """Return an input asset in one of `formats`, converting it only if necessary.

    A picture is also made upright, and reduced to at most `max_bytes`.
    """
    file = await call.file(ref)
    kind = file.mime.partition("/")[0]
    if kind == "image" and file.mime != "image/svg+xml":
        is_plain = not (_ROTATED.search(file.data) or (file.mime == "image/jpeg" and _CMYK_JPEG.search(file.data)))
        if file.mime in formats and is_plain and len(file.data) <= (max_bytes or len(file.data)):
            return file
        with converting(call, f"the picture in {ref.slot!r}"):
            from .pictures import convert

            return named(ref.slot, await asyncio.to_thread(convert, file.data, max_bytes))
    if (kind == "audio" or (kind == "video" and ref.modality == "audio")) and file.mime not in formats:
        with converting(call, f"the sound in {ref.slot!r}"):
            from .sounds import transcode

            return named(ref.slot, await asyncio.to_thread(transcode, [file.data], "mp3"))
    return file


async def picture_size(call: Call, ref: ResolvedAssetRef) -> tuple[int, int] | None:
    """Return a picture's displayed size, or `None` if it cannot be read."""
    with suppress(ModuleNotFoundError, ValueError):
        from .pictures import upright_size

        return await asyncio.to_thread(upright_size, await call.ctx.media.read(ref.asset_id))
    return None


def named(stem: str, data: bytes) -> InputFile:
    kind = sniff_media(data)
    return InputFile(f"{stem}.{kind.extension}", data, kind.mime)


@contextmanager
def converting(call: Call, what: str) -> Iterator[None]:
    """Wrap a conversion before an order, so that a missing extra or a damaged file fails at no cost."""
    try:
        with needs_extra("ffmpeg"):
            yield
    except MissingExtraError as error:
        raise call.error("blocked", f"{what} has to be converted, but {error.message}") from error
    except ValueError as error:
        raise call.error("invalid_input", f"{what} cannot be read ({error})") from error
