"""What `compose` is given beside its input, and step functions that call it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, Unpack, cast, overload

from pydantic.alias_generators import to_snake

from .._assets.types import AssetNeed, ResolvedAssetRef, SlotAssets
from .._base.retry import RetryLike
from .._jobs.job import Job, JobSpec
from .._models.context import Signal
from ..media import MediaStore
from .ask import AskUser
from .kinds import BasePattern, InputT, OutputT

Pending: TypeAlias = Coroutine[Any, Any, OutputT]
"""A call that has taken its identity. Nothing is spent until it is awaited."""


@dataclass(frozen=True)
class PatternRef:
    """A pattern with its input, and assets by their real ids."""

    pattern_id: str
    input: Any
    assets: SlotAssets | None = None


class StepOptions(TypedDict, total=False):
    """The keyword arguments of a step."""

    step_id: str | None
    """Its name in events and for `redo`. The default is `<pattern id>#<n>`."""
    identity: Literal["index", "id"] | None
    """Whether other jobs know it by its content alone, the default, or by its content and its `step_id`."""
    idempotency_key: str | None
    assets: SlotAssets | None
    provider_options: Mapping[str, Any] | None
    model: str | None
    """The model to use, as `provider:model_id`. See `JobSpec.model`."""
    retry: RetryLike | None
    timeout: float | None
    """Seconds to wait, retries included, before `STEP_TIMED_OUT`. A call in flight still finishes and is recorded."""
    check: Callable[[Any], object] | None
    """Rejects an output by raising or by returning `False`: it fails with `OUTPUT_REJECTED` and is never reused."""
    metadata: Mapping[str, Any] | None


def merged_options(given: Mapping[str, Any] | None, keywords: StepOptions) -> StepOptions:
    """Options given as one mapping, in either spelling, under those given as keywords."""
    if not given:
        return keywords
    return cast(StepOptions, {to_snake(name): value for name, value in given.items()} | keywords)


@dataclass(frozen=True, slots=True)
class StepMeta:
    """How a step went."""

    step_id: str
    attempts: int
    duration_ms: int


@dataclass(frozen=True, slots=True)
class StepResult(Generic[OutputT]):
    """A step's output, with how it went."""

    value: OutputT
    meta: StepMeta


StepTarget: TypeAlias = str | PatternRef | Mapping[str, Any]


class Step(Protocol):
    """`ctx.step`: run a pattern as a child job.

    Given a pattern, a step function, or a schema as `returns`, the output is typed. Otherwise it is JSON.
    A `PatternRef` holds its input, so a second argument after one is a mapping of options.
    """

    @overload
    def __call__(
        self,
        target: BasePattern[InputT, OutputT] | PatternFn[InputT, OutputT],
        input: InputT | Mapping[str, Any],
        /,
        **options: Unpack[StepOptions],
    ) -> Pending[OutputT]: ...
    @overload
    def __call__(
        self, target: StepTarget, /, input: Any = None, *, returns: type[OutputT], **options: Unpack[StepOptions]
    ) -> Pending[OutputT]: ...
    @overload
    def __call__(
        self, target: StepTarget, /, input: Any = None, *, returns: None = None, **options: Unpack[StepOptions]
    ) -> Pending[Any]: ...

    @overload
    def with_meta(
        self,
        target: BasePattern[InputT, OutputT] | PatternFn[InputT, OutputT],
        input: InputT | Mapping[str, Any],
        /,
        **options: Unpack[StepOptions],
    ) -> Pending[StepResult[OutputT]]: ...
    @overload
    def with_meta(
        self, target: StepTarget, /, input: Any = None, *, returns: type[OutputT], **options: Unpack[StepOptions]
    ) -> Pending[StepResult[OutputT]]: ...
    @overload
    def with_meta(
        self, target: StepTarget, /, input: Any = None, *, returns: None = None, **options: Unpack[StepOptions]
    ) -> Pending[StepResult[Any]]:
        """The same, giving a `StepResult`."""


