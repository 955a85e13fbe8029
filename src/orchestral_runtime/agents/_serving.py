"""An agent's job, from the checks before its loop to its output. The loop is played in a `Frame`, as a meta is."""

from __future__ import annotations

from functools import partial
from typing import Any

from orchestral_core import (
    AgentEnvelope,
    AgentPattern,
    AgentUsage,
    ChatMessage,
    ExecutionContext,
    FinishFacts,
    InputError,
    OrchestralError,
    OutputError,
    RegistryError,
    build_finish_descriptor,
    validate,
)
from orchestral_core._internal import (
    describe_issues,
    describe_tool,
    issues_of,
    kind_of_id,
    load_json,
    now_ms,
    storable,
    to_job_error,
)

from .._base.outputs import accept_output, assets_of
from .._base.requests import Order
from .._base.routing import resolve_context
from .._base.validation import Checked
from .._replay.replayer import Frame
from .._state.job import Node
from ._catalog import Catalog
from ._envelopes import ENVELOPE
from ._guards import Scope, allowlist_of, reach_of
from ._handles import Ledger
from ._host_loop import HostLoop
from ._limits import Meter
from ._loop import Loop, chat_pattern_for
from ._setup import Seed, sow
from ._state import State
from ._transcript import Transcript

_IS_ANNOUNCED = "agent-started"


async def serve_agent(node: Node, order: Order, agent: AgentPattern[Any, Any], visited: tuple[str, ...]) -> Checked:
    serving = _Serving(Frame(node, order, visited), agent)
    await serving.check()
    return await serving.play()


def check_nested_meta(node: Node, order: Order) -> None:
    """Hold a meta below an agent to its allowlist, now that its input is known: code may have chosen that input."""
    above = node.parent
    while above is not None and getattr(above.order.pattern, "planned_dispatches", None) is not None:
        above = above.parent
    if above is None or above is node.parent or not isinstance(agent := above.order.pattern, AgentPattern):
        return
    scope = Scope(allowlist_of(agent), (*above.ancestors, agent.id))
    if no := scope.judge(order.pattern.id, reach_of(node.run.services.registry, order.pattern, order.input)):
        raise OrchestralError(no.message, code=no.code, details={"via": no.via, **no.facts})


