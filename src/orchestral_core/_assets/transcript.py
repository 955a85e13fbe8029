"""Timed text, which transcribers return and which subtitles and captions are made from."""

from typing import Annotated

from pydantic import Field

from .._base.schema import WireModel


class TranscriptSegment(WireModel):
    """A stretch of speech, and when it was said."""

    start_second: float
    end_second: float
    text: Annotated[str, Field(max_length=4096)]


class TranscriptWord(TranscriptSegment):
    """A word, and when it was said."""

    text: Annotated[str, Field(max_length=256)]
