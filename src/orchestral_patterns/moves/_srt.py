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
    """A SubRip document. Cues without words are left out, so it may be empty."""
    spoken = (cue for cue in cues if cue.text.strip())
    return "\n".join(
        f"{number}\n{_timestamp(cue.start_second)} --> {_timestamp(cue.end_second)}\n{_cue_text(cue.text)}\n"
        for number, cue in enumerate(spoken, 1)
    )


def _cue_text(text: str) -> str:
    # An empty line would end the cue, and an arrow could start another.
    return "\n".join(line for line in text.splitlines() if line.strip()).replace("-->", "→")


def _timestamp(seconds: float) -> str:
    whole, milliseconds = divmod(round(max(seconds, 0) * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{milliseconds:03}"
