"""The context that a meta's `compose` receives, and typed functions for running steps."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias, TypedDict, Unpack, cast, overload

from pydantic.alias_generators import to_snake

from .._assets.types import AssetNeed, ResolvedAssetRef, SlotAssets
from .._base.retry import RetryLike
from .._jobs.job import Job, JobSpec
from .._models.context import Signal
from ..media import MediaStore
from .kinds import BasePattern, InputT, OutputT

if TYPE_CHECKING:
    from .ask import AskUser

Pending: TypeAlias = Coroutine[Any, Any, OutputT]
"""A step or compute that already has its place in the job's record. Nothing runs or is spent until it is awaited."""


@dataclass(frozen=True)
class PatternRef:
    """A pattern id with its input and assets, which can be passed to `ctx.step`. The assets use ids, not handles."""

    pattern_id: str
    input: Any
    assets: SlotAssets | None = None


class StepOptions(TypedDict, total=False):
    """The keyword arguments accepted by `ctx.step` and by step functions such as `text_to_image`."""

    step_id: str | None
    """The step's name in events and in `redo`. The default is `<pattern id>#<n>`."""
    identity: Literal["index", "id"] | None
    """How later jobs recognize the step for reuse: by its content alone (the default), or with `"id"`, also by name."""
    idempotency_key: str | None
    """Replaces the step's derived key. See `JobSpec.idempotency_key`."""
    assets: SlotAssets | None
    """Media for the pattern's slots, such as `{"source": asset}`.

    The meta's own assets are not passed automatically.
    """
    provider_options: Mapping[str, Any] | None
    """Default provider-specific options. Options in the input take precedence."""
    model: str | None
    """The model to use, as `provider:model_id`. See `JobSpec.model`."""
    retry: RetryLike | None
    """A `RetryPolicy` for running the step again if it fails. Each attempt may be billed."""
    timeout: float | None
    """The seconds to wait, including retries, before raising `STEP_TIMED_OUT`.

    A call that is already in flight still finishes, and its result is recorded.
    """
    check: Callable[[Any], object] | None
    """A function that inspects the output, and rejects it by raising an exception or returning `False`.

    The step then fails with `OUTPUT_REJECTED`, and that output is never reused.
    """
    metadata: Mapping[str, Any] | None
    """Accepted and ignored, as in Orchestral for TypeScript. A step inherits its job's metadata."""


def merged_options(given: Mapping[str, Any] | None, keywords: StepOptions) -> StepOptions:
    """Merge a mapping of options, in camelCase or snake_case, with keyword options, which take precedence."""
    if not given:
        return keywords
    return cast(StepOptions, {to_snake(name): value for name, value in given.items()} | keywords)


@dataclass(frozen=True, slots=True)
class StepMeta:
    """Details of how a step ran: its id, the number of attempts and its duration."""

    step_id: str
    attempts: int
    duration_ms: int


@dataclass(frozen=True, slots=True)
class StepResult(Generic[OutputT]):
    """The result of `ctx.step.with_meta`: the step's output as `value`, and details of how it ran as `meta`."""

    value: OutputT
    meta: StepMeta


StepTarget: TypeAlias = str | PatternRef | Mapping[str, Any]


