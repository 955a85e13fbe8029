"""Makes a plan's rows the current ones, and moves their files to match."""

from dataclasses import replace
from pathlib import Path

from orchestral_core import InputError

from ._folder import FILES, bring_back, set_aside, stem_for
from ._handover import hand_over
from ._history import earlier_records, placed
from ._planning import BatchPlan, blank
from ._sheets import fold
from ._state import BatchSettings, BatchState, Records, RowRecord


def adopt(state: BatchState, folder: Path, plan: BatchPlan) -> BatchSettings:
    """Store a plan's settings and rows, keeping anything that was stored after the plan was prepared.

    A file that changes its name goes through `replaced/`, with a commit in between. So wherever the process is killed,
    no record names a file of another row.
    """
    with state.transaction():
        old, stored = state.settings(), state.all()
        settings = _settings_after(plan, old)
        records = _records_after(plan, hand_over(folder, old, settings, stored, new_store=plan._new_store), folder)
        state.delete(stored.keys() - records.keys())
        state.put(record for at, record in records.items() if record != stored.get(at))
        state.put_settings(settings)
        if plan._sources is not None:
            state.put_sources(plan._sources)
    with state.transaction():
        for key in [record.row.key for record in records.values() if record.row.number and record.aside]:
            if (record := state.find(key)) and record.aside:
                bring_back(folder, record.aside, record.row.files)
                state.put([replace(record, aside=[])])
    return settings


def _settings_after(plan: BatchPlan, old: BatchSettings | None) -> BatchSettings:
    if old is None:
        return plan._settings
    if plan._sources is None:
        return replace(old, budget=plan.budget, store=plan._settings.store, is_real=plan._settings.is_real)
    return replace(plan._settings, id=old.id, session_id=old.session_id, created=old.created)


def _records_after(plan: BatchPlan, stored: Records, folder: Path) -> Records:
    keys, is_remake = {record.row.key for record in plan._records}, plan._sources is None
    for new in plan._records if is_remake else ():
        if (old := stored.get((new.row.key, new.digest))) is None or not old.row.number:
            raise InputError(f"the row {new.row.key[:80]!r} has changed. Price it again.", code="BATCH_ROW_UNKNOWN")
    earlier = earlier_records(plan._records, stored)
    heirs = {(old.row.key, old.digest): key for key, old in earlier.items()}
    records: Records = {}
    for (key, digest), old in stored.items():
        if (heir := heirs.get((key, digest))) is None and not is_remake:
            old = replace(old, row=replace(old.row, number=0)) if old.row.number else old
            records[key, digest] = _put_aside(folder, old) if key in keys else old
        elif heir is None:
            records[key, digest] = old
        elif heir != key:
            earlier[heir] = _put_aside(folder, old, is_copied=key not in keys)  # a deleted key's files stay
    stems = {record.row.key: record.stem for record in stored.values()}
    taken = set(map(fold, stems.values()))
    for new in plan._records:
        key = new.row.key
        stem, old = stems.get(key) or stem_for(key, taken), earlier.get(key)
        if old is None:
            record = blank(new, new.row.take)
        elif new.row.take > old.row.take or (old.fakes and key in plan._rehearsed):
            _put_aside(folder, old)
            record = new
        else:
            record = _renamed(placed(old, new), stem)
            if old.aside and (old.row.key != key or not old.row.number):
                set_aside(folder, record.row.files)  # a stray file must not stand in for one that is missing
        records[key, new.digest] = replace(record, stem=stem)
    return records


def _put_aside(folder: Path, record: RowRecord, *, is_copied: bool = False) -> RowRecord:
    return record if record.aside else replace(record, aside=set_aside(folder, record.row.files, is_copied=is_copied))


def _renamed(record: RowRecord, stem: str) -> RowRecord:
    if record.stem == stem:
        return record
    files = [f"{FILES}/{stem}{name.removeprefix(f'{FILES}/{record.stem}')}" for name in record.row.files]
    return replace(record, row=replace(record.row, files=files))
