"""Formats patterns, routing explanations and quotes as text."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestral_core import (
    AgentPattern,
    AtomicPattern,
    DispatchContext,
    InputError,
    MetaPattern,
    Pattern,
    ProviderError,
    ResolveContext,
    RoutingExplanation,
    format_routing_explanation,
    input_schema,
    to_asset_refs,
    to_json_schema,
    validate,
)
from orchestral_core._internal import CHAT_PATTERN
from orchestral_core.memory import InMemoryMediaStore
from orchestral_core.quote import Quote
from orchestral_runtime import InlineRuntime

from .._fields import Fields
from ._text import one_line, table, total, usd


def _description(pattern: Pattern) -> str:
    return pattern.description or (pattern.tool.description if pattern.tool else "")


def pattern_data(pattern: Pattern) -> dict[str, Any]:
    return {
        "id": pattern.id,
        "kind": pattern.kind,
        "description": _description(pattern),
        "inputSchema": to_json_schema(input_schema(pattern)),
        "assetNeeds": list(pattern.asset_needs),
    }


def pattern_list(patterns: Iterable[Pattern]) -> str:
    return table((pattern.id, one_line(_description(pattern).partition(". ")[0], 80)) for pattern in patterns)


def pattern_page(pattern: Pattern) -> str:
    schema = to_json_schema(input_schema(pattern))
    fields, rows = Fields(schema), []
    for name, field in fields.properties.items():
        if name != "references":
            inner = fields.field(name)
            takes = "|".join(map(str, inner.choices or sorted(inner.types - {"null"}))) or "any"
            default = "" if field.get("default") is None else json.dumps(field["default"], ensure_ascii=False)
            default = "required" if name in schema.get("required", ()) else one_line(default, 24)
            rows.append((name, takes, default, field.get("description", "")))
    for need in pattern.asset_needs:
        takes = f"{need.modality} file{'s' if need.cardinality == 'array' else ''}"
        rows.append((need.slot, takes, "required" if need.required else "", need.description or ""))
    listed = table([("KEY", "TAKES", "DEFAULT", ""), *rows]) if rows else "It takes no input."
    return f"{pattern.id} ({pattern.kind})\n{_description(pattern)}\n\n{listed}"


async def explanations(runtime: InlineRuntime, pattern: Pattern, input: Any) -> list[RoutingExplanation]:
    """Explain the routing of each atomic pattern that this pattern declares, at any depth."""
    reached = {pattern.id: pattern}
    for each in (pending := [pattern]):
        for id in _declared_steps(each, input if each is pattern else {}):
            if id not in reached and (step := runtime.registry.get(id)) is not None:
                reached[id] = step
                pending.append(step)
    atomics = [each for each in reached.values() if isinstance(each, AtomicPattern)]
    if any(isinstance(each, AgentPattern) for each in reached.values()):
        atomics.insert(0, CHAT_PATTERN)
    if not atomics:
        message = f"{pattern.id} does not declare its steps for this input. Pass its input, or name one of its steps."
        raise InputError(message, code="STEPS_UNDECLARED")
    return [await runtime.explain(each.id) for each in atomics]


async def previews(
    runtime: InlineRuntime, pattern: Pattern, input: Any, files: Iterable[tuple[str, str]]
) -> list[dict[str, Any]]:
    """Return the request that each model would be sent, for an atomic pattern with a valid input."""
    if not isinstance(pattern, AtomicPattern):
        return []
    try:
        parsed = validate(input_schema(pattern), input)
    except ValueError:
        return []
    ctx = DispatchContext(media=InMemoryMediaStore(), pattern_id=pattern.id, policy=runtime.policy)
    for slot, path in files:
        ctx.assets = [*ctx.assets, *to_asset_refs({slot: await ctx.media.put(Path(path).expanduser())})]
    models = runtime.router.check_satisfiable(pattern.id, pattern.primary.model_tags, ResolveContext()).candidates
    orders: list[dict[str, Any]] = []
    for model in models:
        try:
            orders.append({"model": model.id} | ({"order": await model.preview(parsed, ctx)} if model.preview else {}))
        except ProviderError as error:
            orders.append({"model": model.id, "error": error.message})
        finally:
            if model.aclose:
                await model.aclose()
    return orders if any(model.preview for model in models) else []


def order_page(preview: dict[str, Any]) -> str:
    if "order" in preview:
        return f"order for {preview['model']}:\n{json.dumps(preview['order'], indent=2, ensure_ascii=False)}"
    return f"no order: {preview['error']}" if "error" in preview else f"{preview['model']} does not show its order."


def _declared_steps(pattern: Pattern, input: Any) -> Iterable[str]:
    """Return a pattern's declared steps. Most metas ignore the input for this, so ask even if it is invalid."""
    if isinstance(pattern, AgentPattern):
        return [*pattern.loop.tool_pattern_ids, *pattern.loop.async_tool_pattern_ids]
    if isinstance(pattern, MetaPattern) and pattern.planned_dispatches is not None:
        parsed = None
        with suppress(ValueError):
            parsed = validate(input_schema(pattern), input)
        with suppress(Exception):
            return pattern.planned_dispatches(parsed)
    return ()


def route_page(explanation: RoutingExplanation) -> str:
    """Format an explanation, leaving out the models for other capabilities, which are usually the majority."""
    able = [each for each in explanation.candidates if each.dropped_by != "capability-not-declared"]
    return format_routing_explanation(explanation.model_copy(update={"candidates": able}))


def quote_page(quote: Quote) -> str:
    rows = [
        (line.step_id or line.pattern_id, line.status, line.model or "", usd(line.cost), line.reason or "")
        for line in quote.lines
    ]
    price = total(quote.total, quote.known)
    if quote.estimate is not None:
        price = "about " + " to ".join(dict.fromkeys([usd(quote.estimate.low), usd(quote.estimate.high)]))
    return f"{table([('STEP', 'STATE', 'MODEL', 'COST', ''), *rows])}\n\nTotal: {price}"
