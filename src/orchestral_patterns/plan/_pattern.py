"""The pattern class for plans, and the ways in which a plan looks up other patterns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from orchestral_core import AssetNeed, MetaPattern, Pattern, Schema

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
    """A meta that runs a fixed plan. `plan_to_meta` and `load_plan` return one."""

    plan: Plan
    parameters: Schema | None = None
    """The schema that `$input` references read."""
    get_pattern: GetPattern

    @property  # type: ignore[misc]
    def version(self) -> str:
        """The plan's own version plus those of the patterns it runs, so that editing a nested plan changes it too."""
        seen = {self.id}
        ids = [id for step in self.plan.steps for id in reached(step.pattern, self.get_pattern, seen)]
        found = [pattern for id in sorted(ids) if (pattern := self.get_pattern(id)) is not None]
        inner = [f"{pattern.id}@{own}" for pattern in found if (own := vars(pattern).get("version")) is not None]
        return "+".join([str(vars(self)["version"]), *inner])

    @version.setter
    def version(self, own: str) -> None:  # the dataclass's __init__ assigns to it
        vars(self)["version"] = own


def reached(id: str, get_pattern: GetPattern, seen: set[str]) -> Iterator[str]:
    """Yield `id` and, if it names a plan, the pattern ids of its steps at any depth. Ids in `seen` are skipped."""
    if id not in seen:
        seen.add(id)
        yield id
        if isinstance(pattern := get_pattern(id), PlanPattern):
            for step in pattern.plan.steps:
                yield from reached(step.pattern, get_pattern, seen)


def slots_of(needs: Iterable[AssetNeed | Mapping[str, Any]]) -> dict[str, AssetNeed]:
    return {need.slot: need for need in map(AssetNeed.model_validate, needs)}


def is_one_shot(pattern: Pattern) -> bool:
    """Return whether the pattern's input is itself a plan."""
    return pattern.origin == "plan" and not isinstance(pattern, PlanPattern)
