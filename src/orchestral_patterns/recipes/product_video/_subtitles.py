"""Formats timed sentences as subtitles that fit the frame."""

import unicodedata
from collections.abc import Iterable, Iterator

from orchestral_patterns.atomics import TranscriptSegment
from orchestral_patterns.moves import split_cue, split_evenly, to_srt


def subtitles_for(cues: Iterable[TranscriptSegment], size: tuple[int, int]) -> str:
    line = 42 if size[0] > size[1] else 26
    return to_srt(part for cue in cues for part in _parts(cue, line))


def _parts(cue: TranscriptSegment, line: int) -> Iterator[TranscriptSegment]:
    """Split a sentence into parts of at most two lines."""
    is_wide = any(unicodedata.east_asian_width(character) == "W" for character in cue.text)
    for part in split_cue(cue, line if is_wide else 2 * line):
        # Players break lines at spaces, which Chinese and Japanese do not have.
        yield part.model_copy(update={"text": "\n".join(split_evenly(part.text, line // 2))}) if is_wide else part
