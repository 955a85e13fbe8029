"""Serving the tool calls of a turn.

Calls are decided one by one, independent ones then run concurrently, and finally their results are prepared one by one.
Because only the middle stage is concurrent, handles follow the order of the calls.
"""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestral_core import (
    AGENT_FINISH_TOOL_NAME,
    ChatMessage,
    HostTool,
    InputError,
    JobSpec,
    Rejected,
    ToolResult,
    parallel,
    to_json,
    validate,
)
from orchestral_core._internal import dump_json, load_json, to_job_error, without_seals

from .._base.cancellation import StopReason
from .._base.failures import Failure
from .._base.keys import canonical, derive_idempotency_key, digest
from .._base.outputs import assets_of
from .._base.records import StepRecord
from .._base.validation import input_text
from .._replay.child import take_step
from .._replay.replayer import PendingStep, Result
from .._replay.step_results import StepRequest, note_kind
from .._state.job import StepPath
from ._admission import Decision, Unparsed, decide, denial_event, denied, price_of
from ._handles import refusal
from ._hooks import run_hooks
from ._host_tools import RuntimeToolContext, ToolInDoubt, fitted, run_tool, show_outcome
from ._intents import call_once, check_earlier_call, report_doubt
from ._state import AgentState, Finish

# A model cannot fix these. After the last three, its next attempt could exceed a limit or pay twice.
ENDS_THE_RUN = frozenset(
    [
        "CANCELLED",
        "AGENT_DEPTH_EXCEEDED",
        "ASK_USER_NOT_SUPPORTED",
        "AGENT_RUN_IMPL_NOT_INJECTED",
        "STEP_LIMIT_EXCEEDED",
        "BUDGET_EXCEEDED",
        "SPEND_LIMIT_EXCEEDED",
        "CALL_OUTCOME_UNKNOWN",
    ]
)

Offered = Callable[[], Awaitable[Collection[str]]]


@dataclass(eq=False)
class AgentToolCall:
    id: str
    name: str
    input: Any
    result: Any = None
    identity: str = ""
    """A hash of its content, and its occurrence among equal calls. It does not depend on the provider's id."""
    number: int = 0
    decision: Decision = field(default_factory=Decision)
    record: StepRecord | None = None
    outcome: Any = None
    is_declined: bool = False
    is_answered: bool = False

    @property
    def target(self) -> tuple[str, Any]:
        """The name of the pattern or host tool that runs, and its input."""
        job = self.decision.job
        return (job.pattern_id, job.input) if job else (self.name, self.input)

    def content_of(self, key: str) -> str:
        """Return the content that identifies this call's step, whose job has `key`."""
        return digest(f"{key} {self.identity}")

    def message(self) -> ChatMessage:
        return ChatMessage(role="tool", content=dump_json(self.result), tool_call_id=self.id, name=self.name)


