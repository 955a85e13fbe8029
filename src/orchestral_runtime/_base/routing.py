"""Asking the router: which model serves a request, and what to say when none does."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from orchestral_core import (
    Alternative,
    AtomicPattern,
    JobSpec,
    MetaPattern,
    ModelCapability,
    Pattern,
    ResolveContext,
    RoutingError,
    applicable_alternatives,
    read_requires_semantics,
    to_available_alternative,
    to_json,
)
from orchestral_core._internal import load_json, resolved
from orchestral_core.routing import NoModelForCapabilityError

from .requests import Order, find_pattern

if TYPE_CHECKING:
    from .config import Services

_NO_WISHES = ResolveContext.model_construct()


async def resolve_context(services: Services, order: Order) -> ResolveContext:
    """The host's wishes for an order. Without a provider of them, the spec's own hints count."""
    if services.resolve_ctx_provider is not None:
        return ResolveContext.model_validate(await resolved(services.resolve_ctx_provider(order.public_spec())) or {})
    hints = order.spec.resolve_hints
    return _NO_WISHES if hints is None else ResolveContext(exclude_model=hints.exclude_model)


def select(services: Services, pattern: AtomicPattern[Any, Any], ctx: ResolveContext) -> tuple[ModelCapability, str]:
    """The router's model, and the rule that chose it."""
    router, tags = services.router, pattern.primary.model_tags
    choose = getattr(router, "select", None)
    return choose(pattern.id, tags, ctx) if choose else (router.resolve(pattern.id, tags, ctx), "router")


def first_choice(
    services: Services, pattern: AtomicPattern[Any, Any], ctx: ResolveContext
) -> tuple[ModelCapability, str] | None:
    """Like `select`, but `None` if no model can serve. A router with `select` is asked only once."""
    router = services.router
    if not hasattr(router, "select") and not router.check_satisfiable(pattern.id, pattern.primary.model_tags, ctx).ok:
        return None
    try:
        return select(services, pattern, ctx)
    except NoModelForCapabilityError:
        return None


def alternatives_for(
    services: Services, pattern: AtomicPattern[Any, Any], ctx: ResolveContext, order: Order
) -> list[Alternative]:
    semantics = read_requires_semantics(load_json(order.input_json))
    return applicable_alternatives(
        services.registry, services.router, pattern, ctx, pattern.primary.model_tags, semantics
    )


def unservable(
    services: Services, pattern: AtomicPattern[Any, Any], ctx: ResolveContext, applicable: Sequence[Alternative]
) -> Exception:
    """The error for a request that no model can serve, and that is not redirected."""
    tags = pattern.primary.model_tags
    reason = services.router.check_satisfiable(pattern.id, tags, ctx).reason or "no-model-in-catalog"
    if applicable:
        hint = 'Add a model, or accept the listed losses with InlineRuntime(alternatives="auto").'
        shown = to_json([to_available_alternative(alternative) for alternative in applicable])
        return RoutingError(
            f"no model serves {pattern.id}, but {', '.join(each.id for each in applicable)} could stand in. {hint}",
            code="ALTERNATIVES_NOT_ENABLED",
            details={"diagnostic": {"capability": pattern.id, "reason": reason, "alternatives": shown, "hint": hint}},
        )
    try:
        services.router.resolve(pattern.id, tags, ctx)
    except Exception as error:
        return error
    return NoModelForCapabilityError(pattern.id, tags, reason)


async def first_model(
    services: Services, spec: JobSpec, input_json: str = "{}", visited: tuple[str, ...] = ()
) -> ModelCapability | None:
    """The model that would be called first, or `None` if the pattern is no atomic or would be redirected.

    Raises what the job would fail with if nothing can serve it.
    """
    pattern = find_pattern(services, spec.pattern_id)
    if not isinstance(pattern, AtomicPattern):
        return None
    order = Order(pattern, spec, None, input_json)
    ctx = await resolve_context(services, order)
    if choice := first_choice(services, pattern, ctx):
        return choice[0]
    applicable = alternatives_for(services, pattern, ctx, order)
    if not (applicable and services.takes_alternatives):
        raise unservable(services, pattern, ctx, applicable)
    for needed in _atomics_behind(find_pattern(services, applicable[0].via.pattern_id)):
        if needed not in visited:
            await first_model(services, spec.model_copy(update={"pattern_id": needed}), visited=(*visited, pattern.id))
    return None


def _atomics_behind(target: Pattern) -> Sequence[str]:
    """What a redirect would run, as far as that can be known without its input."""
    if isinstance(target, MetaPattern) and target.planned_dispatches is not None:
        with suppress(Exception):
            return target.planned_dispatches(None)
    return [target.id]
