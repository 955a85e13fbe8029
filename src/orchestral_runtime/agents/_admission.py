"""Deciding what to do with a tool call. The decision is recorded, so a replay runs no gate or search again."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from orchestral_core import (
    AGENT_FINISH_TOOL_NAME,
    AssetIndex,
    Deliverable,
    HostTool,
    InputError,
    JobSpec,
    OrchestralError,
    ToolRequest,
    Verdict,
    WireModel,
    from_asset_uri,
    to_json,
    validate,
)
from orchestral_core._internal import Maybe, dump_json, resolved

from .._quote import quote
from ._catalog import Answer, Dispatch, invalid_input, names_unknown_handle, spelled_id, unknown_tool
from ._guards import allowlist_of, might_reach
from ._handles import refusal
from ._host_tools import assets_for
from ._state import AgentState

_AMOUNTS = re.compile(r"\$\d[\d.,]*")


class Decision(WireModel):
    """What to do with one tool call.

    The call either `waits` for earlier calls, is answered with `result`, finishes the run with `deliverables`, runs
    `job`, or runs a host tool with `assets`.
    """

    waits: bool = False
    result: Maybe[Any] = None
    rejected: Maybe[dict[str, Any]] = None
    """The fields of `job:tool-rejected`."""
    deliverables: Maybe[list[Deliverable]] = None
    job: Maybe[JobSpec] = None
    assets: Maybe[dict[str, Any]] = None
    question: Maybe[str] = None
    price: Maybe[float] = None
    is_alone: bool = False
    has_hooks: bool = False
    """Recorded here, so that adding or removing a hook does not change what a replay shows the model."""

    @property
    def runs(self) -> bool:
        return self.job is not None or self.assets is not None

    def repeats_denial(self, earlier: "Decision") -> bool:
        """Return whether a gate has denied both for the same reason, apart from amounts such as a running total."""
        reasons = {_AMOUNTS.sub("", dump_json(each.result)) for each in (self, earlier)}
        return len(reasons) == 1 and (self.rejected or {}).get("code") == "TOOL_DENIED"


async def decide(state: AgentState, name: str, input: Any, offered: Collection[str], *, has_company: bool) -> Decision:
    """Decide what to do with a call. `has_company` means that earlier calls of the same turn have yet to run."""
    if name not in offered:
        return Decision(result=unknown_tool(name))
    if isinstance(input, Unparsed):
        code = "INVALID_FINISH" if name == AGENT_FINISH_TOOL_NAME else "INVALID_INPUT"
        return Decision(result=invalid_input(name, ValueError(input), code))
    if refused := spelled_id(name, input):
        return Decision(result=refused)
    index = await state.index()
    if name == AGENT_FINISH_TOOL_NAME:
        return Decision(waits=True) if has_company else _finish(state, input, index)
    for tool in state.agent.loop.tools:
        if tool.name == name:
            return await _host_tool(state, tool, input, index, has_company)
    call = await state.catalog.read(name, input, state.replayer.request.public_spec())
    return _answered(state, call) if isinstance(call, Answer) else await _pattern(state, call, index, has_company)


class Unparsed(str):
    """A placeholder for arguments that could not be parsed. Its text is the reason."""


def _answered(state: AgentState, answer: Answer) -> Decision:
    if (no := answer.rejection) is None:
        return Decision(result=answer.result)
    facts = {"matched" if name == "reason" else name: value for name, value in no.facts.items()}
    event = {"code": no.code, "patternId": no.pattern_id, "callerPatternId": state.agent.id, "via": no.via, **facts}
    return Decision(result=answer.result, rejected=event)


def _finish(state: AgentState, input: Any, index: AssetIndex) -> Decision:
    assert state.agent.finish is not None
    try:
        payload = to_json(validate(state.agent.finish.inputs, input))
    except ValueError as error:
        result = invalid_input(AGENT_FINISH_TOOL_NAME, error, "INVALID_FINISH")
        return Decision(result=result | ({"note": "Your earlier finish stands."} if state.finish else {}))
    deliverables = []
    listed = payload.get("deliverables") if isinstance(payload, dict) else None
    for item in listed if isinstance(listed, list) else ():
        handle, label = (item.get("handle"), item.get("label")) if isinstance(item, dict) else (item, None)
        if not isinstance(handle, str):
            continue
        if (entry := index.resolve(from_asset_uri(handle))) is None:
            code, detail = "UNRESOLVED_DELIVERABLE", {"available": [each.handle for each in index.all()]}
            message, hint = f"No asset has the handle {handle[:200]!r}.", "Finish again with handles that exist."
            return Decision(result=refusal(code, message, hint, error=code, detail=detail))
        label = label if isinstance(label, str) else None
        deliverables.append(
            Deliverable(asset_id=entry.asset_id, modality=entry.modality, handle=entry.handle, label=label)
        )
    return Decision(result={"acknowledged": True}, deliverables=deliverables, is_alone=True)


async def _host_tool(
    state: AgentState, tool: HostTool[..., Any], input: Any, index: AssetIndex, has_company: bool
) -> Decision:
    if has_company and (not tool.concurrent or names_unknown_handle(input, index)):
        return Decision(waits=True)
    try:
        arguments = validate(tool.inputs, input)
    except ValueError as error:
        return Decision(result=invalid_input(tool.name, error))
    assets = assets_for(tool, input, index)
    if isinstance(assets, Answer):
        return _answered(state, assets)
    allowed = Decision(assets=assets, price=0.0, is_alone=not tool.concurrent)
    names = list(dict.fromkeys([tool.name, tool.original_name or tool.name]))
    return await _through_gates(state, allowed, names, arguments.model_dump(mode="json", by_alias=True))


async def _pattern(state: AgentState, call: Dispatch, index: AssetIndex, has_company: bool) -> Decision:
    is_safe = call.pattern.tool and call.pattern.tool.is_concurrency_safe
    is_alone = bool(is_safe and not is_safe(call.parsed))
    if has_company and (is_alone or state.catalog.looks_ahead(call, index)):
        return Decision(waits=True)
    spec = await state.catalog.spec_for(call, state.handles, index, state.ctx.session_id)
    if isinstance(spec, Answer):
        return _answered(state, spec)
    price = await price_of(state, spec) if state.agent.loop.gates else None
    reaches = list(dict.fromkeys(each.id for each in call.reach))
    beyond = might_reach(state.replayer.config.registry, call.reach, allowlist_of(state.agent))
    return await _through_gates(state, Decision(job=spec, price=price, is_alone=is_alone), reaches, call.input, beyond)


async def price_of(state: AgentState, spec: JobSpec) -> float | None:
    try:
        return (await quote(state.replayer.config, spec.model_copy(update={"fresh": state.replayer.job.fresh}))).total
    except OrchestralError:
        return None


async def _through_gates(
    state: AgentState, allowed: Decision, reaches: list[str], input: dict[str, Any], beyond: Sequence[str] = ()
) -> Decision:
    name, questions = reaches[0], []
    allowed.has_hooks = bool(state.agent.loop.after_tool)
    for gate in state.agent.loop.gates:
        request = ToolRequest(
            name=name,
            input=to_json(input),
            reaches=tuple(reaches),
            might_reach=tuple(beyond),
            price=allowed.price,
            used=state.meter.used,
            agent_id=state.agent.id,
            session_id=state.ctx.session_id,
        )
        answer: Any = await resolved(gate(request))
        verdict = answer if isinstance(answer, Verdict) else Verdict(answer)
        if verdict.decision == "deny":
            return Decision(result=denied(name, verdict.reason), rejected=denial_event(state, name))
        if verdict.decision == "ask":
            questions.append(verdict.reason)
        elif verdict.decision != "allow":  # a gate that returns nothing must not let the call through
            message = f'a gate of {state.agent.id} returned {answer!r}. Return "allow", "deny", "ask" or a Verdict.'
            raise InputError(message, code="GATE_ANSWER_INVALID")
    return allowed.model_copy(update={"question": " ".join(filter(None, questions))}) if questions else allowed


def denied(name: str, reason: str) -> dict[str, Any]:
    hint = "Do not try it again. Find another way, or end the task and say what is missing."
    return refusal("TOOL_DENIED", f"The call was not allowed. {reason}".strip(), hint, tool=name)


def denial_event(state: AgentState, name: str) -> dict[str, Any]:
    return {"code": "TOOL_DENIED", "patternId": name, "callerPatternId": state.agent.id}
