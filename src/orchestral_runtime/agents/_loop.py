"""The built-in agent loop, in which each turn is a step of the `chat` pattern."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from orchestral_core import (
    AGENT_FINISH_TOOL_NAME,
    AgentPattern,
    AtomicPattern,
    ChatInput,
    ChatMessage,
    ChatOutput,
    ChatToolCall,
    InputError,
    JobSpec,
    OutputError,
    Turn,
    to_json_schema,
    validate,
)
from orchestral_core._internal import CHAT_PATTERN, CHAT_PATTERN_ID, dump_json, resolved

from .._base.keys import digest
from .._base.validation import input_text
from .._replay.child import take_step
from .._replay.step_results import StepRequest
from .._state.job import StepPath
from ._admission import Unparsed
from ._calls import AgentToolCall, ToolDispatcher
from ._state import AgentState

_MOST_REMINDERS = 2
_REMINDER = f"Go on with the task. If it is done, or you need an answer first, say so through {AGENT_FINISH_TOOL_NAME}."
_BROKEN = Unparsed("they are not one whole JSON object")
_CHARS_PER_TOKEN = 4
_SMALLEST_REPLY_CAP = 4096  # some models refuse a larger one, so none is sent until less than this is left


def chat_pattern_for(agent: AgentPattern[Any, Any]) -> AtomicPattern[ChatInput, ChatOutput]:
    return replace(CHAT_PATTERN, primary=replace(CHAT_PATTERN.primary, model_tags=agent.loop.model_tags))


class BuiltinLoop:
    """Alternates between the model's turns and its tool calls until the agent finishes.

    A turn is identified by a running hash of the history rather than by its request. A replay therefore does not
    rebuild requests or run modifiers, and rewording the system prompt does not make recorded turns payable again.
    """

    def __init__(self, state: AgentState, system: str, messages: Sequence[ChatMessage], setting: str) -> None:
        """`setting` is a hash of everything else that the model was shown when the job began."""
        self._state = state
        self._system = system
        self._calls = ToolDispatcher(state)
        self._messages: list[ChatMessage] = []
        self._hash = digest(f"{setting} {system}")
        self._chars = len(system)
        self._stored = 0
        self._call_ids: set[str] = set()
        self._turn: Turn | None = None
        for message in messages:
            self._remember(message)

    async def run(self, check_last_text: Callable[[str], object]) -> None:
        """Run until the model makes a valid finish call, or has nothing more to say."""
        state, reminders = self._state, 0
        while state.finish is None:
            state.meter.check_turn()
            may_end = state.agent.finish is None or reminders >= _MOST_REMINDERS
            reply = await self._take_turn(check_last_text if may_end else None)
            calls = [self._with_own_id(call) for call in reply.tool_calls]
            state.text = reply.text or (state.text if state.agent.finish else "")
            if reply.text or calls:
                self._add(ChatMessage(role="assistant", content=reply.text, tool_calls=calls or None))
            if calls:
                await self._serve(calls)
            elif may_end:
                return
            else:
                reminders += 1
                self._add(ChatMessage(role="user", content=_REMINDER))

    async def _serve(self, asked: Sequence[ChatToolCall]) -> None:
        state = self._state
        calls = [AgentToolCall(call.id, call.name, _BROKEN if (it := call.parsed()) is None else it) for call in asked]
        state.ctx.progress(0, f"step {state.meter.turns}: {', '.join(call.name for call in calls)}")
        try:
            await self._calls.serve(calls, self._offered, stops_at_finish=True)
        finally:
            for call in calls:
                if call.is_answered:
                    self._add(call.message())

    async def _take_turn(self, check_last_text: Callable[[str], object] | None) -> ChatOutput:
        state, meter = self._state, self._state.meter
        self._turn, step_id = None, f"{CHAT_PATTERN_ID}#{meter.turns}"
        record, _ = state.replayer.identify("step", self._hash, state.name(step_id))
        # The job's own key is in the turn's, so only a resume or a resubmit of this very request finds it.
        key = digest(f"{state.replayer.job.row.key} {self._hash}")
        spec = JobSpec(
            pattern_id=CHAT_PATTERN_ID, session_id=state.ctx.session_id, model=state.replayer.request.spec.model
        )
        request = StepRequest(spec, "{}", StepPath(record.name), step_id, key, pattern=chat_pattern_for(state.agent))
        try:
            result = await take_step(state.replayer, record, request, partial(self._complete, request, check_last_text))
            reply: ChatOutput = state.replayer.value_of(result, ChatOutput)
        except OutputError as error:
            if error.code != "OUTPUT_REJECTED":
                raise
            reply = validate(ChatOutput, error.details["rawOutput"])  # the run fails on it, and a resume asks again
        written = len(reply.text) + sum(len(call.arguments) for call in reply.tool_calls)
        usage = reply.usage
        tokens = usage.input_tokens + usage.output_tokens if usage else (self._chars + written) // _CHARS_PER_TOKEN
        meter.turns, meter.tokens, self._stored = meter.turns + 1, meter.tokens + tokens, len(self._messages)
        fields: dict[str, Any] = {"model": reply.model, "cost": reply.cost, "text": reply.text or None}
        state.emit("job:usage", turn=meter.turns, tokens=tokens, totalTokens=meter.tokens, **fields)
        return reply

    async def _complete(self, request: StepRequest, check_last_text: Callable[[str], object] | None) -> StepRequest:
        state = self._state
        await state.replayer.tree.recorder.flush()  # the transcript must not get ahead of the record
        await state.transcript.flush()
        turn = await self._modified_turn(state.meter.turns + 1, len(self._messages))
        schema = state.agent.loop.reply_schema
        tokens_left = int(state.meter.limit("max_tokens") - state.meter.tokens)
        input = ChatInput(
            system=turn.system,
            messages=list(turn.messages),
            tools=list(turn.tools),
            json_schema=None if schema is None else to_json_schema(schema),
            max_output_tokens=tokens_left if tokens_left < _SMALLEST_REPLY_CAP else None,
        )

        def check(reply: ChatOutput) -> None:
            if check_last_text is not None and not reply.tool_calls:
                check_last_text(reply.text)

        redacted = state.replayer.config.redactor.json
        news = {"earlierMessages": self._stored, "messages": self._messages[self._stored :]}
        return replace(
            request,
            spec=request.spec.model_copy(update={"provider_options": dict(turn.provider_options) or None}),
            input_json=input_text(input, state.replayer.config.policy),
            row_input_json=redacted(dump_json(news)),  # the whole history in each row would grow with its square
            returns=ChatOutput,
            check=check,
        )

    async def _modified_turn(self, number: int, length: int) -> Turn:
        state = self._state
        if self._turn is None:
            turn = Turn(
                number=number,
                system=self._system,
                messages=tuple(self._messages[:length]),
                tools=tuple(state.tools),
                provider_options=dict(state.ctx.provider_options or {}),
                used=state.meter.used,
            )
            for modifier in state.agent.loop.modifiers:
                if not isinstance(turn := await resolved(modifier(turn)), Turn):
                    message = f"a modifier of {state.agent.id} returned {type(turn).__name__}. Return the Turn."
                    raise InputError(message, code="MODIFIER_RESULT_INVALID")
            self._turn = turn
        return self._turn

    async def _offered(self) -> Collection[str]:
        """Return the tools that the last turn offered. Modifiers run again only after a crash right after it."""
        await self._state.transcript.flush()  # so that the turn is history even if a cancel cuts its calls short
        turn = await self._modified_turn(self._state.meter.turns, self._stored)
        return {tool.name for tool in turn.tools} & {tool.name for tool in self._state.tools}

    def _with_own_id(self, call: ChatToolCall) -> ChatToolCall:
        """Give a call a unique id. Some providers send none, or reuse the same ones in each turn."""
        id, count = call.id, len(self._call_ids)
        while not id or id in self._call_ids:
            id, count = f"call_{count}", count + 1
        self._call_ids.add(id)
        return call.model_copy(update={"id": id})

    def _add(self, message: ChatMessage) -> None:
        self._state.transcript.messages.append(message)
        self._remember(message)

    def _remember(self, message: ChatMessage) -> None:
        text = dump_json(message)
        self._messages.append(message)
        self._call_ids.update(call.id for call in message.tool_calls or ())
        self._hash, self._chars = digest(self._hash + text), self._chars + len(text)
