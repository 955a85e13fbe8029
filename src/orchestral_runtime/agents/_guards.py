"""Checking which patterns a caller may run, either directly or through a meta that declares them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestral_core import AgentPattern, MetaPattern, Pattern, PatternRegistry, validate
from orchestral_core._internal import kind_of_id
from orchestral_core.quote import PartialInput, is_pending

_ADVICE = {
    "CIRCULAR_AGENT_TOOL": ("is already running above this call", "Do the work with other patterns."),
    "SUBAGENT_TOOL_OUT_OF_SCOPE": ("is not among the patterns that you may run", "Use only those in allowlist."),
    "SUBAGENT_BLOCKED": ("is an agent, and an agent may not start another", "Do the work with other patterns."),
    "DECLARATION_FAILED": ("cannot say which patterns it would run", "Give it literal values, or use another pattern."),
}
_DIRECT_ORDER = ("CIRCULAR_AGENT_TOOL", "SUBAGENT_TOOL_OUT_OF_SCOPE", "SUBAGENT_BLOCKED")
_DECLARED_ORDER = ("SUBAGENT_TOOL_OUT_OF_SCOPE", "SUBAGENT_BLOCKED", "CIRCULAR_AGENT_TOOL")


class Rejection(NamedTuple):
    code: str
    pattern_id: str
    via: str | None
    facts: dict[str, Any]

    @property
    def message(self) -> str:
        subject = self.pattern_id if self.via is None else f"{self.pattern_id} would run {self.via}, which"
        return f"{subject} {_ADVICE[self.code][0]}."

    @property
    def hint(self) -> str:
        return _ADVICE[self.code][1]


class Declared(NamedTuple):
    """A pattern that a call may run, and how much is known about the patterns that it runs in turn."""

    id: str
    is_open: bool = False
    """Whether it is a meta whose own steps are not known yet."""
    has_failed: bool = False
    """Whether its declaration failed even though the caller chose its input."""


def allowlist_of(agent: AgentPattern[Any, Any]) -> list[str]:
    loop = agent.loop
    is_narrowed = agent.default_execution_mode == "async" and loop.async_tool_pattern_ids
    return [id for id in loop.tool_pattern_ids if not is_narrowed or id in loop.async_tool_pattern_ids]


@dataclass(frozen=True)
class ToolScope:
    """The patterns that a caller may run.

    An `allowlist` of `None` allows every pattern. For an agent, `chain` holds the pattern ids from the root job down to
    the agent itself.
    """

    allowlist: Sequence[str] | None
    chain: Sequence[str] = ()

    def blocks(self, id: str) -> bool:
        return bool(self.chain) and kind_of_id(id) == "agent"

    def judge(self, pattern_id: str, reach: Sequence[Declared]) -> Rejection | None:
        """Return the first reason to reject a call, if any. `reach` is the result of `reach_of`."""
        for place, (id, _, has_failed) in enumerate(reach):
            via = id if place else None
            objections: dict[str, dict[str, Any]] = {}
            if id in self.chain:
                objections["CIRCULAR_AGENT_TOOL"] = {"ancestors": list(self.chain)}
            if self.allowlist is not None and id not in self.allowlist:
                objections["SUBAGENT_TOOL_OUT_OF_SCOPE"] = {"allowlist": list(self.allowlist)}
            if self.blocks(id):
                objections["SUBAGENT_BLOCKED"] = {"reason": "prefix"}
            for code in _DECLARED_ORDER if place else _DIRECT_ORDER:
                if code in objections:
                    return Rejection(code, pattern_id, via, objections[code])
            if has_failed and self.allowlist is not None:
                return Rejection("DECLARATION_FAILED", pattern_id, via, {})
        return None


def reach_of(registry: PatternRegistry, pattern: Pattern, input: Any) -> list[Declared]:
    """List a pattern and everything that it declares, recursively. A meta that declares nothing is trusted."""
    reach: list[Declared] = []
    pending: list[tuple[str, Any, tuple[str, ...]]] = [(pattern.id, input, ())]
    seen_blind: set[str] = set()
    for id, given, above in pending:
        meta = registry.get(id) if above else pattern
        if given is None and id in seen_blind:
            continue
        seen_blind.update([id] if given is None else [])
        if not isinstance(meta, MetaPattern):
            reach.append(Declared(id, is_open=isinstance(meta, AgentPattern)))
        elif meta.planned_dispatches is None or id in above:
            reach.append(Declared(id, is_open=True))
        else:
            try:
                inner = list(_steps_of(registry, meta, given))
            except Exception:
                reach.append(Declared(id, is_open=True, has_failed=given is not None))
            else:
                reach.append(Declared(id, is_open=given is None and not inner))
                pending += [(step, step_input, (*above, id)) for step, step_input in inner]
    return reach


def might_reach(registry: PatternRegistry, reach: Sequence[Declared], allowlist: Sequence[str]) -> list[str]:
    """List the patterns that a call could run beyond those it declares.

    A meta that declares its steps is checked against the allowlist once its input is known, so it cannot exceed that.
    """
    undecided = [registry.get(each.id) for each in reach if each.is_open]
    is_held = all(isinstance(meta, MetaPattern) and meta.planned_dispatches for meta in undecided)
    possible = allowlist if is_held else [pattern.id for pattern in registry]
    known = {each.id for each in reach}
    return [id for id in possible if id not in known] if undecided else []


def _steps_of(registry: PatternRegistry, meta: MetaPattern[Any, Any], input: Any) -> Iterator[tuple[str, Any]]:
    """Yield each declared pattern id with its input, which is `None` if the meta's code chooses it later."""
    assert meta.planned_dispatches is not None
    ids = list(meta.planned_dispatches(input))
    if isinstance(input, PartialInput) and input.needed_pending:
        raise LookupError("the declaration depends on a step that has not run")
    try:
        steps = list(meta.planned_steps(input) or ()) if meta.planned_steps and input is not None else []
    except Exception:  # a plan that cannot be bound fails before its first step
        steps = []
    for id in dict.fromkeys(ids):
        inner = registry.get(id)
        inputs = [step.input for step in steps if step.pattern_id == id]
        if isinstance(inner, MetaPattern) and inputs:
            yield from ((id, _parsed(inner, written)) for written in inputs)
        else:
            yield id, None


def _parsed(meta: MetaPattern[Any, Any], written: Any) -> Any:
    try:
        if not is_pending(written):
            return validate(meta.tool.inputs, written)
    except ValueError:
        pass
    return PartialInput(meta.tool.inputs, written if isinstance(written, dict) else {})