class ToolDispatcher:
    """Checks each of an agent's tool calls, runs it as a recorded step, and prepares its result for the model."""

    def __init__(self, state: AgentState) -> None:
        self._state = state
        self._occurrences: Counter[str] = Counter()
        self._tools: dict[str, HostTool[..., Any]] = {tool.name: tool for tool in state.agent.loop.tools}

    async def serve(self, calls: Sequence[AgentToolCall], offered: Offered, *, stops_at_finish: bool) -> None:
        """Set each call's result. An error that ends the run is raised only after the concurrent calls have ended."""
        state = self._state
        wave: list[AgentToolCall] = []
        if [call.name for call in calls] != [AGENT_FINISH_TOOL_NAME]:  # a run at its limit may still finish
            state.meter.count_calls(len(calls))
        for call in calls:
            self._identify(call)
            if stops_at_finish and state.finish is not None:
                call.decision = Decision(result=refusal("TASK_COMPLETE", "The task had ended, so this did not run."))
            elif (await self._decide(call, offered, any(each.decision.runs for each in wave))).waits:
                await self._run(wave)
                await self._decide(call, offered, False)
            wave.append(call)
            state.meter.promised += call.decision.price or 0.0
            if call.decision.is_alone:
                await self._run(wave)
        await self._run(wave)

    def _identify(self, call: AgentToolCall) -> None:
        try:
            text = input_text(call.input, self._state.replayer.config.policy)
            call.input = call.input if isinstance(call.input, Unparsed) else load_json(text)
        except ValueError as error:
            call.input = Unparsed(error)
        content = digest(canonical([call.name, call.input]))[:16]
        call.identity, call.number = f"{content}.{self._occurrences[content]}", self._occurrences.total()
        self._occurrences[content] += 1
        if self._state.streams:
            self._state.emit("job:tool-call", callId=call.id, tool=call.name, input=call.input)

    async def _decide(self, call: AgentToolCall, offered: Offered, has_company: bool) -> Decision:
        state, id = self._state, f"{'consider' if has_company else 'decide'}:{call.identity}"
        record = state.replayer.find("compute", digest(id))
        earlier = state.replayer.value_of(Result(record), Decision) if record and record.value else Decision()

        async def decision() -> Decision:
            new = await decide(state, call.name, call.input, await offered(), has_company=has_company)
            if new.result is not None:
                new.result = self._redacted(new.result)
            return earlier if new.repeats_denial(earlier) else new  # other words would make every later turn new work

        call.decision = await state.ctx.compute(id, decision, returns=Decision)
        return call.decision

    async def _run(self, wave: list[AgentToolCall]) -> None:
        calls, wave[:] = list(wave), []
        self._state.meter.promised -= sum(call.decision.price or 0.0 for call in calls)
        ends = await parallel.all_settled(partial(self._perform, call) for call in calls)
        fatal = None
        for call, end in zip(calls, ends, strict=True):
            error = end.reason if isinstance(end, Rejected) else None
            failure = error and Failure.of(error, self._state.replayer.config.redactor)
            if failure and (call.record is None or failure.is_doubt or failure.error.code in ENDS_THE_RUN):
                fatal = error if fatal is None or failure.is_doubt else fatal  # so that one resume can repeat it
            else:
                await self._show(call, error)
        if fatal is not None:
            raise fatal

    async def _perform(self, call: AgentToolCall) -> None:
        decision = call.decision
        if decision.question is not None and not await self._is_approved(call):
            call.is_declined = True
        elif decision.job is not None:
            call.outcome = await self._take_step(call, decision.job)
        elif decision.assets is not None:
            call.outcome = load_json(await self._run_host_tool(call, decision.assets))

    async def _run_host_tool(self, call: AgentToolCall, assets: dict[str, Any]) -> str:
        """Run a host tool, and return its outcome as JSON.

        It is recorded as a job rather than a compute, which a resume would run again if a concurrent call had failed.
        """
        state, replayer = self._state, self._state.replayer
        content = digest(canonical([call.identity, assets]))
        record, _ = replayer.identify("job", content, state.name(f"{call.name}#{call.number}"))
        key = digest(f"{replayer.tree.account} {replayer.job.path.name} {content}")
        ctx = RuntimeToolContext(
            media=state.ctx.media,
            session_id=state.ctx.session_id,
            key=key,
            policy=replayer.config.policy,
            config=replayer.config,
            read=replayer.tree.recorder.read,
        )

        async def work(pending: PendingStep) -> None:
            if (tool := self._tools.get(call.name)) is None:
                check_earlier_call(pending, f"the tool {call.name}")
                message = f"{state.agent.id} no longer has the tool {call.name}. Restore it, or submit the job again."
                raise InputError(message, code="AGENT_TOOL_REMOVED")
            run = partial(run_tool, tool, call.input, assets, ctx)
            if tool.idempotent:
                await replayer.tree.recorder.flush()  # its effects must not get ahead of the turn that asked for it
                pending.scope.check()
                with pending.scope.at(StopReason.ABORTED):
                    outcome = await run()
            else:
                try:
                    outcome = await call_once(pending, f"the tool {tool.name}", run)
                except (TimeoutError, ToolInDoubt) as error:
                    cause = str(error) or "it passed Policy.call_deadline"
                    report_doubt(ctx.policy, f"a call to the tool {tool.name} may have taken effect: {cause}")
                    outcome = {"error": f"The call may have taken effect: {cause}"}
            pending.succeed(replayer.config.redactor.json(dump_json(outcome)), had_effects=True)

        return (await replayer.result_of(record, work, is_local=True)).record.value or "null"

    async def _is_approved(self, call: AgentToolCall) -> bool:
        """Ask the person, and ask again if the price has risen or become unknown by the time that they agree."""
        state, spec, shown = self._state, call.decision.job, call.decision.price
        if not await self._confirm(call, shown, "approve"):
            return False
        if spec is None or shown is None:
            return True
        id = f"reprice:{call.identity}"
        step = state.replayer.find("step", call.content_of(derive_idempotency_key(spec)))
        has_begun = step is not None and (step.order is not None or step.attempts > 0)
        if has_begun and state.replayer.find("compute", digest(id)) is None:
            return True  # 0.1.0 made no such check, and a new record would change what later answers rest on

        async def rise() -> dict[str, float | None] | None:
            price = shown if has_begun else await price_of(state, spec)
            return {"price": price} if price is None or round(price - shown, 9) > 0 else None

        risen = await state.ctx.compute(id, rise)
        return risen is None or await self._confirm(call, risen["price"], "approve-price")

    async def _confirm(self, call: AgentToolCall, price: float | None, id: str) -> bool:
        name, input = call.target
        lines = [call.decision.question, f"Price: ${price:g}" if price else ""]
        body = "\n".join([*filter(None, lines), json.dumps(input, indent=2, ensure_ascii=False)])
        title = f"Let {self._state.agent.id} run {name}?"
        return await self._state.ctx.ask_user.confirm(title, body, id=f"{id}:{call.identity}")

    async def _take_step(self, call: AgentToolCall, spec: JobSpec) -> str:
        state, config = self._state, self._state.replayer.config
        key, step_id = derive_idempotency_key(spec), f"{spec.pattern_id}#{call.number}"
        call.record = record = state.replayer.identify("step", call.content_of(key), state.name(step_id))[0]
        note_kind(state.replayer, record, spec.pattern_id)
        # An empty path keys a meta's steps as if it were a root, so a corrected call reuses the finished ones.
        request = StepRequest(
            spec,
            input_text(spec.input, config.policy),
            StepPath(record.name),
            step_id if state.streams else "",
            key,
            pattern=config.registry.get(spec.pattern_id),
        )
        return without_seals((await take_step(state.replayer, record, request)).record.value or "null")

    async def _show(self, call: AgentToolCall, error: Exception | None) -> None:
        state, decision, record = self._state, call.decision, call.record
        name = call.target[0]
        rejected, has_succeeded = decision.rejected, False
        if call.is_declined:
            call.result, rejected = denied(name, "The person declined it."), denial_event(state, name)
        elif decision.runs:
            if record is not None and record.error is not None and not record.handled:
                record.handled = True  # the model sees this failure, so a resume must show it the same
                state.replayer.save(record)
            has_succeeded = error is None and (record is not None or "value" in call.outcome)
            outcome = load_json(call.outcome) if isinstance(call.outcome, str) else call.outcome
            state.note_shown(outcome)
            call.result = await self._recorded(f"show:{call.identity}", partial(self._result_of, call, error))
            if decision.has_hooks:
                call.result = await self._after_hooks(call, has_succeeded)
        else:
            call.result = decision.result
        if decision.deliverables is not None and state.agent.finish is not None:
            state.finish = Finish(validate(state.agent.finish.inputs, call.input), decision.deliverables)
        call.is_answered = True
        state.successes += has_succeeded
        if rejected is not None:
            state.emit("job:tool-rejected", own=True, **rejected)
        if state.streams:
            self._tell_result(call, has_succeeded)

    async def _recorded(self, id: str, result: Callable[[], Awaitable[Any]]) -> Any:
        return self._redacted(await self._state.ctx.compute(id, result))

    def _redacted(self, value: Any) -> Any:
        return load_json(self._state.replayer.config.redactor.json(dump_json(value)))

    async def _after_hooks(self, call: AgentToolCall, has_succeeded: bool) -> Any:
        state, (name, input) = self._state, call.target
        result = ToolResult(
            name=name,
            input=input,
            output=call.result,
            failed=not has_succeeded,
            agent_id=state.agent.id,
            session_id=state.ctx.session_id,
        )
        is_external, step_id = call.decision.job is None and self._is_external(name), f"after:{name}#{call.number}"
        replacement = await run_hooks(state, result, call.identity, step_id, is_external=is_external)
        state.note_shown(replacement)

        async def final_result() -> Any:
            if replacement is None:
                return call.result if call.decision.job else self._fitted(call, call.result)
            shown = await state.handles.show(replacement, (), self._batch_of(call), None, name)
            return fitted(shown, is_external=is_external)

        return await self._recorded(f"replace:{call.identity}", final_result)

    def _batch_of(self, call: AgentToolCall) -> str:
        return f"{self._state.replayer.job.row.id}:{call.identity}"

    def _fitted(self, call: AgentToolCall, result: Any) -> Any:
        return fitted(result, is_external=self._is_external(call.name), is_error="error" in call.outcome)

    def _is_external(self, name: str) -> bool:
        return name not in self._tools or self._tools[name].external  # a deploy may have removed a tool that has run

    async def _result_of(self, call: AgentToolCall, error: Exception | None) -> Any:
        handles, spec, child = self._state.handles, call.decision.job, call.record and call.record.child
        batch = self._batch_of(call)
        if spec is None:
            result = await show_outcome(call.name, call.outcome, handles, batch)
            return result if call.decision.has_hooks else self._fitted(call, result)
        if error is not None:
            return await handles.show_failure(spec.pattern_id, to_job_error(error), child or None)
        return await handles.show(load_json(call.outcome), spec.assets or (), batch, child or None, spec.pattern_id)

    def _tell_result(self, call: AgentToolCall, has_succeeded: bool) -> None:
        fields = {"callId": call.id, "tool": call.name, "output": to_json(call.result)}
        if not has_succeeded and isinstance(call.result, dict):
            fields["code"] = call.result.get("code")
        if call.record is not None:
            fields["childJobId"] = call.record.child
            fields["assets"] = assets_of(load_json(call.record.value or "null")) or None
        self._state.emit("job:tool-result", **fields)
