"""Batches as `apply_batches` takes them, and their results as the runtime does."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from orchestral_core import Rate
from orchestral_core.record import (
    ENTRY_EVENTS,
    Admission,
    Admit,
    Emit,
    Intent,
    Lease,
    Move,
    Poke,
    Progress,
    Release,
    Replace,
    Reply,
    Retire,
    Row,
    Settle,
    Write,
)

from ._text import escape


class Claim(NamedTuple):
    root_id: str
    token: int | None


class Erase(NamedTuple):
    root_id: str


class TakePlaces(NamedTuple):
    call: str
    concurrency: Mapping[str, int]
    rates: Mapping[str, Rate]


class LeavePlaces(NamedTuple):
    call: str


Change: TypeAlias = Write | Claim | Erase | TakePlaces | LeavePlaces


def encode_batch(writes: Sequence[Change], lease: Lease | None) -> bytes:
    """The batch as JSON, with what to lock for it: the names of keys and limits, and jobs whose trees it touches."""
    names: set[str] = set()
    job_ids: set[str | None] = {lease.job_id} if lease else set()
    encoded = []
    for write in writes:
        fields = {"write": type(write).__name__, **_as_json(write)}
        match write:
            case Admit(row=row) | Replace(new=row):
                names.add(row.key)
                job_ids.update((row.id, row.parent_id))
            case Move():
                fields["type"] = ENTRY_EVENTS[write.status]
                job_ids.add(write.job_id)
            case Emit():
                job_ids.add(write.job_id)
            case Intent(call=call) | Settle(new=call):
                job_ids.add(call.job_id)
            case Reply():
                job_ids.update((write.question.root_id, write.event.job_id if write.event else None))
            case Poke() | Progress() | Release() | Claim() | Erase():
                job_ids.add(write.root_id)
            case Retire():
                names.add(write.key)
            case TakePlaces():
                names.update(write.concurrency, write.rates)
        encoded.append(fields)
    batch = {"lease": _as_json(lease), "names": list(names), "job_ids": list(job_ids - {None}), "writes": encoded}
    text = _dump(batch)
    return (_dump(escape(batch)) if "\\u000" in text else text).encode()


def decode_result(write: Change, result: Any) -> Any:
    if isinstance(write, Admit):
        holder, previous = (Row(**result[name]) if name in result else None for name in ("holder", "previous"))
        return Admission(holder, previous, "refused" in result)
    return Lease(*result) if isinstance(write, Claim) and result else result


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        value = value._asdict()  # type: ignore[attr-defined]
    if isinstance(value, dict):
        return {name: _as_json(item) if isinstance(item, tuple | dict) else item for name, item in value.items()}
    return value


_dump = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode
