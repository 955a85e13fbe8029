"""The calls that a pipeline expects to make, for a quote's estimate."""

from typing import Any

from orchestral_core import PatternFn
from orchestral_core.quote import ExpectedCalls

from .atomics import text_generation, text_to_speech

_PROMPT_WORDS = 80


def calls(step: PatternFn[Any, Any], least: int = 1, most: int | None = None, **fields: Any) -> ExpectedCalls:
    """Calls with a prompt of a usual length, since the real one is not written yet and a price may depend on it."""
    input = {"prompt": _text(_PROMPT_WORDS), **fields}
    return ExpectedCalls(step.pattern_id, input, least, least if most is None else most)


def plans(least: int = 1, most: int | None = None) -> ExpectedCalls:
    """Calls of `Production.plan`, each of which succeeds at its first try."""
    return calls(text_generation, least, most, system=_text(4 * _PROMPT_WORDS), maxOutputTokens=4096)


def speech(words: int, least: int = 1, most: int | None = None) -> ExpectedCalls:
    """Spoken lines of about this many words."""
    return ExpectedCalls(text_to_speech.pattern_id, {"text": _text(words)}, least, least if most is None else most)


def _text(words: int) -> str:
    return " ".join(["words"] * words)
