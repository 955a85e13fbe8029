"""The life of a lease: load the root job, run it, and let go of it."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestral_core import OrchestralError, OwnershipLost, StoreError
from orchestral_core._internal import dump_json, now_ms
from orchestral_core.record import LIVE, Admission, Emit, Lease, Move, Release, Row, RowFilter, Write

from .._base.budget import open_purse, tightest
from .._base.cancellation import Brake, Stopped, Why
from .._base.failures import Failure
from .._base.requests import Heritage, Order, make_order, read_spec
from .._replay.questions import withdrawal
from .._replay.redo import advance_takes
from .._state.job import Node, Origin, Place
from .._state.tree import Run
from .executor import execute

if TYPE_CHECKING:
    from .._base.config import Services

MAX_FRUITLESS_CLAIMS = 10
_LAST_WRITES_SECONDS = 2.0


def launch(
    services: Services, row: Row, lease: Lease, order: Order | None, heritage: Heritage, admission: Admission | None
) -> Run:
    if (earlier := services.runs.get(row.id)) and earlier.work:
        earlier.lost(OwnershipLost())
    run = services.runs[row.id] = Run(services, row, lease, heritage.account or row.id)
    if services.closed:
        run.stop(Why.DETACHED)
    brake = Brake()
    run.task = run.loop.create_task(_hold_lease(run, _run_root(run, brake, order, heritage, admission)))
    run.enlist(run.task, brake)
    services.watcher.keep_polling()
    services.watcher.wake(row.id)
    return run


async def _run_root(
    run: Run, brake: Brake, order: Order | None, heritage: Heritage, admission: Admission | None
) -> None:
    services, store, read = run.services, run.services.store, run.journal.read
    if order is None:
        stored = await read(lambda: store.row(run.id))
        run.row = stored or run.row
        order = await _restore(run)
        if order is None:
            return
        run.questions = {question.id: question for question in await read(lambda: store.questions(run.id))}
    if admission is None or heritage.account:
        run.ledger = await read(lambda: store.calls(account=run.account))
    if heritage.redo and run.row.status == "queued":
        run.journal.add(*await read(partial(advance_takes, store, run.row, heritage)))
    limit = tightest(services.policy.budget, order.spec.budget)
    node = Node(run, run.row, order, brake, Place(), None, run.id, fresh=bool(order.spec.fresh))
    node.purses = () if limit is None else (open_purse(limit, run.ledger, ""),)
    node.origin = Origin(heritage.resumes, "resume", heritage.redo) if heritage.resumes else None
    run.nodes[run.id] = node
    if admission is None or heritage.account:
        run.sync_soon()  # for a cancel that came while the job was being loaded
    run.outcome = await execute(node, admission)
    run.row = node.row


async def _restore(run: Run) -> Order | None:
    """The order of a job that is being continued, or `None` if the job cannot go on."""
    if run.row.status not in LIVE:
        return None
    if run.lease.claims >= MAX_FRUITLESS_CLAIMS:
        failure = Failure.coded(
            "JOB_CRASH_LOOP",
            f"its process died {MAX_FRUITLESS_CLAIMS} times in a row without progress. Fix the cause, then resume it.",
        )
    else:
        try:
            return make_order(run.services, read_spec(run.services, run.row)[0], run.row.input_json)
        except Exception as error:
            failure = Failure.of(error, run.services.redactor)
    await run.journal.commit(Move(run.id, "error", now_ms(), error_json=dump_json(failure.error)))
    return None


async def _hold_lease(run: Run, root: Coroutine[Any, Any, None]) -> None:
    """Run the root job, wait for the calls that outlive it, and let go."""
    services, parked = run.services, None
    try:
        await run.guarded(root)
        while run.work:
            try:
                await asyncio.wait(list(run.work))
            except asyncio.CancelledError:  # the loop is being torn down
                run.stop(Why.ABORTED)
            for task in [task for task in run.work if task.done()]:
                del run.work[task]  # it was cancelled before it began
        if run.stopping is Why.ABORTED:
            run.loop.call_later(_LAST_WRITES_SECONDS, run.journal.close)
        if not run.is_released:
            parked = await _release(run)
    except Stopped:
        with suppress(OrchestralError, TimeoutError):
            async with asyncio.timeout(1):
                await services.store.commit([Release(run.id)], run.lease, False)
    finally:
        run.journal.close()
        if services.runs.get(run.id) is run:
            del services.runs[run.id]
        services.watcher.wake(run.id, run.fault)
    if run.parking.parked and services.engine is None and not services.closed:
        services.alarm.set(run.parking.parked.wake_at)
        if parked is False:  # an answer came just as it was parking
            try:
                await services.adopt(run.id)
            except StoreError as error:
                services.log.error(f"job {run.id} has an answer, and is left for recovery", error)


async def _release(run: Run) -> bool:
    writes: list[Write] = []
    parked, store = run.parking.parked, run.services.store
    if run.lease.claims and not run.stopping:
        # Steps that were in flight at the crash, and that the replay did not come back to.
        left = await run.journal.read(lambda: store.rows(RowFilter(root_id=run.id, statuses=LIVE)))
        writes += [Move(row.id, "stale", now_ms()) for row in left if row.id != run.id]
    if parked is None:
        return bool((await run.journal.commit(*writes, Release(run.id)))[-1])
    # A deploy may have changed the questions that the job asks.
    unasked = [question for question in run.questions.values() if question.id not in parked.question_ids]
    writes += [withdrawal(question) for question in unasked if question.state in ("open", "proposed")]
    writes += [Emit(run.id, "job:paused", now_ms()), Release(run.id, parked.pokes, parked.wake_at)]
    return bool((await run.journal.commit(*writes))[-1])


async def let_go(runs: list[Run], timeout: float) -> None:
    tasks = [run.task for run in runs if run.task]
    for why, seconds in ((Why.DETACHED, timeout), (Why.ABORTED, _LAST_WRITES_SECONDS)):
        for run in runs:
            run.stop(why)
        if not (await asyncio.wait(tasks, timeout=seconds))[1]:
            return
    for run in runs:  # the store is down, or some host code will not be interrupted
        run.journal.close()
        for task in run.work:
            task.cancel()
    await asyncio.wait(tasks, timeout=_LAST_WRITES_SECONDS)
