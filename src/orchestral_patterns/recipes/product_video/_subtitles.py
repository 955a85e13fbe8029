"""Timed sentences as subtitles that fit the frame."""

import unicodedata
from collections.abc import Iterable, Iterator

from orchestral_patterns.atomics import TranscriptSegment
from orchestral_patterns.moves import to_srt

from ..narrated_slides._script import split_evenly
from ._ops import Size


def subtitles_for(cues: Iterable[TranscriptSegment], size: Size) -> str:
    line = 42 if size[0] > size[1] else 26
    return to_srt(part for cue in cues for part in _parts(cue, line))


def _parts(cue: TranscriptSegment, line: int) -> Iterator[TranscriptSegment]:
    """A sentence too long for two lines shares its time among its parts, by their length."""
    is_wide = any(unicodedata.east_asian_width(character) == "W" for character in cue.text)
    parts = split_evenly(cue.text, line if is_wide else 2 * line)
    start, pace = cue.start_second, (cue.end_second - cue.start_second) / sum(map(len, parts))
    for part in parts:
        end = start + len(part) * pace
        # Players break lines at spaces, which Chinese and Japanese do not have.
        text = "\n".join(split_evenly(part, line // 2)) if is_wide else part
        yield TranscriptSegment(start_second=start, end_second=end, text=text)
        start = end
