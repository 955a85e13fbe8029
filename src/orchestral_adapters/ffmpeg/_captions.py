"""Pure functions that lay out captions and titles inside a frame's safe area, as an ASS script for libass."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

from orchestral_core import needs_extra
from orchestral_core._internal import clusters
from orchestral_core.timeline import Captions, Title
from orchestral_patterns.atomics import TranscriptSegment

from ._canvas import Canvas
from ._subtitles import cue, escape_ass, event, tidy, within

with needs_extra("ffmpeg"):
    import pysubs2

Words = list[TranscriptSegment]
"""Pieces of text between which a line may break. Each includes the space or line break that follows it."""

_PAUSE = 0.7
"""Seconds of silence that end a phrase."""
_SHORTEST_PHRASE = 0.1
_TRACK_LINE = 21
"""The width of a line in a subtitle track, in line heights. It fits about 42 letters."""
_SENTENCE_END = re.compile("[.!?\u2026\u3002\uff01\uff1f\u061f\u0964][\"'\u201d\u00bb)]*$")
_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI", "LAO", "KHMER", "MYANMAR")
_RIGHT_TO_LEFT_MARK = "\u200f"
_ALIGNMENTS = {
    "top": pysubs2.Alignment.TOP_CENTER,
    "center": pysubs2.Alignment.MIDDLE_CENTER,
    "bottom": pysubs2.Alignment.BOTTOM_CENTER,
}


class _Look(NamedTuple):
    size: float
    """The line height, as a fraction of the frame's short side."""
    outline: float
    """The outline width, as a fraction of the line height."""
    bold: bool = False


_LOOKS = {
    "plain": _Look(1 / 14, 1 / 18),
    "boxed": _Look(1 / 15, 0),
    "highlight": _Look(1 / 11, 1 / 14, bold=True),
    "word": _Look(1 / 7, 1 / 14, bold=True),
}


@dataclass
class TextLayer:
    """All the text that is drawn into a video."""

    canvas: Canvas
    family: str
    styles: dict[str, pysubs2.SSAStyle] = field(default_factory=dict)
    events: list[pysubs2.SSAEvent] = field(default_factory=list)
    letters: set[str] = field(default_factory=set)

    def add_captions(self, captions: Captions, cues: Sequence[TranscriptSegment], seconds: Fraction) -> None:
        """Add the captions. `cues` are timed words if `captions.words` is set, and sentences otherwise."""
        look = _LOOKS[captions.style]
        points = max(8, round(min(self.canvas.size) * look.size))
        style = self._style("Captions", captions.position, captions.color, points, look)
        if captions.style == "boxed":  # one box for all lines, with the shadow's depth as its padding
            style.borderstyle, style.shadow, style.backcolor = 4, points / 5, pysubs2.Color(0, 0, 0, 64)
            style.marginv += round(style.shadow)
        room = self._room(points)
        self.letters.update(*(each.text for each in cues if each.start_second < seconds))
        shown: list[TranscriptSegment] = []
        # A long word that is shown alone shrinks to as little as half size before it is split.
        for phrase in _phrases(captions, cues, 2 * room if captions.style == "word" else room):
            if captions.style == "word":
                shown += _word_by_word(phrase, room, points)
                continue
            for page in _pages(phrase, room, most_lines=2 if captions.words or look.bold else 3):
                shown += _lit(page, captions) if captions.style == "highlight" else [page.cue(_marked_up(page))]
        self.events += [event(each, each.text.replace("\n", r"\N"), "Captions") for each in within(shown, seconds)]

    def add_title(self, title: Title, until: Fraction) -> None:
        _, top, bottom = self.canvas.safe_margins
        whole, points = cue(title.at, until, tidy(title.text)), max(8, round(min(self.canvas.size) * title.size))
        longest = max(map(_width, whole.text.split()), default=0) if _has_spaces(whole.text[:1]) else 0
        while True:
            room = self._room(points)
            lines = _wrap(_split(whole, room), room)
            fits = len(lines) * points <= self.canvas.height - top - bottom
            if points <= 4 or (fits and (longest <= room or points <= min(self.canvas.size) / 14)):
                break
            points = int(points * 0.9)
        self.letters.update(whole.text)
        name = f"Title{len(self.styles)}"
        self._style(name, title.position, title.color, points, _Look(0, 1 / 30))
        self.events.append(event(whole, _marked_up(_Page(lines, title.at, float(until))), name))

    def script(self, start: Fraction, end: Fraction) -> str | None:
        """Return the ASS script for a span of the video, or `None` if no text appears in it."""
        first, last = float(start * 1000), float(end * 1000)
        events = [each for each in self.events if each.start < last and each.end > first]
        return self._script(events) if events else None

    def specimen(self) -> str:
        """Return a script that shows every character in its first frame, for checking the font."""
        letters = "".join(sorted(self.letters - {"\n"}))
        rows = (letters[at : at + 64] for at in range(0, len(letters), 64))
        style = next(iter(self.styles))
        return self._script([event(cue(0, 1, ""), r"{\fs4}" + escape_ass(row), style) for row in rows])

    def _script(self, events: list[pysubs2.SSAEvent]) -> str:
        file = pysubs2.SSAFile()
        file.info |= {"PlayResX": str(self.canvas.width), "PlayResY": str(self.canvas.height)}
        file.styles |= {each.style: self.styles[each.style] for each in events}
        file.events = events
        return file.to_string("ass")

    def _room(self, points: int) -> float:
        """Return the usable line width in line heights, allowing for the outline or box."""
        return max(2, (self.canvas.width - 2 * self.canvas.safe_margins[0]) / points - 0.4)

    def _style(self, name: str, position: str, color: str, points: int, look: _Look) -> pysubs2.SSAStyle:
        side, top, bottom = self.canvas.safe_margins
        self.styles[name] = pysubs2.SSAStyle(
            fontname=self.family.replace(",", " "),
            fontsize=points,
            primarycolor=pysubs2.Color(*bytes.fromhex(color[1:])),
            outlinecolor=pysubs2.Color(*(255, 255, 255) if max(bytes.fromhex(color[1:])) < 96 else (0, 0, 0)),
            bold=look.bold,
            outline=round(points * look.outline, 1),
            shadow=0,
            alignment=_ALIGNMENTS[position],
            marginl=side,
            marginr=side,
            marginv=top if position == "top" else bottom,
            encoding=-1,  # makes libass detect each line's direction, and lay it out across color changes
        )
        return self.styles[name]


