"""Alternatives: other ways to serve an atomic pattern, and when they apply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._base.schema import Maybe, WireModel
from .._jobs.job import AvailableAlternative


class Condition(WireModel):
    """When an alternative applies. Build one with the `when_` names."""

    kind: Literal["always", "capability-unavailable", "preserves-required"]
    required_tags: Maybe[list[str]] = None
    semantics: Maybe[list[str]] = None


def when_capability_unavailable(*tags: str) -> Condition:
    """No model has the capability with these tags, or with the pattern's own if none are given."""
    return Condition(kind="capability-unavailable", required_tags=list(tags) or None)


def when_preserves_required(*semantics: str) -> Condition:
    """The input's `requiresSemantics` names one of these."""
    return Condition(kind="preserves-required", semantics=list(semantics))


when_always = Condition.model_construct(kind="always")


@dataclass(frozen=True, kw_only=True)
class Via:
    """The pattern to run instead, and pure functions that map the input and the output, both as camelCase JSON."""

    pattern_id: str
    map_input: Callable[[Any], Any]
    map_output: Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Alternative:
    """Another way to serve a pattern, with an honest account of what it keeps and loses."""

    id: str
    description: str
    applies_when: Condition
    via: Via
    preserves: Sequence[str] | None = None
    losses: Sequence[str] | None = None


def read_requires_semantics(input: object) -> list[str]:
    """The strings in a JSON input's `requiresSemantics` list."""
    listed = input.get("requiresSemantics", input.get("requires_semantics")) if isinstance(input, Mapping) else None
    return [item for item in listed if isinstance(item, str)] if isinstance(listed, list) else []


def to_available_alternative(alternative: Alternative) -> AvailableAlternative:
    """An alternative as data."""
    return AvailableAlternative(
        id=alternative.id,
        description=alternative.description,
        target_pattern_id=alternative.via.pattern_id,
        preserves=None if alternative.preserves is None else list(alternative.preserves),
        losses=None if alternative.losses is None else list(alternative.losses),
    )
