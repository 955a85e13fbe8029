"""Resolving a language model's `dispatch_pattern` call to a pattern and a validated input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel

from .._base.json import to_json
from .._base.schema import Maybe, describe_issues, issues_of, validate
from .._patterns.kinds import MetaPattern, Pattern
from .._patterns.listing import resolve_exposure
from .._patterns.registry import PatternRegistry
from .tool_catalog import DispatchPatternInput

Audience: TypeAlias = Literal["chat-turn", "agent-loop", "slash", "canvas"]


@dataclass(frozen=True, slots=True)
class DispatchTarget:
    """A valid call to a pattern. `parsed_input` is an instance of the pattern's input model."""

    pattern: Pattern
    parsed_input: Any
    input: dict[str, Any]
    """The input as JSON, with defaults filled in and undeclared keys kept."""


class DispatchRefusal(BaseModel):
    """The reason that a call was refused. Return its JSON to the model as the tool's result.

    `pattern_id` is the name as the caller wrote it.
    """

    code: Literal["PATTERN_NOT_FOUND", "PATTERN_NOT_DISPATCHABLE", "AGENT_HOST_ONLY", "INPUT_VALIDATION_FAILED"]
    pattern_id: str
    message: str
    hint: Maybe[str] = None
    exposure: Maybe[Any] = None
    audience: Maybe[str] = None
    issues: Maybe[list[dict[str, Any]]] = None


def is_exposed(pattern: Pattern, audience: Audience) -> bool:
    """Return whether a pattern is offered to an audience."""
    return bool(getattr(resolve_exposure(pattern.exposure), audience.replace("-", "_")))


def look_up_pattern(registry: PatternRegistry, name: str) -> Pattern | None:
    """Return the pattern with this full id or, failing that, with this short name."""
    return registry.get(name) or registry.get(registry.resolve_short_name(name) or name)


def resolve_dispatch_target(
    registry: PatternRegistry, call: DispatchPatternInput | Mapping[str, Any], audience: Audience = "chat-turn"
) -> DispatchTarget | DispatchRefusal:
    """Find a call's pattern, and check its exposure and its input. A refusal is returned, not raised."""
    name, input = (call["pattern_id"], call["input"]) if isinstance(call, Mapping) else (call.pattern_id, call.input)
    pattern = look_up_pattern(registry, name)
    if pattern is None:
        message, hint = f"There is no pattern {name[:200]!r}.", "Use an id exactly as the catalog spells it."
        return DispatchRefusal(code="PATTERN_NOT_FOUND", pattern_id=name, message=message, hint=hint)
    if not is_exposed(pattern, audience):
        declared = "tool" if pattern.exposure is None else pattern.exposure
        return DispatchRefusal(
            code="PATTERN_NOT_DISPATCHABLE",
            pattern_id=name,
            message=f"{pattern.id} is not offered to {audience}.",
            hint="Choose another pattern.",
            exposure=declared if isinstance(declared, str) else dict(declared),
            audience=audience,
        )
    if pattern.tool is None:
        return DispatchRefusal(code="AGENT_HOST_ONLY", pattern_id=name, message=f"Only the host starts {pattern.id}.")
    try:
        parsed = validate(pattern.tool.inputs, input)
    except ValueError as error:
        return _invalid(pattern, name, issues_of(error))
    if isinstance(pattern, MetaPattern) and pattern.check_call and (issues := pattern.check_call(parsed, audience)):
        return _invalid(pattern, name, to_json([dict(issue) for issue in issues]))
    return DispatchTarget(pattern, parsed, _filled(parsed, to_json(input)))


def _filled(parsed: Any, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(parsed, BaseModel) or parsed.__pydantic_root_model__:
        return given
    undeclared = {key: value for key, value in given.items() if key not in type(parsed).model_fields}
    filled: dict[str, Any] = undeclared | to_json(parsed)
    try:
        # A user's validators or serialisers may not round-trip.
        return filled if validate(type(parsed), filled) == parsed else given
    except ValueError:
        return given


def _invalid(pattern: Pattern, name: str, issues: list[Any]) -> DispatchRefusal:
    hint = "Correct the fields named in issues, and call again."
    if pattern.asset_needs and any(issue["path"][:1] == ["references"] for issue in issues):
        hint += f" The slots of references are {', '.join(need.slot for need in pattern.asset_needs)}."
    message = f"The input does not fit {pattern.id} ({describe_issues(issues)})."
    return DispatchRefusal(code="INPUT_VALIDATION_FAILED", pattern_id=name, message=message, hint=hint, issues=issues)
