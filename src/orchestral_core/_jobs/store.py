"""The contract of a store of job rows."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from .._base.schema import Maybe, WireModel
from .events import JobEvent
from .job import Job, JobStatus


class JobFilter(WireModel):
    """Which rows `query` returns: those that match every field that is set."""

    status: Maybe[list[JobStatus]] = None
    pattern_id: Maybe[str] = None
    session_id: Maybe[str] = None
    since: Maybe[int] = None


class JobStore(Protocol):
    """Rows. A row holds its idempotency key while it is queued, running or done.

    A refused write changes nothing. A patch maps field names of `Job` to new values. A store may also have
    `subscribe(callback)`. With rows alone, the runtime keeps its record in memory and cannot park a job; see
    `orchestral_core.record` for the rest.
    """

    async def insert(self, job: Job) -> None:
        """Add a row, whatever its key. Raises `JOB_STORE_DUPLICATE_ID`."""

    async def insert_if_absent(self, job: Job) -> Job:
        """The row that holds the job's key, or else the job, newly added: in one atomic step."""

    async def update(self, id: str, patch: Mapping[str, Any]) -> None:
        """Replace fields. Raises `JOB_NOT_FOUND`, or `JOB_STORE_ILLEGAL_TRANSITION` as `next_job_state` says."""

    async def conditional_update(self, id: str, patch: Mapping[str, Any], if_status: JobStatus) -> bool:
        """Update only if the row has that status, atomically, and say whether it did."""

    async def get(self, id: str) -> Job | None:
        """A copy of the row."""

    async def find_by_idempotency_key(self, key: str) -> Job | None:
        """The newest row that holds the key."""

    async def query(self, filter: JobFilter | Mapping[str, Any] | None = None) -> list[Job]:
        """Matching rows, newest first, then by id."""


JobCallback = Callable[[JobEvent], object]
