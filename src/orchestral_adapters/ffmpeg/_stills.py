"""Reads still images as a viewer would show them. For a video, a still is laid out once and ffmpeg repeats it."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestral_core import InputError, needs_extra

from ._limits import Limits, unreadable

with needs_extra("ffmpeg"):
    import font_source_sans_pro
    import pillow_heif
    from PIL import ExifTags, Image, ImageCms, ImageFilter, ImageFont, ImageOps

pillow_heif.register_heif_opener()

DEFAULT_FONT = Path(font_source_sans_pro.font_files_ttf["SourceSansProSemibold"])

# A subset of what Pillow can read, because for some formats it runs external programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_BASIC_STYLES = ("Regular", "Book", "Bold", "Italic", "Oblique")
_LONGEST_SIDES = {"webp": 16_383, "jpeg": 65_500}
_NOISE = 12
"""How much compression may change a flat color, out of 255."""


def font_family(font: Path) -> str:
    """Return the name that libass uses for a font: its family, plus any style other than the four basic ones."""
    try:
        family, style = ImageFont.truetype(io.BytesIO(font.read_bytes())).getname()
    except OSError as error:
        raise InputError(f"{font} is not a font that can be read. Use a .ttf or .otf file.") from error
    beyond = (word for word in (style or "").split() if word not in _BASIC_STYLES)
    return " ".join([family or font.stem, *beyond])


def still_size(name: str, path: Path, limits: Limits) -> tuple[int, int]:
    with _opened(name, path, limits) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if on_its_side else image.size


def lay_out(
    name: str, path: Path, limits: Limits, size: tuple[int, int], frame: Path, fit: str, background: str | None = None
) -> None:
    """Write an image as a video frame. By default the bars are black, and a transparent image is shown on white."""
    picture = _fitted(_upright(name, path, limits, size), size, cover=fit == "crop").convert("RGBA")
    if picture.getchannel("A").getextrema() != (255, 255):
        sheet = Image.new("RGB", size, background or "white")
    elif fit == "blur":
        small = ImageOps.fit(picture.convert("RGB"), (max(1, size[0] // 8), max(1, size[1] // 8)))
        sheet = small.filter(ImageFilter.GaussianBlur(max(size) / 200)).resize(size, Image.Resampling.BICUBIC)
    else:
        sheet = Image.new("RGB", size, background or "black")
    sheet.paste(picture, ((size[0] - picture.width) // 2, (size[1] - picture.height) // 2), picture)
    sheet.save(frame, "PPM")


def write_plain(size: tuple[int, int], colour: str, frame: Path) -> None:
    Image.new("RGB", size, colour).save(frame, "PPM")


def write_scaled(name: str, path: Path, limits: Limits, size: tuple[int, int], result: Path) -> None:
    """Write an image at exactly this size, keeping its transparency."""
    _upright(name, path, limits, size).resize(size, Image.Resampling.LANCZOS).save(result, "PNG", compress_level=1)


def convert(
    name: str,
    path: Path,
    limits: Limits,
    box: tuple[int, int, int, int] | None = None,
    size: tuple[int, int] | None = None,
    fit: str = "contain",
    format: str = "png",
) -> bytes:
    """Return an image cropped to `box` and then fitted to `size`, with no metadata."""
    picture = _upright(name, path, limits)
    if box is not None:
        left, top, right, bottom = box
        if not (0 <= left < right <= picture.width and 0 <= top < bottom <= picture.height):
            within = f"{picture.width}x{picture.height}"
            raise InputError(f"box is {box!r}. Pass (left, top, right, bottom) within the picture's {within}.")
        picture = picture.crop(box)
    if size is not None:
        picture = _fitted(picture, size, cover=fit == "crop")
        if fit == "pad" and picture.size != size:
            sheet = Image.new("RGBA", size)
            sheet.paste(picture, ((size[0] - picture.width) // 2, (size[1] - picture.height) // 2))
            picture = sheet
    if format == "jpeg" and picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    if max(picture.size) > _LONGEST_SIDES.get(format, math.inf):
        raise InputError(
            f"{format} allows at most {_LONGEST_SIDES[format]:,} pixels on a side. Pass a smaller size, or use png."
        )
    picture.info.clear()
    picture.save(file := io.BytesIO(), format, quality=90)
    return file.getvalue()


def is_blank(name: str, path: Path, limits: Limits) -> bool:
    """Return whether an image is all black, all white or fully transparent. A shape in alpha is not blank."""
    picture = _upright(name, path, limits, (512, 512))
    least, most = zip(*(band.getextrema() for band in picture.convert("RGBA").split()), strict=True)
    is_even = most[3] - least[3] <= _NOISE
    return bool(most[3] <= _NOISE or (is_even and (max(most[:3]) <= _NOISE or min(least[:3]) >= 255 - _NOISE)))


def _upright(name: str, path: Path, limits: Limits, enough: tuple[int, int] | None = None) -> Image.Image:
    """Load an image upright and in sRGB. A JPEG may be decoded at a reduced size that is at least `enough`."""
    with _opened(name, path, limits) as image:
        if enough:
            image.draft(None, (max(enough), max(enough)))
        ImageOps.exif_transpose(image, in_place=True)
        return _srgb(image)


def _fitted(picture: Image.Image, size: tuple[int, int], *, cover: bool) -> Image.Image:
    if cover:
        return ImageOps.fit(picture, size, Image.Resampling.LANCZOS)
    return picture.resize(contained(picture.size, size), Image.Resampling.LANCZOS)


def contained(size: tuple[int, int], box: tuple[float, float]) -> tuple[int, int]:
    """Return the largest size with this aspect ratio that fits in the box."""
    scale = min(box[0] / size[0], box[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@contextmanager
def _opened(name: str, path: Path, limits: Limits) -> Iterator[Image.Image]:
    Image.init()
    try:
        with Image.open(path, formats=[kind for kind in _FORMATS if kind in Image.OPEN]) as image:
            limits.check_pixels(f"asset {name}", *image.size)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise limits.too_many_pixels(f"asset {name}") from None
    except InputError:
        raise
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:
        advice = "Use a complete PNG, JPEG, WebP, GIF, BMP, TIFF, AVIF or HEIC file."
        raise unreadable(name, f"is damaged, or is not a picture in a supported format. {advice}") from error


def _srgb(image: Image.Image) -> Image.Image:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode.startswith("I"):
        return image.convert("I").point(lambda value: value / 257).convert("RGB")  # `convert` alone clips 16 bits
    if profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            source = image if image.mode == "CMYK" else image.convert(mode)
            converted = ImageCms.profileToProfile(
                source, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode=mode
            )
            return converted or source
    return image.convert(mode)
