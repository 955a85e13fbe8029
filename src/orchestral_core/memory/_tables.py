"""The record's tables as dicts, and the effect of each write on them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.errors import StoreError
from ..record import (
    ENTRY_EVENTS,
    LIVE,
    Admission,
    Admit,
    Call,
    Cap,
    Delivery,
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
    Question,
    Release,
    Replace,
    Reply,
    Reschedule,
    Retire,
    Row,
    Settle,
    Write,
    charge_of,
    duplicate_id,
    group_of,
    ownership_lost,
    references,
)

_ADDED = Admission()
# The measured size of a row and of a call, with their events, entries and indexes but without their texts.
_ROW_BYTES, _CALL_BYTES = 2000, 1000
_OUTPUT_COPIES = 3  # an entry and an event repeat an output


@dataclass(slots=True, eq=False, repr=False)
class LeaseState:
    """The lease of an unfinished root job, whether or not a process holds it."""

    token: int
    held: bool
    claims: int = 0
    pokes: int = 0
    parked: bool = False
    wake_at: int | None = None


class MemoryTables:
    """The tables and their indexes, with a method for each kind of write."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self._row_bytes = 0
        self.rows: dict[str, Row] = {}
        self.ids_by_key: dict[str, tuple[str, ...]] = {}
        self.ids_by_parent: dict[str, list[str]] = {}
        self.ids_by_family: dict[str, tuple[str, ...]] = {}
        self._families: dict[str, str] = {}
        self.roots_by_session: dict[str | None, set[str]] = {}
        self.leases: dict[str, LeaseState] = {}
        self.events: dict[str, list[tuple[str, int, str | None]]] = {}
        self.entries: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.calls: dict[str, Call] = {}
        self.call_ids_by_key: dict[str, tuple[str, ...]] = {}
        self.call_ids_by_account: dict[str, list[str]] = {}
        self._call_ids_by_root: defaultdict[str, list[str]] = defaultdict(list)
        """This may include calls that a later root has taken over."""
        self._roots_by_target: dict[str, set[str]] = {}
        self._targets_by_root: dict[str, set[str]] = {}
        self._has_all_references = False
        self._readers_by_root: dict[str, set[str]] = {}
        self.questions: dict[str, dict[str, Question]] = {}
        self.joins: dict[str, set[Join]] = {}
        self.deliveries: dict[str, Delivery] = {}
        self._totals: dict[tuple[str | None, str | None], dict[tuple[str | None, str | None], float]] = {}
        self._writers: dict[type, Callable[[Any], Any]] = {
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
            Join: self._put_join,
            Enqueue: self._enqueue,
            Reschedule: self._reschedule,
        }

    def apply(self, writes: Sequence[Write], lease: Lease | None) -> list[Any]:
        if lease is not None:
            state = self.leases.get(lease.job_id)
            if state is None or not state.held or state.token != lease.token:
                raise ownership_lost(lease)
        for write in writes:
            if type(write) is Admit:
                self._check_admissions(writes)
                break
        results = []
        for write in writes:
            results.append(self._writers[type(write)](write))
        if self._has_all_references:
            self._add_references(writes)
        return results

    @property
    def roots_by_target(self) -> dict[str, set[str]]:
        """The index of `references`. Most programs never read it, so running jobs add to it only after a first read."""
        if not self._has_all_references:
            self._has_all_references = True
            self._add_references(self._as_writes())
        return self._roots_by_target

    def _add_references(self, writes: Iterable[Write]) -> None:
        for target, job_id in references(writes):
            if row := self.rows.get(job_id):
                self._roots_by_target.setdefault(target, set()).add(row.root_id)
                self._targets_by_root.setdefault(row.root_id, set()).add(target)

    def _overwriting(self, old: Write) -> None:
        """Keep the references of a record that the index may not have seen. It may be the only one to name an asset."""
        if not self._has_all_references:
            self._add_references([old])

    def _as_writes(self) -> Iterator[Write]:
        yield from map(Admit, self.rows.values())
        yield from self.calls.values()
        yield from (Emit(id, *event) for id, events in self.events.items() for event in events)
        yield from (Entry(id, *entry) for id, entries in self.entries.items() for entry in entries.items())
        yield from (Reply(each, None) for questions in self.questions.values() for each in questions.values())

    def tree(self, root_id: str) -> list[str]:
        ids = [root_id] if root_id in self.rows else []
        for id in ids:
            ids.extend(self.ids_by_parent.get(id, ()))
        return ids

    def is_needed(self, root_ids: set[str]) -> bool:
        successors = {other for id in root_ids for other in self.roots_by_target.get(id, ())}
        readers = {other for id in root_ids for other in self._readers_by_root.get(id, ()) if other in self.leases}
        return not successors | readers <= root_ids

    def _pin(self, found: Row, row: Row) -> None:
        if row.root_id in self.rows:
            self._readers_by_root.setdefault(found.root_id, set()).add(row.root_id)

    def erase(self, root_id: str) -> tuple[list[str], set[str], int]:
        """Delete a tree. Returns the ids of its rows, what it referred to, and when it was last active."""
        ids, active_at, index = self.tree(root_id), 0, self.roots_by_target
        targets = self._targets_by_root.pop(root_id, set())
        for target in targets:
            _discard(index, target, root_id)
        for row in map(self.rows.pop, ids):
            active_at = max(active_at, row.updated_at)
            self._row_bytes -= _size(row)
            _remove(self.ids_by_key, row.key, row.id)
            _remove(self.ids_by_family, self._families.pop(row.id, ""), row.id)
            _discard(self.roots_by_session, row.session_id, row.id)
            for table in (self.ids_by_parent, self.leases, self.events, self.entries, self.questions):
                table.pop(row.id, None)
            for join in self.joins.pop(row.id, ()):
                _discard(self.joins, join.waiter_id if join.job_id == row.id else join.job_id, join)
        for call in map(self.calls.__getitem__, self._call_ids_by_root.pop(root_id, ())):
            if call.root_id != root_id:
                continue
            active_at = max(active_at, call.ended_at or 0)
            checkpoint = call.checkpoint_json if call.status in ("open", "uncertain") else None
            self.calls[call.id] = call._replace(checkpoint_json=checkpoint, output_json=None, failure_json=None)
        self._readers_by_root.pop(root_id, None)
        return ids, targets, active_at

    def _is_live(self, job_id: str) -> bool:
        row = self.rows.get(job_id)
        return row is not None and row.status in LIVE

    def _check_admissions(self, writes: Sequence[Write]) -> None:
        """Raise any error that a batch would cause, before any of it is applied."""
        added = set()
        for write in writes:
            if type(write) is Admit:
                row = write.row
                if (id := row.id) in added or (id in self.rows and self._holder(write) is None):
                    raise duplicate_id(id)
                added.add(id)
                if row.parent_id is None and self._is_full() and self._holder(write) is None:
                    message = (
                        f"the jobs in memory have exceeded the limit of {self._max_bytes:,} bytes. Call prune "
                        "periodically, or use SqliteJobStore."
                    )
                    raise StoreError(message, code="STORE_FULL")

    def _is_full(self) -> bool:
        return self._row_bytes + _CALL_BYTES * len(self.calls) > self._max_bytes

    def _holder(self, write: Admit) -> Row | None:
        holder = None
        for id in self.ids_by_key.get(write.row.key, ()):
            row = self.rows[id]
            holds = write.reuse if row.status == "done" else write.join and row.status in LIVE
            if holds and not row.retired and (holder is None or row.created_at > holder.created_at):
                holder = row
        return holder

    def _admit(self, write: Admit) -> Admission:
        row, _, _, family, claim, continues = write
        id, key, parent_id = row.id, row.key, row.parent_id
        if parent_id is not None and not self._is_live(parent_id):
            return Admission(refused=True)
        if continues and continues not in self.roots_by_session.get(row.session_id, ()):
            return Admission(refused=True)
        same_key = self.ids_by_key.get(key, ())
        if same_key and (holder := self._holder(write)):
            self._pin(holder, row)
            return Admission(holder=holder)
        previous = self.rows[same_key[-1]] if same_key else None
        if family is not None:
            relatives = self.ids_by_family.get(family, ())
            previous = previous or (self.rows[relatives[-1]] if relatives else None)
            self.ids_by_family[family] = (*relatives, id)
            self._families[id] = family
        self.rows[id], self.events[id] = row, []
        self._row_bytes += _size(row)
        self.ids_by_key[key] = (*same_key, id)
        if continues:  # no stored record says so
            self._add_references([write])
        if parent_id is not None:
            self.ids_by_parent.setdefault(parent_id, []).append(id)
        else:
            self.roots_by_session.setdefault(row.session_id, set()).add(id)
            if row.status in LIVE:
                self.leases[id] = LeaseState(int(claim), claim)
        if previous is None:
            return _ADDED
        self._pin(previous, row)
        return Admission(previous=previous)

    def _move(self, write: Move) -> int | None:
        job_id, status, at, _, _, _, data_json = write
        row = self.rows.get(job_id)
        if row is None or (before := row.status) not in LIVE or before == status:
            return None
        self._put_row(row, write.applied_to(row))
        events = self.events[job_id]
        events.append((ENTRY_EVENTS[status], at, data_json))
        return len(events)

    def _put_row(self, old: Row, row: Row) -> None:
        id = row.id
        if output := row.output_json:
            self._row_bytes += _OUTPUT_COPIES * (len(output) - len(old.output_json or ""))
        self.rows[id] = row
        if (lease := self.leases.get(id)) and not lease.held and row.status not in LIVE:
            del self.leases[id]

    def _emit(self, write: Emit) -> int | None:
        job_id, type, at, data_json = write
        if not self._is_live(job_id):
            return None
        events = self.events[job_id]
        events.append((type, at, data_json))
        return len(events)

    def _replace(self, write: Replace) -> bool:
        old, new = write
        if self.rows.get(old.id) != old:
            return False
        self._overwriting(Admit(old))
        self._put_row(old, new)
        if new.key != old.key:
            _remove(self.ids_by_key, old.key, old.id)
            self.ids_by_key[new.key] = (*self.ids_by_key.get(new.key, ()), new.id)
        if new.parent_id is None and new.session_id != old.session_id:
            _discard(self.roots_by_session, old.session_id, old.id)
            self.roots_by_session.setdefault(new.session_id, set()).add(new.id)
        return True

    def _retire(self, write: Retire) -> None:
        for id in self.ids_by_key.get(write.key, ()):
            self.rows[id] = self.rows[id]._replace(retired=True)

    def _intend(self, write: Intent) -> bool | Overspend:
        call, caps = write
        if not self._is_live(call.job_id):
            return False
        if caps and (overspend := self._overspend(call, caps)):
            return overspend
        self._put_call(call)
        return True

    def _overspend(self, call: Call, caps: Sequence[Cap]) -> Overspend | None:
        for place, cap in enumerate(caps):
            if (used := self._used(cap, call)) + charge_of(call) > cap.amount:
                return Overspend(place, used)
        return None

    def _used(self, cap: Cap, call: Call) -> float:
        if (scope := (cap.per, cap.period)) not in self._totals:
            self._totals[scope] = {}
            for each in self.calls.values():
                self._charge(scope, each, charge_of(each))
        return self._totals[scope].get((group_of(call, cap.per) or None, group_of(call, cap.period)), 0.0)

    def _charge(self, scope: tuple[str | None, str | None], call: Call, amount: float) -> None:
        totals, group = self._totals[scope], (group_of(call, scope[0]) or None, group_of(call, scope[1]))
        totals[group] = totals.get(group, 0.0) + amount

    def _settle(self, write: Settle) -> bool:
        if unchanged := self.calls.get(write.old.id) == write.old:
            self._put_call(write.new)
        return unchanged

    def _put_call(self, call: Call) -> None:
        id = call.id
        before = self.calls.get(id)
        for scope in self._totals:
            self._charge(scope, call, charge_of(call) - (charge_of(before) if before else 0.0))
        if before is None:
            self.call_ids_by_key[call.key] = (*self.call_ids_by_key.get(call.key, ()), id)
            self.call_ids_by_account.setdefault(call.account, []).append(id)
        elif before.checkpoint_json or before.output_json or before.failure_json:
            self._overwriting(before)
        if before is None or before.root_id != call.root_id:
            self._call_ids_by_root[call.root_id].append(id)
        self.calls[id] = call

    def _enqueue(self, write: Enqueue) -> None:
        if (row := self.rows.get(write.job_id)) and row.status == write.status:
            self.deliveries.setdefault(write.delivery.id, write.delivery)

    def _reschedule(self, write: Reschedule) -> bool:
        old, due_at, attempts = write
        stored = self.deliveries.get(old.id)
        if stored is None or (stored.due_at, stored.attempts) != (old.due_at, old.attempts):
            return False
        if due_at is None:
            del self.deliveries[old.id]
        else:
            self.deliveries[old.id] = stored._replace(due_at=due_at, attempts=attempts)
        return True

    def _put_join(self, join: Join) -> None:
        for id in join:
            self.joins.setdefault(id, set()).add(join)

    def _put_entry(self, entry: Entry) -> None:
        job_id, call, text = entry
        entries = self.entries[job_id]
        if "sha256-" in entries.get(call, ""):
            self._overwriting(Entry(job_id, call, entries[call]))
        entries[call] = text

    def _reply(self, write: Reply) -> int | None:
        question = write.question
        stored = self.questions.get(question.root_id, {}).get(question.id)
        if (stored.state if stored else None) != write.expected:
            return None
        if stored is not None:
            self._overwriting(Reply(stored, None))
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


def _size(row: Row) -> int:
    return _ROW_BYTES + len(row.input_json) + _OUTPUT_COPIES * len(row.output_json or "")


def _remove(index: dict[str, tuple[str, ...]], key: str, id: str) -> None:
    if others := tuple(other for other in index.pop(key, ()) if other != id):
        index[key] = others


def _discard(index: dict[Any, set[Any]], key: object, member: object) -> None:
    if members := index.get(key):
        members.discard(member)
        if not members:
            del index[key]
