"""The models for a job's request, its state and its error."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

from pydantic import AfterValidator, ConfigDict, Field, computed_field, field_validator

from .._assets.types import ResolvedAssetRef, SlotAssets, Usd, to_asset_refs
from .._base.errors import OrchestralError
from .._base.schema import Maybe, WireModel

JobStatus: TypeAlias = Literal["queued", "running", "done", "error", "cancelled", "stale"]
"""The state of a job. `stale` means that its process died and the job was marked as abandoned."""
JobKind: TypeAlias = Literal["pattern", "agent"]

JOB_TERMINAL_STATUSES: tuple[JobStatus, ...] = ("done", "error", "cancelled", "stale")
"""The statuses of a job that has ended. They never change again."""
METADATA_KEY = r"[A-Za-z0-9_.:-]{1,64}"
MAX_METADATA_KEYS, MAX_METADATA_VALUE = 16, 512
_STATUSES = get_args(JobStatus)


def now_ms() -> int:
    """Return the current time in epoch milliseconds, the unit of stored timestamps."""
    return time.time_ns() // 1_000_000


def check_status(status: object) -> None:
    if status not in _STATUSES:
        message = f"{status!r} is not a job status. Use one of {', '.join(_STATUSES)}."
        if status == "paused":
            message += " A job that waits for an answer is running, and has `parked` set."
        raise OrchestralError(message, code="JOB_STORE_INVALID_STATUS")


def metadata_key(dimension: object) -> str | None:
    """Return the `KEY` of `"metadata.KEY"`, or `None` for any other value."""
    found = re.fullmatch(rf"metadata\.({METADATA_KEY})", dimension) if isinstance(dimension, str) else None
    return found[1] if found else None


def _checked_metadata(metadata: dict[str, str]) -> dict[str, str]:
    if len(metadata) > MAX_METADATA_KEYS:
        raise ValueError(f"metadata can have at most {MAX_METADATA_KEYS} keys")
    for key, value in metadata.items():
        if not re.fullmatch(METADATA_KEY, key):
            raise ValueError(f"the key {key[:80]!r} must be 1 to 64 ASCII letters, digits or any of _.:-")
        if not 1 <= len(value) <= MAX_METADATA_VALUE or re.search("[\x00-\x1f\ud800-\udfff]", value):
            raise ValueError(f"the value of {key} must be one line of 1 to {MAX_METADATA_VALUE} characters")
    return metadata


class ResolveHints(WireModel):
    """Hints about model selection, for the runtime's `resolve_ctx_provider` callback to read."""

    exclude_model: Maybe[list[str]] = None


class JobSpec(WireModel):
    """A request to run a pattern. Pass it to `runtime.submit_job` or `runtime.start_job`.

    The runtime derives an idempotency key from the request. Submitting an identical spec returns the running or
    finished job instead of paying for it again.

    ```python
    spec = JobSpec(pattern_id="text-to-image", input={"prompt": "a fox"}, session_id="customer-17", budget=0.50)
    ```
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    pattern_id: str
    """The id of a registered pattern."""
    input: Any = Field(default_factory=dict)
    """The pattern's input, as JSON values or a pydantic model."""
    assets: Maybe[list[ResolvedAssetRef]] = None
    """Media for the pattern's slots, such as `{"source": asset}`."""
    session_id: Maybe[str] = None
    """The customer or conversation that the job belongs to. Results are reused only within a session."""
    provider_options: Maybe[dict[str, Any]] = None
    """Default provider-specific options. Options in the input take precedence."""
    model: Maybe[Annotated[str, Field(min_length=1)]] = None
    """Pins the model, as `provider:model_id`, with no fallback to another.

    On a meta, it applies to every step that the model can serve. On an agent, it applies to the agent's own turns.
    """
    idempotency_key: Maybe[str] = None
    """Replaces the derived key. Within a session, all submits with this key are one request, whatever their input."""
    budget: Maybe[Usd] = None
    """The most that the job may spend in USD, including its steps and resumes. `Policy.budget` still applies."""
    daily_budget: Maybe[Usd] = None
    """An extra spend limit for this job: the most that its whole session may spend in one UTC day, in USD."""
    metadata: Maybe[Annotated[dict[str, str], AfterValidator(_checked_metadata)]] = None
    """Your own labels, for filtering, reports and spend limits. Steps inherit them. They are not part of the key."""
    metadata_budgets: Maybe[dict[Annotated[str, Field(pattern=f"^{METADATA_KEY}$")], Usd]] = None
    """Extra spend limits for this job, by metadata key: the most in USD for all jobs with its value of that key."""
    fresh: Maybe[bool] = None
    """Run and pay for the job and all of its steps again, even if an identical job exists."""
    allow: Maybe[list[str]] = None
    """The only patterns that the job's steps may run, at any depth. An agent in this list uses its own tool list."""
    asset_context_id: Maybe[str] = None
    resolve_hints: Maybe[ResolveHints] = None
    step_index: Maybe[int] = None
    step_key: Maybe[str] = None
    step_id_namespace: Maybe[str] = None
    resume_from_run_id: Maybe[str] = None
    """The `run_id` of an earlier agent run whose conversation this job continues."""
    job_kind: Maybe[JobKind] = None

    if TYPE_CHECKING:
        # The constructor accepts more types than the fields store.
        def __init__(
            self,
            *,
            pattern_id: str,
            input: Any = ...,
            assets: SlotAssets | None = None,
            session_id: str | None = None,
            provider_options: Mapping[str, Any] | None = None,
            model: str | None = None,
            idempotency_key: str | None = None,
            budget: float | None = None,
            daily_budget: float | None = None,
            metadata: Mapping[str, str] | None = None,
            metadata_budgets: Mapping[str, float] | None = None,
            fresh: bool | None = None,
            allow: Sequence[str] | None = None,
            asset_context_id: str | None = None,
            resolve_hints: ResolveHints | Mapping[str, Any] | None = None,
            step_index: int | None = None,
            step_key: str | None = None,
            step_id_namespace: str | None = None,
            resume_from_run_id: str | None = None,
            job_kind: JobKind | None = None,
        ) -> None: ...

    @field_validator("assets", mode="before")
    @classmethod
    def _accept_slots(cls, assets: Any) -> Any:
        return to_asset_refs(assets) if isinstance(assets, dict) else assets


