"""Loads fonts and wraps text into lines."""

import io
import re

from font_source_sans_pro import font_files_ttf
from PIL import ImageFont

from orchestral_core import InputError
from orchestral_patterns.moves import clusters

Font = ImageFont.FreeTypeFont

# Chinese and Japanese may break after any character.
_WORD = re.compile(r" ?(?:[\u3000-\u9fff][\u3001\u3002\uff01-\uff1f]?|[^ \u3000-\u9fff]{1,200})")


class Typeface:
    """Source Sans or the user's font. It tracks the requested characters that the font lacks."""

    def __init__(self, font: bytes | None = None) -> None:
        self._font = font
        self._sizes: dict[tuple[int, bool], Font] = {}
        self._has: dict[str, bool] = {}
        self._box = self._shape("\uffff")

    def at(self, size: int, *, bold: bool = False) -> Font:
        if (size, bold) not in self._sizes:
            bundled = font_files_ttf["SourceSansProBold" if bold else "SourceSansPro"]
            try:
                self._sizes[size, bold] = Font(bundled if self._font is None else io.BytesIO(self._font), size)
            except OSError as error:
                raise InputError("the font cannot be read. Use a TrueType or OpenType file.") from error
        return self._sizes[size, bold]

    @property
    def missing(self) -> set[str]:
        return {character for character, has in self._has.items() if not has and character.isalnum()}

    def drawable(self, text: str) -> str:
        """Return the text with an ellipsis in place of the letters that the font lacks."""
        for character in set(text) - self._has.keys():
            self._has[character] = character in " `" or self._shape(character) != self._box
        marked = "".join(c if self._has[c] else "\0" if c.isalnum() else "" for c in text)
        return re.sub(r"\0(?:[ ,]*\0)*", "…", marked)

    def _shape(self, character: str) -> tuple[object, bytes]:
        font = self.at(16)
        return font.getbbox(character), bytes(font.getmask(character))


def width_of(text: str, font: Font) -> float:
    return font.getlength(text.replace("`", ""))


def wrap(text: str, font: Font, width: int) -> list[str]:
    lines = [""]
    for word in _WORD.findall(text):
        if lines[-1] and width_of(lines[-1] + word, font) > width:
            lines.append("")
        lines[-1] += word if lines[-1] else word.lstrip()
        while len(fitting := _longest_start(lines[-1], font, width)) < len(lines[-1]):
            lines[-1:] = [fitting, lines[-1][len(fitting) :]]
    return lines if lines[0] else []


def clip(line: str, font: Font, width: int) -> str:
    """Truncate a line to fit the width, ending it with an ellipsis if it was cut."""
    line = line[:400]
    return line if width_of(line, font) <= width else f"{_longest_start(line, font, width - font.size).rstrip()}…"


def _longest_start(text: str, font: Font, width: float) -> str:
    while len(text) > 1 and (actual := width_of(text, font)) > width:
        pieces = clusters(text)
        if len(pieces) == 1:
            break
        text = "".join(pieces[: max(1, min(len(pieces) - 1, int(len(pieces) * width / actual)))])
    return text
