"""The contract of a tracer. It is given no exception, and no text that holds a secret."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from ._jobs.job import JobError, JobStatus
from ._patterns.kinds import PatternKind

__all__ = ["CallTrace", "JobTrace", "Tracer"]


@dataclass(kw_only=True, slots=True)
class JobTrace:
    """One stretch of work on a job or a step. The fields from `outcome` on are set as its block ends."""

    job_id: str
    root_job_id: str
    pattern_id: str
    kind: PatternKind
    parent_kind: PatternKind | None
    """Of the job whose step this is."""
    step: str
    """The effective id, which is empty for a root."""
    session_id: str | None
    continued: bool
    """Whether it was begun before, and then parked or interrupted."""
    outcome: JobStatus | Literal["unfinished"] = "unfinished"
    """`unfinished` means that it parked, or that this process let go of it."""
    error: JobError | None = None


@dataclass(kw_only=True, slots=True)
class CallTrace:
    """One call to a model. The fields from `status` on are set as its block ends."""

    call_id: str
    job_id: str
    root_job_id: str
    capability: str
    provider: str
    model_id: str
    input_json: str
    session_id: str | None
    reattached: bool
    """Whether it only polls a remote job that was ordered before."""
    status: str = "open"
    """As in the ledger; or still `open`, if it is left for the job's next owner."""
    cost: float | None = None
    request_id: str | None = None
    output_json: str | None = None
    error: JobError | None = None


class Tracer(Protocol):
    """Each block runs in the task that does the work, so context variables nest as steps do.

    A result that is replayed or reused opens no block. An error from a tracer is logged, and fails no job.
    """

    def job(self, trace: JobTrace, /) -> AbstractContextManager[object]:
        """Around the work on a job or a step."""

    def call(self, trace: CallTrace, /) -> AbstractContextManager[object]:
        """Around a call to a model."""
