"""Timed text, written as SubRip."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import Field

from orchestral_core import WireModel

from ._script import split_evenly

_LINE = 60


class Cue(WireModel):
    """A sentence, and when it is said, in seconds."""

    start: float
    end: float
    text: Annotated[str, Field(max_length=512)]

    def later(self, seconds: float) -> "Cue":
        return Cue(start=self.start + seconds, end=self.end + seconds, text=self.text)


def to_srt(cues: Iterable[Cue]) -> str:
    return "".join(
        f"{number}\n{_time(cue.start)} --> {_time(cue.end)}\n" + "\n".join(split_evenly(cue.text, _LINE + 10)) + "\n\n"
        for number, cue in enumerate((part for cue in cues for part in _readable_parts(cue)), 1)
    )


def _readable_parts(cue: Cue) -> Iterator[Cue]:
    """A sentence too long for two lines shares its time among its parts, by their length."""
    parts = split_evenly(cue.text, 2 * _LINE)
    start, pace = cue.start, (cue.end - cue.start) / sum(map(len, parts))
    for part in parts:
        yield Cue(start=start, end=(start := start + len(part) * pace), text=part)


def _time(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{milliseconds:03}"
