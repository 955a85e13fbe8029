"""Splits text into sentences, and decides which of their words are spoken."""

import re
import unicodedata
from dataclasses import dataclass

from orchestral_core import needs_extra
from orchestral_patterns.moves import split_evenly

from ._scenes import Paragraph, Scene

_MAX_SENTENCE = 300
_MAX_SILENT = 80
_SILENT = re.compile(r"`[^`]*`")
_INNER_DOT = re.compile(r"(?<=\w\w)\.(?=\w\w)")
_GREEK_WORD = re.compile("[\u0370-\u03ff\u1f00-\u1fff]{2,}")

# Writing systems, by the first word of their Unicode character names, and the languages whose voices can read them.
_SCRIPTS = {
    "ARABIC": "ar fa ur ps",
    "ARMENIAN": "hy",
    "BENGALI": "bn",
    "CJK": "zh ja ko",
    "CYRILLIC": "be bg kk mk ru sr uk",
    "DEVANAGARI": "hi mr ne",
    "GEORGIAN": "ka",
    "HANGUL": "ko",
    "HEBREW": "he",
    "HIRAGANA": "ja",
    "KATAKANA": "ja",
    "MALAYALAM": "ml",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
}


@dataclass(frozen=True)
class Sentence:
    shown: str
    """The text on the slide."""
    script: str
    """The text in the subtitles, without code and URLs."""
    spoken: str
    """The text to speak, which also omits writing that the voice cannot read. It may be empty."""


def sentences_of(text: str, language: str) -> list[Sentence]:
    with needs_extra("cli"):
        from sentencex import segment

    text = _SILENT.sub(_shortened, " ".join(text.split()))
    # Mask code with a word of the same length, and hide dots inside names such as ASP.NET, so neither ends a sentence.
    masked = _SILENT.sub(lambda span: "X".ljust(len(span[0]), "x"), _INNER_DOT.sub("-", text))
    sentences, start = [], 0
    for whole in segment(language, masked):
        for part in split_evenly(whole, _MAX_SENTENCE):
            start = masked.index(part, start)
            sentences.append(_sentence(text[start : start + len(part)], language))
            start += len(part)
    return sentences


def scene_sentences(scene: Scene, language: str) -> list[Sentence]:
    paragraphs = [block.text for block in scene.blocks if isinstance(block, Paragraph)]
    found = heading_sentences(scene.heading, language)
    return found + [sentence for text in paragraphs for sentence in sentences_of(text, language)]


def heading_sentences(heading: str, language: str) -> list[Sentence]:
    """Treat a heading as one sentence, so that "2. Usage" is not split in two."""
    if 0 < len(heading) <= _MAX_SENTENCE:
        return [_sentence(" ".join(heading.split()), language)]
    return sentences_of(heading, language)


def lacks_script(sentence: Sentence, language: str) -> bool:
    return _readable(sentence.script, language) != sentence.script


def _shortened(span: re.Match[str]) -> str:
    return span[0] if len(span[0]) <= _MAX_SILENT else f"{span[0][: _MAX_SILENT - 2]}…`"


def _sentence(shown: str, language: str) -> Sentence:
    script = _without(_SILENT, shown)
    spoken = _without(re.compile(r"`+"), re.sub(r"[_*|\\^{}\[\]]", " ", _readable(script, language)))
    spoken = spoken.replace("\u2019", "'")
    return Sentence(shown, script, spoken if any(character.isalnum() for character in spoken) else "")


def _without(gap: re.Pattern[str], text: str) -> str:
    """Remove the matches of `gap` from the text, along with any punctuation that this leaves dangling."""
    text, gaps = gap.subn("\0", text)
    if gaps:
        text = re.sub(r"\0(?:[\s,/]*\0)+", "\0", text)
        text = re.sub(r"\(\s*\0\s*\)|[\"“']\0[\"”']", "\0", text)
        text = re.sub(r"^\0[\s,:;\u2013\u2014-]*|(?<=\()\0\s*|[\s,:]*\0(?=[.,:;!?)]|$)", "", text)
    return " ".join(text.replace("\0", " ").split())


def _readable(text: str, language: str) -> str:
    """Replace with backticks the characters that the voice would read out as "Chinese letter" or similar."""
    text = text if language == "el" else _GREEK_WORD.sub("`", text)  # voices read a single Greek letter correctly
    return "".join(character if _is_readable(character, language) else "`" for character in text)


def _is_readable(character: str, language: str) -> bool:
    if character.isascii():
        return True
    script = re.split("[ -]", unicodedata.name(character, "").removeprefix("HALFWIDTH "))[0]
    return script not in _SCRIPTS or language in _SCRIPTS[script].split()
