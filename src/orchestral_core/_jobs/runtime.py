"""What a host may ask of a runtime."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from .events import JobEvent
from .job import AskRequest, Job, JobSpec

AskUserHandler: TypeAlias = Callable[[AskRequest], Any]
"""Puts a question to a person, and returns the answer or an awaitable of it."""


class Runtime(Protocol):
    """The calls that start, follow and end jobs. `InlineRuntime` has them; a client or a test double can too."""

    async def submit_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Run a job until it ends or parks. One that fails is returned, not raised."""

    async def start_job(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """Start a job, and return its row at once."""

    async def submit_agent_async(self, spec: JobSpec | Mapping[str, Any]) -> Job:
        """`start_job`, with `job_kind="agent"` on the row."""

    async def wait_job(self, job_id: str) -> Job:
        """The row once the job has ended or is parked."""

    async def poll_job(self, job_id: str) -> Job:
        """The row as it is now. Raises `JOB_NOT_FOUND`."""

    async def cancel_job(self, job_id: str, reason: str | None = None) -> None:
        """End a job and its steps."""

    async def answer(self, ask_id: str, answer: Any) -> None:
        """Answer a question in `job.waiting`."""

    async def resume_job(self, job_id: str, *, redo: Sequence[str] = (), budget: float | None = None) -> Job:
        """Continue a job, paying only for what is missing or named in `redo`."""

    def subscribe(self, job_id: str, callback: Callable[[JobEvent], object]) -> Callable[[], None]:
        """Notify `callback` of a job's events from now on. Returns a function that unsubscribes."""

    def events(self, job_id: str, after: int = 0) -> AsyncIterator[JobEvent]:
        """The stored events after that `seq`, and then new ones as they come."""

    async def abandon_orphaned_jobs(self) -> list[Job]:
        """Mark as stale the jobs that are neither owned nor parked."""
