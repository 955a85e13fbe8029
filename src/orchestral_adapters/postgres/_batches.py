"""Batches as `apply_batches` takes them, and their results as the runtime does.

Every tag and field name that the schema's functions read is spelt out here, and changes only with a migration.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from orchestral_core import Rate
from orchestral_core.record import (
    ENTRY_EVENTS,
    Admission,
    Admit,
    Call,
    Emit,
    Enqueue,
    Entry,
    Intent,
    Join,
    Lease,
    Move,
    Overspend,
    Poke,
    Progress,
    Release,
    Replace,
    Reply,
    Reschedule,
    Retire,
    Row,
    Settle,
    Write,
    references,
)

from ._escaping import escape

# The columns of each table, in the order of the fields of `Row`, `Call`, `Question` and `Delivery`.
JOB_COLUMNS = (
    "id, root_id, parent_id, pattern_id, key, status, input_json, spec_json, session_id, kind, created_at, updated_at, "
    "output_json, error_json, notes_json, retired"
)
CALL_COLUMNS = (
    "id, account, root_id, job_id, key, pattern_id, step, model, status, started_at, price, cost, ended_at, "
    "request_id, checkpoint_json, output_json, failure_json, session_id, metadata_json"
)
QUESTION_COLUMNS = "id, root_id, state, data_json, answer_json, rejection_json"
DELIVERY_COLUMNS = "id, body_json, created_at, due_at, attempts"
_DELIVERY = DELIVERY_COLUMNS.split(", ")
_JOB, _CALL, _QUESTION = (columns.split(", ") for columns in (JOB_COLUMNS, CALL_COLUMNS, QUESTION_COLUMNS))


class Claim(NamedTuple):
    root_id: str
    token: int | None


class Erase(NamedTuple):
    root_ids: Sequence[str]
    context_id: str | None
    at: int


class AcquireSlots(NamedTuple):
    call: str
    concurrency: Mapping[str, int]
    rates: Mapping[str, Rate]


class ReleaseSlots(NamedTuple):
    call: str


Change: TypeAlias = Write | Claim | Erase | AcquireSlots | ReleaseSlots


def encode_batch(writes: Sequence[Change], lease: Lease | None) -> bytes:
    """Return the batch as JSON, with what to lock: the names of keys and limits, and jobs whose trees it touches."""
    names: set[str] = set()
    job_ids: set[str | None] = {lease.job_id} if lease else set()
    for write in writes:
        match write:
            case Admit(row=row) | Replace(new=row):
                names.add(row.key)
                job_ids.update((row.id, row.parent_id))
            case Move() | Emit():
                job_ids.add(write.job_id)
            case Intent(call=call) | Settle(new=call):
                job_ids.add(call.job_id)
            case Reply():
                job_ids.update((write.question.root_id, write.event.job_id if write.event else None))
            case Poke() | Progress() | Release() | Claim():
                job_ids.add(write.root_id)
            case Erase():
                job_ids.update(write.root_ids)
            case Retire():
                names.add(write.key)
            case Reschedule():
                names.add(write.old.id)
            case AcquireSlots():
                names.update(write.concurrency, write.rates)
    encoded = list(map(_encode, writes))
    if pairs := references(writes):
        encoded.append({"tag": "references", "pairs": sorted(pairs)})
    batch = {
        "lease": lease and {"job_id": lease.job_id, "token": lease.token},
        "names": list(names),
        "job_ids": list(job_ids - {None}),
        "writes": encoded,
    }
    text = _dump(batch)
    return (_dump(escape(batch)) if "\\u000" in text else text).encode()


def _encode(write: Change) -> dict[str, Any]:
    match write:
        case Emit(job_id, type, at, data_json):
            return {"tag": "emit", "job_id": job_id, "type": type, "at": at, "data_json": data_json}
        case Move(job_id, status, at, output_json, error_json, notes_json, data_json):
            event = {"job_id": job_id, "type": ENTRY_EVENTS[status], "at": at, "data_json": data_json}
            texts = {"output_json": output_json, "error_json": error_json, "notes_json": notes_json}
            return {"tag": "move", "status": status, **texts, **event}
        case Admit(row, reuse, join, family, claim, continues):
            rules = {"reuse": reuse, "join": join, "family": family, "claim": claim, "continues": continues}
            return {"tag": "admit", "row": _by_column(_JOB, row), **rules}
        case Entry(job_id, call_name, data_json):
            return {"tag": "entry", "job_id": job_id, "call": call_name, "data_json": data_json}
        case Call():
            return {"tag": "call", "call": _by_column(_CALL, write)}
        case Intent(call, caps):
            limits = [{"per": per or "", "period": period or "", "amount": amount} for per, period, amount in caps]
            return {"tag": "intent", "call": _by_column(_CALL, call), "caps": limits}
        case Enqueue(delivery, job_id, status):
            return {"tag": "enqueue", "delivery": _by_column(_DELIVERY, delivery), "job_id": job_id, "status": status}
        case Reschedule(old, due_at, attempts):
            return {"tag": "reschedule", "old": _by_column(_DELIVERY, old), "due_at": due_at, "attempts": attempts}
        case Settle():
            return {"tag": "settle", "old": _by_column(_CALL, write.old), "new": _by_column(_CALL, write.new)}
        case Replace():
            return {"tag": "replace", "old": _by_column(_JOB, write.old), "new": _by_column(_JOB, write.new)}
        case Reply(question, expected, emit):
            stored = _by_column(_QUESTION, question)
            return {"tag": "reply", "question": stored, "expected": expected, "event": emit and _encode(emit)}
        case Release(root_id, parked_at, wake_at):
            return {"tag": "release", "root_id": root_id, "parked_at": parked_at, "wake_at": wake_at}
        case Retire(key):
            return {"tag": "retire", "key": key}
        case Poke(root_id):
            return {"tag": "poke", "root_id": root_id}
        case Progress(root_id):
            return {"tag": "progress", "root_id": root_id}
        case Join(job_id, waiter_id):
            return {"tag": "join", "job_id": job_id, "waiter_id": waiter_id}
        case Claim(root_id, token):
            return {"tag": "claim", "root_id": root_id, "token": token}
        case Erase(root_ids, context_id, at):
            return {"tag": "erase", "root_ids": root_ids, "context_id": context_id, "at": at}
        case AcquireSlots(ticket, concurrency, rates):
            per_name = {name: {"calls": rate.calls, "seconds": rate.seconds} for name, rate in rates.items()}
            return {"tag": "acquire_slots", "call": ticket, "concurrency": dict(concurrency), "rates": per_name}
        case ReleaseSlots(ticket):
            return {"tag": "release_slots", "call": ticket}


def decode_result(write: Change, result: Any) -> Any:
    if isinstance(write, Admit):
        holder, previous = (_row(result.get(name)) for name in ("holder", "previous"))
        return Admission(holder, previous, "refused" in result)
    if isinstance(write, Intent) and isinstance(result, list):
        return Overspend(*result)
    return Lease(*result) if isinstance(write, Claim) and result else result


def _by_column(columns: Sequence[str], values: Sequence[object]) -> dict[str, object]:
    return dict(zip(columns, values, strict=True))


def _row(stored: Mapping[str, Any] | None) -> Row | None:
    return None if stored is None else Row._make(stored[column] for column in _JOB)


_dump = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode
