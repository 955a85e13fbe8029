"""Reading SubRip, and writing cues so that their text stays text. Pure functions."""

import html
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from orchestral_core import InputError

MAX_SUBTITLE_BYTES = 8 * 2**20
_MAX_AT_ONCE = 8
_MAX_CUE_CHARACTERS = 2000
_TIME = r"(\d{1,3}):([0-5]?\d):([0-5]?\d)(?:[,.](\d{1,3})\d*)?"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_LOOKS_LIKE_TIMING = re.compile(r"-?\d+:[\d:,.]+\s*-+>")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\ufeff]")
_MARGINS = 16
"""Each side margin is this part of the width."""
_TICK = 10
"""ASS, through which ffmpeg takes text, counts in hundredths of a second."""


@dataclass(frozen=True)
class Cue:
    """Times are in milliseconds."""

    start: int
    end: int
    text: str


def invalid(problem: str) -> InputError:
    return InputError(f"the subtitles {problem}", code="SUBTITLES_INVALID")


def check_subtitle_size(size: int) -> None:
    if size > MAX_SUBTITLE_BYTES:
        message = f"the subtitles are over the limit of {MAX_SUBTITLE_BYTES:,} bytes. Give a SubRip (.srt) file."
        raise InputError(message, code="MEDIA_TOO_LARGE", details={"maxBytes": MAX_SUBTITLE_BYTES})


def parse_srt(data: bytes) -> list[Cue]:
    """The cues that have something to show."""
    check_subtitle_size(len(data))
    try:
        document = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid("are not UTF-8 text. Save them as a SubRip (.srt) file in UTF-8.") from None
    lines = [_CONTROLS.sub("", line).replace("\t", " ").strip() for line in document.splitlines()]
    timings = [at for at, line in enumerate(lines) if _LOOKS_LIKE_TIMING.match(line)]
    cues = []
    for count, (at, following) in enumerate(pairwise([*timings, len(lines)]), start=1):
        timing = _TIMING.fullmatch(lines[at])
        if timing is None:
            raise invalid(f"have a bad time on line {at + 1}. Write it as 00:00:01,000 --> 00:00:02,500.")
        start, end = _milliseconds(*timing.groups("")[:4]), _milliseconds(*timing.groups("")[4:])
        if end < start:
            raise invalid(f"have a cue that ends before it starts, on line {at + 1}. Correct its times.")
        body = lines[at + 1 : following]
        if following < len(lines):
            body = _without_number(body, count + 1)
        text = "\n".join(filter(None, body))
        if len(text) > _MAX_CUE_CHARACTERS:
            raise invalid(f"have a cue of over {_MAX_CUE_CHARACTERS:,} characters, on line {at + 1}. Split it.")
        if text and end > start:
            cues.append(Cue(start, end, text))
    if not cues:
        raise invalid("hold no cue. Give SubRip: a number, a line like 00:00:01,000 --> 00:00:02,500, and the text.")
    return cues


def _without_number(body: list[str], expected: int) -> list[str]:
    """Drop the next cue's number, but not a last line of text that happens to be one."""
    filled = [at for at, line in enumerate(body) if line]
    if filled and body[last := filled[-1]].isdecimal():
        set_apart, on_timing = last > 0 and not body[last - 1], last == len(body) - 1
        if (set_apart and (on_timing or len(filled) > 1)) or (on_timing and body[last] == str(expected)):
            return body[:last]
    return body


def _milliseconds(hours: str, minutes: str, seconds: str, fraction: str) -> int:
    return ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1000 + int(fraction.ljust(3, "0"))


