"""Asks the router which model serves a request, and builds the error when none does."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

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
from orchestral_core.routing import ModelExcludedError, NoModelForCapabilityError

from .config import Config
from .requests import ValidatedRequest, find_pattern, validate_request

_NO_OPTIONS = ResolveContext.model_construct()


async def resolve_context(config: Config, request: ValidatedRequest) -> ResolveContext:
    """Return the host's routing options for a request, or else the spec's hints. The spec's `model` is the pin."""
    spec, routing = request.spec, request.routing
    if routing is None and config.resolve_ctx_provider is not None:
        given = await resolved(config.resolve_ctx_provider(request.public_spec()))
        routing = ResolveContext.model_validate(given or {})
    elif routing is None:
        hints = spec.resolve_hints
        routing = _NO_OPTIONS if hints is None else ResolveContext(exclude_model=hints.exclude_model)
    return routing if spec.model is None else routing.model_copy(update={"pinned_model": spec.model})


async def pin_of(config: Config, request: ValidatedRequest) -> str | None:
    """Return the model that the host pins for a request. An error is left for the job to report."""
    if config.resolve_ctx_provider is not None:
        with suppress(Exception):
            request.routing = await resolve_context(config, request)
    return request.routing.pinned_model if request.routing else None


def model_named(config: Config, capability: str, id: str | None) -> ModelCapability | None:
    offer = config.router.check_satisfiable(capability, (), ResolveContext(pinned_model=id))
    return next((model for model in offer.candidates if model.id == id), None)


def inherited_model(config: Config, outer: JobSpec, pattern_id: str) -> str | None:
    """Return the meta's model for a step that names none, if the model serves that step or the step is a meta."""
    if outer.model is None or (pattern := config.registry.get(pattern_id)) is None:
        return None
    is_served = pattern.kind == "atomic" and model_named(config, pattern_id, outer.model) is not None
    return outer.model if is_served or pattern.kind == "meta" else None


def check_model(config: Config, request: ValidatedRequest) -> None:
    """Reject the `model` of a meta or an agent if it can serve no step. The router checks an atomic's model."""
    if (id := request.spec.model) is not None:
        _check_serves(config, id, request.pattern.id, ["chat"] if request.pattern.kind == "agent" else _atomics(config))


def check_any_step_has_model(config: Config, id: str, pattern_id: str) -> None:
    _check_serves(config, id, pattern_id, [*_atomics(config), "chat"])


def _atomics(config: Config) -> list[str]:
    return [each.id for each in config.registry.values() if each.kind == "atomic"]


def _check_serves(config: Config, id: str, pattern_id: str, capabilities: Sequence[str]) -> None:
    if not any(model_named(config, capability, id) for capability in capabilities):
        offers = (config.router.check_satisfiable(each, (), _NO_OPTIONS).candidates for each in capabilities)
        known = list(dict.fromkeys(model.id for offer in offers for model in offer))
        raise ModelExcludedError(id, capability=pattern_id, candidates=known)


def select(config: Config, pattern: AtomicPattern[Any, Any], ctx: ResolveContext) -> tuple[ModelCapability, str]:
    """Return the router's model, and the rule that chose it."""
    router, tags = config.router, pattern.primary.model_tags
    choose = getattr(router, "select", None)
    return choose(pattern.id, tags, ctx) if choose else (router.resolve(pattern.id, tags, ctx), "router")


def first_choice(
    config: Config, pattern: AtomicPattern[Any, Any], ctx: ResolveContext
) -> tuple[ModelCapability, str] | None:
    """Like `select`, but return `None` if no model can serve. A router with `select` is asked only once."""
    router, cache = config.router, config.default_choices if ctx is _NO_OPTIONS else None
    if cache and pattern in cache:
        return cache[pattern]
    if not hasattr(router, "select") and not router.check_satisfiable(pattern.id, pattern.primary.model_tags, ctx).ok:
        return None
    try:
        choice = select(config, pattern, ctx)
    except NoModelForCapabilityError:
        return None
    if cache is not None:
        cache[pattern] = choice
    return choice