class Step(Protocol):
    """Runs a pattern as a step of a meta. It is available as `ctx.step`.

    Each step is a child job whose result is recorded, so it is not paid for again when the meta continues.

    ```python
    async def slogan(ctx: ExecutionContext) -> str:
        output = await ctx.step("text-generation", {"prompt": "Write a slogan for Fox Tea."}, step_id="slogan")
        return output["text"]
    ```

    The output is JSON if the target is a pattern id. It is a typed model if the target is a pattern or a step function,
    or if you pass a schema as `returns`. A `PatternRef` already includes its input, so a second argument after one is
    treated as a mapping of options. See `StepOptions` for the keyword arguments.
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
        """Run a step in the same way, but return a `StepResult` that also describes how it ran."""


class ExecutionContext(Protocol):
    """The `ctx` that a meta receives, for running steps, asking questions and recording local work.

    Whenever a job continues, for example after a restart, the runtime runs `compose` again from the top. Steps that
    already finished return their recorded results immediately. `compose` must therefore make the same calls each time,
    so put randomness, clocks and I/O inside `ctx.compute`.
    """

    @property
    def step(self) -> Step:
        """Runs a pattern as a step. See `Step`."""
        ...

    @property
    def ask_user(self) -> AskUser:
        """Asks a person a question. See `AskUser`."""
        ...

    @property
    def media(self) -> MediaStore:
        """The runtime's media store. Use it inside `compute`, like any other I/O."""
        ...

    @property
    def assets(self) -> Sequence[ResolvedAssetRef]:
        """The media that was passed to the job, in all slots."""

    @property
    def signal(self) -> Signal:
        """Tells whether the job was cancelled, or the process is only shutting down."""

    @property
    def session_id(self) -> str | None: ...
    @property
    def root_job_id(self) -> str: ...
    @property
    def provider_options(self) -> Mapping[str, Any] | None: ...

    def assets_in(self, slot: str) -> list[ResolvedAssetRef]:
        """Return the job's assets in one slot, in order."""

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
        """Run local work, record its value, and return the recorded value whenever the meta is replayed.

        ```python
        import random

        async def pick_seed(ctx: ExecutionContext) -> int:
            return await ctx.compute("seed", lambda: random.randrange(10**6))
        ```

        A function that uses only `random`, `secrets`, `uuid` or the clock keeps its value through every resume, redo
        and resubmit. Any other function runs again on a resubmit, or on a resume after an earlier result has changed.

        Args:
            id: The name under which the value is recorded.
            fn: A function with no arguments. If it is sync, it runs on a worker thread. Its value is converted to JSON,
                even on the first run.
            returns: A type to parse the JSON value into.
            retry: How to retry `fn` if it raises.
            keep: Keep the value as if `fn` used only randomness or the clock.
        """

    def submit_job(self, spec: JobSpec) -> Pending[Job]:
        """Run a job exactly as specified, without adding this job's session or a step identity.

        It counts against this job's budget, and is cancelled with it. If it fails, its error is raised.
        """

    def progress(self, fraction: float, message: str | None = None) -> None:
        """Report the job's progress as a fraction from 0 to 1."""

    def require(self, *pattern_ids: str, ask_user: bool = False, model: str | None = None) -> Awaitable[None]:
        """Fail before anything is paid for if a later step or question could not run. Call it before the first step.

        It raises the error that the step or question itself would raise.

        Args:
            *pattern_ids: The patterns that must be registered and have a model.
            ask_user: Also require that the runtime can ask questions.
            model: The model that those steps will pin, if any.
        """

    def can_run(self, pattern_id: str) -> Awaitable[bool]:
        """Return whether the pattern is registered and has a model.

        The answer can change after a deploy, so call this inside `compute`.
        """

    def price(self, pattern_id: str, input: Any) -> Awaitable[float | None]:
        """Return the policy's price in USD for an atomic step with this input, or `None` if it is unknown.

        The answer can change after a deploy, so call this inside `compute`.
        """

    def resolve_references(
        self, references: Mapping[str, Any], needs: Sequence[AssetNeed]
    ) -> Awaitable[list[ResolvedAssetRef]]:
        """Resolve handles, such as `image_1`, to assets in the job's session.

        Raises an `InputError` if a handle is invalid or a required slot cannot be filled.
        """


@dataclass(frozen=True)
class PatternFn(Generic[InputT, OutputT]):
    """A typed function that runs one pattern as a step, such as `text_to_image`.

    Call it inside a meta, as in `await text_to_image(ctx, {"prompt": "a fox"}, step_id="draft")`. It accepts the
    keyword arguments in `StepOptions`.
    """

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
        """Run the step in the same way, but return a `StepResult` that also describes how it ran."""
        return ctx.step.with_meta(self.pattern_id, input, returns=self.outputs, **merged_options(options, more))


def create_pattern_fn(
    pattern_id: str, inputs: type[InputT] | None = None, outputs: type[OutputT] | None = None
) -> PatternFn[InputT, OutputT]:
    """Create a typed step function for a pattern.

    Args:
        pattern_id: The id of the pattern to run.
        inputs: The input model. It is used only by type checkers.
        outputs: The model to parse the output into. Without it, the step returns JSON.
    """
    return PatternFn(pattern_id, outputs)
