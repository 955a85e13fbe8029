"""The contract of a store that can replay jobs, and the `JobStore` methods that follow from it."""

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


@dataclass(frozen=True, kw_only=True, slots=True)
class RowFilter:
    """Rows that match every field that is set."""

    ids: Collection[str] | None = None
    key: str | None = None
    family: str | None = None
    """The start of the key, as it was given to `Admit`."""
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
    """The `created_at` and id of the last row of the page before."""
    oldest_first: bool = False
    limit: int | None = None

    def in_order(self, rows: Iterable[Row]) -> list[Row]:
        """Sort matching rows, given in the order added, and apply the limit."""
        sign = 1 if self.oldest_first else -1
        return sorted(rows, key=lambda row: (sign * row.created_at, row.id if self.key is None else ""))[: self.limit]


class CallLimiter(Protocol):
    """Holds calls back. Names are providers or models."""

    def hold(self, concurrency: Mapping[str, int], rates: Mapping[str, Rate]) -> AbstractAsyncContextManager[object]:
        """Wait for a slot under each limit, and keep the slots inside the block."""


class RecordStore(ABC):
    """Rows, with all that replay needs: entries, calls, questions, events and leases.

    A subclass writes the abstract methods and gets the `JobStore` methods from them. Any method raises `StoreError`
    when the storage fails. `orchestral_runtime.testing` has the contract as tests.
    """

    assets: AssetStore
    transcripts: TranscriptStore
    limiter: CallLimiter | None = None
    """Set by a store that holds `Policy`'s concurrency and rate limits across processes."""

    def __init__(self, on_subscriber_error: Callable[[Exception, JobEvent], object] | None = None) -> None:
        self._on_subscriber_error = on_subscriber_error
        self._subscribers: dict[JobCallback, None] = {}

    @abstractmethod
    def apply(self, writes: Sequence[Write], lease: Lease | None, sync: bool) -> Awaitable[list[Any]]:
        """Apply a batch atomically, and give each write's result. Cancelling the wait need not stop it.

        With `lease`, raise `OwnershipLost` and write nothing unless that lease is held under that token. With `sync`,
        the batch and all before it must survive a power cut. After a `StoreError` the same batch is sent again.
        """

    @abstractmethod
    async def rows(self, where: RowFilter) -> list[Row]:
        """Matching rows, newest first by default. Equally old ones come by id, or with `where.key` as added."""

    @abstractmethod
    async def entries(self, job_id: str) -> list[Entry]:
        """A meta's entries, in any order."""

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
        """Calls that match every argument given, in the order first stored. `unsettled` is open or uncertain."""

    @abstractmethod
    async def call_totals(
        self, group_by: Sequence[str], since: int, until: int, session_id: str | None = None
    ) -> list[CallTotals]:
        """The calls with `since <= started_at < until`, less `reused` ones, summed by `group_of`, in any order."""

    @abstractmethod
    async def latest_calls(self, since: int, limit: int) -> list[Call]:
        """The last calls that started at or after `since`, newest first."""

    @abstractmethod
    async def deliveries(self, due_by: int, limit: int) -> list[Delivery]:
        """The deliveries that are due by then, earliest first."""

    @abstractmethod
    async def questions(self, root_id: str) -> list[Question]:
        """A tree's questions, in the order first stored."""

    @abstractmethod
    async def events(self, job_id: str, after: int, limit: int) -> list[StoredEvent]:
        """A job's next events after that `seq`."""

    @abstractmethod
    async def joins(self, job_ids: Collection[str]) -> list[Join]:
        """The joins that have one of these jobs at either end."""

    @abstractmethod
    async def pulses(self, job_ids: Collection[str]) -> dict[str, Pulse]:
        """The pulse of each job that exists."""

    @abstractmethod
    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        """Take a root's lease, end any parking and count the claim; or give `None`.

        Without `token` it succeeds unless a live process holds the lease, and the token goes up by one. With a token
        from outside it succeeds, whoever holds the lease, exactly if that is above the stored one.
        """

    @abstractmethod
    async def orphans(self, now: int) -> list[str]:
        """The roots whose lease no live process holds, less those parked with no `wake_at` or one after `now`."""

    @abstractmethod
    async def next_wake(self) -> int | None:
        """The earliest `wake_at` of a parked root."""

    @abstractmethod
    async def erase(self, root_ids: Collection[str], context_id: str | None = None) -> bool:
        """Delete whole trees atomically, unless a job outside them continues or pins one. Returns whether it did.

        Rows, leases, entries, events, questions, joins and `references` go, with the transcripts and asset contexts
        that have the id of one of those rows, and the asset context `context_id`. Calls stay, as the ledger, without
        their outputs and failures; only an unsettled one keeps its checkpoint. The media that was named is released.
        """

    @abstractmethod
    async def released_media(self) -> dict[str, int]:
        """The media ids that `erase` left unnamed, each with the last time that a tree which named it was active.

        That is the latest `updated_at` of its rows or `ended_at` of its calls; for `context_id`, the time of erasing.
        """

    @abstractmethod
    async def forget_media(self, asset_ids: Collection[str]) -> None:
        """Take these ids out of `released_media`."""

    @abstractmethod
    async def named_media(self, asset_ids: Collection[str]) -> set[str]:
        """Those of the ids that a tree's `references` or an asset record name."""

    @abstractmethod
    async def working_since(self) -> int | None:
        """The earliest `created_at` of a root whose lease a live process holds."""

    @abstractmethod
    def texts(self) -> AsyncIterator[str]:
        """Every stored text that may name media, asset records and transcripts included, in bounded memory."""

    async def prepare_caps(self, caps: Sequence[Cap]) -> None:  # noqa: B027
        """Add up the ledger for caps of a new kind, so that their first `Intent` does not hold up other writes.

        This only saves time. An `Intent` must be checked correctly without it, so it never raises `StoreError`.
        """

    async def identity(self) -> dict[str, str] | None:
        """What tells this store's data from another's on the same media; `None` if it dies with the process."""
        return {"class": f"{type(self).__module__}.{type(self).__qualname__}"}

    def default_media(self) -> MediaStore | None:
        """Where a runtime that is given no media store keeps bytes, so that they last as long as their rows.

        With `None`, it uses the user's state folder.
        """
        return None

    async def version(self) -> object:
        """A value that is cheap to read and differs after any write, or `None` if the store has no such thing.

        It only saves time: while it stays the same, the runtime reads the `pulses` of many jobs less often.
        """
        return None

    def watch(self, changed: Callable[[], None]) -> Callable[[], None]:
        """Call `changed`, on the loop, soon after another process writes; return a function that stops this.

        It only saves time: the runtime also polls `pulses`.
        """
        return lambda: None

    async def aclose(self) -> None:  # noqa: B027
        """Free connections and threads, and stop counting as a live process. The store opens again on its next use."""

    def commit(self, writes: Sequence[Write], lease: Lease | None = None, sync: bool = True) -> Awaitable[list[Any]]:
        """`apply`, and notify this store's subscribers of the rows that were added or moved."""
        applied = self.apply(writes, lease, sync)
        return self._announce(writes, applied) if self._subscribers else applied

    async def row(self, id: str) -> Row | None:
        """One row."""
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
        """Be notified of each change that this store object makes to a row. Returns a function that unsubscribes."""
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
    """The error for an unknown job id."""
    message = f"there is no job {id[:128]!r} in this store. Check the id, and that the job was not pruned."
    return OrchestralError(message, code="JOB_NOT_FOUND", details={"jobId": id[:128]})


def duplicate_id(id: str) -> OrchestralError:
    """The error for a row whose id is taken."""
    return OrchestralError(f"job {id} exists already. Give each job its own id.", code="JOB_STORE_DUPLICATE_ID")


def ownership_lost(lease: Lease) -> OwnershipLost:
    """The error for a batch whose lease is no longer held."""
    return OwnershipLost(f"job {lease.job_id} has another owner now, which continues it.")