def alternatives_for(
    config: Config, pattern: AtomicPattern[Any, Any], ctx: ResolveContext, request: ValidatedRequest
) -> list[Alternative]:
    semantics = read_requires_semantics(load_json(request.input_json))
    return applicable_alternatives(config.registry, config.router, pattern, ctx, pattern.primary.model_tags, semantics)


def unservable(
    config: Config, pattern: AtomicPattern[Any, Any], ctx: ResolveContext, applicable: Sequence[Alternative]
) -> Exception:
    """Return the error for a request that no model can serve and that no alternative replaces."""
    tags = pattern.primary.model_tags
    reason = config.router.check_satisfiable(pattern.id, tags, ctx).reason or "no-model-in-catalog"
    if applicable:
        hint = 'Add a model, or accept the listed losses with InlineRuntime(alternatives="auto").'
        shown = to_json([to_available_alternative(alternative) for alternative in applicable])
        return RoutingError(
            f"no model serves {pattern.id}, but {', '.join(each.id for each in applicable)} could stand in. {hint}",
            code="ALTERNATIVES_NOT_ENABLED",
            details={"diagnostic": {"capability": pattern.id, "reason": reason, "alternatives": shown, "hint": hint}},
        )
    try:
        config.router.resolve(pattern.id, tags, ctx)
    except Exception as error:
        return error
    return NoModelForCapabilityError(pattern.id, tags, reason)


def choose_alternative(
    config: Config,
    pattern: AtomicPattern[Any, Any],
    ctx: ResolveContext,
    request: ValidatedRequest,
    error: Exception | None = None,
) -> Alternative:
    """Return the alternative to run once no model is left. If there is none, raise `error` or a routing error."""
    is_open = request.spec.model is None and (config.takes_alternatives or not error)
    applicable = alternatives_for(config, pattern, ctx, request) if is_open else []
    if applicable and config.takes_alternatives:
        return applicable[0]
    raise error or unservable(config, pattern, ctx, applicable)


def check_alternative(config: Config, alternative: Alternative, visited: Sequence[str]) -> None:
    target = alternative.via.pattern_id
    if target in visited:
        chain = " > ".join((*visited, target))
        message = f"the alternative {alternative.id} leads back to itself ({chain}). Add a model for one of those."
        raise RoutingError(message, code="CIRCULAR_ALTERNATIVE")
    if not config.registry.has(target):
        message = f"the alternative {alternative.id} needs {target}. Register that pattern."
        raise RoutingError(message, code="ALTERNATIVE_PATTERN_NOT_REGISTERED")


async def redirected(config: Config, request: ValidatedRequest, alternative: Alternative) -> ValidatedRequest:
    """Return the request that an alternative makes in place of this one."""
    mapped = await resolved(alternative.via.map_input(load_json(request.input_json)))
    changes = {"pattern_id": alternative.via.pattern_id, "input": mapped, "resolve_hints": None}
    return validate_request(config, request.spec.model_copy(update=changes))


async def first_route(
    config: Config, spec: JobSpec, input_json: str = "{}", visited: tuple[str, ...] = ()
) -> ModelCapability | Alternative | None:
    """Return the model that would be called first, or the alternative that would run. `None` if it is not atomic.

    If nothing can serve the request, raise the error that the job would fail with.
    """
    pattern = find_pattern(config, spec.pattern_id)
    if not isinstance(pattern, AtomicPattern):
        return None
    request = ValidatedRequest(pattern, spec, None, input_json)
    ctx = await resolve_context(config, request)
    if choice := first_choice(config, pattern, ctx):
        return choice[0]
    alternative = choose_alternative(config, pattern, ctx, request)
    for needed in _atomics_behind(find_pattern(config, alternative.via.pattern_id)):
        if needed not in visited:
            await first_route(config, spec.model_copy(update={"pattern_id": needed}), visited=(*visited, pattern.id))
    return alternative


async def first_model(config: Config, spec: JobSpec, input_json: str = "{}") -> ModelCapability | None:
    route = await first_route(config, spec, input_json)
    return route if isinstance(route, ModelCapability) else None


def _atomics_behind(target: Pattern) -> Sequence[str]:
    """Return the patterns that an alternative would run, as far as that is known without its input."""
    if isinstance(target, MetaPattern) and target.planned_dispatches is not None:
        with suppress(Exception):
            return target.planned_dispatches(None)
    return [target.id]
