"""Helpers that describe the calls a meta expects to make, so that a quote can estimate its cost."""

from typing import Any

from orchestral_core import PatternFn
from orchestral_core.quote import ExpectedCalls

from .atomics import text_generation, text_to_speech

_PROMPT_WORDS = 80


def calls(step: PatternFn[Any, Any], least: int = 1, most: int | None = None, **fields: Any) -> ExpectedCalls:
    """Describe calls with a placeholder prompt of typical length, because the price may depend on the prompt."""
    input = {"prompt": _text(_PROMPT_WORDS), **fields}
    return ExpectedCalls(step.pattern_id, input, least, least if most is None else most)


def plans(least: int = 1, most: int | None = None) -> ExpectedCalls:
    """Describe calls to `Production.plan`, assuming that each succeeds on the first attempt."""
    return calls(text_generation, least, most, system=_text(4 * _PROMPT_WORDS), maxOutputTokens=4096)


def speech(words: int, least: int = 1, most: int | None = None) -> ExpectedCalls:
    """Describe `text-to-speech` calls of about this many words each."""
    return ExpectedCalls(text_to_speech.pattern_id, {"text": _text(words)}, least, least if most is None else most)


def _text(words: int) -> str:
    return " ".join(["words"] * words)
