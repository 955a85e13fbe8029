"""Still pictures, read as a viewer shows them and laid out once, so that ffmpeg only has to repeat a frame."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestral_core import InputError, needs_extra

from ._canvas import Canvas
from ._limits import Limits, unreadable

with needs_extra("ffmpeg"):
    import font_source_sans_pro
    from PIL import ExifTags, Image, ImageCms, ImageFilter, ImageFont, ImageOps

DEFAULT_FONT = Path(font_source_sans_pro.font_files_ttf["SourceSansProSemibold"])

# Not all that Pillow reads: for some formats it starts other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_BASIC_STYLES = ("Regular", "Book", "Bold", "Italic", "Oblique")
_ZOOM = 0.10


def font_family(font: Path) -> str:
    """The name that libass knows a font by: its family, with any style beyond the four basic ones."""
    try:
        family, style = ImageFont.truetype(io.BytesIO(font.read_bytes())).getname()
    except OSError as error:
        raise InputError(f"{font} is not a font that can be read. Give a .ttf or .otf file.") from error
    beyond = (word for word in (style or "").split() if word not in _BASIC_STYLES)
    return " ".join([family or font.stem, *beyond])


def still_size(name: str, path: Path, limits: Limits) -> tuple[int, int]:
    with _opened(name, path, limits) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if on_its_side else image.size


def lay_out(name: str, path: Path, limits: Limits, size: tuple[int, int], frame: Path, *, blur: bool) -> None:
    """Write the whole picture, centred. The rest is black or a blur of it, or white if it has clear parts."""
    with _opened(name, path, limits) as image:
        image.draft(None, (max(size), max(size)))  # a JPEG can be decoded at a fraction of its size
        ImageOps.exif_transpose(image, in_place=True)
        scale = min(size[0] / image.width, size[1] / image.height)
        fitted = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        picture = _srgb(image).resize(fitted, Image.Resampling.LANCZOS).convert("RGBA")
    if picture.getchannel("A").getextrema() != (255, 255):
        sheet = Image.new("RGB", size, "white")
    elif blur:
        small = ImageOps.fit(picture.convert("RGB"), (max(1, size[0] // 8), max(1, size[1] // 8)))
        sheet = small.filter(ImageFilter.GaussianBlur(max(size) / 200)).resize(size, Image.Resampling.BICUBIC)
    else:
        sheet = Image.new("RGB", size, "black")
    sheet.paste(picture, ((size[0] - picture.width) // 2, (size[1] - picture.height) // 2), picture)
    sheet.save(frame, "PPM")


def hold_filters(canvas: Canvas) -> list[str]:
    """Convert the frame once, then repeat it."""
    convert = "scale=out_color_matrix=bt709:out_range=tv:flags=bicubic+accurate_rnd,format=yuv420p,setsar=1"
    return [convert, "loop=loop=-1:size=1", f"settb={1 / canvas.rate}", "setpts=N"]


def zoom_filter(frames: int) -> str:
    """A slow push in, with a drift. `perspective` samples between pixels, where `zoompan` rounds and shakes."""
    lost = f"{_ZOOM}*on/{frames}"
    left, right, top, bottom = f"W*0.6*{lost}", f"W-W*0.4*{lost}", f"H*0.4*{lost}", f"H-H*0.6*{lost}"
    corners = ":".join([left, top, right, top, left, bottom, right, bottom])
    return f"perspective={corners}:interpolation=cubic:eval=frame"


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
        advice = "Give a whole PNG, JPEG, WebP, GIF, BMP, TIFF or AVIF file."
        raise unreadable(name, f"is damaged, or is not a picture that can be read. {advice}") from error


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
