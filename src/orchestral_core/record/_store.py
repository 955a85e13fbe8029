"""`RecordStore`, the base class for stores that can replay jobs."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic.alias_generators import to_snake

from .._agents.transcripts import TranscriptStore
from .._assets.store import AssetStore
from .._base.errors import InputError, OrchestralError, OwnershipLost
from .._jobs.events import JobEvent
from .._jobs.job import JOB_TERMINAL_STATUSES, Job, JobStatus, check_status, now_ms
from .._jobs.policy import Rate
from .._jobs.state import ENTRY_EVENTS, next_job_state
from .._jobs.store import JobCallback, JobFilter
from ..media import MediaStore
from ._ledger import CallTotals, Cap
from ._rows import job_to_row, row_before_its_end, row_to_job
from ._tables import Call, Delivery, Entry, Join, Lease, Pulse, Question, Row, StoredEvent
from ._writes import Admission, Admit, Move, Replace, Write

LIVE: tuple[JobStatus, ...] = ("queued", "running")
"""The statuses of a job that has not ended."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RowFilter:
    """A filter for `RecordStore.rows`. A row must match every field that is set."""

    ids: Collection[str] | None = None
    key: str | None = None
    family: str | None = None
    """The key prefix that was passed to `Admit` as `family`."""
    root_id: str | None = None
    parent_id: str | None = None
    roots_only: bool = False
    statuses: Collection[JobStatus] | None = None
    pattern_id: str | None = None
    session_id: str | None = None
    metadata: Mapping[str, str] | None = None
    """Root rows that were admitted with all of these pairs. See `metadata_targets`."""
    media_id: str | None = None
    """Root rows whose tree mentions this media id anywhere. See `references`."""
    created_since: int | None = None
    updated_before: int | None = None
    after: tuple[int, str] | None = None
    """For paging: the `created_at` and id of the last row of the previous page."""
    oldest_first: bool = False
    limit: int | None = None

    def in_order(self, rows: Iterable[Row]) -> list[Row]:
        """Sort matching rows and apply the limit. Pass the rows in the order in which they were added."""
        sign = 1 if self.oldest_first else -1
        return sorted(rows, key=lambda row: (sign * row.created_at, row.id if self.key is None else ""))[: self.limit]


class CallLimiter(Protocol):
    """Enforces concurrency and rate limits on model calls. Limits are keyed by provider or by model."""

    def hold(self, concurrency: Mapping[str, int], rates: Mapping[str, Rate]) -> AbstractAsyncContextManager[object]:
        """Return a context manager that waits for a slot under each limit, and holds the slots until it exits."""


