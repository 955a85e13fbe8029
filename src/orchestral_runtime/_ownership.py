"""Taking a root job, running it, and letting go of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from orchestral_core import OrchestralError, OwnershipLost, StoreError
from orchestral_core._jobs import now_ms
from orchestral_core._json import dump_json
from orchestral_core.record import LIVE, Admission, Emit, Lease, Move, Release, Retire, Row, RowFilter, Write

from ._brake import Brake, Stopped, Why
from ._budget import open_purse, tightest
from ._dispatch import check_permissions
from ._failures import Failure
from ._job import announce, execute
from ._node import Node, Origin, Place
from ._order import Heritage, Order, check_holder, find_pattern, make_order, read_spec, spec_text
from ._questions import withdrawal
from ._run import Run
from ._takes import advance_takes

if TYPE_CHECKING:
    from ._services import Services

T = TypeVar("T")

MAX_FRUITLESS_CLAIMS = 10
_LAST_WRITES_SECONDS = 2.0


def check_open(services: Services) -> None:
    if services.closed:
        message = "this runtime is closed. Its unfinished jobs are kept: call recover on a runtime that is open."
        raise OrchestralError(message, code="RUNTIME_CLOSED")


async def start(services: Services, order: Order, key: str, heritage: Heritage) -> Row:
    """Add a root job and set it going; or give the row that holds its key."""
    check_open(services)
    row = order.row(key, spec_json=spec_text(services, order.spec, heritage))
    if heritage.resumes is not None:
        row = row._replace(notes_json=dump_json({"resumedFrom": heritage.resumes}))
    admit = order.admit(row, claim=services.engine is None)
    writes: list[Write] = [admit._replace(reuse=False) if heritage.redo else admit]
    if order.spec.fresh and heritage.resumes is None:
        writes.insert(0, Retire(key))

    def admitted(results: list[Any]) -> Admission:
        admission: Admission = results[-1]
        if admission.holder is None and services.engine is None:
            _launch(services, row, Lease(row.id, 1), order, heritage, admission)
        return admission

    holder = (await _then(services.store.commit(writes, None, services.engine is not None), admitted)).holder
    if holder is None:
        if services.engine is not None:
            await announce(services, order, row)
            await services.engine.wake(row.id)
        return row
    check_holder(order, holder)
    if refusal := await _refusal_of(services, order, row):
        return refusal
    if holder.status in LIVE and holder.root_id not in services.runs:
        pulse = (await services.store.pulses([holder.id])).get(holder.id)
        if pulse and not pulse.owned and not pulse.parked:
            await wake(services, holder.root_id)
    return holder


async def _then(applied: Any, follow_up: Callable[[Any], T]) -> T:
    """Follow up on a claim even if the caller is cancelled meanwhile, or the job would be owned and never run."""
    if isinstance(applied, asyncio.Future) and applied.done():
        return follow_up(applied.result())

    async def both() -> T:
        return follow_up(await applied)

    return await asyncio.shield(both())


async def _refusal_of(services: Services, order: Order, row: Row) -> Row | None:
    """A failed job of its own for a caller who may not have the result that already exists."""
    try:
        await check_permissions(services, order, row.id)
    except Exception as error:
        error_json = dump_json(Failure.of(error, services.redactor).error)
        admit = order.admit(row._replace(retired=True))._replace(reuse=False, join=False, family=None)
        await services.store.commit([admit, Move(row.id, "error", now_ms(), error_json=error_json)])
        return row._replace(status="error", error_json=error_json)
    return None


async def wake(services: Services, root_id: str) -> None:
    """See that an unfinished job is worked on: by its owner, by the engine's choice of worker, or else here."""
    if root_id in services.runs:
        await asyncio.shield(services.runs[root_id].sync_soon())
    if services.engine is not None:
        await services.engine.wake(root_id)
    else:
        await adopt(services, root_id)


async def adopt(services: Services, root_id: str, token: int | None = None) -> Run | None:
    """Claim a job and go on with it, unless it has a live owner or this runtime lacks its pattern."""
    row = await services.store.row(root_id)
    if row is None or services.closed or (row.status in LIVE and not services.registry.has(row.pattern_id)):
        return None
    _, heritage = read_spec(services, row)

    def claimed(lease: Lease | None) -> Run | None:
        return lease and _launch(services, row, lease, None, heritage, None)

    return await _then(services.store.claim(root_id, token), claimed)


async def drive(services: Services, root_id: str, token: int, drain_timeout: float) -> None:
    """Own a job under an engine's token, until this runtime has no more to do for it."""
    check_open(services)
    row = await services.store.row(root_id)
    if row is not None and row.status in LIVE:
        find_pattern(services, row.pattern_id)
    run = await adopt(services, root_id, token)
    if run is not None and run.task is not None:
        try:
            await asyncio.shield(run.task)
        except asyncio.CancelledError:
            await _let_go([run], drain_timeout)
            raise


async def recover(services: Services) -> list[str]:
    """Set going every job that nobody works on and that is not waiting for an answer."""
    taken = []
    services.recoveries += 1
    try:
        for root_id in await services.store.orphans(now_ms()):
            row = await services.store.row(root_id)
            if services.engine is not None:
                await services.engine.wake(root_id)
            elif not await adopt(services, root_id):
                continue
            if row and row.status in LIVE:
                taken.append(root_id)
    finally:
        services.recoveries -= 1
    if services.engine is None:
        await set_alarm(services)
    return taken


async def ring(services: Services) -> None:
    """Wake the parked jobs whose deadline has come."""
    try:
        now = now_ms()
        for root_id, pulse in (await services.store.pulses(await services.store.orphans(now))).items():
            if pulse.parked:
                await adopt(services, root_id)
        await set_alarm(services)
    except StoreError:
        services.alarm.set(now_ms() + 1000)


async def set_alarm(services: Services) -> None:
    wake_at = await services.store.next_wake()
    if wake_at is not None and not services.closed:
        # One that is overdue belongs to a pattern that is not registered here.
        services.alarm.set(wake_at if wake_at > now_ms() else now_ms() + 1000)


def _launch(
    services: Services, row: Row, lease: Lease, order: Order | None, heritage: Heritage, admission: Admission | None
) -> Run:
    if (earlier := services.runs.get(row.id)) and earlier.work:
        earlier.lost(OwnershipLost())
    run = services.runs[row.id] = Run(services, row, lease, heritage.account or row.id)
    if services.closed:
        run.stop(Why.DETACHED)
    brake = Brake()
    run.task = run.loop.create_task(_hold_lease(run, _run_root(run, brake, order, heritage, admission), order is None))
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


async def _hold_lease(run: Run, root: Coroutine[Any, Any, None], recovered: bool) -> None:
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
        parked = await _release(run, recovered=recovered)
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
                await adopt(services, run.id)
            except StoreError as error:
                services.log.error(f"job {run.id} has an answer, and is left for recovery", error)


async def _release(run: Run, *, recovered: bool) -> bool:
    writes: list[Write] = []
    parked, store = run.parking.parked, run.services.store
    if recovered and not run.stopping:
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


async def drain(services: Services, timeout: float) -> None:
    """Start nothing new, give calls in flight some time, and leave every job recoverable."""
    services.closed = True
    services.alarm.clear()
    while runs := [run for run in services.runs.values() if not run.journal.is_closed]:
        await _let_go(runs, timeout)


async def _let_go(runs: list[Run], timeout: float) -> None:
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
