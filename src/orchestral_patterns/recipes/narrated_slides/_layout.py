"""Lays out a scene's content on slides, without drawing anything."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from ._pictures import FRAME
from ._scenes import Block, Code, Paragraph, Picture, Scene
from ._script import Sentence, heading_sentences, sentences_of
from ._type import Font, Typeface, clip, wrap

LEFT, RIGHT = 96, FRAME[0] - 96
TOP, BOTTOM = 72, FRAME[1] - 96  # leave room for the player's subtitles
CODE_PADDING = 20

_TITLE_SIZES = (88, 72, 60, 48, 40)
_HEADING_SIZES = (58, 46, 38, 32)
_BODY_SIZES = (44, 38, 34, 30)
_CODE_SIZE = 27
_CODE_LEADING = 35
_FEWEST_CODE_LINES = 6
_COLUMN = 520
_INDENT = 44


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


@dataclass
class Text:
    """Lines in one font. `top` is measured from the top of the slide's text."""

    lines: list[str]
    font: Font
    leading: int
    top: int = 0
    indent: int = 0
    marker: str = ""
    is_code: bool = False

    @property
    def bottom(self) -> int:
        return self.top + len(self.lines) * self.leading + (2 * CODE_PADDING if self.is_code else 0)


@dataclass
class Slide:
    width: int
    """The width of the text."""
    heading: Text
    body: list[Text] = field(default_factory=list)
    sentences: list[Sentence] = field(default_factory=list)
    picture: tuple[str, Box] | None = None
    top: int = TOP
    """The vertical position at which the text starts."""


def lay_out(scene: Scene, sizes: Mapping[str, tuple[int, int]], face: Typeface, language: str) -> list[Slide]:
    """Return the scene's slides. `sizes` maps each of its pictures to a width and a height."""
    slides = []
    for picture, blocks in _by_picture(scene.blocks):
        if picture is None:
            slides += _text_slides(scene, blocks, RIGHT - LEFT, face, language)
        elif not blocks or _wants_whole_slide(*sizes[picture]):
            slides.append(_picture_slide(scene, picture, blocks, face, language))
            if listings := [block for block in blocks if isinstance(block, Code)]:
                slides += _text_slides(scene, listings, RIGHT - LEFT, face, language)
        else:
            for slide in _text_slides(scene, blocks, _COLUMN, face, language):
                slide.picture = picture, Box(LEFT + _COLUMN + 48, TOP, RIGHT + 24, BOTTOM)
                slides.append(slide)
    slides[0].sentences[:0] = heading_sentences(scene.heading, language)
    return slides


def _by_picture(blocks: Sequence[Block]) -> list[tuple[str | None, list[Paragraph | Code]]]:
    """Group text with the picture above it. Text before the first picture is grouped with the first."""
    groups: list[tuple[str | None, list[Paragraph | Code]]] = [(None, [])]
    for block in blocks:
        if not isinstance(block, Picture):
            groups[-1][1].append(block)
        elif groups[-1][0] is None:
            groups[-1] = block.asset_id, groups[-1][1]
        else:
            groups.append((block.asset_id, []))
    return groups


def _wants_whole_slide(width: int, height: int) -> bool:
    """Screenshots and diagrams get a whole slide, while logos and portraits leave room for text."""
    return width >= 800 and 1.3 <= width / height < 3.5


def _picture_slide(scene: Scene, picture: str, blocks: Sequence[Block], face: Typeface, language: str) -> Slide:
    heading = _heading(scene.heading, _HEADING_SIZES[1:], 1, RIGHT - LEFT, face)
    slide = Slide(RIGHT - LEFT, heading, top=56)
    slide.picture = picture, Box(LEFT, slide.top + heading.bottom + (16 if heading.lines else -16), RIGHT, BOTTOM + 16)
    paragraphs = [block.text for block in blocks if isinstance(block, Paragraph)]
    slide.sentences = [sentence for text in paragraphs for sentence in sentences_of(text, language)]
    return slide


def _heading(text: str, sizes: Sequence[int], most_lines: int, width: int, face: Typeface) -> Text:
    text = face.drawable(" ".join(text[:400].replace("`", "").split()))
    for size in sizes:
        font = face.at(size, bold=True)
        lines = wrap(text, font, width)
        if len(lines) <= most_lines and " ".join(lines).count(" ") == text.count(" "):  # no word is broken
            break
    return Text(_at_most(lines, most_lines, font, width), font, round(size * 1.15))


def _at_most(lines: list[str], count: int, font: Font, width: int) -> list[str]:
    return lines if len(lines) <= count else [*lines[: count - 1], clip(f"{lines[count - 1]} …", font, width)]


