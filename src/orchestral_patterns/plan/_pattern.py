"""A plan that has been given an id, and how plans find patterns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from orchestral_core import MetaPattern, Pattern, Schema

from ._wire import Plan, PlanOutput

GetPattern: TypeAlias = Callable[[str], Pattern | None]


class _Patterns(Protocol):
    def get(self, id: str, /) -> Pattern | None: ...


Lookup: TypeAlias = GetPattern | _Patterns
"""A registry, a mapping, or a function from a full id to its pattern or `None`."""


def getter(lookup: Lookup) -> GetPattern:
    return lookup if callable(lookup) else lookup.get


@dataclass(frozen=True, kw_only=True, eq=False)
class PlanPattern(MetaPattern[Any, PlanOutput]):
    """A meta made from a stored plan."""

    plan: Plan
    parameters: Schema | None = None
    """The schema that `$input` references read."""


def is_one_shot(pattern: Pattern) -> bool:
    """Whether the pattern's input is itself a plan."""
    return pattern.origin == "plan" and not isinstance(pattern, PlanPattern)