class RecordStore(ABC):
    """The base class for a store of jobs and everything replay needs: entries, calls, questions, events and leases.

    To write a store, implement the abstract methods. The `JobStore` methods are built on them. Every method must raise
    `StoreError` when the storage fails. Check your store with the contract tests in `orchestral_runtime.testing`.
    """

    assets: AssetStore
    transcripts: TranscriptStore
    limiter: CallLimiter | None = None
    """Set this if the store can enforce `Policy`'s concurrency and rate limits across processes."""

    def __init__(self, on_subscriber_error: Callable[[Exception, JobEvent], object] | None = None) -> None:
        self._on_subscriber_error = on_subscriber_error
        self._subscribers: dict[JobCallback, None] = {}

    @abstractmethod
    def apply(self, writes: Sequence[Write], lease: Lease | None, sync: bool) -> Awaitable[list[Any]]:
        """Apply a batch of writes atomically, and return the result of each.

        Cancelling the returned awaitable does not have to stop the batch. After a `StoreError`, the runtime sends the
        same batch again.

        Args:
            writes: The writes to apply, in order.
            lease: If set, write nothing and raise `OwnershipLost` unless this lease is held with this token.
            sync: If true, this batch and all earlier ones must survive a power cut.
        """

    @abstractmethod
    async def rows(self, where: RowFilter) -> list[Row]:
        """Return the matching rows, newest first by default.

        Rows with the same `created_at` are ordered by id or, if `where.key` is set, in the order in which they were
        added.
        """

    @abstractmethod
    async def entries(self, job_id: str) -> list[Entry]:
        """Return a meta's entries, in any order."""

    @abstractmethod
    async def calls(
        self,
        *,
        id: str | None = None,
        account: str | None = None,
        key: str | None = None,
        unsettled: bool = False,
        request_id: str | None = None,
    ) -> list[Call]:
        """Return the calls that match every given argument, in the order in which they were first stored.

        `unsettled` selects the calls that are open or uncertain.
        """

    @abstractmethod
    async def call_totals(
        self, group_by: Sequence[str], since: int, until: int, session_id: str | None = None
    ) -> list[CallTotals]:
        """Return totals for the calls with `since <= started_at < until`, grouped by `group_of`, in any order.

        Calls with the status `reused` are not counted.
        """

    @abstractmethod
    async def latest_calls(self, since: int, limit: int) -> list[Call]:
        """Return the most recent calls that started at or after `since`, newest first."""

    @abstractmethod
    async def deliveries(self, due_by: int, limit: int) -> list[Delivery]:
        """Return the webhook deliveries that are due by `due_by`, earliest first."""

    @abstractmethod
    async def questions(self, root_id: str) -> list[Question]:
        """Return a tree's questions, in the order in which they were first stored."""

    @abstractmethod
    async def events(self, job_id: str, after: int, limit: int) -> list[StoredEvent]:
        """Return up to `limit` of a job's events whose `seq` is greater than `after`, in order."""

    @abstractmethod
    async def joins(self, job_ids: Collection[str]) -> list[Join]:
        """Return the joins that have one of these jobs at either end."""

    @abstractmethod
    async def pulses(self, job_ids: Collection[str]) -> dict[str, Pulse]:
        """Return the `Pulse` of each of these jobs that exists, by id."""

    @abstractmethod
    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        """Acquire a root job's lease and return it, or return `None` if that is not possible.

        A successful claim ends any parking, and increments the count of claims. Without `token`, it succeeds unless a
        live process holds the lease, and the token is incremented. With a `token` from an external engine, it succeeds
        if and only if that token is greater than the stored one, whoever holds the lease.
        """

    @abstractmethod
    async def orphans(self, now: int) -> list[str]:
        """Return the ids of the roots whose lease no live process holds.

        A parked root is included only if it has a `wake_at` that is not after `now`.
        """

    @abstractmethod
    async def next_wake(self) -> int | None:
        """Return the earliest `wake_at` of any parked root, or `None`."""

    @abstractmethod
    async def erase(self, root_ids: Collection[str], context_id: str | None = None) -> bool:
        """Delete whole trees atomically, unless a job outside them continues or pins one. Return whether they were.

        This deletes the trees' rows, leases, entries, events, questions, joins and `references`. It also deletes the
        transcripts and asset contexts that have the id of one of those rows, and the asset context `context_id`.

        Calls are kept as the ledger, but lose their outputs and failures. Only an unsettled call keeps its checkpoint.
        Media that the trees referred to is released (see `released_media`).
        """

    @abstractmethod
    async def released_media(self) -> dict[str, int]:
        """Return the media ids that `erase` left unreferenced, each with when a tree that used it was last active.

        That time is the latest `updated_at` of the tree's rows or `ended_at` of its calls. For media in `context_id`,
        it is the time of the erase.
        """

    @abstractmethod
    async def forget_media(self, asset_ids: Collection[str]) -> None:
        """Remove these ids from `released_media`."""

    @abstractmethod
    async def named_media(self, asset_ids: Collection[str]) -> set[str]:
        """Return those of the ids that a tree's `references` or an asset record still refers to."""

    @abstractmethod
    async def working_since(self) -> int | None:
        """Return the earliest `created_at` of any root whose lease a live process holds, or `None`."""

    @abstractmethod
    def texts(self) -> AsyncIterator[str]:
        """Yield every text that may mention media, including asset records and transcripts, in bounded memory."""

    async def prepare_caps(self, caps: Sequence[Cap]) -> None:  # noqa: B027
        """Sum the ledger for new kinds of cap in advance, so that their first `Intent` does not block other writes.

        This is only an optimization. An `Intent` must be checked correctly without it, so it never raises `StoreError`.
        """

    async def identity(self) -> dict[str, str] | None:
        """Return a value that distinguishes this store from others that share the same media store.

        It is `None` if the store's data is lost when the process exits.
        """
        return {"class": f"{type(self).__module__}.{type(self).__qualname__}"}

    def default_media(self) -> MediaStore | None:
        """Return the media store for a runtime that is not given one, so that bytes last as long as their jobs.

        If this returns `None`, the runtime uses the user's state folder.
        """
        return None

    async def version(self) -> object:
        """Return a value that is cheap to read and changes after any write, or `None` if the store has none.

        This is only an optimization. While the value stays the same, the runtime reads `pulses` less often.
        """
        return None

    def watch(self, changed: Callable[[], None]) -> Callable[[], None]:
        """Call `changed` on the loop soon after another process writes. Return a function that stops watching.

        This is only an optimization, because the runtime also polls `pulses`.
        """
        return lambda: None

    async def aclose(self) -> None:  # noqa: B027
        """Release connections and threads, and stop counting as a live process. The store reopens on its next use."""

    def commit(self, writes: Sequence[Write], lease: Lease | None = None, sync: bool = True) -> Awaitable[list[Any]]:
        """Call `apply`, and then notify this store's subscribers of the rows that were added or changed status."""
        applied = self.apply(writes, lease, sync)
        return self._announce(writes, applied) if self._subscribers else applied

    async def row(self, id: str) -> Row | None:
        """Return the row with this id, or `None`."""
        return next(iter(await self.rows(RowFilter(ids=(id,)))), None)

    async def insert(self, job: Job) -> None:
        check_status(job.status)
        await self.commit([Admit(job_to_row(job), reuse=False, join=False)])

    async def insert_if_absent(self, job: Job) -> Job:
        check_status(job.status)
        row = job_to_row(job)
        (admission,) = await self.commit([Admit(row)])
        return row_to_job(admission.holder or row)

    async def update(self, id: str, patch: Mapping[str, Any]) -> None:
        await self._patch(id, patch, None)

    async def conditional_update(self, id: str, patch: Mapping[str, Any], if_status: JobStatus) -> bool:
        return await self._patch(id, patch, if_status)

    async def get(self, id: str) -> Job | None:
        row = await self.row(id)
        return row_to_job(row) if row else None

    async def find_by_idempotency_key(self, key: str) -> Job | None:
        rows = await self.rows(RowFilter(key=key, statuses=(*LIVE, "done")))
        return next((row_to_job(row) for row in rows if not row.retired), None)

    async def query(self, filter: JobFilter | Mapping[str, Any] | None = None) -> list[Job]:
        wanted = JobFilter.model_validate(filter or {})
        where = RowFilter(
            statuses=wanted.status or None,
            pattern_id=wanted.pattern_id or None,
            session_id=wanted.session_id or None,
            created_since=wanted.since,
        )
        return [row_to_job(row) for row in await self.rows(where)]

    def subscribe(self, callback: JobCallback) -> Callable[[], None]:
        """Call `callback` for each change that this store object makes to a row. Return an unsubscribe function."""
        self._subscribers[callback] = None
        return lambda: self._subscribers.pop(callback, None)

    async def _patch(self, id: str, patch: Mapping[str, Any], if_status: JobStatus | None) -> bool:
        fields = {to_snake(name): value for name, value in patch.items()}
        while True:
            old = await self.row(id)
            if old is None:
                raise job_not_found(id)
            if if_status is not None and old.status != if_status:
                return False
            if fields.get("id", id) != id:
                raise InputError(f"the id of job {id} cannot change. Insert a new row.", code="JOB_STORE_ID_IMMUTABLE")
            job = Job.model_validate({**dict(row_to_job(old)), "updated_at": now_ms(), **fields})
            verdict = next_job_state(old.status, job.status)
            if verdict.event is None:
                details = {"jobId": id, "from": old.status, "to": job.status}
                raise OrchestralError(f"{verdict.reason}.", code=verdict.code, details=details)
            new = job_to_row(job)._replace(
                root_id=old.root_id, parent_id=old.parent_id, spec_json=old.spec_json, retired=old.retired
            )
            if (await self.commit([Replace(old, new)]))[0]:
                self._notify(verdict.event, new)
                return True

    async def _announce(self, writes: Sequence[Write], applied: Awaitable[list[Any]]) -> list[Any]:
        results = await applied
        for write, result in zip(writes, results, strict=True):
            if isinstance(write, Admit) and isinstance(result, Admission) and not (result.holder or result.refused):
                self._notify("job:submitted", write.row)
            elif isinstance(write, Move) and result is not None:
                with suppress(OrchestralError):  # the batch is written, so this must not make it look failed
                    if row := await self.row(write.job_id):
                        ended = write.status in JOB_TERMINAL_STATUSES
                        then = row if ended else row_before_its_end(row, write.status, write.at)
                        self._notify(ENTRY_EVENTS[write.status], then)
        return results

    def _notify(self, type: str, row: Row) -> None:
        for callback in list(self._subscribers):
            event = JobEvent(type=type, job=row_to_job(row))
            try:
                callback(event)
            except Exception as error:
                if self._on_subscriber_error is not None:
                    with suppress(Exception):
                        self._on_subscriber_error(error, event)


def job_not_found(id: str) -> OrchestralError:
    """Build the error for an unknown job id."""
    message = f"there is no job {id[:128]!r} in this store. Check the id, and that the job was not pruned."
    return OrchestralError(message, code="JOB_NOT_FOUND", details={"jobId": id[:128]})


def duplicate_id(id: str) -> OrchestralError:
    """Build the error for a row whose id is already taken."""
    return OrchestralError(f"job {id} already exists. Give each job its own id.", code="JOB_STORE_DUPLICATE_ID")


def ownership_lost(lease: Lease) -> OwnershipLost:
    """Build the error for a batch whose lease is no longer held."""
    return OwnershipLost(f"job {lease.job_id} now has another owner, which will continue it.")
