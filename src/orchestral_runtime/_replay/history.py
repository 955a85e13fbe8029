"""Loads the record that a `compose` starts from: its own after a crash or a park, or else an earlier job's."""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from orchestral_core import CallOutcomeUnknown, MetaPattern
from orchestral_core._internal import code_differs, load_json
from orchestral_core.record import Entry, RowFilter

from .._base.captures import closure_fingerprint
from .._base.keys import canonical, digest, is_within
from .._base.occurrences import Occurrences
from .._base.records import REPLAY_CONTEXT, StepRecord, has_begun, read_records
from .._base.requests import ValidatedRequest
from .._base.resubmits import earlier_tries
from .._state.job import ReplaySource, RunningJob
from .redo import with_retries


class History(NamedTuple):
    records: dict[str, StepRecord]
    has_changed: bool = False
    """Whether the code, or a result in an enclosing meta, differs from what the record was made with."""


async def load_history(job: RunningJob, request: ValidatedRequest) -> History:
    """Read the record, mark what has lapsed, and store both as this job's own."""
    own, context = list((job.entries or {}).values()), _context_of(job, request)
    source, entries = (None, own) if has_begun(own) else await _find_source(job)
    records = read_records(entries)
    recorded: dict[str, Any] = next(
        (load_json(entry.data_json) for entry in entries if entry.call == REPLAY_CONTEXT), {}
    )
    is_new_code = code_differs(recorded.get("code"), context["code"]) or any(
        recorded.get(name, context[name]) != context[name] for name in ("version", "input")
    )
    is_new_code |= source is not None and source.how == "replace"
    if source is not None and recorded.get("closure", context["closure"]) != context["closure"]:
        # For an unfinished job, a changed closure may be a bug, such as a captured import time, so it must diverge.
        earlier = await job.tree.recorder.read(partial(job.tree.config.store.row, entries[0].job_id))
        is_new_code |= earlier is not None and earlier.status == "done"
    if context["closure"]:
        job.note_provenance({f"closure:{request.pattern.id}": context["closure"]})
    has_new_basis = recorded.get("basis", job.basis) != job.basis
    if is_new_code and isinstance(request.pattern, MetaPattern):
        _tie_computes_to_earlier_results(records.values(), recorded.get("basis", job.basis))
    await _drop_spent_redos(job, records.values())
    if source is not None and source.how == "resume":
        records = {record.call: record for record in _for_resume(records.values(), source.redo)}
    elif source is not None:
        children = [record.child for record in records.values() if record.child and record.is_step]
        rows = await job.tree.recorder.read(partial(job.tree.config.store.rows, RowFilter(ids=children)))
        records = {
            record.call: record for record in _for_resubmit(records.values(), {row.id: row.retired for row in rows})
        }
    is_overridden = source is not None and job.tree.resume.after == "REPLAY_DIVERGED"
    if source is not None or is_new_code or has_new_basis:
        for record in records.values():
            if is_new_code and not record.inherited:
                record.inherited = "deploy"
            record.lapsed |= (has_new_basis and bool(record.inherited)) or (
                (is_new_code or is_overridden) and record.is_step
            )
            record.needs_same_basis |= (is_new_code or has_new_basis) and record.may_hold_answers
            job.tree.recorder.step(job.row.id, record)
    if source is not None or recorded != context:
        job.remember(REPLAY_CONTEXT, context)
    return History(records, is_new_code or has_new_basis or is_overridden)


def _context_of(job: RunningJob, request: ValidatedRequest) -> dict[str, Any]:
    pattern = request.pattern
    return {
        "code": pattern._code if isinstance(pattern, MetaPattern) else None,
        "closure": closure_fingerprint(pattern) if isinstance(pattern, MetaPattern) else None,
        "version": pattern.version,
        # Only an explicit key can join two inputs into one request.
        "input": request.spec.idempotency_key and digest(canonical(load_json(request.input_json)))[:16],
        "basis": job.basis,
    }


def add_to_basis(basis: int, value: str) -> int:
    """Add a value to a basis. A basis is a sum, so the order in which values are received does not matter."""
    return basis + int(digest(value)[:32], 16)


def _tie_computes_to_earlier_results(records: Iterable[StepRecord], outer_basis: str) -> None:
    """Record the results before each compute. If new code drops a step that fed one, no result looks changed."""
    basis = int(outer_basis or "0", 16)
    for record in sorted(records, key=lambda record: record.position):
        if (received := record.received) is None:
            continue
        if record.kind == "compute" and record.value is not None and not record.needs_same_basis:
            record.lapsed |= bool(record.inherited)  # the last run never reached it, so its basis is unknown
            record.needs_same_basis, record.basis = True, f"{basis:x}" if basis else ""
        if not record.inherited:
            basis = add_to_basis(basis, received)


