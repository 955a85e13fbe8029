"""The default router, which filters and ranks your models and selects one, and the errors that it raises."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import orchestral_core as core

from ._base.errors import RoutingError
from ._models.capability import ModelCapability
from ._models.circuit_breaker import CircuitBreaker
from ._models.router import DropReason, ResolveContext, Satisfiability, SelectionRule, UnsatisfiableReason

__all__ = [
    "DefaultCapabilityRouter",
    "ModelExcludedError",
    "NoModelForCapabilityError",
    "create_default_capability_router",
]

GetModels: TypeAlias = Callable[[str], Iterable[ModelCapability]]
GetCapabilityOrder: TypeAlias = Callable[[str], Sequence[str] | None]
Wishes: TypeAlias = ResolveContext | Mapping[str, Any] | None

# In reverse filter order, so that the reported reason is the furthest filter that any model reached.
_REASONS: dict[DropReason, UnsatisfiableReason] = {
    "tag-mismatch": "tag-mismatch",
    "excluded-model": "all-excluded",
    "excluded-provider": "all-excluded",
    "not-enabled": "not-enabled",
}
_REMEDIES: dict[UnsatisfiableReason, str] = {
    "no-model-in-catalog": "Add a model with exactly that capability. If you pass ranked_models, list it there too.",
    "not-enabled": "Enable one of the models that declare it, in get_capability_order.",
    "all-excluded": "Every model that declares it is excluded or has failed. Add another, or remove an exclusion.",
    "tag-mismatch": "Add a model that has every one of the tags.",
    "tier-mismatch": "Add a model of that tier, or ask for another tier.",
}


class NoModelForCapabilityError(RoutingError, tag="no-model"):
    """Raised when no model can serve a capability. `reason` names the last filter that any model reached."""

    code = "NO_MODEL_FOR_CAPABILITY"

    def __init__(
        self, cap: str, required_tags: Sequence[str], reason: UnsatisfiableReason, remedy: str | None = None
    ) -> None:
        self.cap = cap
        self.required_tags = list(required_tags)
        self.reason = reason
        tags = f" with the tags {self.required_tags}" if required_tags else ""
        super().__init__(
            f"no model can serve {cap}{tags} ({reason}). {remedy or _REMEDIES[reason]}",
            details={"capability": cap, "requiredTags": list(required_tags), "reason": reason},
        )


class ModelExcludedError(RoutingError, tag="model-excluded"):
    """Raised when the pinned model, `model_str`, is not a candidate. The router never substitutes another."""

    code = "MODEL_EXCLUDED"

    def __init__(
        self,
        model_str: str,
        *,
        capability: str,
        required_tags: Sequence[str] = (),
        exclude_model: Sequence[str] = (),
        candidates: Sequence[str] = (),
    ) -> None:
        self.model_str = model_str
        self.diagnostic = {
            "capability": capability,
            "requiredTags": list(required_tags),
            "excludedByRetry": model_str in exclude_model,
            "excludeModel": list(exclude_model),
            "candidates": list(candidates),
        }
        why = "is excluded or has failed" if model_str in exclude_model else "is not a candidate"
        super().__init__(
            f"the pinned model {model_str} {why} for {capability}. Remove the pin, or pin one of {list(candidates)}.",
            details={"diagnostic": self.diagnostic},
        )


class _Screening:
    """One pass of the filters over the catalog. All of the router's methods use it, so their answers agree."""

    def __init__(self, router: DefaultCapabilityRouter, capability: str, tags: Sequence[str], wishes: Wishes) -> None:
        ctx = wishes if type(wishes) is ResolveContext else ResolveContext.model_validate(wishes or {})
        ranking: Sequence[str] | None = ctx.ranked_models
        self.defaulted = False
        if ranking is None and router._get_capability_order is not None and not ctx.pinned_model:
            ranking = router._get_capability_order(capability)
            self.defaulted = ranking is not None
        self.capability, self.tags, self.ctx, self.ranking = capability, tags, ctx, ranking
        self.kept: list[ModelCapability] = []
        self.verdicts: list[tuple[ModelCapability, DropReason | None]] = []
        # Reversed, so that an id which is ranked twice keeps its first position.
        ranks = None if ranking is None else {id: rank for rank, id in reversed(list(enumerate(ranking)))}
        excluded_providers, excluded_models = ctx.exclude_provider, ctx.exclude_model
        for model in router._get_models(capability):
            dropped_by: DropReason | None = None
            if capability not in model.capabilities:
                dropped_by = "capability-not-declared"
            elif ranks is not None and model.id not in ranks:
                dropped_by = "not-enabled" if self.defaulted else "not-ranked"
            elif excluded_providers and model.provider in excluded_providers:
                dropped_by = "excluded-provider"
            elif excluded_models and model.id in excluded_models:
                dropped_by = "excluded-model"
            elif tags and not set(tags).issubset(model.tags):
                dropped_by = "tag-mismatch"
            else:
                self.kept.append(model)
            self.verdicts.append((model, dropped_by))
        if ranks:
            self.kept.sort(key=lambda model: ranks[model.id])

    def reason(self) -> UnsatisfiableReason:
        reached = {dropped_by for _, dropped_by in self.verdicts}
        return next((reason for drop, reason in _REASONS.items() if drop in reached), "no-model-in-catalog")

    def select(self) -> tuple[ModelCapability, SelectionRule]:
        ctx, kept = self.ctx, self.kept
        if not kept:
            raise NoModelForCapabilityError(self.capability, self.tags, self.reason())
        if ctx.pinned_model:
            for model in kept:
                if model.id == ctx.pinned_model:
                    return model, "pinned"
            raise ModelExcludedError(
                ctx.pinned_model,
                capability=self.capability,
                required_tags=self.tags,
                exclude_model=ctx.exclude_model or (),
                candidates=[model.id for model in kept],
            )
        if ctx.prefer_provider:
            for model in kept:
                if model.provider == ctx.prefer_provider:
                    return model, "preferred-provider"
        if ctx.tier:
            for model in kept:
                if model.tier == ctx.tier:
                    return model, "tier"
        return kept[0], "first-candidate"

    def outcome(self) -> core.RoutingOutcome:
        try:
            model, by = self.select()
        except NoModelForCapabilityError as error:
            return core.RoutingOutcome(kind="no-candidate", reason=error.reason)
        except ModelExcludedError as error:
            retried = error.model_str in (self.ctx.exclude_model or ())
            return core.RoutingOutcome(kind="pin-excluded", pinned_model=error.model_str, excluded_by_retry=retried)
        return core.RoutingOutcome(kind="selected", model=model.id, by=by)