class _Serving:
    def __init__(self, frame: Frame, agent: AgentPattern[Any, Any]) -> None:
        self._frame = frame
        self._agent = agent
        self._node = frame.node
        self._services = frame.services
        self._impl = frame.services.agent_run_impl
        self._scope = Scope(allowlist_of(agent), frame.visited)
        self._prompt = load_json(frame.order.input_json).get("prompt")
        self._transcript = Transcript(frame.node, replays=self._impl is None)
        self._meter = Meter(frame.node, agent.loop.limits)
        self._state: State | None = None

    async def check(self) -> None:
        agent, services, scope = self._agent, self._services, self._scope
        if self._impl is None and not self._node.recorded:
            wishes, chat = await resolve_context(services, self._frame.order), chat_pattern_for(agent)
            if not services.router.check_satisfiable(chat.id, chat.primary.model_tags, wishes).ok:
                tags = f" with the tags {list(agent.loop.model_tags)}" if agent.loop.model_tags else ""
                message = f'{agent.id} has no model for "chat"{tags}. Add one to models=, or pass agent_run_impl=.'
                raise OrchestralError(message, code="AGENT_RUN_IMPL_NOT_INJECTED")
        agents = [id for id in scope.chain if kind_of_id(id) == "agent"]
        if len(agents) > services.max_agent_depth:
            message = f"agents are nested {len(agents)} deep ({' > '.join(agents)}). Raise max_agent_depth."
            raise OrchestralError(message, code="AGENT_DEPTH_EXCEEDED")
        if missing := [id for id in allowlist_of(agent) if not scope.blocks(id) and id not in services.registry]:
            message = f"{agent.id} lists {', '.join(missing)}. Register each, or take it out of tool_pattern_ids."
            raise RegistryError(message, code="AGENT_TOOL_PATTERN_NOT_REGISTERED", details={"patternIds": missing})
        if not (isinstance(self._prompt, str) and self._prompt):
            raise InputError(f"{agent.id} was given no task. Put it in input.prompt.", code="AGENT_SEED_PROMPT_MISSING")

    async def play(self) -> Checked:
        node = self._node
        if self._frame.order.spec.resume_from_run_id:
            await self._transcript.load()
        if not node.recall(_IS_ANNOUNCED):
            self._tell_tree("job:agent-started")
        try:
            output = await accept_output(self._services, self._agent, await self._frame.play(self._compose))
        except Exception as error:
            await self._close(error := self._meter.explain(error))
            raise error from error.__cause__
        await self._close(None)
        return output

    async def _compose(self, _: Any, ctx: ExecutionContext) -> Any:
        frame, agent, transcript = self._frame, self._agent, self._transcript
        catalog = Catalog(self._services, self._scope, "agent-loop", any_name=self._impl is not None)
        tools = catalog.descriptors + [describe_tool(it.name, it.description, it.inputs) for it in agent.loop.tools]
        tools += [build_finish_descriptor(agent.finish.inputs)] if agent.finish else []
        seed = await ctx.compute("seed", partial(sow, frame, ctx, agent, transcript, tools), returns=Seed)
        transcript.run_id = seed.run_id
        if seed.job_id != frame.node.row.id:
            await ctx.compute(f"join:{frame.node.row.id}", transcript.join)
        texts = filter(None, (seed.announcement, self._prompt))
        transcript.messages += [ChatMessage(role="user", content=text) for text in texts]
        messages = transcript.history(seed.history_end) + transcript.messages
        self._state = state = State(
            agent=agent,
            frame=frame,
            ctx=ctx,
            catalog=catalog,
            tools=tools,
            ledger=Ledger(self._services.store, seed.run_id, frame.run.journal.read),
            meter=self._meter,
            transcript=transcript,
            streams=self._impl is None,
        )
        if self._impl is None:
            await Loop(state, seed.system, messages, seed.setting).run(partial(_output_of, state))
            return _output_of(state, state.text)
        try:
            await HostLoop(state, seed.system, messages).run(self._impl)
        except Exception as error:
            if state.finish is None or ctx.signal.cancelled:
                raise
            state.meter.tokens = 0
            try:
                return _output_of(state, "")
            except OrchestralError:
                raise error from error.__cause__
        return _output_of(state, state.text)

    async def _close(self, error: Exception | None) -> None:
        node, state, transcript = self._node, self._state, self._transcript
        failure = error and self._services.redactor.error(to_job_error(error))
        self._tell_tree("job:agent-ended", code=failure.code if failure else None)
        if state is None:
            return
        await node.run.journal.commit()
        await transcript.flush()
        if failure:
            # A call that ended after the loop did has no handle, but was paid for all the same.
            steps = (memo.value for memo in self._frame.memos.values() if memo.kind == "step" and memo.value)
            late = [asset["assetId"] for value in steps for asset in assets_of(load_json(value))]
            node.produced = [record.asset_id for record in await state.ledger.records()] + late
        envelope = AgentEnvelope(
            pattern_id=self._agent.id,
            status="errored" if failure else "completed",
            text=self._services.redactor.text(state.text),
            total_tool_use_count=state.successes,
            total_duration_ms=now_ms() - node.row.created_at,
            run_id=transcript.run_id,
            transcript_id=transcript.id,
            usage=_usage_of(state),
            error_message=failure.message if failure else None,
        )
        node.run.journal.add(node.remember(ENVELOPE, envelope))

    def _tell_tree(self, type: str, **fields: Any) -> None:
        node = self._node
        if node.tree_id != node.row.id and self._impl is None:
            fields |= {"path": node.place.name, "patternId": self._agent.id, "childJobId": node.row.id}
            node.run.journal.add(node.remember(_IS_ANNOUNCED, True), node.tree_event(type, **fields))


def _usage_of(state: State) -> AgentUsage | None:
    return AgentUsage(total_tokens=state.meter.tokens) if state.meter.tokens else None


def _output_of(state: State, text: str) -> Any:
    agent, extract = state.agent, state.agent.loop.output_extractor
    if extract is None and state.finish is None:
        message = f"{agent.id} stopped without finishing. Resume the job, or use a model that is better at tools."
        raise OutputError(message, code="AGENT_INCOMPLETE")
    try:
        if extract is not None:
            output = extract(text)
        else:
            assert agent.finish is not None and state.finish is not None
            payload, deliverables = state.finish
            facts = FinishFacts(step_count=state.meter.turns, deliverables=deliverables, usage=_usage_of(state))
            output = agent.finish.compose(payload, facts)
    except Exception as error:
        message = f"making the output of {agent.id} raised {type(error).__name__}: {error}"
        raise OutputError(message, code="AGENT_FINISH_COMPOSE_THREW") from error
    try:
        return validate(agent.outputs, output)
    except ValueError as error:
        issues = issues_of(error)
        message = f"the output of {agent.id} does not fit its schema ({describe_issues(issues)})."
        details = {"issues": issues, "rawOutput": storable(output)}
        raise OutputError(message, code="AGENT_OUTPUT_COMPOSE_MISMATCH", details=details) from None
