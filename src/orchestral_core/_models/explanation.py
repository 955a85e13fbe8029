"""Explains a router's choice of model, as data and as text."""

from collections.abc import Sequence
from typing import Literal

from .._base.schema import Maybe, WireModel
from .capability import Tier
from .router import DropReason, ResolveContext, SelectionRule, UnsatisfiableReason


class RoutingCandidate(WireModel):
    """One model that the router considered. If it was ruled out, `dropped_by` names the filter."""

    model: str
    provider: str
    model_id: str
    tags: list[str]
    tier: Maybe[Tier] = None
    kept: bool
    dropped_by: Maybe[DropReason] = None
    outage: Maybe[str] = None
    """Why the model is currently considered down. Jobs skip it if another model can serve them."""


class RoutingOutcome(WireModel):
    """What the router's `resolve` would do.

    The `kind` determines which fields are set:

    - `selected`: `model` would be chosen, `by` the named rule.
    - `no-candidate`: No model fits, for the given `reason`.
    - `pin-excluded`: The `pinned_model` is not among the candidates.
    """

    kind: Literal["selected", "no-candidate", "pin-excluded"]
    model: Maybe[str] = None
    by: Maybe[SelectionRule] = None
    reason: Maybe[UnsatisfiableReason] = None
    pinned_model: Maybe[str] = None
    excluded_by_retry: Maybe[bool] = None


class RoutingExplanation(WireModel):
    """The details of a routing decision. Use `format_routing_explanation` to print it.

    `candidates` lists every model in catalog order. `order` lists the ones that were kept, best first.
    """

    capability: str
    required_tags: list[str]
    context: ResolveContext
    enablement_defaulted: bool
    satisfiable: bool
    candidates: list[RoutingCandidate]
    order: list[str]
    outcome: RoutingOutcome


def format_routing_explanation(explanation: RoutingExplanation) -> str:
    """Format a routing explanation as several lines of text, for a log or a terminal."""
    ctx = explanation.context
    wishes = _labelled(
        pinnedModel=ctx.pinned_model,
        preferProvider=ctx.prefer_provider,
        tier=ctx.tier,
        excludeProvider=ctx.exclude_provider,
        excludeModel=ctx.exclude_model,
    )
    lines = [
        f"routing: {explanation.capability}{_labelled(tags=explanation.required_tags)}",
        f"satisfiable: {'yes' if explanation.satisfiable else f'no ({explanation.outcome.reason})'}",
        f"resolve: {_outcome(explanation.outcome)}",
        f"context:{wishes or ' (none)'}",
        f"ranking: {_ranking(explanation)}",
        f"candidates: {len(explanation.order)} kept of {len(explanation.candidates)}",
    ]
    positions = {model: position for position, model in reversed(list(enumerate(explanation.order, 1)))}
    for candidate in explanation.candidates:
        name = f"{candidate.model}{_labelled(tier=candidate.tier, tags=candidate.tags)}"
        if candidate.kept:
            outage = f" outage: {candidate.outage}" if candidate.outage else ""
            lines.append(f"  {positions[candidate.model]}. {name}{outage}")
        else:
            lines.append(f"  -  {name} dropped: {candidate.dropped_by}")
    return "\n".join(lines)


def _outcome(outcome: RoutingOutcome) -> str:
    if outcome.kind == "selected":
        return f"{outcome.model} (by {outcome.by})"
    if outcome.kind == "no-candidate":
        return f"throws NO_MODEL_FOR_CAPABILITY ({outcome.reason})"
    why = "excluded by retry" if outcome.excluded_by_retry else "never a candidate"
    return f"throws MODEL_EXCLUDED ({outcome.pinned_model}, {why})"


def _ranking(explanation: RoutingExplanation) -> str:
    ranked = explanation.context.ranked_models
    if ranked is None:
        return "declared order (getModels)"
    source = "enablement default (getCapabilityOrder)" if explanation.enablement_defaulted else "caller rankedModels"
    return f"{source} {_shown(ranked)}"


def _labelled(**values: str | Sequence[str] | None) -> str:
    return "".join(f" {label}={_shown(value)}" for label, value in values.items() if value)


def _shown(value: str | Sequence[str]) -> str:
    return value if isinstance(value, str) else f"[{', '.join(value)}]"
