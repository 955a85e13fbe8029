"""Listing jobs, and deleting them with the media that nothing else names."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from typing import Any

from orchestral_core import JOB_TERMINAL_STATUSES, InputError, Job, JobStatus, OrchestralError, WireModel
from orchestral_core._internal import check_status
from orchestral_core.media import MEDIA_ID
from orchestral_core.record import LIVE, Row, RowFilter

from .._base.requests import read_spec
from .._worker.worker import Worker
from .cancel import cancel
from .queries import describe

MAX_PAGE = 1000
_UNWIND_SECONDS = 5.0


class JobPage(WireModel):
    """Root jobs, newest first. Pass `next_cursor` as `cursor` for the next page; it is `None` on the last."""

    jobs: list[Job]
    next_cursor: str | None = None


class Removed(WireModel):
    """How many root jobs and media files were deleted."""

    jobs: int
    media: int


async def list_jobs(
    worker: Worker,
    session_id: str | None,
    statuses: Collection[JobStatus],
    pattern_id: str | None,
    limit: int,
    cursor: str | None,
) -> JobPage:
    if not 1 <= limit <= MAX_PAGE:
        raise InputError(f"a page holds 1 to {MAX_PAGE} jobs.")
    for status in statuses:
        check_status(status)
    created, _, id = (cursor or "").partition("_")
    if cursor and not (created.isascii() and created.isdigit() and len(created) < 19):
        raise InputError("the cursor is not one that list_jobs gave. Pass a page's next_cursor.")
    after = (int(created), id) if cursor else None
    where = RowFilter(
        roots_only=True,
        session_id=session_id,
        statuses=statuses or None,
        pattern_id=pattern_id,
        after=after,
        limit=limit + 1,
    )
    rows = await worker.store.rows(where)
    last = rows[limit - 1] if len(rows) > limit else None
    return JobPage(
        jobs=[await describe(worker, row) for row in rows[:limit]], next_cursor=last and f"{last.created_at}_{last.id}"
    )


async def delete_session(worker: Worker, session_id: str) -> Removed:
    if not session_id:
        raise InputError("name the session to delete.")
    store = worker.store
    for row in await store.rows(RowFilter(roots_only=True, session_id=session_id, statuses=LIVE)):
        try:
            await cancel(worker, row, "its session was deleted")
        except OrchestralError as error:
            if error.code != "JOB_ALREADY_TERMINAL":
                raise
    ids = await _root_ids(worker, session_id=session_id)
    with suppress(TimeoutError):  # let owners cancel their remote jobs; one that is slower loses its lease
        async with asyncio.timeout(_UNWIND_SECONDS):
            while any(pulse.owned for pulse in (await store.pulses(ids)).values()):
                await asyncio.sleep(0.05)
    named = await _named_media(worker)
    await store.assets.clear(session_id)
    return await _erase(worker, ids, named, time.time())


async def prune(worker: Worker, seconds: float, *, unnamed_media: bool) -> Removed:
    if not seconds >= 0:
        raise InputError("older_than must be 0 seconds or more.")
    store, cutoff = worker.store, time.time() - seconds
    ids = await _root_ids(worker, statuses=JOB_TERMINAL_STATUSES, updated_before=int(cutoff * 1000) + 1)
    # The earlier jobs of a resumed one hold its ledger and its record, so they stay for as long as it does.
    old, accounts, in_use = set(ids), {}, set()
    async for row in _roots(worker):
        spec, resume = read_spec(worker.config, row)
        accounts[row.id] = resume.account or row.id
        if spec.resume_from_run_id and row.id not in old:
            in_use.add(spec.resume_from_run_id)  # a conversation's first job holds its transcript and its handles
    in_use |= {account for id, account in accounts.items() if id not in old}
    pulses = await store.pulses(ids)
    ids = [id for id in ids if accounts.get(id) not in in_use and id in pulses and not pulses[id].owned]
    return await _erase(worker, ids, None if unnamed_media else await _named_media(worker), cutoff)


async def _roots(worker: Worker, **where: Any) -> AsyncIterator[Row]:
    after = None
    while rows := await worker.store.rows(RowFilter(roots_only=True, after=after, limit=MAX_PAGE, **where)):
        for row in rows:
            yield row
        after = (rows[-1].created_at, rows[-1].id)


async def _root_ids(worker: Worker, **where: Any) -> list[str]:
    return [row.id async for row in _roots(worker, **where)]


async def _named_media(worker: Worker) -> set[str]:
    return {id async for text in worker.store.texts() for id in MEDIA_ID.findall(text)}


async def _erase(worker: Worker, ids: Sequence[str], candidates: set[str] | None, put_before: float) -> Removed:
    """Media goes only if it was named before: the media store may be shared, or hold uploads that await their job."""
    for start in range(0, len(ids), MAX_PAGE):
        await worker.store.erase(ids[start : start + MAX_PAGE])
    named = await _named_media(worker)
    stored = worker.config.media.ids(put_before=put_before)
    unnamed = [id async for id in stored if id not in named and (candidates is None or id in candidates)]
    for id in unnamed:
        await worker.config.media.delete(id)
    return Removed(jobs=len(ids), media=len(unnamed))
