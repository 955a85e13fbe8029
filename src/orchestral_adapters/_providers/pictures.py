"""Converting pictures, with Pillow. A picture that cannot be read raises `ValueError`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from PIL import ExifTags, Image, ImageCms, ImageOps

from orchestral_core import sniff_media

_PHOTO_FORMATS = ("image/jpeg", "image/heic", "image/avif")


def convert(data: bytes, max_bytes: int | None) -> bytes:
    """Convert a picture to upright sRGB: JPEG for a photo, otherwise PNG. It is scaled only to fit `max_bytes`."""
    with _opened(data) as given:
        picture = _in_srgb(ImageOps.exif_transpose(given))
    is_opaque = picture.mode == "RGB"
    format = "JPEG" if is_opaque and sniff_media(data).mime in _PHOTO_FORMATS else "PNG"
    while len(encoded := _encoded(picture, format)) > (max_bytes or len(encoded)):
        if is_opaque and format == "PNG":
            format = "JPEG"
        else:
            picture = ImageOps.scale(picture, 0.9 * ((max_bytes or 0) / len(encoded)) ** 0.5)
    return encoded


def upright_size(data: bytes) -> tuple[int, int]:
    with _opened(data) as picture:
        is_on_its_side = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return picture.size[::-1] if is_on_its_side else picture.size


def white_to_transparent(mask: bytes, picture: bytes) -> bytes:
    """Convert a mask that is white where `picture` should change to one of its size that is transparent there."""
    with _opened(mask) as given:
        upright = ImageOps.exif_transpose(given).convert("RGBA")
    result = Image.new("RGBA", upright.size, "black")
    result.putalpha(ImageOps.invert(Image.alpha_composite(result, upright).convert("L")))
    width, height = upright_size(picture)
    if abs(width * result.height / (height * result.width) - 1) < 0.01:  # the picture may have been shrunk
        result = result.resize((width, height))
    return _encoded(result, "PNG")


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if sniff_media(data).mime == "image/heic":
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        with Image.open(io.BytesIO(data)) as picture:
            yield picture
    except (OSError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise ValueError("it is damaged, too large, or in an unknown format") from error


def _in_srgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):
        picture = picture.convert("I").point(lambda level: level / 257)  # `convert` alone would clip it to white
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    if (profile := picture.info.get("icc_profile")) and picture.mode in ("RGB", "RGBA", "CMYK"):
        with suppress(ImageCms.PyCMSError):  # a broken profile is no reason to refuse the picture
            srgb = ImageCms.createProfile("sRGB")
            picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode=mode) or picture
    return picture.convert(mode)


def _encoded(picture: Image.Image, format: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, quality=95, compress_level=3, icc_profile=None)
    return file.getvalue()
