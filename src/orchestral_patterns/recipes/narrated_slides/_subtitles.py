"""Timed text, written as SubRip."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from orchestral_core import WireModel
from orchestral_patterns.atomics import TranscriptSegment
from orchestral_patterns.moves import split_cue, split_evenly, to_srt

_LINE = 60


class Cue(WireModel):
    """A sentence, and when it is said, in seconds."""

    start: float
    end: float
    text: Annotated[str, Field(max_length=512)]

    def later(self, seconds: float) -> "Cue":
        return Cue(start=self.start + seconds, end=self.end + seconds, text=self.text)


def subtitles_for(cues: Iterable[Cue]) -> str:
    """SubRip with at most two lines at a time."""
    sentences = (TranscriptSegment(start_second=cue.start, end_second=cue.end, text=cue.text) for cue in cues)
    parts = (part for sentence in sentences for part in split_cue(sentence, 2 * _LINE))
    return to_srt(part.model_copy(update={"text": "\n".join(split_evenly(part.text, _LINE + 10))}) for part in parts)
