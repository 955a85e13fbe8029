"""Resuming a job that has ended, as a new row that inherits its record."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestral_core import InputError, JobSpec
from orchestral_core._internal import kind_of_id, load_json, verify_media
from orchestral_core.record import LIVE, Row

from .._atomic.decision import shows_doubt
from .._base.failures import failed_on_doubt
from .._base.keys import with_version
from .._base.requests import ResumeInfo, family_of, read_spec, validate_request
from .._replay.redo import keys_to_redo
from .._worker.lineage import find_source, later_jobs
from .._worker.worker import Worker

_STOPS_FOR_A_PERSON = ("CALL_OUTCOME_UNKNOWN", "REPLAY_DIVERGED")


async def resume(worker: Worker, row: Row, redo: Sequence[str], limits: Mapping[str, Any]) -> Row:
    """Resume a job, and return the row that continues it. `limits` replaces those fields of its spec."""
    config = worker.config
    if row.parent_id is not None:
        raise InputError(f"job {row.id} is a step. Resume its root, {row.root_id}.", code="RESUME_NEEDS_ROOT")
    seen = row
    if row.status not in LIVE and (redo or row.status != "done"):
        row, redo, was_resumed = await _latest_try(worker, row, tuple(redo))
        if was_resumed and not redo and (_code_of(row) in _STOPS_FOR_A_PERSON or failed_on_doubt(row)):
            return row  # the caller has not seen this stop, so this resume is not a response to it
    if row.status == "done" and not redo:
        await verify_media(config.media, row.output_json)
        return row
    spec, earlier = read_spec(config, row)
    if row.status in LIVE and not redo and all(getattr(spec, name) == value for name, value in limits.items()):
        await worker.wake(row.id)
        return row
    if limits:
        spec = JobSpec.model_validate({**dict(spec), **limits})
    if row.status == "done":  # its new take is made, so a redo reuses what others have paid for since
        spec = spec.model_copy(update={"fresh": None})
    request = validate_request(config, spec, row.input_json)
    key = row.key if spec.idempotency_key is not None else with_version(row.key, request.pattern)
    after = next((code for code in (_code_of(row), _code_of(seen)) if code in _STOPS_FOR_A_PERSON), None)
    shown_at = next((each.updated_at for each in (row, seen) if shows_doubt(each)), earlier.doubt_shown_at)
    wanted = ResumeInfo(earlier.account or row.id, row.id, tuple(redo), None, after, request.pattern.version, shown_at)
    source = await find_source(config, wanted)
    if redo and source:
        await keys_to_redo(worker.store, source.job_ids[0], redo)  # only to refuse unknown steps
    is_redo = bool(source and source.redo)  # its own, or that of a job that never started
    started = row if row.status in LIVE else await worker.start(request, key, wanted, reuses=not is_redo)
    if (redo or started.id == row.id) and read_spec(config, started)[1] != wanted:
        message = f"job {started.id} is still running this request. Wait for it, or cancel it first."
        raise InputError(message, code="JOB_STILL_RUNNING", details={"jobId": started.id})
    return started


async def _latest_try(worker: Worker, row: Row, redo: tuple[str, ...]) -> tuple[Row, tuple[str, ...], bool]:
    """Find the latest attempt at a request, so that a repeated resume finds what the first one started.

    Returns the job whose record holds the most paid work, the steps that are still to be redone, and whether a resume
    led to that job.
    """
    family = family_of(kind_of_id(row.pattern_id), read_spec(worker.config, row)[0], row.key)
    following = await later_jobs(worker.config, row, family)
    was_resumed = False
    while later := following.get(row.id):
        twin = next((each for each in later if redo and sorted(each[1].redo) == sorted(redo)), None)
        if twin is None and row.status == "done":
            break
        row, resume = twin or later[0]
        redo, was_resumed = () if twin else redo, was_resumed or resume.resumes is not None
    return row, redo, was_resumed


def _code_of(row: Row) -> str | None:
    return load_json(row.error_json)["code"] if row.error_json else None
