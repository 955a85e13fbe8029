"""Ending jobs from outside. The rows are written first, and their owner then stops the work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestral_core import JobStatus, OrchestralError, OwnershipLost
from orchestral_core._internal import dump_json, load_json, now_ms
from orchestral_core.record import LIVE, Lease, Move, Poke, Release, Row, RowFilter, Write

from .._base.rows_only import RowsOnlyStore
from .._replay.child import INDEPENDENT
from .._worker.worker import wake

if TYPE_CHECKING:
    from .._base.config import Services


async def cancel(services: Services, row: Row, reason: str | None) -> None:
    if row.status not in LIVE:
        message = f"job {row.id} is {row.status} already, so there is nothing to cancel."
        raise OrchestralError(message, code="JOB_ALREADY_TERMINAL")
    store, ended, roots = services.store, {row.id}, {row.root_id}
    notes = None if reason is None else {"cancelReason": services.redactor.text(reason)}
    doomed = [row, *await _unwanted_below(services, row)]
    # No step can be added under an ended job, so a second look finds all that the first one missed.
    while doomed:
        await end_rows(services, doomed, "cancelled", notes)
        ended.update(each.id for each in doomed)
        doomed = [each for each in await _unwanted_below(services, row) if each.id not in ended]
    shared = await store.rows(RowFilter(ids={join.job_id for join in await store.joins(ended)}, statuses=LIVE))
    if left_over := await _unwaited(services, shared):
        await end_rows(services, left_over, "cancelled", notes)
        roots.update(each.root_id for each in left_over)
    for root_id in roots:
        await wake(services, root_id)


async def _unwanted_below(services: Services, top: Row) -> list[Row]:
    """The unfinished jobs below one, less independent agents and calls that another job waits for."""
    children = defaultdict(list)
    for row in await services.store.rows(RowFilter(root_id=top.root_id)):
        if row.spec_json != INDEPENDENT:
            children[row.parent_id].append(row)
    below = list(children[top.id])
    for row in below:
        below += children[row.id]
    live = [row for row in below if row.status in LIVE]
    awaited = await _awaited(services, live, ignoring={top.id, *(row.id for row in below)})
    return [row for row in live if row.id not in awaited]


async def _awaited(services: Services, rows: Sequence[Row], ignoring: set[str]) -> set[str]:
    joins = [join for join in await services.store.joins([row.id for row in rows]) if join.waiter_id not in ignoring]
    waiters = await services.store.rows(RowFilter(ids={join.waiter_id for join in joins}, statuses=LIVE))
    live = {waiter.id for waiter in waiters}
    return {join.job_id for join in joins if join.waiter_id in live}


async def _unwaited(services: Services, shared: Sequence[Row]) -> list[Row]:
    """Of some shared calls, those whose starter was cancelled too and that no other job waits for."""
    parents = RowFilter(ids={row.parent_id for row in shared if row.parent_id}, statuses=["cancelled"])
    cancelled = {parent.id for parent in await services.store.rows(parents)}
    awaited = await _awaited(services, shared, ignoring=set())
    return [row for row in shared if row.parent_id in cancelled and row.id not in awaited]


async def end_rows(
    services: Services,
    rows: Sequence[Row],
    status: JobStatus,
    notes: dict[str, str] | None = None,
    lease: Lease | None = None,
) -> None:
    now = now_ms()
    writes: list[Write] = [
        Move(row.id, status, now, notes_json=(notes and dump_json(load_json(row.notes_json or "{}") | notes)) or None)
        for row in rows
    ]
    writes += [Release(lease.job_id)] if lease else [Poke(root_id) for root_id in {row.root_id for row in rows}]
    results = await services.store.commit(writes, lease)
    services.watcher.written(writes, results, {row.id: row for row in rows}.get)


async def abandon_orphans(services: Services) -> list[Row]:
    """Mark as stale every job that is neither owned nor parked."""
    store, stale = services.store, []
    if isinstance(store, RowsOnlyStore):
        await store.disown_foreign_jobs()
    for root_id, pulse in (await store.pulses(await store.orphans(now_ms()))).items():
        if not pulse.parked and (lease := await store.claim(root_id)):
            rows = await store.rows(RowFilter(root_id=root_id, statuses=LIVE))
            try:
                await end_rows(services, rows, "stale", lease=lease)
            except OwnershipLost:
                continue
            stale += [row.id for row in rows]
    return await store.rows(RowFilter(ids=stale, statuses=["stale"]))
