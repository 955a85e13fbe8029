"""Ranking patterns for a request: rare words count most, and so does taking and making the right media."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from orchestral_core import Pattern, to_json_schema

from ._words import is_han, media_in, terms_of, words_of

_NAME_WEIGHT = _HINT_WEIGHT = 1.0
_DESCRIPTION_WEIGHT = 0.7
_SLOT_WEIGHT = 0.25
_PREFIX_WEIGHT = 0.5
_SHORTEST_PREFIX = 5
_MEDIA_WEIGHT = 1.5
_LONGEST_REQUEST = 2000


@dataclass(frozen=True, slots=True)
class Document:
    """A pattern as the search knows it."""

    weights: Mapping[str, float]
    words: frozenset[str]
    needs: frozenset[str]
    """The kinds of media that it cannot do without."""
    outputs: Mapping[str, Any] | None


_documents: WeakKeyDictionary[Pattern, Document] = WeakKeyDictionary()


def document_of(pattern: Pattern) -> Document:
    """Built once, since a pattern never changes."""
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
    """The patterns that share a term with the request, best first. Each `+word` must occur as it is."""
    request = request[:_LONGEST_REQUEST]
    required = [word for part in request.split() if part.startswith("+") for word in words_of(part)]
    documents = {pattern: document_of(pattern) for pattern in patterns}
    scores: Counter[Pattern] = Counter()
    for term in sorted(terms_of(request)):
        found = {pattern: weight for pattern, each in documents.items() if (weight := _weight(term, each))}
        rarity = math.log(1 + (len(documents) - len(found) + 0.5) / (len(found) + 0.5))
        scores.update({pattern: rarity * weight for pattern, weight in found.items()})
    had, wanted = media_in(request)
    matching = [
        pattern
        for pattern, document in documents.items()
        if (pattern in scores or required) and all(_has_word(document, word) for word in required)
    ]
    return sorted(matching, key=lambda pattern: -scores[pattern] - _fit(documents[pattern], had, wanted))


def _weight(term: str, document: Document) -> float:
    if term in document.weights or len(term) < _SHORTEST_PREFIX:
        return document.weights.get(term, 0.0)
    near = (
        weight
        for other, weight in document.weights.items()
        if other.startswith(term) or (len(other) >= _SHORTEST_PREFIX and term.startswith(other))
    )
    return _PREFIX_WEIGHT * max(near, default=0.0)


def _has_word(document: Document, word: str) -> bool:
    return word in document.words or (is_han(word) and any(word in other for other in document.words))


def _fit(document: Document, had: set[str], wanted: set[str]) -> float:
    """Words alone cannot tell "a video of my photo" from "a photo of my video"."""
    made = (document.outputs or {}).get("modality")
    fit = 0.0
    if document.needs:
        fit += 1.0 if document.needs & had else -1.0 if had else -0.7 if wanted else -0.3
    if made in wanted:
        fit += 0.5
    elif wanted and made not in (None, "text"):
        fit -= 0.5
    return _MEDIA_WEIGHT * fit
