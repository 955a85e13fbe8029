"""From text to sentences, and from a sentence to the words that are said."""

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

# Scripts that only some languages have a voice for, as the names of their characters start in Unicode.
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
    """On the slide."""
    script: str
    """In the subtitles: without code and addresses."""
    spoken: str
    """For the voice: also without writing that it cannot read. Empty if nothing is left."""


def sentences_of(text: str, language: str) -> list[Sentence]:
    with needs_extra("cli"):
        from sentencex import segment

    text = _SILENT.sub(_shortened, " ".join(text.split()))
    # The splitter is shown a word of the same length for code, and no dot inside a name such as ASP.NET.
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
    """A heading is said in one breath, so that "2. Usage" is not two sentences."""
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
    """The text without its gaps, and without the punctuation that only they needed."""
    text, gaps = gap.subn("\0", text)
    if gaps:
        text = re.sub(r"\0(?:[\s,/]*\0)+", "\0", text)
        text = re.sub(r"\(\s*\0\s*\)|[\"“']\0[\"”']", "\0", text)
        text = re.sub(r"^\0[\s,:;\u2013\u2014-]*|(?<=\()\0\s*|[\s,:]*\0(?=[.,:;!?)]|$)", "", text)
    return " ".join(text.replace("\0", " ").split())


def _readable(text: str, language: str) -> str:
    """The text with backticks for what the voice would spell out as "Chinese letter" or the like."""
    text = text if language == "el" else _GREEK_WORD.sub("`", text)  # a letter by itself is read well
    return "".join(character if _is_readable(character, language) else "`" for character in text)


def _is_readable(character: str, language: str) -> bool:
    if character.isascii():
        return True
    script = re.split("[ -]", unicodedata.name(character, "").removeprefix("HALFWIDTH "))[0]
    return script not in _SCRIPTS or language in _SCRIPTS[script].split()
