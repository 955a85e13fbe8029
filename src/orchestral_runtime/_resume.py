"""Resuming a job that has ended, as a new row that inherits its record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestral_core import InputError, JobSpec
from orchestral_core.record import LIVE, Retire, Row, RowFilter, Write

from ._keys import with_version
from ._order import Heritage, make_order, read_spec
from ._ownership import start, wake
from ._takes import retire_for_redo

if TYPE_CHECKING:
    from ._services import Services


async def resume(services: Services, row: Row, redo: Sequence[str], budget: float | None) -> Row:
    if row.parent_id is not None:
        raise InputError(f"job {row.id} is a step. Resume its root, {row.root_id}.", code="RESUME_NEEDS_ROOT")
    if row.status == "done" and not redo:
        return row
    if row.status in LIVE and not redo and budget is None:
        await wake(services, row.id)
        return row
    spec, heritage = read_spec(services, row)
    if budget is not None:
        spec = JobSpec.model_validate({**dict(spec), "budget": budget})
    order = make_order(services, spec, row.input_json)
    key = row.key if spec.idempotency_key is not None else with_version(row.key, order.pattern)
    first: list[Write] = []
    if redo or row.status in LIVE:
        first += await retire_for_redo(services.store, row.id, redo)
        for live in await services.store.rows(RowFilter(key=key, statuses=LIVE)):
            earlier = read_spec(services, live)[1]
            if redo and (earlier.resumes, earlier.redo) == (row.id, tuple(redo)):
                return live  # a double click
            if live.id == row.id or not live.retired:
                message = f"job {live.id} is still at work on this request. Wait for it, or cancel it first."
                raise InputError(message, code="JOB_STILL_RUNNING", details={"jobId": live.id})
        first.append(Retire(key))
    return await start(services, order, key, Heritage(heritage.account or row.id, row.id, tuple(redo)), first)
