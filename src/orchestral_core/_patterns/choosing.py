"""Which of a pattern's alternatives apply to a request."""

from collections.abc import Iterator, Sequence

from .._models.router import CapabilityRouter, ResolveContext
from .alternatives import Alternative, Condition
from .kinds import Pattern
from .registry import PatternRegistry


def applicable_alternatives(
    registry: PatternRegistry,
    router: CapabilityRouter,
    pattern: Pattern,
    ctx: ResolveContext,
    required_tags: Sequence[str],
    requested_semantics: Sequence[str],
) -> list[Alternative]:
    """The pattern's registered alternatives whose conditions hold, in order."""
    return list(_applicable(registry, router, pattern, ctx, required_tags, requested_semantics))


def pick_alternative(
    registry: PatternRegistry,
    router: CapabilityRouter,
    pattern: Pattern,
    ctx: ResolveContext,
    required_tags: Sequence[str],
    requested_semantics: Sequence[str],
) -> Alternative | None:
    """The first alternative that applies."""
    return next(_applicable(registry, router, pattern, ctx, required_tags, requested_semantics), None)


def _applicable(
    registry: PatternRegistry,
    router: CapabilityRouter,
    pattern: Pattern,
    ctx: ResolveContext,
    required_tags: Sequence[str],
    requested_semantics: Sequence[str],
) -> Iterator[Alternative]:
    def holds(when: Condition) -> bool:
        if when.kind == "capability-unavailable":
            tags = required_tags if when.required_tags is None else when.required_tags
            return not router.check_satisfiable(pattern.id, tags, ctx).ok
        return when.kind == "always" or any(wanted in requested_semantics for wanted in when.semantics or ())

    entry = registry.get_entry(pattern.id)
    return (each for each in (entry.alternatives if entry else ()) if holds(each.applies_when))
