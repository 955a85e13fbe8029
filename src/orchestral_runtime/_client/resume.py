"""Resuming a job that has ended, as a new row that inherits its record."""

from collections.abc import Sequence

from orchestral_core import InputError, JobSpec
from orchestral_core.record import LIVE, Row, RowFilter

from .._base.keys import with_version
from .._base.requests import ResumeInfo, read_spec, validate_request
from .._replay.redo import keys_to_redo
from .._worker.worker import Worker


async def resume(worker: Worker, row: Row, redo: Sequence[str], budget: float | None) -> Row:
    if row.parent_id is not None:
        raise InputError(f"job {row.id} is a step. Resume its root, {row.root_id}.", code="RESUME_NEEDS_ROOT")
    if row.status not in (*LIVE, "done") and not redo:
        row = await _last_ended_resume(worker, row)
    if row.status == "done" and not redo:
        return row
    if row.status in LIVE and not redo and budget is None:
        await worker.wake(row.id)
        return row
    spec, resume = read_spec(worker.config, row)
    if budget is not None:
        spec = JobSpec.model_validate({**dict(spec), "budget": budget})
    request = validate_request(worker.config, spec, row.input_json)
    key = row.key if spec.idempotency_key is not None else with_version(row.key, request.pattern)
    if redo:
        await keys_to_redo(worker.store, row.id, redo)  # only to refuse unknown steps: the new job does the retiring
    wanted = ResumeInfo(resume.account or row.id, row.id, tuple(redo))
    started = row if row.status in LIVE else await worker.start(request, key, wanted)
    if (redo or started.id == row.id) and read_spec(worker.config, started)[1] != wanted:
        message = f"job {started.id} is still at work on this request. Wait for it, or cancel it first."
        raise InputError(message, code="JOB_STILL_RUNNING", details={"jobId": started.id})
    return started


async def _last_ended_resume(worker: Worker, row: Row) -> Row:
    """The row itself, unless it was resumed before: then that job's record holds more of what was paid for."""
    same_key = [each for each in await worker.store.rows(RowFilter(key=row.key)) if each.parent_id is None]
    resumes = {read_spec(worker.config, each)[1].resumes: each for each in reversed(same_key)}
    while row.id in resumes and resumes[row.id].status not in LIVE:
        row = resumes[row.id]
    return row
