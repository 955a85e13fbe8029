"""Decodes pictures, scaling them down to the size of a slide."""

import io
from xml.etree import ElementTree

from font_source_sans_pro import font_directory
from PIL import Image, ImageOps, ImageStat

from orchestral_core import InputError, needs_extra, sniff_media

FRAME = (1280, 720)

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_MAX_PIXELS = 80_000_000


def open_picture(data: bytes, name: str) -> tuple[Image.Image, tuple[int, int]]:
    """Return the picture as upright RGBA, and its original size."""
    try:
        if sniff_media(data).mime == "image/svg+xml":
            return _draw_svg(data)
        Image.init()
        with Image.open(io.BytesIO(data), formats=[kind for kind in _FORMATS if kind in Image.OPEN]) as file:
            if file.width * file.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            file.draft(None, (max(FRAME), max(FRAME)))
            picture = ImageOps.exif_transpose(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        message = f"the picture {name} has over {_MAX_PIXELS:,} pixels. Make it smaller."
        raise InputError(message, code="PICTURE_UNREADABLE") from error
    except (OSError, ValueError, SyntaxError, RecursionError) as error:
        message = f"the picture {name} is damaged or in an unknown format. Save it as PNG, JPEG, GIF, WebP or SVG."
        raise InputError(message, code="PICTURE_UNREADABLE") from error
    if picture.mode.startswith("I;16"):  # converting it would clip all but the darkest greys to white
        picture = picture.convert("I").point(lambda level: level / 256)
    size, picture = picture.size, picture.convert("RGBA")
    picture.thumbnail(FRAME, Image.Resampling.LANCZOS)
    return picture, size


def is_badge(width: int, height: int) -> bool:
    return height <= 32 and width >= 2.5 * height


def needs_dark_ground(picture: Image.Image) -> bool:
    """Return whether the picture is white on a transparent background, like a logo for dark pages."""
    alpha = picture.getchannel("A")
    return 0 < ImageStat.Stat(alpha).mean[0] < 200 and ImageStat.Stat(picture.convert("L"), alpha).mean[0] > 235


def _draw_svg(data: bytes) -> tuple[Image.Image, tuple[int, int]]:
    with needs_extra("cli"):
        from resvg_py import svg_to_bytes

    svg = ElementTree.fromstring(data.lstrip())
    for element in svg.iter():  # otherwise the renderer would read any file that the SVG refers to
        for key, value in list(element.attrib.items()):
            is_file = element.tag.lower().endswith("image") and not value.startswith("data:")
            if key.endswith("href") and is_file:
                del element.attrib[key]
    rendered = svg_to_bytes(
        ElementTree.tostring(svg, encoding="unicode"),
        width=FRAME[0],
        height=FRAME[1],
        dpi=96,
        font_dirs=[font_directory],
        font_family="Source Sans Pro",
        serif_family="Source Sans Pro",
        sans_serif_family="Source Sans Pro",
    )
    picture = Image.open(io.BytesIO(rendered)).convert("RGBA")
    height = svg.get("height", "").removesuffix("px")
    scale = float(height) / picture.height if height.replace(".", "", 1).isdecimal() else 1
    return picture, (round(picture.width * scale), round(picture.height * scale))
