"""The three kinds of pattern. Building one checks nothing; registering it does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from .._assets.types import AssetNeed
from .._base.callbacks import MaybeAwaitable
from .._base.schema import Schema
from .._models.context import DispatchContext
from .fingerprint import fingerprint_of

if TYPE_CHECKING:
    from .._agents.definition import AgentFinish, AgentLoop
    from ..quote import ExpectedCalls, PlannedStep
    from .alternatives import Alternative
    from .execution import ExecutionContext

InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)

PatternKind: TypeAlias = Literal["atomic", "meta", "agent"]
Exposure: TypeAlias = Literal["tool", "agent-tool", "no-tool"] | Mapping[str, bool]


@dataclass(frozen=True, kw_only=True)
class Tool(Generic[InputT]):
    """How a pattern looks to its caller, who may be a language model."""

    description: str
    inputs: type[InputT]
    long_description: str | None = None
    is_concurrency_safe: Callable[[InputT], bool] | None = None
    is_destructive: Callable[[InputT], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class Primary(Generic[InputT]):
    """A pattern's own way of being served: its tool, and the tags that a model needs for it."""

    tool: Tool[InputT]
    model_tags: Sequence[str] = ()


@dataclass(frozen=True)
class Permission:
    """The verdict of `check_permissions`."""

    ok: bool
    reason: str = ""
    remedy: Literal["reauthorize", "reduce-scope", "manual"] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BasePattern(Generic[InputT, OutputT]):
    """What all kinds of pattern have."""

    kind: ClassVar[PatternKind]

    id: str
    description: str = ""
    outputs: type[OutputT] | None = None
    version: str | int | None = None
    """Part of the job's key. Change it after a change outside the file of `compose`, such as a prompt in another."""
    search_hint: str | None = None
    namespace: str | None = None
    exposure: Exposure | None = None
    exposure_mode: Literal["always-load", "deferred"] = "deferred"
    origin: Literal["plan"] | None = None
    extensible: bool = False
    default_execution_mode: Literal["sync", "async"] | None = None
    check_permissions: Callable[[InputT, DispatchContext], MaybeAwaitable[Permission | Mapping[str, Any]]] | None = None
    asset_needs: Sequence[AssetNeed] = ()
    alternatives: Sequence[Alternative] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class AtomicPattern(BasePattern[InputT, OutputT]):
    """One model call. Its id is the capability."""

    kind: ClassVar[Literal["atomic"]] = "atomic"

    primary: Primary[InputT]

    @property
    def tool(self) -> Tool[InputT]:
        return self.primary.tool


@dataclass(frozen=True, kw_only=True, eq=False)
class MetaPattern(BasePattern[InputT, OutputT]):
    """Code that runs other patterns as steps."""

    kind: ClassVar[Literal["meta"]] = "meta"

    tool: Tool[InputT]
    compose: Callable[[InputT, ExecutionContext], Awaitable[OutputT | Mapping[str, Any]]]
    planned_dispatches: Callable[[InputT], Sequence[str]] | None = None
    """Every pattern id that `compose` may run for this input."""
    planned_steps: Callable[[InputT], Sequence[PlannedStep] | None] | None = None
    """The exact steps for this input, where data decides them and not code. Quotes read it."""
    expected_calls: Callable[[InputT], Sequence[ExpectedCalls]] | None = None
    """Where code decides the steps: how many of each kind to expect. Quotes make an estimate of it."""
    check_call: Callable[[InputT, str], Sequence[Mapping[str, Any]]] | None = None
    """Issues beyond the schema that a tool call from this audience is refused for."""
    checks_slots_itself: bool = False
    """Whether `compose` refuses wrong or missing media with errors of its own, so that the runtime need not."""
    _code: str | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_code", fingerprint_of(self.compose))


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentPattern(BasePattern[InputT, OutputT]):
    """A language model that chooses the steps. Without `primary`, only the host can start it."""

    kind: ClassVar[Literal["agent"]] = "agent"

    loop: AgentLoop
    primary: Primary[InputT] | None = None
    finish: AgentFinish | None = None

    @property
    def tool(self) -> Tool[InputT] | None:
        return self.primary.tool if self.primary else None


Pattern: TypeAlias = AtomicPattern[Any, Any] | MetaPattern[Any, Any] | AgentPattern[Any, Any]


def input_schema(pattern: Pattern) -> Schema:
    """The schema that a pattern's input is checked against. A pattern without a tool takes any object."""
    tool = pattern.tool
    return dict[str, Any] if tool is None else tool.inputs