class DefaultCapabilityRouter:
    """Chooses a model by capability, ranking, exclusions and tags.

    It calls `get_models` on every request, so the set of models can change while the runtime is open.
    """

    def __init__(self, get_models: GetModels, get_capability_order: GetCapabilityOrder | None = None) -> None:
        self._get_models = get_models
        self._get_capability_order = get_capability_order
        self._breaker = CircuitBreaker()  # the runtime updates it, and `explain` reports it

    def check_satisfiable(
        self, capability: str, required_tags: Sequence[str] = (), ctx: Wishes = None
    ) -> Satisfiability:
        """Return the candidates, best first. The pinned model is not checked, so `resolve` may still raise."""
        screening = _Screening(self, capability, required_tags, ctx)
        return Satisfiability(True, screening.kept) if screening.kept else Satisfiability(False, [], screening.reason())

    def select(
        self, capability: str, required_tags: Sequence[str] = (), ctx: Wishes = None
    ) -> tuple[ModelCapability, SelectionRule]:
        """Return the model that `resolve` would return, and the rule that selected it."""
        return _Screening(self, capability, required_tags, ctx).select()

    def resolve(self, capability: str, required_tags: Sequence[str] = (), ctx: Wishes = None) -> ModelCapability:
        """Return the model to call.

        This is the pinned model if there is one. Otherwise it is the first candidate from the preferred provider, or
        else the first of the requested tier, or else the first of all.

        Raises:
            NoModelForCapabilityError: If there are no candidates.
            ModelExcludedError: If the pinned model is not a candidate.
        """
        return self.select(capability, required_tags, ctx)[0]

    def explain(
        self, capability: str, required_tags: Sequence[str] = (), ctx: Wishes = None
    ) -> core.RoutingExplanation:
        """Explain what `resolve` would do, and why each model was kept or dropped.

        Use `format_routing_explanation` to print the result. If a runtime that uses this router has found a model to be
        down, the outcome is the model that would replace it.
        """
        wishes = ResolveContext.model_validate(ctx or {})
        return self._breaker.explain(lambda each: self._explain(capability, required_tags, each), wishes)

    def _explain(self, capability: str, required_tags: Sequence[str], ctx: ResolveContext) -> core.RoutingExplanation:
        screening = _Screening(self, capability, required_tags, ctx)
        ranking = None if screening.ranking is None else list(screening.ranking)
        return core.RoutingExplanation(
            capability=capability,
            required_tags=list(required_tags),
            context=screening.ctx.model_copy(update={"ranked_models": ranking}),
            enablement_defaulted=screening.defaulted,
            satisfiable=bool(screening.kept),
            candidates=[
                core.RoutingCandidate(
                    model=model.id,
                    provider=model.provider,
                    model_id=model.model_id,
                    tags=list(model.tags),
                    tier=model.tier,
                    kept=dropped_by is None,
                    dropped_by=dropped_by,
                )
                for model, dropped_by in screening.verdicts
            ],
            order=[model.id for model in screening.kept],
            outcome=screening.outcome(),
        )


def create_default_capability_router(
    get_models: GetModels, get_capability_order: GetCapabilityOrder | None = None
) -> DefaultCapabilityRouter:
    """Create a router that chooses among the models returned by `get_models`.

    Args:
        get_models: Takes a capability, and returns the models to consider.
        get_capability_order: Takes a capability, and returns the full ids of the enabled models, best first, or `None`
            to enable all. It is not called for a request that has its own pin or ranking.
    """
    return DefaultCapabilityRouter(get_models, get_capability_order)
