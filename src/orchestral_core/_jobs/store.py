"""The protocol for storing jobs."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from .._base.schema import Maybe, WireModel
from .events import JobEvent
from .job import Job, JobStatus


class JobFilter(WireModel):
    """A filter for `JobStore.query`. A job must match every field that is set."""

    status: Maybe[list[JobStatus]] = None
    pattern_id: Maybe[str] = None
    session_id: Maybe[str] = None
    since: Maybe[int] = None


class JobStore(Protocol):
    """Stores jobs. A job holds its idempotency key while it is queued, running or done.

    A write that raises an error must change nothing. A `patch` maps field names of `Job` to new values. A store may
    also provide `subscribe(callback)`.

    If a store implements only this protocol, the runtime keeps step results in memory and cannot park jobs. For full
    durability, subclass `orchestral_core.record.RecordStore`.
    """

    async def insert(self, job: Job) -> None:
        """Add a job, even if another holds its key. Raises `JOB_STORE_DUPLICATE_ID` if the id is taken."""

    async def insert_if_absent(self, job: Job) -> Job:
        """Atomically return the job that holds this job's key, or add this job and return it if there is none."""

    async def update(self, id: str, patch: Mapping[str, Any]) -> None:
        """Replace some of a job's fields.

        Raises `JOB_NOT_FOUND` for an unknown id, and `JOB_STORE_ILLEGAL_TRANSITION` if `next_job_state` rejects the
        change of status.
        """

    async def conditional_update(self, id: str, patch: Mapping[str, Any], if_status: JobStatus) -> bool:
        """Atomically update a job only if its status is `if_status`, and return whether it was updated."""

    async def get(self, id: str) -> Job | None:
        """Return a copy of the job, or `None` if there is no such job."""

    async def find_by_idempotency_key(self, key: str) -> Job | None:
        """Return the newest job that holds the key, or `None`."""

    async def query(self, filter: JobFilter | Mapping[str, Any] | None = None) -> list[Job]:
        """Return the matching jobs, newest first and then by id."""


JobCallback = Callable[[JobEvent], object]
