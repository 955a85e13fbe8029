"""The protocol that runtimes implement."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from .events import JobEvent
from .job import AskRequest, Job, JobSpec

AskUserHandler: TypeAlias = Callable[[AskRequest], Any]
"""A callback that puts a question to a person and returns the answer. It may be sync or async."""


class Runtime(Protocol):
    """The methods for starting, following and stopping jobs.

    `InlineRuntime` implements this protocol. Use it as a type where a client or a test double may stand in.
    """

    async def submit_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Run a job and return it once it ends or parks. A failed job is returned with its `error`, not raised."""

    async def start_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Start a job and return it immediately, without waiting for it to finish."""

    async def submit_agent_async(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Start a job like `start_job`, and record it with `job_kind="agent"`."""

    async def wait_job(self, job_id: str) -> Job:
        """Wait until a job ends or parks, and return it."""

    async def poll_job(self, job_id: str) -> Job:
        """Return a job's current state. Raises an error with the code `JOB_NOT_FOUND` if there is no such job."""

    async def cancel_job(self, job_id: str, reason: str | None = None) -> None:
        """Cancel a job and all of its steps."""

    async def answer(self, ask_id: str, answer: Any) -> None:
        """Answer one of the questions in `job.waiting`."""

    async def resume_job(self, job_id: str, *, redo: Sequence[str] = (), budget: float | None = None) -> Job:
        """Continue a job, paying only for the steps that have no result or are named in `redo`."""

    def subscribe(self, job_id: str, callback: Callable[[JobEvent], object]) -> Callable[[], None]:
        """Call `callback` with each future event of a job. Returns a function that unsubscribes."""

    def events(self, job_id: str, after: int = 0) -> AsyncIterator[JobEvent]:
        """Yield the job's stored events whose `seq` is greater than `after`, and then new events as they happen."""

    async def abandon_orphaned_jobs(self) -> list[Job]:
        """Mark as `stale` the unfinished jobs that have no live owner and are not parked, and return them."""