async def _find_source(job: RunningJob) -> tuple[ReplaySource | None, list[Entry]]:
    """Find the job that this one continues, or else the last with the same key. Skip jobs that never started."""
    read, row = job.tree.recorder.read, job.row
    if job.source and (entries := await _first_begun(job, job.source.job_ids)):
        return job.source, entries
    own_roots = {call.root_id for call in job.tree.ledger}  # a fresh job may continue only these
    if not job.has_history or (job.fresh and not own_roots):
        return None, []
    tries = await read(partial(earlier_tries, job.tree.config, job.request, row.key))
    tries = [other for other in tries if other.id != row.id and (not job.fresh or other.root_id in own_roots)]
    if not (entries := await _first_begun(job, [each.id for each in tries])):
        return None, []
    own_ids = [each.id for each in tries if each.root_id in (*own_roots, job.tree.resume.follows) and not each.retired]
    if entries[0].job_id not in own_ids:  # another request's draws must not replace those that this one has made
        own = await _first_begun(job, own_ids)
        entries = entries if _draws(own) <= _draws(entries) else own
    return ReplaySource((entries[0].job_id,), "resubmit"), entries


async def _first_begun(job: RunningJob, job_ids: Iterable[str]) -> list[Entry]:
    for id in job_ids:
        if has_begun(entries := await job.tree.recorder.read(partial(job.tree.config.store.entries, id))):
            return entries
    return []


def _draws(entries: Iterable[Entry]) -> set[tuple[str, str]]:
    return {(call, record.value) for call, record in read_records(entries).items() if record.draw and record.value}


async def _drop_spent_redos(job: RunningJob, records: Iterable[StepRecord]) -> None:
    """A nested meta that began has carried out its `redo`. Passing that on would replace its draws once more."""
    for record in records:
        if record.redo and record.child:
            entries = await job.tree.recorder.read(partial(job.tree.config.store.entries, record.child))
            record.redo = None if has_begun(entries) else record.redo


def _for_resume(records: Collection[StepRecord], redo: Collection[str]) -> list[StepRecord]:
    """Return the records for a resume, with failed and redone steps reset. A handled error stays an error."""
    redo = with_retries(records, redo)
    redone = [
        record for record in records if not record.inherited and any(is_within(name, record.name) for name in redo)
    ]
    first_redone = min((record.position for record in redone), default=math.inf)
    redrawn = [record for record in records if record.kind == "compute" and record.name in redo]
    first_redrawn = min(map(_place, redrawn), default=None)
    kept = []
    for record in records:
        is_redone = any(is_within(name, record.name) for name in redo)
        if record.may_hold_answers and record.position > first_redone:
            # Ask again even if the new take is the same, or if this branch does not wait for it.
            record.needs_same_basis, record.basis = True, None
        record.lapsed |= record.is_step and first_redrawn is not None and _place(record) > first_redrawn
        if record.inherited == "resubmit" and record.previous == CallOutcomeUnknown.code:
            record.previous = None  # the resumed job never reached it, and another request may have met that doubt
        record.inherited, record.is_change = "resubmit" if record.inherited == "resubmit" else "resume", False
        if is_redone or record.order is None or (record.error is not None and not record.handled):
            if not record.is_step and (is_redone or not (record.summary or record.previous)):
                continue
            below = [
                name for name in (*redo, *(record.redo or ())) if is_within(name, record.name) and name != record.name
            ]
            record.reset(resumes=record.is_step and record.name not in redo and not record.is_rejected)
            record.redo = below or None
        kept.append(record)
    return kept


def _place(record: StepRecord) -> tuple[bool, float]:
    """A sort key that puts last the calls that a job never reached, whose positions are those of an earlier job."""
    return bool(record.inherited), record.position


def _for_resubmit(records: Collection[StepRecord], retired: Mapping[str, bool]) -> Iterable[StepRecord]:
    """Yield the records for a resubmit, keeping finished steps and draws. `retired` marks the replaced children."""
    reusable = {
        record.call
        for record in records
        if record.is_step and record.value is not None and not retired.get(record.child or "", record.asked)
    }
    last_success = max((record.order or 0 for record in records if record.call in reusable), default=-1)
    for record in records:
        # Retrying a rejected reply would discard the second attempt and everything that was built on it.
        was_mended = record.handled and (record.order or 0) < last_success and record.error_code in _REJECTIONS
        if record.kind == "compute" and record.value is not None:
            record.lapsed = True
        elif record.call in reusable or was_mended:
            record.attempts = 1
        else:
            record.reset()
        record.inherited, record.is_change, record.redo = "resubmit", False, None
        yield record


_REJECTIONS = ("OUTPUT_REJECTED", "REPLY_UNUSABLE")


async def reserve_occurrences(job: RunningJob, records: Iterable[StepRecord], occurrences: Occurrences) -> None:
    """Reserve the occurrences that the record uses, including those in its unfinished nested metas."""
    pending = list(records)
    for record in pending:
        for occurrence in filter(None, (record.occurrence, *(record.occurrences or ()))):
            occurrences.reserve(occurrence, record.name)
        if record.is_meta and record.occurrence and record.value is None and (id := record.child or record.origin):
            pending += read_records(await job.tree.recorder.read(partial(job.tree.config.store.entries, id))).values()
