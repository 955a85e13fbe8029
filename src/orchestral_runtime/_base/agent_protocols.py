"""What a host can replace in agents: the loop, and the search for patterns."""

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
    """A call in a step. Give `output` for a tool that the loop ran itself, so that the transcript has it."""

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
    """The model's last text, and what the run used."""

    text: str = ""
    usage: Maybe[AgentUsage] = None


class OnToolCall(Protocol):
    def __call__(self, name: str, input: Any, call_id: str = "") -> Awaitable[Any]: ...


@dataclass(frozen=True, kw_only=True)
class AgentRun:
    """What a host's loop is given."""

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
    """Serves any of `tools`. Give its value to the model as it is, and let its exceptions through."""
    on_step_finish: Callable[[AgentStep | Mapping[str, Any]], Awaitable[None]]
    record_turn: Callable[[Callable[[], Any]], Awaitable[Any]]
    """`await record_turn(call_model)` calls the function, sync or async, and records its value, which must be JSON.
    When the loop runs again, after a parked question or a crash, it returns that value and pays for nothing."""


class AgentRunImpl(Protocol):
    """A loop in place of the built-in one. It runs again from the top to continue, so it should record its turns."""

    async def run(self, run: AgentRun, /) -> AgentRunResult | Mapping[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
    """A search, and who makes it."""

    input: FindPatternInput
    audience: Audience = "chat-turn"
    include_only: Collection[str] | None = None
    exclude_ids: Collection[str] = ()
    direct_tool_ids: Collection[str] = ()
    """The patterns that the caller has as tools of their own."""
    resolve_ctx: ResolveContext = field(default_factory=ResolveContext)


PatternSearch: TypeAlias = Callable[[SearchRequest], MaybeAwaitable[Mapping[str, Any]]]
"""Serves `find_pattern`. Its value is the tool's result."""
