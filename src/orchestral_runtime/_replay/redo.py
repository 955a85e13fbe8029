"""New takes. A finished job is never changed: it is retired, so that its key is free for the next take."""

from collections.abc import Collection

from orchestral_core import InputError
from orchestral_core.record import RecordStore

from .._base.keys import is_within
from .._base.records import StepRecord, read_records


async def _records_of(store: RecordStore, job_id: str | None) -> list[StepRecord]:
    entries = await store.entries(job_id) if job_id else []
    return list(read_records(entries).values())


async def keys_of(store: RecordStore, step: StepRecord) -> list[str]:
    """The keys of a step and of every step below it, from which a meta would otherwise be put together again."""
    steps = [step]
    for record in steps:
        steps += [inner for inner in await _records_of(store, record.child or record.origin) if inner.key is not None]
    return [record.key for record in steps if record.key is not None]


async def keys_to_redo(store: RecordStore, job_id: str, redo: Collection[str]) -> list[str]:
    """The keys of the named steps of a job, and of the metas above them. Raises for an unknown name."""
    keys: list[str] = []
    names: list[str] = []
    records = await _records_of(store, job_id)
    for record in records:
        names.append(record.name)
        if record.key is not None and record.name in redo:
            keys += await keys_of(store, record)
        if record.key is not None and any(is_within(name, record.name) and name != record.name for name in redo):
            keys.append(record.key)
            records += await _records_of(store, record.child or record.origin)
    if unknown := [name for name in redo if name not in names]:
        known = sorted(set(names))
        listed = f"Its steps are {', '.join(known[:30])}." if known else "It has no steps: submit it with fresh=True."
        details = {"unknown": unknown, "known": known[:1000]}
        raise InputError(
            f"job {job_id} has no step {unknown[0]!r}. {listed}", code="REDO_STEP_UNKNOWN", details=details
        )
    return keys
