"""The parts of an agent that a host can replace: the loop, and the pattern search."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from pydantic import Field

from orchestral_core import (
    AgentUsage,
    Audience,
    ChatMessage,
    FindPatternInput,
    ResolveContext,
    Signal,
    ToolDescriptor,
    WireModel,
)
from orchestral_core._internal import Maybe, MaybeAwaitable


class StepToolCall(WireModel):
    """A tool call in an `AgentStep`. Set `output` for a tool that your loop ran itself, for the transcript."""

    name: str
    input: Maybe[Any] = None
    output: Maybe[Any] = None


class AgentStep(WireModel):
    """One turn of a host's loop, reported after its tool calls have returned."""

    step_index: int
    tool_calls: list[StepToolCall] = Field(default_factory=list)
    text: str = ""
    usage: Maybe[AgentUsage] = None


class AgentRunResult(WireModel):
    """What a host's loop returns: the model's last text, and the run's usage."""

    text: str = ""
    usage: Maybe[AgentUsage] = None


class OnToolCall(Protocol):
    def __call__(self, name: str, input: Any, call_id: str = "") -> Awaitable[Any]: ...


@dataclass(frozen=True, kw_only=True)
class AgentRun:
    """The prompt, tools and callbacks that a host's loop receives."""

    pattern_id: str
    system: str
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolDescriptor]
    finish_tool_name: str
    model_tags: Sequence[str]
    resolve_ctx: ResolveContext
    session_id: str | None
    run_context_id: str
    """The run's id, under which `runtime.assets` keeps its handles."""
    signal: Signal
    on_tool_call: OnToolCall
    """Runs a call to any of `tools`. Pass its result to the model unchanged, and do not catch its exceptions."""
    on_step_finish: Callable[[AgentStep | Mapping[str, Any]], Awaitable[None]]
    record_turn: Callable[[Callable[[], Any]], Awaitable[Any]]
    """`await record_turn(call_model)` calls the function, sync or async, and records its value, which must be JSON.
    When the loop runs again, after a parked question or a crash, it returns that value without calling."""


class AgentRunImpl(Protocol):
    """A replacement for the built-in agent loop, passed as `InlineRuntime(agent_run_impl=...)`.

    After a crash or a parked question, `run` is called again from the top. Wrap each call to your model in
    `AgentRun.record_turn`, so that it is not paid for twice.
    """

    async def run(self, run: AgentRun, /) -> AgentRunResult | Mapping[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    """The input of a `find_pattern` call, and what its caller is allowed to find."""

    input: FindPatternInput
    audience: Audience = "chat-turn"
    include_only: Collection[str] | None = None
    exclude_ids: Collection[str] = ()
    direct_tool_ids: Collection[str] = ()
    """The patterns that the caller already has as separate tools."""
    resolve_ctx: ResolveContext = field(default_factory=ResolveContext)


PatternSearch: TypeAlias = Callable[[SearchRequest], MaybeAwaitable[Mapping[str, Any]]]
"""A function that serves `find_pattern`. Its return value is the tool's result."""
