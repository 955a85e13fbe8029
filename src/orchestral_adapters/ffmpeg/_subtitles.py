"""Reads subtitle files and tracks as plain-text cues, and writes cues with their text escaped."""

import html
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Literal, TypeAlias

from orchestral_core import InputError, needs_extra
from orchestral_core._internal import WORD_JOINER, escape_subrip
from orchestral_patterns.atomics import TranscriptSegment

from ._limits import Limits, unreadable
from ._probe import MediaFile, open_clip

with needs_extra("ffmpeg"):
    import pysubs2
    from pysubs2.formats.subrip import SubripFormat
    from pysubs2.formats.webvtt import WebVTTFormat

SubtitleFormat: TypeAlias = Literal["srt", "vtt", "ass"]

MAX_SUBTITLE_BYTES = 8 * 2**20
_MAX_AT_ONCE = 8
_MAX_CUE_CHARACTERS = 2000
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff]")
_TIMING = re.compile(r"-?\d+:[\d:,.]+\s*-+>")
_TIME = r"\d++:\d++(?::\d++(?:[,.]\d++)?|\.\d{3})"
_TWO_TIMES = re.compile(rf"\W*+{_TIME}[^\d{WORD_JOINER}]{{1,16}}{_TIME}(?: ++\w++:\S++)*+\W*+")
_DIRECTION_MARKS = re.compile(r"[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_WHOLE_SECOND = re.compile(r"(?<![\d:])\d+:\d+:\d+(?![\d,.:])")
_CUE_NUMBER = re.compile(rf"^\d+$(?=\n{_TIMING.pattern})|(?<=\n\n)\d+$(?=\n++{_TIMING.pattern})", re.MULTILINE)
_SUBRIP_TAG = re.compile(
    r"</?(?:[bius]|em|strong|font|span|p|div|su[bp]|ruby|rt|[cv])(?:[ .][^<>]*)?>"
    r"|\{(?:\\[^{}]*|/?[biu]|[ycfs]:[^{}]*)\}",
    re.IGNORECASE,
)
_WEB_VTT_TAG = re.compile(r"<rt>[^<]*|<[/\w][^<>]*>|\{\\[^{}]*\}")
_LITERAL_BACKSLASH = re.compile(r"(?<![\w'\u2019])[C-Zc-z]:\\|\\(?![Nnh])")  # "A:" and "B:" are speakers
_ASS_TAG = re.compile(r"(?<!\\)\{[^{}]*\}")
_ASS_DRAWING = re.compile(r"\{[^{}]*\\p[1-9]")
_ASS_ESCAPES = str.maketrans({"\\": f"\\{WORD_JOINER}", "{": r"\{", "}": r"\}", "\n": r"\N"})
_TRACK_MARKUP = {"mov_text": "", "text": "", "subrip": "srt", "srt": "srt", "webvtt": "vtt", "ass": "ass", "ssa": "ass"}


@dataclass(frozen=True)
class SubtitleTrack:
    cues: Sequence[TranscriptSegment]
    language: str = "und"


def cue(start: float | Fraction, end: float | Fraction, text: str) -> TranscriptSegment:
    return TranscriptSegment.model_construct(start_second=float(start), end_second=float(end), text=text)


def invalid(problem: str) -> InputError:
    return InputError(f"the subtitles {problem}", code="SUBTITLES_INVALID")


def check_subtitle_size(size: int) -> None:
    if size > MAX_SUBTITLE_BYTES:
        message = f"the subtitles are over the limit of {MAX_SUBTITLE_BYTES:,} bytes. Check that it is a subtitle file."
        raise InputError(message, code="MEDIA_TOO_LARGE", details={"maxBytes": MAX_SUBTITLE_BYTES})


def tidy(text: str) -> str:
    """Remove control characters and empty lines, and replace tabs with spaces."""
    return "\n".join(filter(None, _lines(text)))


def _lines(text: str) -> list[str]:
    return [_CONTROLS.sub("", line).replace("\t", " ").strip() for line in text.splitlines()]


def read_subtitles(data: bytes) -> list[TranscriptSegment]:
    """Return the non-empty cues of a SubRip, WebVTT or ASS file, without their style tags."""
    check_subtitle_size(len(data))
    try:
        lines = _lines(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise invalid("are not UTF-8 text. Save the file in UTF-8.") from None
    opening = next(filter(None, lines), "")
    markup = "vtt" if opening.startswith("WEBVTT") else "ass" if opening.lower() == "[script info]" else "srt"
    cues = []
    for line, event in _ass_events(lines) if markup == "ass" else _timed_blocks(lines, markup):
        if event.end < event.start:
            raise invalid(f"have a cue that ends before it starts, on line {line}. Correct its times.")
        text = _without_markup(event.text, markup)
        if len(text) > _MAX_CUE_CHARACTERS:
            raise invalid(f"have a cue of over {_MAX_CUE_CHARACTERS:,} characters, on line {line}. Split it.")
        if text and event.end > event.start:
            cues.append(cue(event.start / 1000, event.end / 1000, text))
    if not cues:
        raise invalid("contain no cues. Use SubRip, WebVTT or ASS, with times such as 00:00:01,000 --> 00:00:02,500.")
    return cues


def _ass_events(lines: Sequence[str]) -> Iterable[tuple[int, pysubs2.SSAEvent]]:
    events = {number: line for number, line in enumerate(lines, 1) if line.startswith("Dialogue:")}
    for number, line in events.items():
        try:
            # Both versions of the format have the times and the text in the same places.
            _, start, end, *_, text = fields = line.split(",", 9)
            [event] = pysubs2.SSAFile.from_string(f"Dialogue: 0,{start},{end},,,0,0,0,,{text}", "ass")
        except ValueError:
            fields = []
        if len(fields) != 10:
            raise invalid(f"have a bad event on line {number}. It needs ten fields, with times such as 0:00:01.00.")
        yield number, event


def _timed_blocks(lines: Sequence[str], markup: str) -> Iterable[tuple[int, pysubs2.SSAEvent]]:
    """Return each SubRip or WebVTT cue with its line number.

    pysubs2 treats any line with two times as a new cue, drops a last line that is a number, and shows a malformed time
    or a WebVTT comment as text. It is therefore given only the timing lines.
    """
    stamp = (WebVTTFormat if markup == "vtt" else SubripFormat).TIMESTAMP
    lines = [_without_direction_marks(line) for line in lines]
    texts: dict[int, list[str]] = {}
    text: list[str] | None = None
    timings = []
    for number, line in enumerate(_CUE_NUMBER.sub("", "\n".join(lines)).split("\n") if markup == "srt" else lines, 1):
        # Two times without a proper arrow are a damaged timing line where a cue could start, and text anywhere else.
        could_start = text is None or not (before := lines[number - 2]) or (markup == "srt" and before.isdigit())
        if _TIMING.match(line) or (could_start and _TWO_TIMES.fullmatch(line)):
            timing = _WHOLE_SECOND.sub(r"\g<0>.000", line)
            if len(stamp.findall(timing)) != 2 or "-->" not in line or not line[0].isdigit():
                raise invalid(f"have a bad time on line {number}. Write it as 00:00:01.000 --> 00:00:02.500.")
            timings.append(timing)
            text = texts[number] = []
        elif line and text is not None:
            text.append(line)
        elif markup == "vtt" and (text or not _is_text(lines, number)):
            text = None
    events = pysubs2.SSAFile.from_string("\n".join(timings), markup)
    for (number, text), event in zip(texts.items(), events, strict=True):
        yield number, pysubs2.SSAEvent(event.start, event.end, "\n".join(text))


def _without_direction_marks(line: str) -> str:
    """Editors of right-to-left text add invisible marks to cue numbers and times too. Text keeps its own."""
    bare = _DIRECTION_MARKS.sub("", line).strip()
    return bare if bare.isdigit() or ("-->" in bare and _TWO_TIMES.fullmatch(bare)) else line


def _is_text(lines: Sequence[str], at: int) -> bool:
    """Return whether a WebVTT line after a blank one continues the cue, as in YouTube's files."""
    return not any(_TIMING.match(line) or line.startswith("NOTE") for line in lines[at : at + 2])


def _without_markup(text: str, markup: str) -> str:
    if markup == "ass":
        text = "" if _ASS_DRAWING.search(text) else _ASS_TAG.sub("", text)
        text = _expand_spacing(text.replace(r"\n", " ").replace(r"\{", "{").replace(r"\}", "}"))
    elif markup:
        text = re.sub(r"<br ?/?>", "\n", text, flags=re.IGNORECASE)
        text = (_WEB_VTT_TAG if markup == "vtt" else _SUBRIP_TAG).sub("", text)
        # Files that were converted from ASS keep its escapes, but in a path such as C:\home\New they are text.
        text = "\n".join(
            line if _LITERAL_BACKSLASH.search(line) else _expand_spacing(line) for line in text.split("\n")
        )
    if markup:
        text = text.replace(WORD_JOINER, "")
    return tidy(html.unescape(text) if markup == "vtt" else text)


def _expand_spacing(text: str) -> str:
    return text.replace(r"\N", "\n").replace(r"\h", "\xa0")


def read_tracks(file: MediaFile, limits: Limits) -> list[SubtitleTrack]:
    """Return a video's subtitle tracks, with times relative to its origin."""
    with open_clip(file.path, limits) as container:
        streams = container.streams.subtitles
        codecs = {stream.index: stream.codec_context.name if stream.codec_context else "" for stream in streams}
        if not set(codecs.values()) <= _TRACK_MARKUP.keys():
            remedy = "Render a timeline with keep_subtitles=False to leave it out."
            raise unreadable(file.name, f"has a subtitle track that is not text, and cannot be kept. {remedy}")
        cues: dict[int, list[TranscriptSegment]] = {index: [] for index in codecs}
        for packet in container.demux(streams):
            assert packet.stream is not None
            codec, body = codecs[packet.stream.index], bytes(packet)
            if codec == "mov_text":
                body = body[2 : 2 + int.from_bytes(body[:2])]
            elif _TRACK_MARKUP[codec] == "ass":
                body = body.split(b",", 8)[-1]
            text = _without_markup(body.decode(errors="replace"), _TRACK_MARKUP[codec])
            if text and packet.pts is not None:
                start = packet.pts * packet.time_base - file.origin
                cues[packet.stream.index].append(cue(start, start + (packet.duration or 0) * packet.time_base, text))
        return [SubtitleTrack(cues[stream.index], stream.language or "und") for stream in streams]


def one_at_a_time(cues: Iterable[TranscriptSegment], seconds: Fraction) -> list[TranscriptSegment]:
    """Sort the cues and clip them to the video, merging those that overlap because MP4 shows only one at a time.

    Times are rounded to hundredths of a second, because ffmpeg passes subtitles through ASS, which uses that unit.
    """
    last = int(seconds * 100)

    def clamp(time: float) -> int:
        return int(min(last, max(0, time * 100 + 0.5)))

    clamped = [(clamp(each.start_second), clamp(each.end_second), each.text) for each in cues]
    waiting = sorted(clamped, key=lambda each: each[0])[::-1]
    showing: list[tuple[int, int, str]] = []
    flat = []
    for start, end in pairwise(sorted({at for each in clamped for at in each[:2]})):
        while waiting and waiting[-1][0] <= start:
            showing.append(waiting.pop())
        showing = [each for each in showing if each[1] > start]
        if len(showing) > _MAX_AT_ONCE:
            raise invalid(f"show over {_MAX_AT_ONCE} cues at once, at {start / 100:g} s. Correct their times.")
        if showing:
            flat.append(cue(start / 100, end / 100, "\n".join(text for _, _, text in showing)))
    return flat


def within(cues: Sequence[TranscriptSegment], seconds: Fraction) -> list[TranscriptSegment]:
    """Like `one_at_a_time`, but raise if none of the cues falls within the video."""
    flat = one_at_a_time(cues, seconds)
    if cues and not flat:
        raise invalid(f"all start after the video's end, at {float(seconds):.2f} s. Use subtitles made for this video.")
    return flat


def escape_ass(text: str) -> str:
    """Escape text for libass. Braces have escapes, and a backslash is neutralized by a word joiner after it."""
    return text.translate(_ASS_ESCAPES)


def event(timed: TranscriptSegment, text: str, style: str = "Default") -> pysubs2.SSAEvent:
    return pysubs2.SSAEvent(round(timed.start_second * 1000), round(timed.end_second * 1000), text, style=style)


def write_subtitles(cues: Iterable[TranscriptSegment], format: SubtitleFormat | Literal["mov_text"]) -> str:
    """Format cues as a subtitle file. `mov_text` is ASS for ffmpeg's MP4 encoder, where only a backslash is special."""
    escapes: dict[str, Callable[[str], str]] = {
        "srt": lambda text: escape_subrip(text).replace("-->", f"--{WORD_JOINER}>"),
        "vtt": lambda text: re.sub(r"(?<=\\)(?=[Nnh])|(?<=\{)(?=\\)", WORD_JOINER, html.escape(text, quote=False)),
        "ass": escape_ass,
        "mov_text": lambda text: text.replace("\\", r"{\x}\{\x}").replace("\n", r"\N"),
    }
    file = pysubs2.SSAFile()
    file.info |= {"PlayResX": "384", "PlayResY": "288"}
    file.styles["Default"] = pysubs2.SSAStyle(fontsize=16, outline=1, shadow=0)
    file.events = [event(each, escapes[format](each.text)) for each in cues]
    return file.to_string("ass" if format == "mov_text" else format, keep_ssa_tags=True)