def track_cues(captions: Captions, cues: Sequence[TranscriptSegment]) -> list[TranscriptSegment]:
    """Return the cues for a subtitle track or file. Timed words are grouped into cues of up to two lines."""
    if not captions.words:
        return list(cues)
    pages = (page for phrase in _phrases(captions, cues, _TRACK_LINE) for page in _pages(phrase, _TRACK_LINE, 2))
    return [page.cue("\n".join("".join(word.text for word in line).strip() for line in page.lines)) for page in pages]


@dataclass(frozen=True)
class _Page:
    """Lines that are shown together."""

    lines: Sequence[Words]
    start: float
    end: float

    def cue(self, text: str) -> TranscriptSegment:
        return cue(self.start, self.end, text)


def _phrases(captions: Captions, cues: Sequence[TranscriptSegment], room: float) -> Iterator[Words]:
    """Yield each sentence as words. Timed words are grouped until a pause or the end of a sentence."""
    if not captions.words:
        yield from (_split(each, room) for each in cues)
        return
    words = sorted(cues, key=lambda word: word.start_second)
    phrase: Words = []
    for word, following in zip(words, [*words[1:], None], strict=True):
        end = max(word.end_second, word.start_second + _SHORTEST_PHRASE)
        end = min(end, following.start_second) if following else end
        spaced = following and (_has_spaces(word.text[-1]) or _has_spaces(following.text[0]))
        whole = cue(word.start_second, end, word.text.replace("\n", " ") + " " * bool(spaced))
        phrase += [whole] if _width(whole.text) <= room else _split(whole, room)
        if not following or following.start_second - end > _PAUSE or _SENTENCE_END.search(word.text):
            yield phrase
            phrase = []


