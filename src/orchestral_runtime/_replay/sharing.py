"""Waiting for a call that another job started."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from orchestral_core import OwnershipLost
from orchestral_core._internal import now_ms
from orchestral_core.record import LIVE, Join, Move, Release, Row

from .._base.cancellation import Brake, Why
from .history import Memo

if TYPE_CHECKING:
    from .._base.config import Services
    from .replayer import Frame


async def wait_for_shared(frame: Frame, brake: Brake, memo: Memo, row: Row) -> Row | None:
    """The row once it has ended. If its owner dies it is marked stale, and a new row takes up its call."""
    services, journal = frame.services, frame.run.journal
    await journal.commit(memo.entry(frame.node.row.id), Join(row.id, frame.node.row.id))
    with services.watcher.watch(row.id) as watch:
        while True:
            pulse = (await journal.read(lambda: services.store.pulses([row.id]))).get(row.id)
            if pulse is None or pulse.status not in LIVE:
                return await journal.read(lambda: services.store.row(row.id))
            if pulse.owned or not await journal.read(partial(_free_key, services, row, was_parked=pulse.parked)):
                with brake.at(Why.HALTED):
                    await watch.wait(pulse)


async def _free_key(services: Services, row: Row, *, was_parked: bool) -> bool:
    """Free the key of a step that nobody runs, leaving the rest of its job for whoever recovers that."""
    from .._worker.worker import wake  # which starts jobs, whose steps come here

    if row.parent_id is None:
        await wake(services, row.id)  # somebody submitted this very job, so it should end as itself
        return False
    while services.recoveries:  # which would take this brief claim for a live owner's, and pass the job over
        await asyncio.sleep(0.01)
    lease = await services.store.claim(row.root_id)
    writes = [Move(row.id, "stale", now_ms())]
    try:
        if lease is not None:
            await services.store.commit([*writes, Release(row.root_id)], lease)
        elif not (pulse := (await services.store.pulses([row.id])).get(row.id)) or not pulse.token:
            await services.store.commit(writes)  # its root has ended and has no lease left
        else:
            return False
    except OwnershipLost:
        return False
    if was_parked:
        await wake(services, row.root_id)
    return True
