"""Finds the steps to redo. A finished job is never changed, only retired, which frees its key for a new take."""

import math
import re
from collections.abc import Collection
from itertools import count

from orchestral_core import InputError
from orchestral_core.record import LIVE, RecordStore, Row, RowFilter

from .._base.failures import failed_on_doubt
from .._base.keys import is_within
from .._base.records import StepRecord, has_begun, read_records

_TRY = re.compile(r"(.*)-try-\d+")


def with_retries(records: Collection[StepRecord], redo: Collection[str]) -> list[str]:
    """Add each step's retries to the names: those named `<id>-try-<n>`, and identical calls after a failed one."""
    names = list(redo)
    if names:
        names += [record.name for record in records if (match := _TRY.fullmatch(record.name)) and match[1] in redo]
        by_call = {record.call: record for record in records}
        for record in [record for record in records if record.name in redo and record.is_step]:
            stem, _, occurrence = record.call.rpartition(".")
            for number in count(int(occurrence) + 1):
                if not record.handled or (retry := by_call.get(f"{stem}.{number}")) is None:
                    break
                names.append((record := retry).name)
    return names


async def _records_of(store: RecordStore, step: StepRecord) -> list[StepRecord]:
    """Return the records inside a step, from the last of its jobs that started."""
    for id in filter(None, (step.child, step.origin, *(step.older_origins or ()))):
        if has_begun(entries := await store.entries(id)):
            return list(read_records(entries).values())
    return []


async def keys_of(store: RecordStore, step: StepRecord) -> list[str]:
    """Return the keys of a step and all its descendants, whose results a meta would otherwise reuse."""
    steps = [step]
    for record in steps:
        steps += [inner for inner in await _records_of(store, record) if inner.key is not None]
    return [record.key for record in steps if record.key is not None]


async def rows_behind(store: RecordStore, step: StepRecord) -> list[Row]:
    """Return the rows that could serve a step's result again, but no newer take that another job has begun since.

    A row with an uncertain call had no part in the result, and retiring it would make that call new work.
    """
    own = await store.row(step.child or "")
    until = math.inf if own is None else own.updated_at if step.is_meta else own.created_at
    rows = await _ended_rows(store, await keys_of(store, step), until)
    return [row for row in rows if not await _is_still_uncertain(store, row)]


async def _is_still_uncertain(store: RecordStore, row: Row) -> bool:
    return failed_on_doubt(row) and not any(
        call.job_id == row.id and call.output_json is not None for call in await store.calls(key=row.key)
    )


async def rows_to_redo(store: RecordStore, job_id: str, redo: Collection[str]) -> list[Row]:
    """Like `keys_to_redo`, but return only the rows that the job itself could have used, and no newer take."""
    if not redo or (job := await store.row(job_id)) is None:
        return []
    return await _ended_rows(store, await keys_to_redo(store, job_id, redo), job.updated_at)


async def _ended_rows(store: RecordStore, keys: list[str], until: float) -> list[Row]:
    rows = [row for key in keys for row in await store.rows(RowFilter(key=key))]
    return [row for row in rows if row.created_at <= until and row.status not in LIVE and not row.retired]


async def keys_to_redo(store: RecordStore, job_id: str, redo: Collection[str]) -> list[str]:
    """Return the keys of a job's named steps and of the metas above them. Raise for an unknown name."""
    keys: list[str] = []
    names: list[str] = []
    records = list(read_records(await store.entries(job_id)).values())
    redo = with_retries(records, redo)
    for record in records:
        names.append(record.name)
        if record.key is not None and record.name in redo:
            keys += await keys_of(store, record)
        if record.key is not None and any(is_within(name, record.name) and name != record.name for name in redo):
            keys.append(record.key)
            records += (inner := await _records_of(store, record))
            redo = with_retries(inner, redo)
    if unknown := [name for name in redo if name not in names]:
        known = sorted(set(names))
        listed = f"Its steps are {', '.join(known[:30])}." if known else "It has no steps: submit it with fresh=True."
        details = {"unknown": unknown, "known": known[:1000]}
        raise InputError(
            f"job {job_id} has no step {unknown[0]!r}. {listed}", code="REDO_STEP_UNKNOWN", details=details
        )
    return keys
