"""Serving an order by its pattern's kind: the model walk and alternatives, or `compose`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from orchestral_core import (
    Alternative,
    AtomicPattern,
    MetaPattern,
    OrchestralError,
    Permission,
    RoutingError,
    Signal,
    to_available_alternative,
    to_json,
)
from orchestral_core._internal import load_json, resolved

from .._atomic.runner import ModelsSpent, Walk
from .._base.outputs import accept_output
from .._base.requests import Order, make_order
from .._base.routing import alternatives_for, resolve_context, unservable
from .._base.validation import Checked
from .._state.job import Node

if TYPE_CHECKING:
    from .._base.config import Services


async def dispatch(node: Node, order: Order, visited: tuple[str, ...], redirects: int) -> Checked:
    """The checked output. `visited` is the pattern ids from the root down to this one."""
    services, pattern = node.run.services, order.pattern
    if pattern.check_permissions is not None:
        await check_permissions(services, order, node.tree_id)
    if isinstance(pattern, AtomicPattern):
        return await _serve_atomic(node, order, pattern, visited, redirects)
    if isinstance(pattern, MetaPattern):
        from .._replay.replayer import Frame  # a meta's steps are jobs, which come back here

        if pattern.compose is None:
            raise OrchestralError(f"{pattern.id} has no compose function. Give it one.", code="META_PATTERN_NO_COMPOSE")
        if not redirects and any(id.startswith("agent_") for id in visited):
            from ..agents._serving import check_nested_meta

            check_nested_meta(node, order)
        return await accept_output(services, pattern, await Frame(node, order, visited).play(pattern.compose))
    from ..agents._serving import serve_agent

    return await serve_agent(node, order, pattern, visited)


async def check_permissions(services: Services, order: Order, root_job_id: str) -> None:
    if order.pattern.check_permissions is None:
        return
    ctx = services.dispatch_context(order.spec, root_job_id, Signal())
    answer: Any = await resolved(order.pattern.check_permissions(order.input, ctx))
    verdict = Permission(**answer) if isinstance(answer, Mapping) else answer
    if not verdict.ok:
        details = {"remedy": verdict.remedy} if verdict.remedy else None
        raise OrchestralError(
            f"{order.pattern.id} is not allowed: {verdict.reason}", code="PERMISSION_DENIED", details=details
        )


async def _serve_atomic(
    node: Node, order: Order, pattern: AtomicPattern[Any, Any], visited: tuple[str, ...], redirects: int
) -> Checked:
    services = node.run.services
    if node.recorded and (taken := node.recall(f"redirect:{redirects}")):
        entry = services.registry.get_entry(pattern.id)
        for alternative in entry.alternatives if entry else ():
            if alternative.id == taken:
                return await _redirect(node, order, alternative, visited, redirects, announced=True)
    base = await resolve_context(services, order)
    try:
        return await Walk(node, order, pattern, base).run()
    except ModelsSpent as spent:
        error = spent.last_error
    applicable = alternatives_for(services, pattern, base, order) if services.takes_alternatives or not error else []
    if applicable and services.takes_alternatives:
        node.brake.check()
        return await _redirect(node, order, applicable[0], visited, redirects, announced=False)
    raise error or unservable(services, pattern, base, applicable)


async def _redirect(
    node: Node, order: Order, alternative: Alternative, visited: tuple[str, ...], redirects: int, *, announced: bool
) -> Checked:
    services, via = node.run.services, alternative.via
    if via.pattern_id in visited:
        chain = " > ".join((*visited, via.pattern_id))
        message = f"the alternative {alternative.id} leads back to itself ({chain}). Add a model for one of those."
        raise RoutingError(message, code="CIRCULAR_ALTERNATIVE")
    if not services.registry.has(via.pattern_id):
        message = f"the alternative {alternative.id} needs {via.pattern_id}. Register that pattern."
        raise RoutingError(message, code="ALTERNATIVE_PATTERN_NOT_REGISTERED")
    shown = to_json(to_available_alternative(alternative))
    node.notes = {"alternatives": [*(node.notes or {}).get("alternatives", ()), shown]}
    if not announced:
        fields = {name: value for name, value in shown.items() if name != "id"}
        selected = node.event("job:alternative-selected", alternativeId=alternative.id, **fields)
        node.run.journal.add(node.remember(f"redirect:{redirects}", alternative.id), selected)
    if redirects >= services.max_alternative_depth:
        message = f"more than {services.max_alternative_depth} alternatives in a row. Raise max_alternative_depth."
        raise RoutingError(message, code="ALTERNATIVE_DEPTH_EXCEEDED")
    mapped = await resolved(via.map_input(load_json(order.input_json)))
    spec = order.spec.model_copy(update={"pattern_id": via.pattern_id, "input": mapped, "resolve_hints": None})
    output = await dispatch(node, make_order(services, spec), (*visited, via.pattern_id), redirects + 1)
    return await accept_output(services, order.pattern, await resolved(via.map_output(load_json(output.json))))