def _text_slides(
    scene: Scene, blocks: Sequence[Paragraph | Code], width: int, face: Typeface, language: str
) -> list[Slide]:
    """Lay out text at the largest font size that needs no more slides than the smallest size does."""
    sizes = _TITLE_SIZES if scene.is_title or not blocks else _HEADING_SIZES
    heading = _heading(scene.heading, sizes, 2 if blocks else 4, width, face)
    flows = [_Flow(heading, width, face, size) for size in _BODY_SIZES]
    for block, following in zip_longest(blocks, blocks[1:]):
        sentences = sentences_of(block.text, language) if isinstance(block, Paragraph) else []
        for flow in flows:
            if isinstance(block, Paragraph):
                flow.add_paragraph(block, sentences, following)
            else:
                flow.add_code(block)
    slides = min(flows, key=lambda flow: (len(flow.slides), flow.lines_cut)).slides
    if len(slides) == 1:
        slides[0].top += (BOTTOM - TOP - (slides[0].body or [heading])[-1].bottom) // 2
    return slides


def _listing(code: Code) -> list[str]:
    lines = [line for line in code.text.expandtabs(4).splitlines() if line.strip()]
    return textwrap.dedent("\n".join(lines[:40])).splitlines()


def _least_height(listing: Sequence[str]) -> int:
    return min(len(listing), _FEWEST_CODE_LINES) * _CODE_LEADING + 2 * CODE_PADDING


class _Flow:
    """Flows blocks across slides, breaking only between sentences."""

    def __init__(self, heading: Text, width: int, face: Typeface, size: int) -> None:
        self._heading, self._width, self._face = heading, width, face
        self._font, self._leading = face.at(size), round(size * 1.36)
        self._first_top = heading.bottom + 30 if heading.lines else 0
        self.slides = [Slide(width, heading)]
        self.lines_cut = 0

    def add_paragraph(self, paragraph: Paragraph, sentences: Sequence[Sentence], following: Block | None) -> None:
        indent = min(paragraph.depth, 3) * _INDENT + max(0, len(paragraph.marker) - 2) * 16
        width, marker = self._width - indent, self._face.drawable(paragraph.marker)
        gap = self._leading // (4 if marker else 2)
        whole_slide = (BOTTOM - TOP - self._first_top) // self._leading
        done = 0
        while done < len(sentences):
            count, lines = self._fitting(sentences[done : done + 100], width, whole_slide)
            needed = len(lines) * self._leading
            if isinstance(following, Code) and done + count == len(sentences):  # code stays with its introduction
                needed += self._leading // 2 + _least_height(_listing(following))
            if needed > self._room(gap):
                self._turn()
            self._place(Text(lines, self._font, self._leading, indent=indent, marker=marker), gap)
            self.slides[-1].sentences += sentences[done : done + count]
            done, marker = done + count, ""

    def add_code(self, code: Code) -> None:
        font, gap, lines = self._face.at(_CODE_SIZE), self._leading // 2, _listing(code)
        if _least_height(lines) > self._room(gap):
            self._turn()
        room, width = (self._room(gap) - 2 * CODE_PADDING) // _CODE_LEADING, self._width - 2 * CODE_PADDING
        self.lines_cut += max(0, len(lines) - room)
        shown = lines if len(lines) <= room else [*lines[: room - 1], "…"]
        # Double the indentation, because this font's spaces are too narrow to show it.
        shown = [" " * (len(line) - len(line.lstrip())) + self._face.drawable(line[:400]) for line in shown]
        self._place(Text([clip(line, font, width) for line in shown], font, _CODE_LEADING, is_code=True), gap)

    def _fitting(self, sentences: Sequence[Sentence], width: int, most_lines: int) -> tuple[int, list[str]]:
        """Return how many sentences fit in `most_lines` lines (always at least one), and the wrapped lines."""
        lines: list[str] = []
        for count, sentence in enumerate(sentences):
            last = " ".join([*lines[-1:], self._face.drawable(sentence.shown)])
            longer = lines[:-1] + wrap(last, self._font, width)
            if count and len(longer) > most_lines:
                return count, lines
            self.lines_cut += max(0, len(longer) - most_lines)
            lines = _at_most(longer, most_lines, self._font, width)
        return len(sentences), lines

    def _top(self, gap: int) -> int:
        body = self.slides[-1].body
        return body[-1].bottom + gap if body else self._first_top

    def _room(self, gap: int) -> int:
        return BOTTOM - TOP - self._top(gap)

    def _place(self, text: Text, gap: int) -> None:
        text.top = self._top(gap)
        self.slides[-1].body.append(text)

    def _turn(self) -> None:
        if self.slides[-1].body:
            self.slides.append(Slide(self._width, self._heading))
