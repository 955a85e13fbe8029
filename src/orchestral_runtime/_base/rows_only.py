"""Adapts a plain `JobStore`, which stores only rows, by keeping the rest of the record in memory."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Collection, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from orchestral_core import Job, JobFilter, JobStore, OrchestralError, StoreError
from orchestral_core._internal import job_to_row, now_ms, row_to_job
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import (
    LIVE,
    Admission,
    Admit,
    Intent,
    Lease,
    Move,
    Poke,
    Pulse,
    RecordStore,
    Release,
    Row,
    RowFilter,
    Write,
)

T = TypeVar("T")

_wrappers: WeakValueDictionary[int, RowsOnlyStore] = WeakValueDictionary()


def as_record_store(store: JobStore) -> RecordStore:
    """Wrap a plain store. Runtimes that share one also share its wrapper, so each knows which jobs the other owns."""
    return store if isinstance(store, RecordStore) else _wrappers.setdefault(id(store), RowsOnlyStore(store))


class RowsOnlyStore(InMemoryJobStore):
    """Writes each row through to the host's store, which is the authority on keys and statuses.

    A row that another process made is assumed to have a live owner, because there is no way to check.
    """

    def __init__(self, host: JobStore) -> None:
        super().__init__(max_bytes=math.inf)  # these jobs cannot be pruned
        self._host = host
        self._foreign: set[str] = set()
        self._half_applied: dict[int, tuple[Sequence[Write], list[Any]]] = {}
        self._turn = asyncio.Lock()

    async def apply(self, writes: Sequence[Write], lease: Lease | None, sync: bool) -> list[Any]:
        async with self._turn:
            # The host has no transactions, so a batch that is sent again continues from the write that failed.
            _, results = self._half_applied.pop(id(writes), (writes, []))
            await super().apply([], lease, sync)
            try:
                for write in writes[len(results) :]:
                    results.append(await self._write(write))
            except StoreError:
                if lease is not None:
                    self._half_applied[id(writes)] = (writes, results)
                raise
            return results

    async def _local(self, write: Write) -> Any:
        return (await super().apply([write], None, False))[0]

    async def _write(self, write: Write) -> Any:
        if isinstance(write, Admit):
            return await self._admit(write)
        if isinstance(write, Intent):
            await self._refresh(write.call.root_id)
            await self._refresh(write.call.job_id)
        while isinstance(write, Move) and (row := await super().row(write.job_id)) and row.status in LIVE:
            job = row_to_job(write.applied_to(row))
            fields = ("status", "updated_at", "output", "error", "alternatives", "cancel_reason")
            patch = {name: getattr(job, name) for name in fields if getattr(job, name) is not None}
            if await _guarded(self._host.conditional_update(row.id, patch, row.status)):
                break
            if not await self._refresh(row.id):
                raise StoreError(f"the job store refused to update job {row.id}, which is {row.status}.")
        return await self._local(write)

    async def _admit(self, write: Admit) -> Any:
        row, write = write.row, write._replace(continues=None)  # nothing is erased here
        parent = await self._refresh_and_get(row.parent_id) if row.parent_id else None
        if row.parent_id and (parent is None or parent.status not in LIVE):
            return await self._local(write)
        held = await _guarded(self._host.insert_if_absent(_with_stored_key(row)))
        if held.id != row.id:
            await self._take_in(held)
            holder = await super().row(held.id)
            if holder and not holder.retired and (write.reuse if holder.status == "done" else write.join):
                return Admission(holder=holder)
            row = row._replace(created_at=max(row.created_at, held.created_at + 1))  # so that it is the newest
            await _guarded(self._host.insert(_with_stored_key(row)))
        return await self._local(write._replace(row=row, reuse=False, join=False))

    async def _take_in(self, job: Job) -> bool:
        """Update the local copy of a row, and return whether its status changed."""
        known, theirs = await super().row(job.id), job_to_row(job)
        if known is None:
            self._foreign.add(job.id)
            await self._local(Admit(theirs, reuse=False, join=False, claim=True))
        elif known.status in LIVE and known.status != job.status and job.status != "queued":
            await self._local(
                Move(job.id, job.status, job.updated_at, theirs.output_json, theirs.error_json, theirs.notes_json)
            )
            if job.status in ("cancelled", "stale"):
                await self._cancel_below(known)
            await self._local(Poke(known.root_id))
        else:
            return False
        return True

    async def _cancel_below(self, top: Row) -> None:
        """Cancel a row's descendants. The process that cancelled it cannot see which rows are its steps."""
        for child in await super().rows(RowFilter(parent_id=top.id, statuses=LIVE)):
            await self._write(Move(child.id, "cancelled", now_ms()))
            await self._cancel_below(child)

    async def _refresh(self, id: str) -> bool:
        job = await _guarded(self._host.get(id))
        return job is not None and await self._take_in(job)

    async def _refresh_and_get(self, id: str) -> Row | None:
        known = await super().row(id)
        if known is None or known.status in LIVE:
            await self._refresh(id)
        return await super().row(id)

    async def row(self, id: str) -> Row | None:
        async with self._turn:
            return await self._refresh_and_get(id)

    async def pulses(self, job_ids: Collection[str]) -> dict[str, Pulse]:
        for id in job_ids:
            await self.row(id)
        return await super().pulses(job_ids)

    async def rows(self, where: RowFilter) -> list[Row]:
        if where.key is not None:
            async with self._turn:
                if held := await _guarded(self._host.find_by_idempotency_key(where.key)):
                    await self._take_in(held)
        elif where.roots_only and not where.oldest_first:
            await self._take_in_all(JobFilter(session_id=where.session_id, pattern_id=where.pattern_id))
        return await super().rows(where)

    async def _take_in_all(self, wanted: JobFilter) -> None:
        async with self._turn:
            for job in await _guarded(self._host.query(wanted)):
                await self._take_in(job)

    async def disown_foreign_jobs(self) -> None:
        """Release the jobs of other processes, trusting the host that none of them is still running."""
        await self._take_in_all(JobFilter(status=list(LIVE)))
        while self._foreign:
            await self._local(Release(self._foreign.pop()))

    def default_media(self) -> None:
        return None

    async def identity(self) -> dict[str, str]:
        return {"class": f"{type(self._host).__module__}.{type(self._host).__qualname__}"}

    async def erase(self, root_ids: Collection[str], context_id: str | None = None) -> bool:
        message = "a JobStore has no way to delete rows. Delete them in your own store, or use SqliteJobStore."
        raise OrchestralError(message, code="STORE_KEEPS_ROWS_ONLY")


def _with_stored_key(row: Row) -> Job:
    """Return the row as a `Job` whose key includes the session, so the host's store keeps sessions apart."""
    return row_to_job(row).model_copy(update={"idempotency_key": row.key})


async def _guarded(operation: Awaitable[T]) -> T:
    try:
        return await operation
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(f"the job store raised {type(error).__name__}: {error}") from error
