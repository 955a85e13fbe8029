"""Subtitle text handling shared by the patterns and the ffmpeg adapter. It needs no optional dependency."""

import re
import unicodedata

WORD_JOINER = "\u2060"
"""An invisible character. Inserted into text that looks like markup, it stops players from treating it as a tag."""

_TAG_START = re.compile(r"<(?=[/A-Za-z\d])|\{(?=[\\/A-Za-z])|\\(?=[Nnh])")
_JOINS_PREVIOUS = re.compile(
    "[\u200c\u200d\u2060\uff9e\uff9f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f"  # joiners, and modifiers of emoji
    "\u1160-\u11ff\ud7b0-\ud7ff"  # Hangul vowels and final consonants
    "\u0e30\u0e32\u0e33\u0e45\u0e46\u0eb0\u0eb2\u0eb3\u0ec6]"  # Thai and Lao signs that follow their consonant
)
_JOINS_NEXT = re.compile(
    "[\u200d\u2060\u0600-\u0605\u06dd\u0d4e"  # joiners, and prefixed signs
    "\u1100-\u115f\ua960-\ua97f"  # Hangul leading consonants
    "\u0e31\u0e40-\u0e44\u0eb1\u0ec0-\u0ec4]"  # Thai and Lao vowels that need the consonant after them
)
_FLAG_LETTER = re.compile("[\U0001f1e6-\U0001f1ff]")
_VIRAMA = 9


def escape_subrip(text: str) -> str:
    """Escape plain text for a SubRip file. The format has no escape syntax, so tag openers get a word joiner."""
    return _TAG_START.sub(rf"\g<0>{WORD_JOINER}", text)


def clusters(text: str) -> list[str]:
    """Split text into the smallest pieces between which a line may break.

    Each piece is one or more whole graphemes. A Thai or Lao vowel stays with its consonant, and a conjunct stays whole.
    """
    starts = [0] if text else []
    for at in range(1, len(text)):
        before, here = text[at - 1], text[at]
        joined = (
            unicodedata.category(here).startswith("M")
            or _JOINS_PREVIOUS.match(here)
            or (_JOINS_NEXT.match(before) and not here.isspace())
            or (unicodedata.combining(before) == _VIRAMA and here.isalpha())
            or (_FLAG_LETTER.match(here) and _FLAG_LETTER.match(before) and not _ends_flag(text, starts[-1], at))
        )
        if not joined:
            starts.append(at)
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=False)]


def _ends_flag(text: str, start: int, end: int) -> bool:
    """Return whether the current cluster already ends with both letters of a flag."""
    return end - start > 1 and bool(_FLAG_LETTER.match(text[end - 2]))
