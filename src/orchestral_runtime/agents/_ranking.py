"""Keyword ranking for patterns and remembered facts.

Rare words count most. A pattern also scores for taking the media that a request has, and making the media it wants.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from orchestral_core import Pattern, to_json_schema

K = TypeVar("K")

_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_WORD = re.compile(f"[{_HAN}]+|[^\\W_{_HAN}]+")
_IS_HAN = re.compile(f"[{_HAN}]")
_STOP_WORDS = """
a about after all also am an and any are as at be been but by can could d did do does for from get give got had has have
he help her him his i if in into is it its just let like ll m make me my need of on one or our please s she should so
some something t than that the their them then there these they this those to up us ve want was we were when where which
while will with would you your
"""
_STOP = frozenset(_STOP_WORDS.split())
_SUFFIX = re.compile(r"(?<=\w{3})(ations?|ions?|ings?|ers?|ed|ly)$|(?<=\w{2}[^su])s$")
_MEDIA_WORDS = {
    "image": "image photo photograph picture pic snapshot selfie portrait screenshot drawing painting illustration "
    "sketch artwork still headshot scan jpg jpeg png",
    "video": "video clip footage movie film reel animation gif mp4",
    "audio": "audio recording podcast memo voicemail interview mp3 wav",
}
_OWNED = frozenset(["my", "our", "this", "these", "that", "those", "attached", "uploaded", "existing", "old", "the"])
_NEW = frozenset(["a", "an", "some", "new", "into", "as", "to"])
_PHRASE_WORDS = 4

_NAME_WEIGHT = _HINT_WEIGHT = 1.0
_DESCRIPTION_WEIGHT = 0.7
_SLOT_WEIGHT = 0.25
_PREFIX_WEIGHT = 0.5
_SHORTEST_PREFIX = 5
_MEDIA_WEIGHT = 1.5
_LONGEST_REQUEST = 2000


def words_of(text: str) -> list[str]:
    """Split text into lower-case words without accents."""
    if not text.isascii():
        text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return _WORD.findall(text.casefold())


def is_han(word: str) -> bool:
    return _IS_HAN.match(word) is not None


@lru_cache(maxsize=2**15)
def stem(word: str) -> str:
    """Reduce an English word just enough that "animate", "animated" and "animation" match."""
    word = re.sub(r"(?<=\w{2})ie[sd]$", "y", word).replace("colour", "color")
    word = re.sub(r"(?<=\w{4})is(e|ed|es|ing)$", "ize", word)
    word = _SUFFIX.sub("", word)
    word = re.sub(r"(?<=\w{3})(ate?|e)$", "", word)
    return re.sub(r"(?<=\w{2})([^\W\d])\1$", r"\1", word)


_MEDIA = {word: kind for kind, words in _MEDIA_WORDS.items() for word in words.split()}


def _medium(word: str) -> str | None:
    return _MEDIA.get(word) or _MEDIA.get(word.removesuffix("s"))


def terms_of(text: str) -> set[str]:
    """Return the stems in a text, and the kinds of media they name. Han text is split into 1- and 2-grams."""
    terms: set[str] = set()
    for word in words_of(text):
        if is_han(word):
            terms.update(word[at : at + size] for size in (1, 2) for at in range(len(word)))
        elif word not in _STOP:
            terms.add(stem(word))
            if medium := _medium(word):
                terms.add(stem(medium))
    return terms


def media_in(request: str) -> tuple[set[str], set[str]]:
    """Return the kinds of media that a request has ("my old photo") and wants ("a short clip")."""
    had: set[str] = set()
    wanted: set[str] = set()
    words = words_of(request)
    for at, word in enumerate(words):
        if medium := _medium(word):
            before = words[max(at - _PHRASE_WORDS, 0) : at]
            nearest = next((word for word in reversed(before) if word in _OWNED or word in _NEW), None)
            is_source = nearest in _OWNED or bool({"from", "in"} & set(before[-2:]))
            (had if is_source else wanted).add(medium)
    return had, wanted


@dataclass(frozen=True, slots=True)
class Document:
    """A pattern's entry in the search index."""

    weights: Mapping[str, float]
    words: frozenset[str]
    needs: frozenset[str]
    """The kinds of media that it requires."""
    outputs: Mapping[str, Any] | None