class JobError(WireModel):
    """Describes why a job failed. Use `code` to tell failures apart, and show `message` to people."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    code: str
    message: str
    details: Maybe[dict[str, Any]] = None
    produced_assets: Maybe[list[str]] = None
    """The ids of the assets that the job paid for before it failed."""
    cause: Any = Field(default=None, exclude=True, repr=False)
    """The original exception. It is available only in the process that raised it."""

    def __eq__(self, other: object) -> bool:
        # Ignore the cause, so that a failed job equals the copy that is read back from the store.
        if not isinstance(other, JobError):
            return NotImplemented
        return vars(self) | {"cause": None} == vars(other) | {"cause": None}


class AskRequest(WireModel):
    """A question that a job is asking a person. Reply with `runtime.answer(request.id, answer)`."""

    id: str
    kind: str
    """`confirm`, `choice`, `form`, or the kind that was passed to `ctx.ask_user.custom`."""
    payload: Any
    """The content of the question, such as its title and options, as camelCase JSON."""
    job_id: Maybe[str] = None
    session_id: Maybe[str] = None
    deadline: Maybe[int] = None
    """The time at which the question expires, in epoch milliseconds."""


class AvailableAlternative(WireModel):
    """A summary of an `Alternative` for display: the pattern that it runs instead, and what it keeps and loses."""

    id: str
    description: str
    target_pattern_id: str
    preserves: Maybe[list[str]] = None
    losses: Maybe[list[str]] = None


class Job(WireModel):
    """A snapshot of a job. It does not update, so call `runtime.poll_job` for the current state.

    `input` and `output` are camelCase JSON, and timestamps are in epoch milliseconds.
    """

    id: str
    pattern_id: str
    idempotency_key: str
    status: JobStatus
    input: Any = None
    output: Any = None
    error: JobError | None = None
    created_at: int
    updated_at: int
    session_id: Maybe[str] = None
    metadata: Maybe[dict[str, str]] = None
    job_kind: JobKind = "pattern"
    parent_id: Maybe[str] = None
    """If this job is a step, the id of the job that started it."""
    resumed_from: Maybe[str] = None
    """The id of the job that this one resumes."""
    alternatives: Maybe[list[AvailableAlternative]] = None
    """The alternatives that ran instead of the requested pattern. If there are any, the result may be degraded."""
    cancel_reason: Maybe[str] = None
    waiting: list[AskRequest] = Field(default_factory=list)
    """The questions that are waiting for an answer."""
    parked: bool = False
    """Whether the job is unloaded until a question is answered. A parked job still has the status `running`."""

    @field_validator("status", mode="before")
    @classmethod
    def _known_status(cls, status: object) -> object:
        check_status(status)
        return status

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Literal["ok", "paused", "error"] | None:
        """`ok` if the job is done, `paused` if it is parked, or `None` while it is still working.

        A job that failed, was cancelled or is stale has the outcome `error`.
        """
        if self.status in JOB_TERMINAL_STATUSES:
            return "ok" if self.status == "done" else "error"
        return "paused" if self.parked else None
