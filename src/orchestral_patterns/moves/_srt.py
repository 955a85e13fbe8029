"""Writes and splits SubRip subtitles."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from orchestral_core._internal import clusters, escape_subrip

from ..atomics import TranscriptSegment


def to_srt(cues: Iterable[TranscriptSegment]) -> str:
    """Format cues as a SubRip document, escaping any text that looks like markup.

    Returns an empty string if no cue has both text and a duration.
    """
    timed = [(_milliseconds(cue.start_second), _milliseconds(cue.end_second), _text(cue.text)) for cue in cues]
    spoken = [(start, max(start, end), text) for start, end, text in timed if text]
    if all(start == end for start, end, _ in spoken):
        return ""
    return "\n".join(
        f"{number}\n{_timestamp(start)} --> {_timestamp(end)}\n{text}\n"
        for number, (start, end, text) in enumerate(spoken, 1)
    )


def split_cue(cue: TranscriptSegment, limit: int) -> Iterator[TranscriptSegment]:
    """Split a cue that is longer than `limit` characters, dividing its time between the parts by their length."""
    parts = split_evenly(cue.text, limit) if len(cue.text) > limit else [cue.text]
    start, left = cue.start_second, sum(map(len, parts))
    for part in parts:
        end = cue.end_second if len(part) == left else start + (cue.end_second - start) * len(part) / left
        yield TranscriptSegment(start_second=start, end_second=end, text=part)
        start, left = end, left - len(part)


def split_evenly(text: str, limit: int) -> list[str]:
    """Split text into parts of similar length, each at most `limit` characters.

    It prefers to break after a clause, then after a word, and never breaks inside a grapheme.
    """
    text = text.strip()
    parts, start = [], 0
    while (left := len(text) - start) > limit:
        ideal = left / -(-left // limit)
        gaps = re.finditer(r"(?P<clause>[,;:\u2013\u2014] |[\u3001\uff0c])| ", text[start : start + limit + 1])
        costs = {gap.end(): abs(gap.end() - ideal) - (limit / 4 if gap["clause"] else 0) for gap in gaps}
        cut = start + (
            min(costs, key=costs.__getitem__) if costs else _whole_clusters(text[start : start + limit + 64], limit)
        )
        parts.append(text[start:cut].strip())
        start = cut
    return [part for part in [*parts, text[start:].strip()] if part]


def _whole_clusters(text: str, limit: int) -> int:
    """Return the length of the longest prefix, up to `limit` characters, after which a line may break."""
    ends = list(accumulate(map(len, clusters(text))))
    return max((end for end in ends if end <= limit), default=ends[0])


def _text(text: str) -> str:
    # An empty line would end the cue, and an arrow could start another.
    return escape_subrip("\n".join(line for line in text.splitlines() if line.strip()).replace("-->", "→"))


def _milliseconds(seconds: float) -> int:
    return round(max(seconds, 0) * 1000)


def _timestamp(time: int) -> str:
    return f"{time // 3_600_000:02}:{time // 60_000 % 60:02}:{time // 1000 % 60:02},{time % 1000:03}"