class ExecutionContext(Protocol):
    """A meta's link to the runtime.

    `compose` runs again from the top whenever its job continues, and recorded results come back at once. So keep
    randomness, clocks and I/O inside `compute`.
    """

    @property
    def step(self) -> Step: ...
    @property
    def ask_user(self) -> AskUser: ...
    @property
    def media(self) -> MediaStore: ...
    @property
    def assets(self) -> Sequence[ResolvedAssetRef]:
        """The media that the job was given, in all slots."""

    @property
    def signal(self) -> Signal:
        """Tells a cancelled job from a process that is only stopping."""

    @property
    def session_id(self) -> str | None: ...
    @property
    def root_job_id(self) -> str: ...
    @property
    def provider_options(self) -> Mapping[str, Any] | None: ...

    def assets_in(self, slot: str) -> list[ResolvedAssetRef]:
        """The job's assets in one slot, in order."""

    @overload
    def compute(
        self,
        id: str,
        fn: Callable[[], Any],
        *,
        returns: type[OutputT],
        retry: RetryLike | None = None,
        keep: bool = False,
    ) -> Pending[OutputT]: ...
    @overload
    def compute(
        self, id: str, fn: Callable[[], Any], *, retry: RetryLike | None = None, keep: bool = False
    ) -> Pending[Any]: ...
    def compute(
        self, id: str, fn: Callable[[], Any], *, returns: Any = None, retry: RetryLike | None = None, keep: bool = False
    ) -> Pending[Any]:
        """Run local work once for each id, and record its value. A sync function runs on a worker thread.

        The value passes through JSON, on its first run too. `returns` parses it back into a type. A function
        that uses only `random`, `secrets`, `uuid` or the clock keeps its value through every resume, redo and resubmit;
        `keep=True` asks the same for any other.
        """

    def submit_job(self, spec: JobSpec) -> Pending[Job]:
        """Run a job with no session or identity added, under this job's budget and cancellation. Raises on failure."""

    def progress(self, fraction: float, message: str | None = None) -> None:
        """Report how far the job is, from 0 to 1."""

    def require(self, *pattern_ids: str, ask_user: bool = False, model: str | None = None) -> Awaitable[None]:
        """Raise now, before any payment, what a step of these patterns or a question would raise for want of a
        model or a handler. `model` is the one that those steps will name. Call it before the first step."""

    def can_run(self, pattern_id: str) -> Awaitable[bool]:
        """Whether `require` would pass for this pattern. A deploy can change it, so call it inside `compute`."""

    def price(self, pattern_id: str, input: Any) -> Awaitable[float | None]:
        """The policy's price for an atomic step, if known. A deploy can change it, so call it inside `compute`."""

    def resolve_references(
        self, references: Mapping[str, Any], needs: Sequence[AssetNeed]
    ) -> Awaitable[list[ResolvedAssetRef]]:
        """The assets that handles name in the job's session. Raises for a bad handle or an empty required slot."""


@dataclass(frozen=True)
class PatternFn(Generic[InputT, OutputT]):
    """A step as a typed function: `await text_to_image(ctx, {"prompt": "a fox"}, step_id="draft")`."""

    pattern_id: str
    outputs: type[OutputT] | None = None

    def __call__(
        self,
        ctx: ExecutionContext,
        input: InputT | Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        **more: Unpack[StepOptions],
    ) -> Pending[OutputT]:
        return ctx.step(self.pattern_id, input, returns=self.outputs, **merged_options(options, more))

    def with_meta(
        self,
        ctx: ExecutionContext,
        input: InputT | Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        **more: Unpack[StepOptions],
    ) -> Pending[StepResult[OutputT]]:
        """The same, giving a `StepResult`."""
        return ctx.step.with_meta(self.pattern_id, input, returns=self.outputs, **merged_options(options, more))


def create_pattern_fn(
    pattern_id: str, inputs: type[InputT] | None = None, outputs: type[OutputT] | None = None
) -> PatternFn[InputT, OutputT]:
    """A step function for a pattern. `inputs` is for type checkers; without `outputs` the result is JSON."""
    return PatternFn(pattern_id, outputs)