def timeline(cues: Sequence[Cue], seconds: Fraction) -> list[Cue]:
    """The cues in order, within the video, and one at a time as MP4 needs: those that overlap are stacked."""
    last = int(seconds * 1000) // _TICK * _TICK

    def clamp(time: int) -> int:
        return min(last, (time + _TICK // 2) // _TICK * _TICK)

    clamped = [Cue(clamp(cue.start), clamp(cue.end), cue.text) for cue in cues]
    waiting = sorted(clamped, key=lambda cue: cue.start)[::-1]
    showing: list[Cue] = []
    flat = []
    for start, end in pairwise(sorted({at for cue in clamped for at in (cue.start, cue.end)})):
        while waiting and waiting[-1].start <= start:
            showing.append(waiting.pop())
        showing = [cue for cue in showing if cue.end > start]
        if len(showing) > _MAX_AT_ONCE:
            raise invalid(f"show over {_MAX_AT_ONCE} cues at once, at {start / 1000:g} s. Correct their times.")
        if showing:
            flat.append(Cue(start, end, "\n".join(cue.text for cue in showing)))
    if not flat:
        raise invalid(f"all start after the video's end, at {float(seconds):.2f} s. Give those made for this video.")
    return flat


def web_vtt(cues: Sequence[Cue]) -> str:
    blocks = (f"{_clock(cue.start)} --> {_clock(cue.end)}\n{html.escape(cue.text, quote=False)}\n" for cue in cues)
    return "\n".join(["WEBVTT\n", *blocks])


def mov_text_script(cues: Sequence[Cue]) -> str:
    """For ffmpeg's encoder, to which only a backslash is special. An unknown tag on each side sets it apart."""
    return _ass(cues, (384, 288), "Arial", 16, lambda text: text.replace("\\", r"{\x}\{\x}"))


def burned_script(cues: Sequence[Cue], size: tuple[int, int], family: str) -> str:
    """For libass, which has escapes for braces. A backslash is parted from what follows by a word joiner."""
    escapes = str.maketrans({"\\": "\\\u2060", "{": r"\{", "}": r"\}"})
    points = max(8, round(min(size) / 14))
    room = max(2, (size[0] - 2 * (size[0] // _MARGINS)) / points)
    return _ass(cues, size, family, points, lambda text: _break_long_runs(text, room).translate(escapes))


def _break_long_runs(text: str, room: float) -> str:
    """libass breaks lines only at spaces, so Chinese, Thai or an address would run off the frame."""

    def in_lines(run: re.Match[str]) -> str:
        widths = [_width(character) for character in run[0]]
        if sum(widths) <= room:
            return run[0]
        even = sum(widths) / math.ceil(sum(widths) / (room - 1))
        pieces, used = [], 0.0
        for character, width in zip(run[0], widths, strict=True):
            hangs = unicodedata.category(character) in ("Pe", "Pf", "Po") and used + width <= room
            if used >= even and width and not hangs:
                pieces.append("\n")
                used = 0.0
            pieces.append(character)
            used += width
        return "".join(pieces)

    return re.sub(r"[^ \n]+", in_lines, text)


def _width(character: str) -> float:
    """A generous guess, as a share of the font's size."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 1
    return 0.7 if character.isupper() or character in "mw@%" else 0.5


def _ass(cues: Sequence[Cue], size: tuple[int, int], family: str, points: int, escape: Callable[[str], str]) -> str:
    width, height = size
    style = {
        "Name": "Default",
        "Fontname": family.replace(",", " "),
        "Fontsize": points,
        "PrimaryColour": "&Hffffff",
        "SecondaryColour": "&Hffffff",
        "OutlineColour": "&H0",
        "BackColour": "&H0",
        "ScaleX": 100,
        "ScaleY": 100,
        "BorderStyle": 1,
        "Outline": f"{points / 18:.1f}",
        "Shadow": 0,
        "Alignment": 2,
        "MarginL": width // _MARGINS,
        "MarginR": width // _MARGINS,
        "MarginV": height // 14,
    }
    lines = [
        *("[Script Info]", "ScriptType: v4.00+", f"PlayResX: {width}", f"PlayResY: {height}", ""),
        *("[V4+ Styles]", f"Format: {', '.join(style)}", f"Style: {','.join(map(str, style.values()))}", ""),
        *("[Events]", "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text"),
    ]
    for cue in cues:
        text = escape(cue.text).replace("\n", r"\N")
        lines.append(f"Dialogue: 0,{_clock(cue.start)[:-1]},{_clock(cue.end)[:-1]},Default,,0,0,0,,{text}")
    return "\n".join([*lines, ""])


def _clock(time: int) -> str:
    return f"{time // 3_600_000:02}:{time // 60_000 % 60:02}:{time // 1000 % 60:02}.{time % 1000:03}"
