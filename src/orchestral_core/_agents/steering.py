"""The arguments and results of an agent's gates, modifiers and hooks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from .._base.callbacks import MaybeAwaitable
from .chat import ChatMessage, ToolDescriptor


@dataclass(frozen=True, kw_only=True)
class Used:
    """What a run has used so far."""

    turns: int
    tool_calls: int
    tokens: int
    cost: float
    """The USD that is known to be spent, or is reserved for calls that have passed the gates."""


@dataclass(frozen=True, kw_only=True)
class ToolRequest:
    """A valid call to a pattern or a host tool, as a gate receives it before the call runs."""

    name: str
    """The pattern's full id, however it was called, or the host tool's name."""
    input: Mapping[str, Any]
    reaches: Sequence[str]
    """`name`, then every pattern that it declares it may run. For an MCP tool, also the server's name for it."""
    might_reach: Sequence[str] = ()
    """Other patterns that it could run, if a meta's code chooses some of its steps later."""
    price: float | None
    """The quote in USD: 0 for a host tool and for work already paid for, and `None` if it is unknown."""
    used: Used
    agent_id: str
    session_id: str | None


@dataclass(frozen=True)
class Verdict:
    """A gate's decision. The reason is shown to the model for `deny`, and to the person for `ask`."""

    decision: Literal["allow", "deny", "ask"]
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    """The result of a pattern or a host tool, as an `after_tool` hook receives it."""

    name: str
    """The pattern's full id, however it was called, or the host tool's name."""
    input: Mapping[str, Any]
    output: Any
    """The JSON that the model would see, before it is truncated or marked as external. Media appears as handles."""
    failed: bool
    """Whether the tool failed, in which case `output` has a `code` and a `message`."""
    agent_id: str
    session_id: str | None


@dataclass(frozen=True, kw_only=True)
class Turn:
    """The request for one turn of the model.

    A modifier returns a changed copy, usually with `dataclasses.replace`. That does not alter the stored history.
    """

    number: int
    system: str
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolDescriptor]
    provider_options: Mapping[str, Any]
    used: Used


Gate: TypeAlias = Callable[[ToolRequest], MaybeAwaitable[Verdict | Literal["allow", "deny", "ask"]]]
"""A function that decides whether a call may run. Any `deny` wins, and otherwise any `ask` does."""

Modifier: TypeAlias = Callable[[Turn], MaybeAwaitable[Turn]]
"""A function that changes a turn's request before it is sent."""

ToolHook: TypeAlias = Callable[[ToolResult], Any]
"""Runs after a tool, sync or async. Returns the output to show the model instead, or `None` to keep it."""
