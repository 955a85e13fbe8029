"""Running a host's `AgentRunImpl`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from orchestral_core import AGENT_FINISH_TOOL_NAME, CallOutcomeUnknown, ChatMessage, ChatToolCall, to_json
from orchestral_core._internal import call_off_loop, dump_json, resolved, storable

from .._atomic.classification import classify_failure
from .._atomic.decision import may_start_loop
from .._base.agent_protocols import AgentRun, AgentRunImpl, AgentRunResult, AgentStep
from .._base.keys import canonical, digest
from .._base.records import LOOP_STARTED, LOOP_TURN
from .._base.routing import resolve_context
from .._replay.replayer import PendingStep
from ._calls import AgentToolCall, ToolDispatcher
from ._intents import call_once, needs_resume, report_doubt
from ._state import AgentState


class CustomLoop:
    """Runs a host's loop so that its turns are not paid for twice.

    A loop that records its turns is replayed like any `compose`. A loop that does not stays loaded while a question
    waits, and after a crash or a resubmit it fails the job instead of starting over.
    """

    def __init__(self, state: AgentState, system: str, messages: Sequence[ChatMessage]) -> None:
        self._state = state
        self._system = system
        self._messages = messages
        self._calls = ToolDispatcher(state)
        self._unreported: list[AgentToolCall] = []
        self._count = self._in_tools = 0
        self._is_busy = self._is_running = False
        self._turns = 0
        self._shown: list[str] = []
        """What the loop has received since its last turn, and a hash of everything before that."""

    async def run(self, impl: AgentRunImpl) -> None:
        state, replayer = self._state, self._state.replayer
        has_started, policy = bool(replayer.job.recall(LOOP_STARTED)), replayer.config.policy
        if not may_start_loop(replayer.records.values(), replayer.tree.resume, policy, has_started=has_started):
            problem = f"the loop of {state.agent.id} has run before, and would pay again for turns that it did not"
            raise needs_resume(f"{problem} wrap in run.record_turn")
        await state.ctx.compute(LOOP_STARTED, lambda: None)  # unlike the note below, a resubmit inherits this
        replayer.job.remember(LOOP_STARTED, True)
        await replayer.tree.recorder.flush()
        replayer.tree.unrecorded_loops += 1
        self._is_running = True
        self._mark_busy()
        try:
            run = AgentRun(
                pattern_id=state.agent.id,
                system=self._system,
                messages=list(self._messages),
                tools=state.tools,
                finish_tool_name=AGENT_FINISH_TOOL_NAME,
                model_tags=state.agent.loop.model_tags,
                resolve_ctx=await resolve_context(replayer.config, replayer.request),
                session_id=state.ctx.session_id,
                run_context_id=state.handles.context_id,
                signal=state.ctx.signal,
                on_tool_call=self._on_tool_call,
                on_step_finish=self._on_step_finish,
                record_turn=self._record_turn,
            )
            result = AgentRunResult.model_validate(await resolved(impl.run(run)))
        finally:
            replayer.tree.unrecorded_loops -= not self._turns
            self._is_running = False
            self._mark_busy()
            self._write("", self._unreported)
        state.text = result.text
        if result.usage is not None and result.usage.total_tokens is not None:
            state.meter.tokens = result.usage.total_tokens

    async def _record_turn(self, call_model: Callable[[], Any]) -> Any:
        replayer = self._state.replayer
        replayer.tree.unrecorded_loops -= not self._turns
        # A turn is identified by everything the loop received before it, so one that follows a changed result is new.
        opening = [] if self._turns else [self._system, dump_json(list(self._messages))]
        content = digest(canonical([*opening, *sorted(self._shown)]))
        record, _ = replayer.identify("job", content, self._state.name(f"{LOOP_TURN}{self._turns}"))
        self._turns, self._shown = self._turns + 1, [content]

        async def take_turn(pending: PendingStep) -> None:
            subject = f"the model of {self._state.agent.id}"
            try:
                value = await call_once(pending, subject, partial(call_off_loop, call_model))
            except CallOutcomeUnknown:
                raise
            except Exception as error:
                failure = classify_failure(error, replayer.config.policy, price=None, billed=True, has_checkpoint=False)
                if failure.status == "uncertain":
                    report_doubt(replayer.config.policy, f"a call to {subject} may have been billed ({error!r})")
                raise
            pending.succeed(replayer.config.redactor.seal(dump_json(storable(value))), had_effects=True)

        result = await replayer.result_of(record, take_turn, is_local=True)
        self._shown.append(record.value or "")
        return replayer.value_of(result)

    def _mark_busy(self) -> None:
        """Keep the job from parking between tool calls, when the host is waiting for its model."""
        monitor, is_busy = self._state.replayer.tree.monitor, self._is_running and not self._in_tools
        if is_busy and not self._is_busy:
            monitor.begin_work()
        elif self._is_busy and not is_busy:
            monitor.end_work()
        self._is_busy = is_busy

    @contextmanager
    def _in_tool(self) -> Iterator[None]:
        self._in_tools += 1
        self._mark_busy()
        try:
            yield
        finally:
            self._in_tools -= 1
            self._mark_busy()

    async def _offered(self) -> Collection[str]:
        return [tool.name for tool in self._state.tools]

    def _call(self, name: str, input: Any, call_id: str) -> AgentToolCall:
        self._count += 1
        return AgentToolCall(call_id or f"call_{self._count}", name, input)

    async def _on_tool_call(self, name: str, input: Any, call_id: str = "") -> Any:
        call = self._call(name, input, call_id)
        with self._in_tool():
            await self._calls.serve([call], self._offered, stops_at_finish=False)
        self._unreported.append(call)
        self._shown.append(dump_json(call.result))
        if call.decision.rejected is not None:
            await self._state.replayer.tree.recorder.flush()  # subscribers are notified before the model is
        return to_json(call.result)

    async def _on_step_finish(self, step: AgentStep | Mapping[str, Any]) -> None:
        state, step = self._state, AgentStep.model_validate(step)
        calls, self._unreported = self._unreported, []
        served = {call.name for call in calls} | {tool.name for tool in state.tools}
        for each in step.tool_calls:
            if each.name not in served:
                calls.append(self._call(each.name, storable(each.input), ""))
                calls[-1].result = storable(each.output)
        self._write(step.text, calls)
        state.meter.turns += 1
        state.meter.tokens += (step.usage and step.usage.total_tokens) or 0
        if step.tool_calls:
            names = ", ".join(each.name for each in step.tool_calls)
            state.replayer.job.report_progress(0, f"step {step.step_index + 1}: {names}")
        await state.transcript.flush()

    def _write(self, text: str, calls: Sequence[AgentToolCall]) -> None:
        if text or calls:
            asked = [ChatToolCall(id=call.id, name=call.name, arguments=dump_json(call.input)) for call in calls]
            said = ChatMessage(role="assistant", content=text, tool_calls=asked or None)
            self._state.transcript.messages += [said, *(call.message() for call in calls)]
