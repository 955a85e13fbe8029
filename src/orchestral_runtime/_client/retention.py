"""Listing jobs, and deleting them together with the media that nothing else uses."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestral_core import CallOutcomeUnknown, InputError, Job, JobStatus, OrchestralError, WireModel
from orchestral_core._internal import check_status, kind_of_id
from orchestral_core.record import LIVE, RecordStore, Row, RowFilter

from .._base.failures import Failure, failed_on_doubt
from .._base.requests import family_of, read_job_spec, read_spec
from .._base.session_memory import memory_id
from .._worker.lineage import later_jobs
from .._worker.worker import Worker
from .cancel import cancel
from .latest import LatestJobs
from .ledger import uncertain_calls
from .media_cleanup import MediaCleaner
from .queries import describe

MAX_PAGE = 1000
_UNWIND_SECONDS = 5.0
_TREES_PER_TRANSACTION = 200
_MAX_ROUNDS = 10
_LAST_ID = "\U0010ffff"


class JobPage(WireModel):
    """A page of root jobs, newest first.

    To fetch the next page, pass `next_cursor` as `cursor`. It is `None` on the last page.
    """

    jobs: list[Job]
    next_cursor: str | None = None


class Removed(WireModel):
    """How many root jobs and media files were deleted."""

    jobs: int
    media: int
    media_deferred: int = 0
    """The number of files that were kept for now, because a running job, an upload or another store may need them."""


async def list_jobs(
    worker: Worker,
    session_id: str | None,
    statuses: Collection[JobStatus],
    pattern_id: str | None,
    limit: int,
    cursor: str | None,
    metadata: Mapping[str, str] | None,
    *,
    latest: bool,
) -> JobPage:
    if not 1 <= limit <= MAX_PAGE:
        raise InputError(f"limit must be from 1 to {MAX_PAGE}.")
    for status in statuses:
        check_status(status)
    created, _, id = (cursor or "").partition("_")
    if cursor and not (created.isascii() and created.isdigit() and len(created) < 19):
        raise InputError("this cursor did not come from list_jobs. Pass a page's next_cursor.")
    after = (int(created), id) if cursor else None
    where = RowFilter(
        roots_only=True,
        session_id=session_id,
        statuses=statuses or None,
        pattern_id=pattern_id,
        metadata=read_job_spec({"pattern_id": "", "metadata": metadata}).metadata,
        after=after,
        limit=limit + 1,
    )
    rows = await (_latest_rows(worker, where, limit + 1) if latest else worker.store.rows(where))
    last = rows[limit - 1] if len(rows) > limit else None
    return JobPage(
        jobs=[await describe(worker, row) for row in rows[:limit]], next_cursor=last and f"{last.created_at}_{last.id}"
    )


async def _latest_rows(worker: Worker, where: RowFilter, count: int) -> list[Row]:
    """Return at least `count` matching rows that no later job continues, or all of them if there are fewer."""
    kept: list[Row] = []
    latest = LatestJobs(worker.config)
    while len(kept) < count and (rows := await worker.store.rows(where)):
        kept += [row for row in rows if (await latest.of(row)).id == row.id]
        where = replace(where, after=(rows[-1].created_at, rows[-1].id))
    return kept


async def delete_session(worker: Worker, cleaner: MediaCleaner, session_id: str) -> Removed:
    if not session_id:
        raise InputError("session_id is empty. Pass the id of the session to delete.")
    store, erased = worker.store, 0
    for _ in range(_MAX_ROUNDS):  # a job that is resumed meanwhile is deleted, with its resume, in the next round
        rows = [row async for row in _roots(store, session_id=session_id)]
        await _stop(worker, rows)
        chains: dict[str, list[str]] = {}
        for row in rows:
            chains.setdefault(read_spec(worker.config, row)[1].account or row.id, []).append(row.id)
        erased += (count := await _erase(store, chains))
        if count == len(rows):
            await store.transcripts.clear(memory_id(session_id))
            await store.erase([], session_id)
            deleted, deferred = await cleaner.clean()
            return Removed(jobs=erased, media=deleted, media_deferred=deferred)
    message = "the session's jobs kept being resumed during the deletion. Stop its client, then delete it again."
    raise InputError(message, code="JOB_STILL_RUNNING")


async def _stop(worker: Worker, rows: Collection[Row]) -> None:
    for row in rows:
        try:
            if row.status in LIVE:
                await cancel(worker, row, "its session was deleted")
        except OrchestralError as error:
            if error.code != "JOB_ALREADY_TERMINAL":
                raise
    owned = [row.id for row in rows]
    with suppress(TimeoutError):  # let owners cancel their remote jobs; one that is slower loses its lease
        async with asyncio.timeout(_UNWIND_SECONDS):
            while owned := [id for id, pulse in (await worker.store.pulses(owned)).items() if pulse.owned]:
                await asyncio.sleep(0.05)


async def prune(worker: Worker, cleaner: MediaCleaner, seconds: float, *, unnamed_media: bool) -> Removed:
    if not seconds >= 0:
        raise InputError("older_than must be at least 0 seconds.")
    cutoff = max(time.time() - seconds, 0)
    erased = await _erase(worker.store, await _expired_chains(worker, int(cutoff * 1000)))
    deleted, deferred = await cleaner.clean(cutoff if unnamed_media else None)
    return Removed(jobs=erased, media=deleted, media_deferred=deferred)


async def _expired_chains(worker: Worker, cutoff_ms: int) -> dict[str, list[str]]:
    """Return the job ids of each old chain, by account. A chain is a job with its resumes and resubmits.

    Only the jobs created by the cutoff are read. If a newer job resumes one of them or continues its conversation, the
    store refuses to erase it. The store does not know of resubmits, so those are looked up here.
    """
    store = worker.store
    chains: dict[str, list[str]] = {}
    accounts, conversations, needed, unfinished, checked = {}, {}, set(), set(), set()
    async for row in _roots(store, after=(cutoff_ms + 1, _LAST_ID)):
        spec, resume = read_spec(worker.config, row)
        account = accounts[row.id] = resume.account or row.id
        if account not in chains and row.status != "done":  # the newest comes first
            unfinished.add(account)
            if failed_on_doubt(row) and await _has_uncertain_tool(store, row):
                needed.add(row.id)
        chains.setdefault(account, []).append(row.id)
        conversations[row.id] = spec.resume_from_run_id
        if row.status in LIVE or row.updated_at > cutoff_ms:
            needed.add(row.id)
        elif row.status != "done" and account not in checked:
            checked.add(account)
            later = await later_jobs(worker.config, row, family_of(kind_of_id(row.pattern_id), spec, row.key))
            following = (each for jobs in later.values() for each in jobs)
            if any(links.account == account and other.created_at > cutoff_ms for other, links in following):
                needed.add(row.id)
    # Without its job, an unsettled call could not be resumed, and would not stop a resubmit from paying again.
    needed.update(
        call.root_job_id for call in await uncertain_calls(worker) if accounts.get(call.root_job_id) in unfinished
    )
    needed.update(id for id, pulse in (await store.pulses(accounts.keys() - needed)).items() if pulse.owned)
    kept = {accounts[id] for id in needed if id in accounts}
    # A conversation's first job holds its transcript and its handles.
    kept |= {accounts[first] for id, first in conversations.items() if first in accounts and accounts[id] in kept}
    return {account: ids for account, ids in chains.items() if account not in kept}


async def _has_uncertain_tool(store: RecordStore, root: Row) -> bool:
    """An agent's tool has no line in the ledger, so only its job records the doubt."""
    rows = await store.rows(RowFilter(root_id=root.id))
    errors = [Failure.from_json(row.error_json).error for row in rows if row.error_json]
    return any(error.code == CallOutcomeUnknown.code and "callId" not in (error.details or {}) for error in errors)


async def _roots(store: RecordStore, after: tuple[int, str] | None = None, **where: Any) -> AsyncIterator[Row]:
    while rows := await store.rows(RowFilter(roots_only=True, after=after, limit=MAX_PAGE, **where)):
        for row in rows:
            yield row
        after = (rows[-1].created_at, rows[-1].id)


async def _erase(store: RecordStore, chains: Mapping[str, list[str]]) -> int:
    """Erase each chain as a whole, unless the store knows that another job needs it. Return the number of jobs."""

    async def erase(batch: list[list[str]]) -> int:
        ids = [id for chain in batch for id in chain]
        if await store.erase(ids):
            return len(ids)
        middle = len(batch) // 2
        return await erase(batch[:middle]) + await erase(batch[middle:]) if middle else 0

    # Ids grow with time, so a conversation's later messages come before its first, which they continue.
    ordered = [chains[account] for account in sorted(chains, reverse=True)]
    starts = range(0, len(ordered), _TREES_PER_TRANSACTION)
    return sum([await erase(ordered[start : start + _TREES_PER_TRANSACTION]) for start in starts])
