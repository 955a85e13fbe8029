"""Draws a scene's slides."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from ._layout import CODE_PADDING, LEFT, Box, Slide, Text, lay_out
from ._pictures import FRAME, needs_dark_ground, open_picture
from ._scenes import Scene
from ._script import Sentence
from ._type import Typeface

_MOST_ENLARGEMENT = 3


class _Colours(NamedTuple):
    ground: str
    heading: str
    text: str
    accent: str
    panel: str


_LIGHT = _Colours(ground="#faf8f4", heading="#14213d", text="#313a4d", accent="#c2491d", panel="#ece8df")
_DARK = _Colours(ground="#14213d", heading="#ffffff", text="#d3daea", accent="#f6a04d", panel="#22325a")


@dataclass(frozen=True)
class Card:
    png: bytes
    sentences: list[Sentence]
    has_code: bool


def draw_scene(
    scene: Scene, pictures: Mapping[str, bytes], font: bytes | None, language: str
) -> tuple[list[Card], set[str]]:
    """Return the scene's slides, and the characters that the font lacks."""
    face = Typeface(font)
    opened = {asset_id: open_picture(data, asset_id) for asset_id, data in pictures.items()}
    slides = lay_out(scene, {asset_id: size for asset_id, (_, size) in opened.items()}, face, language)
    colours = _DARK if scene.is_title or not scene.blocks else _LIGHT
    cards = []
    for slide in slides:
        canvas = Image.new("RGB", FRAME, colours.ground)
        _draw_text(ImageDraw.Draw(canvas), slide, colours)
        if slide.picture:
            _draw_picture(canvas, opened[slide.picture[0]][0], slide.picture[1])
        png = io.BytesIO()
        canvas.save(png, "PNG", compress_level=3)
        cards.append(Card(png.getvalue(), slide.sentences, any(text.is_code for text in slide.body)))
    return cards, face.missing


def _draw_text(draw: ImageDraw.ImageDraw, slide: Slide, colours: _Colours) -> None:
    if slide.heading.lines or slide.body:
        draw.rectangle((LEFT, slide.top - 20, LEFT + 71, slide.top - 15), colours.accent)
    _draw_lines(draw, slide.heading, LEFT, slide.top, colours.heading, colours.heading)
    for text in slide.body:
        left, top = LEFT + text.indent, slide.top + text.top
        if text.is_code:
            draw.rounded_rectangle((left, top, LEFT + slide.width, slide.top + text.bottom), 10, colours.panel)
            _draw_lines(draw, text, left + CODE_PADDING, top + CODE_PADDING, colours.heading, colours.heading)
        else:
            draw.text((left - 14, top + _baseline(text)), text.marker, colours.accent, text.font, anchor="rs")
            _draw_lines(draw, text, left, top, colours.text, colours.accent)


def _draw_lines(draw: ImageDraw.ImageDraw, text: Text, left: int, top: int, plain: str, quoted: str) -> None:
    in_backticks = False
    for number, line in enumerate(text.lines):
        x, y = float(left), top + number * text.leading + _baseline(text)
        for index, run in enumerate([line] if text.is_code else line.split("`")):
            in_backticks ^= index > 0
            draw.text((x, y), run, quoted if in_backticks else plain, text.font, anchor="ls")
            x += text.font.getlength(run)


def _baseline(text: Text) -> int:
    return round(text.leading / 2 + text.font.size * 0.32)


def _draw_picture(canvas: Image.Image, picture: Image.Image, box: Box) -> None:
    """Draw a picture centered in the box. A transparent one gets a panel, so that it shows on any background."""
    margin = 28 if picture.getchannel("A").getextrema()[0] != 255 else 0
    room = box.right - box.left - 2 * margin, box.bottom - box.top - 2 * margin
    scale = min(room[0] / picture.width, room[1] / picture.height, _MOST_ENLARGEMENT)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    fitted = ImageOps.expand(picture.resize(size, Image.Resampling.LANCZOS), margin, (0, 0, 0, 0))
    panel = Image.new("RGBA", fitted.size, _DARK.panel if needs_dark_ground(picture) else "white")
    panel.alpha_composite(fitted)
    corners = Image.new("L", (panel.width * 2, panel.height * 2))
    ImageDraw.Draw(corners).rounded_rectangle((0, 0, corners.width - 1, corners.height - 1), 20, 255)
    at = (box.left + box.right - panel.width) // 2, (box.top + box.bottom - panel.height) // 2
    canvas.paste(panel, at, corners.reduce(2))
