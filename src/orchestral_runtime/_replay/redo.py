"""New takes. A finished job is never changed: it is retired, so that its key is free for the next take."""

from collections.abc import Collection

from orchestral_core import InputError
from orchestral_core.record import LIVE, RecordStore, Replace, Retire, Row, RowFilter, Write

from .._base.budget import is_within
from .._base.requests import Heritage
from .history import Memo, read_memos


async def _memos_of(store: RecordStore, job_id: str | None) -> list[Memo]:
    entries = await store.entries(job_id) if job_id else []
    return list(read_memos((entry.call, entry.data_json) for entry in entries).values())


async def retire_all(store: RecordStore, step: Memo) -> list[Retire]:
    """Retire a step and every step below it: a meta would otherwise be put together from the same parts."""
    steps = [step]
    for memo in steps:
        steps += [inner for inner in await _memos_of(store, memo.child or memo.origin) if inner.key is not None]
    return [Retire(memo.key) for memo in steps if memo.key is not None]


async def retire_for_redo(store: RecordStore, job_id: str, redo: Collection[str]) -> list[Retire]:
    """Retire the named steps of a job, and the metas above them."""
    writes: list[Retire] = []
    names: list[str] = []
    memos = await _memos_of(store, job_id)
    for memo in memos:
        names.append(memo.name)
        if memo.key is not None and memo.name in redo:
            writes += await retire_all(store, memo)
        if memo.key is not None and any(is_within(name, memo.name) and name != memo.name for name in redo):
            writes.append(Retire(memo.key))
            memos += await _memos_of(store, memo.child or memo.origin)
    if unknown := [name for name in redo if name not in names]:
        known = sorted(set(names))
        listed = f"Its steps are {', '.join(known[:30])}." if known else "It has no steps: submit it with fresh=True."
        details = {"unknown": unknown, "known": known[:1000]}
        raise InputError(
            f"job {job_id} has no step {unknown[0]!r}. {listed}", code="REDO_STEP_UNKNOWN", details=details
        )
    return writes


async def advance_takes(store: RecordStore, row: Row, heritage: Heritage) -> list[Write]:
    """What a redo retires as it starts. A second click joins the job and never gets here, so it takes nothing again."""
    earlier = [other for other in await store.rows(RowFilter(key=row.key)) if other.status not in LIVE]
    steps = await retire_for_redo(store, heritage.resumes or "", heritage.redo)
    return [*steps, *(Replace(other, other._replace(retired=True)) for other in earlier)]
