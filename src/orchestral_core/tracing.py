"""The `Tracer` protocol. A tracer never receives exception objects or text that contains a secret."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from ._jobs.job import JobError, JobStatus
from ._patterns.kinds import PatternKind

__all__ = ["CallTrace", "JobTrace", "Tracer"]


@dataclass(kw_only=True, slots=True)
class JobTrace:
    """Describes one period of work on a job or a step. `outcome` and `error` are set just before the block exits."""

    job_id: str
    root_job_id: str
    pattern_id: str
    kind: PatternKind
    parent_kind: PatternKind | None
    """If this job is a step, the kind of the job that started it."""
    step: str
    """The step's full id, such as `outer/inner`. It is empty for a top-level job."""
    session_id: str | None
    continued: bool
    """Whether the job started earlier, and is continuing after it was parked or interrupted."""
    outcome: JobStatus | Literal["unfinished"] = "unfinished"
    """The job's final status, or `unfinished` if it parked or this process released it."""
    error: JobError | None = None


@dataclass(kw_only=True, slots=True)
class CallTrace:
    """Describes one model call. `status` and the fields after it are set just before the block exits."""

    call_id: str
    job_id: str
    root_job_id: str
    capability: str
    provider: str
    model_id: str
    input_json: str
    session_id: str | None
    reattached: bool
    """Whether the call only polls a provider's job that was submitted earlier."""
    status: str = "open"
    """The call's status in the ledger, or `open` if the call is left for the job's next owner to finish."""
    cost: float | None = None
    request_id: str | None = None
    output_json: str | None = None
    error: JobError | None = None


class Tracer(Protocol):
    """Provides context managers that wrap each job and each model call, for example to create spans.

    Each block runs in the task that does the work, so context variables nest in the same way as steps. No block is
    opened for a result that is replayed or reused. An exception from a tracer is logged, and never fails a job.
    """

    def job(self, trace: JobTrace, /) -> AbstractContextManager[object]:
        """Return a context manager that wraps the work on a job or a step."""

    def call(self, trace: CallTrace, /) -> AbstractContextManager[object]:
        """Return a context manager that wraps one model call."""