def _split(sentence: TranscriptSegment, room: float) -> Words:
    """Split a sentence into words, dividing its time by their length. Text without spaces splits between clusters."""
    texts: list[str] = []
    # Allow a break at a no-break space if the words that it joins would not fit on one line.
    text = re.sub(
        r"[^ \n]+", lambda run: run[0].replace("\xa0", " ") if _width(run[0]) > room else run[0], sentence.text
    )
    for run in re.findall(r"[^ \n]+[ \n]*", text):
        if _width(run.rstrip()) <= room and (_has_spaces(run[0]) or _width(run[0]) < 1):
            texts.append(run)
            continue
        first = len(texts)
        for piece in clusters(run):
            closes = piece.isspace() or unicodedata.category(piece[0]) in ("Pe", "Pf", "Po")
            last = texts[-1] if len(texts) > first else ""
            opens = last and unicodedata.category(last[-1]) in ("Ps", "Pi")
            in_word = last[-1:].isascii() and last[-1:].isalnum() and piece.isascii() and _width(run) < 2 * room
            if last and (closes or opens or in_word) and _width((last + piece).rstrip()) <= room:
                texts[-1] += piece
            else:
                texts.append(piece)
    start, length = sentence.start_second, sentence.end_second - sentence.start_second
    ends = list(accumulate(map(len, texts), initial=0))
    times = pairwise(start + length * end / max(1, ends[-1]) for end in ends)
    return [cue(*span, text) for span, text in zip(times, texts, strict=True)]


def _wrap(words: Words, room: float) -> list[Words]:
    """Wrap words into the fewest lines that fit, making the lines as even as possible."""
    widths = [(_width(word.text.rstrip()), _width(word.text)) for word in words]

    def fill(limit: float) -> list[Words]:
        lines: list[Words] = []
        used = 0.0
        for word, (inked, width) in zip(words, widths, strict=True):
            if not lines or used + inked > limit or "\n" in lines[-1][-1].text:
                lines.append([])
                used = 0
            lines[-1].append(word)
            used += width
        return lines

    lines = fill(room)
    if any("\n" in word.text for word in words):  # keep the author's own line breaks
        return lines
    for tenths in range(9, 4, -1):
        if len(narrower := fill(room * tenths / 10)) > len(lines):
            break
        lines = narrower
    return lines


def _pages(phrase: Words, room: float, most_lines: int) -> list[_Page]:
    """Return a phrase as one page or, if it has too many lines, as pages of two lines."""
    lines = _wrap(phrase, room)
    groups = [lines] if len(lines) <= most_lines else [lines[at : at + 2] for at in range(0, len(lines), 2)]
    times = [*(group[0][0].start_second for group in groups), phrase[-1].end_second]
    return [_Page(group, *span) for group, span in zip(groups, pairwise(times), strict=True)]


def _lit(page: _Page, captions: Captions) -> Iterator[TranscriptSegment]:
    """Yield the page once for each word, with that word highlighted until the next one starts."""
    words = [word for line in page.lines for word in line]
    times = pairwise([*(word.start_second for word in words), page.end])
    red, green, blue = re.findall("..", captions.highlight_color[1:])
    for word, span in zip(words, times, strict=True):
        yield cue(*span, _marked_up(page, word, rf"{{\c&H{blue}{green}{red}&}}"))


def _word_by_word(phrase: Words, room: float, points: int) -> Iterator[TranscriptSegment]:
    times = pairwise([*(word.start_second for word in phrase), phrase[-1].end_second])
    for word, span in zip(phrase, times, strict=True):
        text = word.text.strip()
        smaller = rf"{{\fs{points * room / _width(text):.1f}}}" if _width(text) > room else ""
        yield cue(*span, smaller + escape_ass(text) + r"{\r}")


def _marked_up(page: _Page, lit: TranscriptSegment | None = None, colour: str = "") -> str:
    """Return the page as the text of an ASS event."""
    rows, mark, is_new_paragraph = [], "", True
    for line in page.lines:
        if is_new_paragraph:  # or libass would treat a Hebrew line that starts with a Latin name as English
            mark = _RIGHT_TO_LEFT_MARK * _is_right_to_left("".join(word.text for word in line))
        texts = [escape_ass(word.text.rstrip() if word is line[-1] else word.text) for word in line]
        parts = (rf"{colour}{text}{{\r}}" if word is lit else text for word, text in zip(line, texts, strict=True))
        rows.append(mark + "".join(parts))
        is_new_paragraph = "\n" in line[-1].text
    return r"\N".join(rows)


def _is_right_to_left(text: str) -> bool:
    return next((kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL")), "L") != "L"


def _has_spaces(character: str) -> bool:
    """Return whether the character's writing system puts spaces between words."""
    return not (character and unicodedata.name(character, "").startswith(_WITHOUT_SPACES))


def _width(text: str) -> float:
    """Overestimate the text's width in line heights. It cannot be measured, because a fallback font may draw it."""
    return sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 1
    if character in " .,:;!'|iIjl":
        return 0.3
    return 0.75 if character in "MWmw@%" else 0.6 if character.isupper() or not character.isascii() else 0.45
