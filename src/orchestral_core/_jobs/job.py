"""Jobs: the request, the row, and what became of it."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

from pydantic import AfterValidator, ConfigDict, Field, computed_field, field_validator

from .._assets.types import ResolvedAssetRef, SlotAssets, Usd, to_asset_refs
from .._base.errors import OrchestralError
from .._base.schema import Maybe, WireModel
from .spend import METADATA_KEY

JobStatus: TypeAlias = Literal["queued", "running", "done", "error", "cancelled", "stale"]
JobKind: TypeAlias = Literal["pattern", "agent"]

JOB_TERMINAL_STATUSES: tuple[JobStatus, ...] = ("done", "error", "cancelled", "stale")
MAX_METADATA_KEYS, MAX_METADATA_VALUE = 16, 512


def now_ms() -> int:
    """The time as rows hold it: epoch milliseconds."""
    return time.time_ns() // 1_000_000


def check_status(status: object) -> None:
    if status not in get_args(JobStatus):
        message = f"{status!r} is not a job status. Use one of {', '.join(get_args(JobStatus))}."
        raise OrchestralError(message, code="JOB_STORE_INVALID_STATUS")


def _checked_metadata(metadata: dict[str, str]) -> dict[str, str]:
    if len(metadata) > MAX_METADATA_KEYS:
        raise ValueError(f"metadata holds at most {MAX_METADATA_KEYS} keys")
    for key, value in metadata.items():
        if not re.fullmatch(METADATA_KEY, key):
            raise ValueError(f"the key {key[:80]!r} must be 1 to 64 ASCII letters, digits or any of _.:-")
        if not 1 <= len(value) <= MAX_METADATA_VALUE or re.search("[\x00-\x1f\ud800-\udfff]", value):
            raise ValueError(f"the value of {key} must be one line of 1 to {MAX_METADATA_VALUE} characters")
    return metadata


class ResolveHints(WireModel):
    """Wishes about the model, for the host's `resolve_ctx_provider`."""

    exclude_model: Maybe[list[str]] = None


class JobSpec(WireModel):
    """A request to run a pattern."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    pattern_id: str
    input: Any = Field(default_factory=dict)
    assets: Maybe[list[ResolvedAssetRef]] = None
    session_id: Maybe[str] = None
    provider_options: Maybe[dict[str, Any]] = None
    model: Maybe[Annotated[str, Field(min_length=1)]] = None
    """`provider:model_id`, with no fallback. On a meta it pins the steps that it can serve; on an agent, the turns."""
    idempotency_key: Maybe[str] = None
    """Replaces the derived key. Within its session it names one request, whatever the input."""
    budget: Maybe[Usd] = None
    """USD for the job, its steps and its resumes. The policy's budget still holds."""
    daily_budget: Maybe[Usd] = None
    """A further spend limit that this job obeys: USD for its whole session in a UTC day."""
    metadata: Maybe[Annotated[dict[str, str], AfterValidator(_checked_metadata)]] = None
    """The host's labels, for lists, reports and spend limits. Steps inherit them. They are no part of the key."""
    metadata_budgets: Maybe[dict[Annotated[str, Field(pattern=f"^{METADATA_KEY}$")], Usd]] = None
    """Further spend limits that this job obeys: by metadata key, USD for all jobs that share its value of that key."""
    fresh: Maybe[bool] = None
    """Make a new take, of the job and of every step in it, even if an identical job exists."""
    allow: Maybe[list[str]] = None
    """The only patterns that the job's steps may run, at any depth. An agent among them keeps its own list."""
    asset_context_id: Maybe[str] = None
    resolve_hints: Maybe[ResolveHints] = None
    step_index: Maybe[int] = None
    step_key: Maybe[str] = None
    step_id_namespace: Maybe[str] = None
    resume_from_run_id: Maybe[str] = None
    job_kind: Maybe[JobKind] = None

    if TYPE_CHECKING:
        # The constructor takes more forms than the fields hold.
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
    """Why a job failed."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    code: str
    message: str
    details: Maybe[dict[str, Any]] = None
    produced_assets: Maybe[list[str]] = None
    """Ids of the assets that the job had paid for."""
    cause: Any = Field(default=None, exclude=True, repr=False)
    """The exception, only in the process where it was raised."""

    def __eq__(self, other: object) -> bool:
        # Without the cause, so that a failed job equals its row as the store gives it back.
        if not isinstance(other, JobError):
            return NotImplemented
        return vars(self) | {"cause": None} == vars(other) | {"cause": None}


class AskRequest(WireModel):
    """A question for a person. `payload` is camelCase JSON."""

    id: str
    kind: str
    payload: Any
    job_id: Maybe[str] = None
    session_id: Maybe[str] = None
    deadline: Maybe[int] = None
    """When it stops waiting, in epoch milliseconds."""


class AvailableAlternative(WireModel):
    """An alternative as a host shows it: where it leads, and what is lost on the way."""

    id: str
    description: str
    target_pattern_id: str
    preserves: Maybe[list[str]] = None
    losses: Maybe[list[str]] = None


class Job(WireModel):
    """A job's row at one moment. `input` and `output` are camelCase JSON, and times are epoch milliseconds."""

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
    """The job whose step this is."""
    resumed_from: Maybe[str] = None
    alternatives: Maybe[list[AvailableAlternative]] = None
    """The alternatives taken in place of the pattern, so that a degraded result can be told from a full one."""
    cancel_reason: Maybe[str] = None
    waiting: list[AskRequest] = Field(default_factory=list)
    """The open questions."""
    parked: bool = False

    @field_validator("status", mode="before")
    @classmethod
    def _known_status(cls, status: object) -> object:
        check_status(status)
        return status

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Literal["ok", "paused", "error"] | None:
        """`None` while the job works. A cancelled or stale job counts as `error`."""
        if self.status in JOB_TERMINAL_STATUSES:
            return "ok" if self.status == "done" else "error"
        return "paused" if self.parked else None
