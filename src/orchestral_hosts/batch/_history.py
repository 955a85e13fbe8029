"""Matches the rows of a sheet with the records of earlier runs."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from ._state import Records, RowRecord


def earlier_records(records: Sequence[RowRecord], stored: Records) -> dict[str, RowRecord]:
    """Return the stored record of each key: its own, or else one with the same request that no row has any more."""
    found = {new.row.key: old for new in records if (old := stored.get((new.row.key, new.digest)))}
    spare: dict[str, deque[RowRecord]] = defaultdict(deque)
    for old in sorted(stored.values(), key=lambda old: (not old.row.number, old.row.number, -old.row.take)):
        if found.get(old.row.key) is not old:
            spare[old.digest].append(old)
    for new in records:
        if new.row.key not in found and spare.get(new.digest):
            found[new.row.key] = spare[new.digest].popleft()
    return found


def placed(old: RowRecord, new: RowRecord) -> RowRecord:
    """Return a stored record with the key, number and cells that its row now has."""
    return replace(old, row=replace(old.row, key=new.row.key, number=new.row.number, cells=new.row.cells))


def with_history(records: Sequence[RowRecord], stored: Records) -> list[RowRecord]:
    """Merge each record with its row's stored state, and give each new one an origin of its own."""
    earlier, taken = earlier_records(records, stored), {(old.origin, old.digest) for old in stored.values()}
    merged = []
    for record in records:
        if old := earlier.get(record.row.key):
            merged.append(placed(old, record))
            continue
        origin = record.row.key
        while (origin, record.digest) in taken:  # an identical row had this key before
            origin += "\0"
        merged.append(replace(record, origin=origin))
    return merged
