"""SubRip subtitles."""

from collections.abc import Iterable
from typing import Protocol


class Cue(Protocol):
    """Words with their times, such as a `TranscriptSegment`."""

    @property
    def start_second(self) -> float: ...
    @property
    def end_second(self) -> float: ...
    @property
    def text(self) -> str: ...


def to_srt(cues: Iterable[Cue]) -> str:
    """A SubRip document, or an empty string if no words would ever be shown."""
    timed = [(_milliseconds(cue.start_second), _milliseconds(cue.end_second), _text(cue.text)) for cue in cues]
    spoken = [(start, max(start, end), text) for start, end, text in timed if text]
    if all(start == end for start, end, _ in spoken):
        return ""
    return "\n".join(
        f"{number}\n{_timestamp(start)} --> {_timestamp(end)}\n{text}\n"
        for number, (start, end, text) in enumerate(spoken, 1)
    )


def _text(text: str) -> str:
    # An empty line would end the cue, and an arrow could start another.
    return "\n".join(line for line in text.splitlines() if line.strip()).replace("-->", "→")


def _milliseconds(seconds: float) -> int:
    return round(max(seconds, 0) * 1000)


def _timestamp(time: int) -> str:
    return f"{time // 3_600_000:02}:{time // 60_000 % 60:02}:{time // 1000 % 60:02},{time % 1000:03}"
