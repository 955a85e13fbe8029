"""Cancelling jobs from any process. The rows are written first, and their owner then stops the work."""

from collections import defaultdict
from collections.abc import Sequence

from orchestral_core import OrchestralError, OwnershipLost
from orchestral_core._internal import now_ms
from orchestral_core.record import LIVE, Row, RowFilter

from .._base.rows_only import RowsOnlyStore
from .._replay.child import INDEPENDENT
from .._worker.worker import Worker


async def cancel(worker: Worker, row: Row, reason: str | None) -> None:
    if row.status not in LIVE:
        message = f"job {row.id} is already {row.status}, so there is nothing to cancel."
        raise OrchestralError(message, code="JOB_ALREADY_TERMINAL")
    store, ended, roots = worker.store, {row.id}, {row.root_id}
    notes = None if reason is None else {"cancelReason": worker.config.redactor.text(reason)}
    unwanted = [row, *await _unwanted_below(worker, row)]
    # No step can be added under an ended job, so a second look finds all that the first one missed.
    while unwanted:
        await worker.recorder.jobs_ended(unwanted, "cancelled", notes)
        ended.update(each.id for each in unwanted)
        unwanted = [each for each in await _unwanted_below(worker, row) if each.id not in ended]
    shared = await store.rows(RowFilter(ids={join.job_id for join in await store.joins(ended)}, statuses=LIVE))
    if left_over := await _unwaited(worker, shared):
        await worker.recorder.jobs_ended(left_over, "cancelled", notes)
        roots.update(each.root_id for each in left_over)
    for root_id in roots:
        await worker.wake(root_id)


async def _unwanted_below(worker: Worker, top: Row) -> list[Row]:
    """Return the unfinished descendants of a job, except independent agents and calls that another job awaits."""
    children = defaultdict(list)
    for row in await worker.store.rows(RowFilter(root_id=top.root_id)):
        if row.spec_json != INDEPENDENT:
            children[row.parent_id].append(row)
    below = list(children[top.id])
    for row in below:
        below += children[row.id]
    live = [row for row in below if row.status in LIVE]
    awaited = await _awaited(worker, live, ignoring={top.id, *(row.id for row in below)})
    return [row for row in live if row.id not in awaited]


async def _awaited(worker: Worker, rows: Sequence[Row], ignoring: set[str]) -> set[str]:
    joins = [join for join in await worker.store.joins([row.id for row in rows]) if join.waiter_id not in ignoring]
    waiters = await worker.store.rows(RowFilter(ids={join.waiter_id for join in joins}, statuses=LIVE))
    live = {waiter.id for waiter in waiters}
    return {join.job_id for join in joins if join.waiter_id in live}


async def _unwaited(worker: Worker, shared: Sequence[Row]) -> list[Row]:
    """Return the shared calls whose parent was cancelled too, and that no other job is waiting for."""
    parents = RowFilter(ids={row.parent_id for row in shared if row.parent_id}, statuses=["cancelled"])
    cancelled = {parent.id for parent in await worker.store.rows(parents)}
    awaited = await _awaited(worker, shared, ignoring=set())
    return [row for row in shared if row.parent_id in cancelled and row.id not in awaited]


async def abandon_orphans(worker: Worker) -> list[Row]:
    """Mark as stale every job that is neither owned nor parked."""
    store, stale = worker.store, []
    if isinstance(store, RowsOnlyStore):
        await store.disown_foreign_jobs()
    for root_id, pulse in (await store.pulses(await store.orphans(now_ms()))).items():
        if not pulse.parked and (lease := await store.claim(root_id)):
            rows = await store.rows(RowFilter(root_id=root_id, statuses=LIVE))
            try:
                await worker.recorder.jobs_ended(rows, "stale", lease=lease)
            except OwnershipLost:
                continue
            stale += [row.id for row in rows]
    return await store.rows(RowFilter(ids=stale, statuses=["stale"]))
