"""Resuming a job that has ended, as a new row that inherits its record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestral_core import InputError, JobSpec
from orchestral_core.record import LIVE, Row, RowFilter

from .._base.keys import with_version
from .._base.requests import Heritage, make_order, read_spec
from .._replay.redo import retire_for_redo
from .._worker.worker import start, wake

if TYPE_CHECKING:
    from .._base.config import Services


async def resume(services: Services, row: Row, redo: Sequence[str], budget: float | None) -> Row:
    if row.parent_id is not None:
        raise InputError(f"job {row.id} is a step. Resume its root, {row.root_id}.", code="RESUME_NEEDS_ROOT")
    if row.status not in (*LIVE, "done") and not redo:
        row = await _last_ended_resume(services, row)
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
    if redo:
        await retire_for_redo(
            services.store, row.id, redo
        )  # only to refuse unknown steps: the new job does the retiring
    wanted = Heritage(heritage.account or row.id, row.id, tuple(redo))
    started = row if row.status in LIVE else await start(services, order, key, wanted)
    if (redo or started.id == row.id) and read_spec(services, started)[1] != wanted:
        message = f"job {started.id} is still at work on this request. Wait for it, or cancel it first."
        raise InputError(message, code="JOB_STILL_RUNNING", details={"jobId": started.id})
    return started


async def _last_ended_resume(services: Services, row: Row) -> Row:
    """The row itself, unless it was resumed before: then that job's record holds more of what was paid for."""
    same_key = [each for each in await services.store.rows(RowFilter(key=row.key)) if each.parent_id is None]
    resumes = {read_spec(services, each)[1].resumes: each for each in reversed(same_key)}
    while row.id in resumes and resumes[row.id].status not in LIVE:
        row = resumes[row.id]
    return row
