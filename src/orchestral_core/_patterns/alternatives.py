"""Alternatives, which are other ways to serve an atomic pattern, and the conditions under which they apply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._base.schema import Maybe, WireModel
from .._jobs.job import AvailableAlternative


class Condition(WireModel):
    """The condition under which an `Alternative` applies.

    Use `when_always`, `when_capability_unavailable` or `when_preserves_required` instead of creating one directly.
    """

    kind: Literal["always", "capability-unavailable", "preserves-required"]
    required_tags: Maybe[list[str]] = None
    semantics: Maybe[list[str]] = None


def when_capability_unavailable(*tags: str) -> Condition:
    """Return a condition that holds when no model has the capability and these tags.

    Without arguments, the pattern's own `model_tags` are used.
    """
    return Condition(kind="capability-unavailable", required_tags=list(tags) or None)


def when_preserves_required(*semantics: str) -> Condition:
    """Return a condition that holds when the input's `requiresSemantics` includes any of these values."""
    return Condition(kind="preserves-required", semantics=list(semantics))


when_always = Condition.model_construct(kind="always")
"""A condition that always holds."""


@dataclass(frozen=True, kw_only=True)
class Via:
    """The pattern that an `Alternative` runs, and how to convert its input and output.

    `map_input` and `map_output` must be pure functions. Both take and return camelCase JSON.
    """

    pattern_id: str
    map_input: Callable[[Any], Any]
    map_output: Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Alternative:
    """Another way to serve an atomic pattern, for example when no model supports it directly.

    `preserves` and `losses` tell the caller which qualities of the original request are kept and which are lost.
    """

    id: str
    description: str
    applies_when: Condition
    via: Via
    preserves: Sequence[str] | None = None
    losses: Sequence[str] | None = None


def read_requires_semantics(input: object) -> list[str]:
    """Return the strings in a JSON input's `requiresSemantics` list, or an empty list if it has none."""
    listed = input.get("requiresSemantics", input.get("requires_semantics")) if isinstance(input, Mapping) else None
    return [item for item in listed if isinstance(item, str)] if isinstance(listed, list) else []


def to_available_alternative(alternative: Alternative) -> AvailableAlternative:
    """Return a summary of an alternative that can be serialized as JSON."""
    return AvailableAlternative(
        id=alternative.id,
        description=alternative.description,
        target_pattern_id=alternative.via.pattern_id,
        preserves=None if alternative.preserves is None else list(alternative.preserves),
        losses=None if alternative.losses is None else list(alternative.losses),
    )
