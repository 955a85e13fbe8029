"""Taking root jobs: new ones, those that were answered, and those whose owner died."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from orchestral_core import OrchestralError, StoreError
from orchestral_core._internal import dump_json, now_ms
from orchestral_core.record import LIVE, Admission, Lease, Move, Retire, Row, Write

from .._base.failures import Failure
from .._base.requests import Heritage, Order, check_holder, find_pattern, read_spec, spec_text
from .._state.tree import Run
from .dispatch import check_permissions
from .executor import announce
from .lease import launch, let_go

if TYPE_CHECKING:
    from .._base.config import Services

T = TypeVar("T")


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
            launch(services, row, Lease(row.id, 1), order, heritage, admission)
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
        return lease and launch(services, row, lease, None, heritage, None)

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
            await let_go([run], drain_timeout)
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


async def drain(services: Services, timeout: float) -> None:
    """Start nothing new, give calls in flight some time, and leave every job recoverable."""
    services.closed = True
    services.alarm.clear()
    while runs := [run for run in services.runs.values() if not run.journal.is_closed]:
        await let_go(runs, timeout)