_documents: WeakKeyDictionary[Pattern, Document] = WeakKeyDictionary()


def document_of(pattern: Pattern) -> Document:
    """Return a pattern's index entry. Patterns are immutable, so it is built only once."""
    if pattern not in _documents:
        # Only the first paragraph says what a tool is for. The rest is its manual.
        description = pattern.tool.description if pattern.tool else ""
        fields = (
            (" ".join(f"{need.slot} {need.description or ''}" for need in pattern.asset_needs), _SLOT_WEIGHT),
            (description, _SLOT_WEIGHT),
            (description.partition("\n\n")[0], _DESCRIPTION_WEIGHT),
            (pattern.search_hint or "", _HINT_WEIGHT),
            (pattern.id.removeprefix("meta_"), _NAME_WEIGHT),
        )
        _documents[pattern] = Document(
            {term: weight for text, weight in fields for term in terms_of(text)},
            frozenset(word for text, _ in fields for word in words_of(text)),
            frozenset(need.modality for need in pattern.asset_needs if need.required),
            None if pattern.outputs is None else _outputs_of(to_json_schema(pattern.outputs)),
        )
    return _documents[pattern]


def _outputs_of(schema: Mapping[str, Any]) -> dict[str, Any]:
    fields = schema.get("properties", {})
    modality = fields.get("modality", {}).get("const")
    return ({"modality": modality} if modality else {}) | {"producesAssets": "assets" in fields}


def rank(request: str, patterns: Sequence[Pattern]) -> list[Pattern]:
    """Return the patterns that share a term with the request, best first. Each `+word` must occur exactly."""
    request = request[:_LONGEST_REQUEST]
    required = [word for part in request.split() if part.startswith("+") for word in words_of(part)]
    documents = {pattern: document_of(pattern) for pattern in patterns}
    scores = score(request, {pattern: document.weights for pattern, document in documents.items()})
    had, wanted = media_in(request)
    matching = [
        pattern
        for pattern, document in documents.items()
        if (pattern in scores or required) and all(_has_word(document, word) for word in required)
    ]
    return sorted(matching, key=lambda pattern: -scores.get(pattern, 0) - _fit(documents[pattern], had, wanted))


def score(request: str, documents: Mapping[K, Mapping[str, float]]) -> dict[K, float]:
    """Score each document that shares a term with the request. A document maps its terms to their weights."""
    scores: dict[K, float] = {}
    for term in sorted(terms_of(request)):
        found = {key: weight for key, weights in documents.items() if (weight := _weight(term, weights))}
        rarity = math.log(1 + (len(documents) - len(found) + 0.5) / (len(found) + 0.5))
        for key, weight in found.items():
            scores[key] = scores.get(key, 0) + rarity * weight
    return scores


def _weight(term: str, weights: Mapping[str, float]) -> float:
    if term in weights or len(term) < _SHORTEST_PREFIX:
        return weights.get(term, 0.0)
    near = (
        weight
        for other, weight in weights.items()
        if other.startswith(term) or (len(other) >= _SHORTEST_PREFIX and term.startswith(other))
    )
    return _PREFIX_WEIGHT * max(near, default=0.0)


def _has_word(document: Document, word: str) -> bool:
    return word in document.words or (is_han(word) and any(word in other for other in document.words))


def _fit(document: Document, had: set[str], wanted: set[str]) -> float:
    """Score how well the media matches. Words alone confuse "a video of my photo" with "a photo of my video"."""
    made = (document.outputs or {}).get("modality")
    fit = 0.0
    if document.needs:
        fit += 1.0 if document.needs & had else -1.0 if had else -0.7 if wanted else -0.3
    if made in wanted:
        fit += 0.5
    elif wanted and made not in (None, "text"):
        fit -= 0.5
    return _MEDIA_WEIGHT * fit
