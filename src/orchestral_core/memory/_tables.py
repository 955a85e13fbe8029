"""The record's tables as dicts, and how each write changes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..record import (
    ENTRY_EVENTS,
    LIVE,
    Admission,
    Admit,
    Call,
    Emit,
    Entry,
    Intent,
    Join,
    Move,
    Poke,
    Progress,
    Question,
    Release,
    Replace,
    Reply,
    Retire,
    Row,
    Settle,
    Write,
    duplicate_id,
)

_ADDED = Admission()


@dataclass(slots=True)
class LeaseState:
    token: int
    held: bool
    claims: int = 0
    pokes: int = 0
    parked: bool = False
    wake_at: int | None = None


class MemoryTables:
    """The tables and their indexes. `writers` has the method that applies each kind of write."""

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.ids_by_key: dict[str, tuple[str, ...]] = {}
        self.ids_by_parent: dict[str, list[str]] = {}
        self.ids_by_family: dict[str, tuple[str, ...]] = {}
        self.leases: dict[str, LeaseState] = {}
        self.events: dict[str, list[tuple[str, int, str | None]]] = {}
        self.entries: dict[str, dict[str, str]] = {}
        self.calls: dict[str, Call] = {}
        self.call_ids_by_key: dict[str, tuple[str, ...]] = {}
        self.call_ids_by_account: dict[str, list[str]] = {}
        self.questions: dict[str, dict[str, Question]] = {}
        self.joins: set[Join] = set()
        self.writers: dict[type, Callable[[Any], Any]] = {
            Admit: self._admit,
            Move: self._move,
            Emit: self._emit,
            Replace: self._replace,
            Retire: self._retire,
            Intent: self._intend,
            Settle: self._settle,
            Reply: self._reply,
            Poke: self._poke,
            Progress: self._progress,
            Release: self._release,
            Entry: self._put_entry,
            Call: self._put_call,
            Join: self.joins.add,
        }

    def tree(self, root_id: str) -> list[str]:
        ids = [root_id] if root_id in self.rows else []
        for id in ids:
            ids.extend(self.ids_by_parent.get(id, ()))
        return ids

    def erase(self, root_ids: set[str]) -> set[str]:
        """Delete whole trees, and give the ids of their rows."""
        gone = {id for root_id in root_ids for id in self.tree(root_id)}
        for id in gone:
            self._unindex(self.rows.pop(id))
            for table in (self.ids_by_parent, self.leases, self.events, self.entries, self.questions):
                table.pop(id, None)
        families = ((family, tuple(id for id in ids if id not in gone)) for family, ids in self.ids_by_family.items())
        self.ids_by_family = {family: ids for family, ids in families if ids}
        self.joins -= {join for join in self.joins if join.job_id in gone or join.waiter_id in gone}
        kept = [call for call in self.calls.values() if call.root_id not in root_ids]
        self.calls, self.call_ids_by_key, self.call_ids_by_account = {}, {}, {}
        for call in kept:
            self._put_call(call)
        return gone

    def _is_live(self, job_id: str) -> bool:
        row = self.rows.get(job_id)
        return row is not None and row.status in LIVE

    def check_ids(self, writes: Sequence[Write]) -> None:
        """Raise the one error that a batch can meet, before any of it is applied."""
        added = set()
        for write in writes:
            if type(write) is Admit:
                id = write.row.id
                if id in added or (id in self.rows and self._holder(write) is None):
                    raise duplicate_id(id)
                added.add(id)

    def _holder(self, write: Admit) -> Row | None:
        holder = None
        for id in self.ids_by_key.get(write.row.key, ()):
            row = self.rows[id]
            holds = write.reuse if row.status == "done" else write.join and row.status in LIVE
            if holds and not row.retired and (holder is None or row.created_at > holder.created_at):
                holder = row
        return holder

    def _admit(self, write: Admit) -> Admission:
        row = write.row
        if row.parent_id is not None and not self._is_live(row.parent_id):
            return Admission(refused=True)
        same_key = self.ids_by_key.get(row.key, ())
        if same_key and (holder := self._holder(write)):
            return Admission(holder=holder)
        previous = self.rows[same_key[-1]] if same_key else None
        if write.family is not None:
            relatives = self.ids_by_family.get(write.family, ())
            previous = previous or (self.rows[relatives[-1]] if relatives else None)
            self.ids_by_family[write.family] = (*relatives, row.id)
        self.rows[row.id] = row
        self.ids_by_key[row.key] = (*same_key, row.id)
        if row.parent_id is not None:
            self.ids_by_parent.setdefault(row.parent_id, []).append(row.id)
        elif row.status in LIVE:
            self.leases[row.id] = LeaseState(token=int(write.claim), held=write.claim)
        return _ADDED if previous is None else Admission(previous=previous)

    def _move(self, write: Move) -> int | None:
        row, status = self.rows.get(write.job_id), write.status
        if row is None or row.status not in LIVE or row.status == status:
            return None
        self._put_row(write.applied_to(row))
        return self._add_event(row.id, ENTRY_EVENTS[status], write.at, write.data_json)

    def _put_row(self, row: Row) -> None:
        self.rows[row.id] = row
        if row.parent_id is None and row.status not in LIVE and (lease := self.leases.get(row.id)) and not lease.held:
            del self.leases[row.id]

    def _emit(self, write: Emit) -> int | None:
        return self._add_event(*write) if self._is_live(write.job_id) else None

    def _add_event(self, job_id: str, type: str, at: int, data_json: str | None) -> int:
        events = self.events.setdefault(job_id, [])
        events.append((type, at, data_json))
        return len(events)

    def _replace(self, write: Replace) -> bool:
        old, new = write
        if self.rows.get(old.id) != old:
            return False
        self._put_row(new)
        if new.key != old.key:
            self._unindex(old)
            self.ids_by_key[new.key] = (*self.ids_by_key.get(new.key, ()), new.id)
        return True

    def _unindex(self, row: Row) -> None:
        if others := tuple(id for id in self.ids_by_key.pop(row.key) if id != row.id):
            self.ids_by_key[row.key] = others

    def _retire(self, write: Retire) -> None:
        for id in self.ids_by_key.get(write.key, ()):
            self.rows[id] = self.rows[id]._replace(retired=True)

    def _intend(self, write: Intent) -> bool:
        if live := self._is_live(write.call.job_id):
            self._put_call(write.call)
        return live

    def _settle(self, write: Settle) -> bool:
        if unchanged := self.calls.get(write.old.id) == write.old:
            self._put_call(write.new)
        return unchanged

    def _put_call(self, call: Call) -> None:
        if call.id not in self.calls:
            self.call_ids_by_key[call.key] = (*self.call_ids_by_key.get(call.key, ()), call.id)
            self.call_ids_by_account.setdefault(call.account, []).append(call.id)
        self.calls[call.id] = call

    def _put_entry(self, entry: Entry) -> None:
        self.entries.setdefault(entry.job_id, {})[entry.call] = entry.data_json

    def _reply(self, write: Reply) -> int | None:
        question = write.question
        stored = self.questions.get(question.root_id, {}).get(question.id)
        if (stored.state if stored else None) != write.expected:
            return None
        self.questions.setdefault(question.root_id, {})[question.id] = question
        return (self._emit(write.event) if write.event else None) or 0

    def _poke(self, write: Poke) -> None:
        if lease := self.leases.get(write.root_id):
            lease.pokes += 1
            lease.parked, lease.wake_at = False, None

    def _progress(self, write: Progress) -> None:
        if lease := self.leases.get(write.root_id):
            lease.claims = 0

    def _release(self, write: Release) -> bool:
        lease = self.leases.get(write.root_id)
        if lease is None or not self._is_live(write.root_id):
            self.leases.pop(write.root_id, None)
            return False
        lease.held, lease.claims = False, 0
        lease.parked = write.parked_at == lease.pokes
        lease.wake_at = write.wake_at if lease.parked else None
        return lease.parked
