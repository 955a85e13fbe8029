"""The three kinds of pattern. They are validated when they are registered, not when they are created."""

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
"""Who is offered a pattern as a tool: chat turns and agents (`tool`), only agents (`agent-tool`), or neither.

A mapping sets the fields of `ResolvedExposure` individually.
"""


@dataclass(frozen=True, kw_only=True)
class Tool(Generic[InputT]):
    """The description and input schema that a pattern presents to its caller, which may be a language model."""

    description: str
    inputs: type[InputT]
    long_description: str | None = None
    is_concurrency_safe: Callable[[InputT], bool] | None = None
    """Returns whether an agent may run a call with this input alongside its other tool calls."""
    is_destructive: Callable[[InputT], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class Primary(Generic[InputT]):
    """The direct way to run a pattern, as opposed to its alternatives: its tool and the tags that a model needs."""

    tool: Tool[InputT]
    model_tags: Sequence[str] = ()


@dataclass(frozen=True)
class Permission:
    """The result of a pattern's `check_permissions`. If `ok` is false, the job is rejected with the `reason`."""

    ok: bool
    reason: str = ""
    remedy: Literal["reauthorize", "reduce-scope", "manual"] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BasePattern(Generic[InputT, OutputT]):
    """The fields shared by `AtomicPattern`, `MetaPattern` and `AgentPattern`."""

    kind: ClassVar[PatternKind]

    id: str
    description: str = ""
    outputs: type[OutputT] | None = None
    """The schema that the output is validated against."""
    version: str | int | None = None
    """A value that is part of each job's key.

    Changes to the file that defines `compose` are detected automatically. Change the version after editing anything
    else that affects the result, such as a prompt in another file.
    """
    search_hint: str | None = None
    """Extra words that help an agent find the pattern by searching."""
    namespace: str | None = None
    exposure: Exposure | None = None
    exposure_mode: Literal["always-load", "deferred"] = "deferred"
    """Whether a language model always sees the pattern as a tool, or has to find it with `find_pattern`."""
    origin: Literal["plan"] | None = None
    extensible: bool = False
    """Whether `PatternRegistry.attach_alternative` may add alternatives to the pattern."""
    default_execution_mode: Literal["sync", "async"] | None = None
    check_permissions: Callable[[InputT, DispatchContext], MaybeAwaitable[Permission | Mapping[str, Any]]] | None = None
    """Called with the input before the job runs, to allow or reject it."""
    asset_needs: Sequence[AssetNeed] = ()
    """The slots through which the pattern receives media."""
    alternatives: Sequence[Alternative] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class AtomicPattern(BasePattern[InputT, OutputT]):
    """A pattern that makes one model call. Its id is the capability that the model must have.

    Use `define_atomic_pattern` to create one.
    """

    kind: ClassVar[Literal["atomic"]] = "atomic"

    primary: Primary[InputT]

    @property
    def tool(self) -> Tool[InputT]:
        return self.primary.tool


@dataclass(frozen=True, kw_only=True, eq=False)
class MetaPattern(BasePattern[InputT, OutputT]):
    """A pattern whose `compose` function runs other patterns as steps. The `@meta` decorator creates one."""

    kind: ClassVar[Literal["meta"]] = "meta"

    tool: Tool[InputT]
    compose: Callable[[InputT, ExecutionContext], Awaitable[OutputT | Mapping[str, Any]]]
    planned_dispatches: Callable[[InputT], Sequence[str]] | None = None
    """Returns the id of every pattern that `compose` may run for an input."""
    planned_steps: Callable[[InputT], Sequence[PlannedStep] | None] | None = None
    """Returns the exact steps for an input, if they are known in advance. Quotes use it to price the job."""
    expected_calls: Callable[[InputT], Sequence[ExpectedCalls]] | None = None
    """Returns how many steps of each kind to expect, if the exact steps are unknown. Quotes use it for an estimate."""
    named_steps: Mapping[str, str] | None = None
    """The id of every step that `compose` may run, such as `"draft-*"`, with its pattern's id, or `""` if that varies.

    With it, a mistake in a step override is reported before anything is paid for.
    """
    check_call: Callable[[InputT, str], Sequence[Mapping[str, Any]]] | None = None
    """Returns any problems, beyond schema errors, for which a tool call from the given audience is rejected."""
    checks_slots_itself: bool = False
    """Whether `compose` reports wrong or missing media itself, so that the runtime skips its own check."""
    _overrides: tuple[tuple[str, Any], ...] = field(default=(), repr=False)
    _code: str | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_code", fingerprint_of(self.compose))


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentPattern(BasePattern[InputT, OutputT]):
    """A pattern in which a language model chooses the steps, by calling other patterns as tools.

    An agent without a `primary` is not offered as a tool, so only your application can start it.
    """

    kind: ClassVar[Literal["agent"]] = "agent"

    loop: AgentLoop
    primary: Primary[InputT] | None = None
    finish: AgentFinish | None = None

    @property
    def tool(self) -> Tool[InputT] | None:
        return self.primary.tool if self.primary else None


Pattern: TypeAlias = AtomicPattern[Any, Any] | MetaPattern[Any, Any] | AgentPattern[Any, Any]
"""Any of the three kinds of pattern."""


def input_schema(pattern: Pattern) -> Schema:
    """Return the schema that a pattern's input is validated against. A pattern without a tool accepts any object."""
    tool = pattern.tool
    return dict[str, Any] if tool is None else tool.inputs
