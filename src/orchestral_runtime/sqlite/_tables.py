"""How each write changes the tables. All of this runs on the writer thread, inside a transaction."""

import math
import sqlite3
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from orchestral_core._internal import now_ms
from orchestral_core.media import MEDIA_ID
from orchestral_core.record import (
    ENTRY_EVENTS,
    LIVE,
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
    Question,
    Release,
    Replace,
    Reply,
    Reschedule,
    Retire,
    Row,
    Settle,
    Write,
    duplicate_id,
    ownership_lost,
    references,
)

from ._ledger import SpendTotals
from ._owners import OwnerLocks
from ._queries import CALL_COLUMNS, IS_NAMED, LAST_CHARACTER, ROW_COLUMNS, TREE, marks, to_row

_ADDED = Admission()
_MAX_REMEMBERED = 20_000
_ROW_MARKS, _CALL_MARKS = marks(len(Row._fields)), marks(len(Call._fields))
_INSERT_ROW = f"INSERT INTO jobs ({ROW_COLUMNS}) VALUES ({_ROW_MARKS}) ON CONFLICT DO NOTHING"
_HOLDER = f"""SELECT {ROW_COLUMNS} FROM jobs WHERE n = (
    SELECT n FROM jobs WHERE key = ? AND NOT retired AND (? AND status = 'done' OR ? AND status IN {LIVE})
    ORDER BY created_at DESC, n LIMIT 1)"""
_LAST_ADDED = f"SELECT {ROW_COLUMNS} FROM jobs WHERE n = (SELECT max(+n) FROM jobs WHERE key BETWEEN ? AND ?)"
_ADD_CALL = f"INSERT INTO calls ({CALL_COLUMNS}) VALUES ({_CALL_MARKS}) ON CONFLICT DO NOTHING"
# Setting an indexed column rewrites its index even if the value is the same, so the usual update leaves them out.
_CALL_INDEXED = ("id", "account", "root_id", "key", "started_at")
_PUT_CALL = f"""INSERT INTO calls ({CALL_COLUMNS}) VALUES ({_CALL_MARKS}) ON CONFLICT (id) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in Call._fields if name not in _CALL_INDEXED)}
    WHERE {" AND ".join(f"{name} = excluded.{name}" for name in _CALL_INDEXED)}"""

# Two statements, because the calls of a first job and those of its resumes are in different indexes.
_CALLS_OF_A_TREE = ("account = ? AND root_id = account", "root_id = ? AND root_id != account")
_KEEP_ONLY_THE_LEDGER = """UPDATE calls SET output_json = NULL, failure_json = NULL,
    checkpoint_json = CASE WHEN status IN ('open', 'uncertain') THEN checkpoint_json END"""
_NEEDING_A_TREE = """SELECT root_id FROM refs WHERE target = :id
    UNION ALL SELECT reader_id FROM pins CROSS JOIN leases ON job_id = reader_id WHERE root_id = :id"""
_RELEASE_MEDIA = f"""INSERT INTO released_media VALUES (:id, :at, NOT {IS_NAMED}) ON CONFLICT (asset_id) DO UPDATE
    SET active_at = max(active_at, :at), is_unnamed = excluded.is_unnamed"""


@dataclass(slots=True)
class _LiveJob:
    n: int
    status: str
    is_root: bool
    last_seq: int


class SqliteTables:
    """Applies writes. It caches unfinished jobs and held leases for as long as no other connection writes."""

    def __init__(self, connection: sqlite3.Connection, owners: OwnerLocks) -> None:
        self.cursor = connection.cursor()
        self.grew = False
        """This transaction has certainly changed a page."""
        self._execute = self.cursor.execute
        self._owners = owners
        self.totals = SpendTotals(self.cursor)
        self._data_version = None
        self._live: dict[str, _LiveJob] = {}
        self._tokens: dict[str, int] = {}
        self._ended_root: str | None = None
        """The root that its owner has just ended in this batch, which usually releases it next."""
        self._events: list[tuple[int, int, str, int, str | None]] = []
        self._entries: list[Entry] = []

    def begin(self) -> None:
        self._execute("BEGIN IMMEDIATE")
        self.grew = False
        data_version = self._execute("PRAGMA data_version").fetchone()
        if data_version != self._data_version or len(self._live) > _MAX_REMEMBERED:
            self._data_version = data_version
            self._forget()

    def flush(self) -> None:
        """Write the events and entries that were put off, to be written together."""
        if self._events:
            self.cursor.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", self._events)
            self._events.clear()
            self.grew = True
        if self._entries:
            self.cursor.executemany("REPLACE INTO entries VALUES (?, ?, ?)", self._entries)
            self._entries.clear()

    def roll_back(self) -> None:
        self._events.clear()
        self._entries.clear()
        self._forget()
        self.cursor.connection.rollback()

    def apply(self, writes: Sequence[Write], lease: Lease | None) -> list[Any]:
        if lease is not None and self._tokens.get(lease.job_id) != lease.token:
            sql = "SELECT 1 FROM leases WHERE job_id = ? AND token = ? AND owner IS NOT NULL"
            if not self._execute(sql, (lease.job_id, lease.token)).fetchone():
                raise ownership_lost(lease)
            self._tokens[lease.job_id] = lease.token
        self._ended_root = None
        results = [_WRITERS[type(write)](self, write) for write in writes]
        if pairs := references(writes):
            self.cursor.executemany("INSERT OR IGNORE INTO refs SELECT ?, root_id FROM jobs WHERE id = ?", pairs)
        return results

    def claim(self, root_id: str, token: int | None) -> Lease | None:
        found = self._execute("SELECT owner, token, claims, pokes FROM leases WHERE job_id = ?", (root_id,)).fetchone()
        if found is None:
            return None
        owner, stored_token, claims, pokes = found
        if self._owners.is_alive(owner) if token is None else token <= stored_token:
            return None
        lease = Lease(root_id, stored_token + 1 if token is None else token, claims + 1, pokes)
        sql = "UPDATE leases SET owner = ?, token = ?, claims = ?, parked = 0, wake_at = NULL WHERE job_id = ?"
        self._execute(sql, (self._owners.register(), lease.token, lease.claims, root_id))
        self._tokens[root_id] = lease.token
        return lease

    def erase(self, root_ids: Collection[str], context_id: str | None) -> bool:
        needing = {other for id in root_ids for (other,) in self._execute(_NEEDING_A_TREE, {"id": id})}
        if not needing.issubset(root_ids):
            return False
        self.flush()
        self._forget()
        for root_id in root_ids:
            self._erase_tree(root_id)
        if context_id is not None:
            self._release_media(self._clear_context(context_id), now_ms())
        return True

    def _erase_tree(self, root_id: str) -> None:
        tree = self._execute(f"SELECT n, id, updated_at FROM jobs WHERE id IN ({TREE})", (root_id,)).fetchall()
        times = {updated_at for _, _, updated_at in tree}
        for condition in _CALLS_OF_A_TREE:
            times |= self._column(f"SELECT coalesce(ended_at, 0) FROM calls WHERE {condition}", root_id)
            self._execute(f"{_KEEP_ONLY_THE_LEDGER} WHERE {condition}", (root_id,))
        targets = self._column("SELECT target FROM refs WHERE root_id = ?", root_id)
        for table in ("refs", "pins"):
            self._execute(f"DELETE FROM {table} WHERE root_id = ?", (root_id,))
        for n, id, _ in tree:
            targets |= self._clear_context(id)
            self._execute("DELETE FROM events WHERE job_n = ?", (n,))
            for table, column in _NAMING_A_JOB:
                self._execute(f"DELETE FROM {table} WHERE {column} = ?", (id,))
        self._release_media(targets, max(times, default=0))

    def _clear_context(self, context_id: str) -> set[str]:
        if asset_ids := self._column("SELECT asset_id FROM assets WHERE context_id = ?", context_id):
            self._execute("DELETE FROM assets WHERE context_id = ?", (context_id,))
        return asset_ids

    def _release_media(self, targets: set[str], active_at: int) -> None:
        self.cursor.executemany(
            _RELEASE_MEDIA, [{"id": id, "at": active_at} for id in targets if MEDIA_ID.fullmatch(id)]
        )

    def _column(self, sql: str, value: str) -> set[Any]:
        return {item for (item,) in self._execute(sql, (value,))}

    def _forget(self) -> None:
        self._live.clear()
        self._tokens.clear()
        self.totals.forget()

    def _live_job(self, id: str) -> _LiveJob | None:
        job = self._live.get(id)
        if job is None:
            sql = """SELECT n, status, parent_id IS NULL, (SELECT coalesce(max(seq), 0) FROM events WHERE job_n = n)
                FROM jobs WHERE id = ? AND status IN ('queued', 'running')"""
            found = self._execute(sql, (id,)).fetchone()
            if found:
                job = self._live[id] = _LiveJob(*found)
        return job

    def _row(self, sql: str, *values: object) -> Row | None:
        found = self._execute(sql, values).fetchone()
        return to_row(found) if found else None

    def _admit(self, write: Admit) -> Admission:
        row, reuse, join, family, claim, continues = write
        if row.parent_id is not None and self._live_job(row.parent_id) is None:
            return Admission(refused=True)
        continued = "SELECT 1 FROM jobs INDEXED BY jobs_by_id WHERE id = ? AND session_id IS ? AND parent_id IS NULL"
        if continues and not self._execute(continued, (continues, row.session_id)).fetchone():
            return Admission(refused=True)
        key, previous = row.key, None
        first, last = (key, key) if family is None else (family, family + LAST_CHARACTER)
        any_in_family = "SELECT 1 FROM jobs WHERE key BETWEEN ? AND ? LIMIT 1"
        if not first <= key <= last or self._execute(any_in_family, (first, last)).fetchone():
            if holder := self._row(_HOLDER, key, reuse, join):
                self._pin(holder, row)
                return Admission(holder=holder)
            previous = self._row(_LAST_ADDED, key, key) or self._row(_LAST_ADDED, first, last)
        if not self._execute(_INSERT_ROW, _bound(row)).rowcount:
            raise duplicate_id(row.id)
        self.grew = True
        if row.status in LIVE:
            self._live[row.id] = _LiveJob(self.cursor.lastrowid or 0, row.status, row.parent_id is None, 0)
            if row.parent_id is None:
                self._add_lease(row.id, claim)
        if previous is None:
            return _ADDED
        self._pin(previous, row)
        return Admission(previous=previous)

    def _pin(self, found: Row, row: Row) -> None:
        self._execute("INSERT OR IGNORE INTO pins SELECT ?, id FROM jobs WHERE id = ?", (found.root_id, row.root_id))

    def _add_lease(self, root_id: str, claim: bool) -> None:
        owner = self._owners.register() if claim else None
        self._execute("INSERT INTO leases (job_id, owner, token) VALUES (?, ?, ?)", (root_id, owner, int(claim)))
        if claim:
            self._tokens[root_id] = 1

    def _move(self, write: Move) -> int | None:
        job_id, status, at, output_json, error_json, notes_json, data_json = write
        job = self._live_job(job_id)
        if job is None or job.status == status:
            return None
        sql = """UPDATE jobs SET status = ?, updated_at = ?, output_json = ?, error_json = ?,
            notes_json = coalesce(?, notes_json) WHERE n = ?"""
        self._execute(sql, _bound((status, at, output_json, error_json, notes_json or None, job.n)))
        job.status = status
        if status not in LIVE:
            del self._live[job_id]
            if job.is_root and job_id in self._tokens:
                self._ended_root = job_id
            elif job.is_root:
                self._drop_lease_unless_held(job_id)
        job.last_seq += 1
        self._events.append((job.n, job.last_seq, ENTRY_EVENTS[status], at, data_json))
        return job.last_seq

    def _drop_lease_unless_held(self, root_id: str) -> None:
        found = self._execute("SELECT owner FROM leases WHERE job_id = ?", (root_id,)).fetchone()
        if found and not self._owners.is_alive(found[0]):
            self._drop_lease(root_id)

    def _drop_lease(self, root_id: str) -> None:
        self._tokens.pop(root_id, None)
        self._execute("DELETE FROM leases WHERE job_id = ?", (root_id,))

    def _emit(self, write: Emit) -> int | None:
        job_id, type, at, data_json = write
        job = self._live_job(job_id)
        if job is None:
            return None
        job.last_seq += 1
        self._events.append((job.n, job.last_seq, type, at, data_json))
        return job.last_seq

    def _replace(self, write: Replace) -> bool:
        old, new = write
        if self._row(f"SELECT {ROW_COLUMNS} FROM jobs WHERE id = ?", old.id) != old:
            return False
        self.flush()
        self._live.pop(old.id, None)
        self._ended_root = None
        self._execute(f"UPDATE jobs SET ({ROW_COLUMNS}) = ({_ROW_MARKS}) WHERE id = ?", (*new, old.id))
        if new.parent_id is None and new.status not in LIVE:
            self._drop_lease_unless_held(new.id)
        return True

    def _retire(self, write: Retire) -> None:
        self._execute("UPDATE jobs SET retired = 1 WHERE key = ? AND NOT retired", write)

    def _intend(self, write: Intent) -> bool | Overspend:
        if self._live_job(write.call.job_id) is None:
            return False
        if write.caps and (overspend := self.totals.overspend(write.call, write.caps)):
            return overspend
        self.totals.charge(write.call)
        if self._execute(_ADD_CALL, _bound(write.call)).rowcount:
            self.grew = True
        else:
            self._store_call(write.call)
        return True

    def _settle(self, write: Settle) -> bool:
        stored = self._execute(f"SELECT {CALL_COLUMNS} FROM calls WHERE id = ?", (write.old.id,)).fetchone()
        if stored != write.old:
            return False
        self._put_call(write.new)
        return True

    def _put_call(self, call: Call) -> None:
        self.totals.charge(call)
        self._store_call(call)

    def _store_call(self, call: Call) -> None:
        if not self._execute(_PUT_CALL, _bound(call)).rowcount:
            self._execute(f"UPDATE calls SET ({CALL_COLUMNS}) = ({_CALL_MARKS}) WHERE id = ?", (*call, call.id))

    def _enqueue(self, write: Enqueue) -> None:
        sql = "INSERT OR IGNORE INTO deliveries SELECT ?, ?, ?, ?, ? FROM jobs WHERE id = ? AND status = ?"
        self._execute(sql, (*write.delivery, write.job_id, write.status))

    def _reschedule(self, write: Reschedule) -> bool:
        old, due_at, attempts = write
        unchanged, values = "(id, due_at, attempts) = (?, ?, ?)", (old.id, old.due_at, old.attempts)
        if due_at is None:
            return bool(self._execute(f"DELETE FROM deliveries WHERE {unchanged}", values).rowcount)
        sql = f"UPDATE deliveries SET due_at = ?, attempts = ? WHERE {unchanged}"
        return bool(self._execute(sql, (due_at, attempts, *values)).rowcount)

    def _put_entry(self, entry: Entry) -> None:
        self._entries.append(entry)

    def _put_join(self, join: Join) -> None:
        self._execute("INSERT INTO joins VALUES (?, ?) ON CONFLICT DO NOTHING", join)

    def _reply(self, write: Reply) -> int | None:
        question = write.question
        sql = "SELECT n, state FROM questions WHERE id = ? AND root_id = ?"
        stored = self._execute(sql, (question.id, question.root_id)).fetchone()
        n, state = stored or (None, None)
        if state != write.expected:
            return None
        self._execute(f"REPLACE INTO questions (n, {', '.join(Question._fields)}) VALUES ({marks(7)})", (n, *question))
        return (self._emit(write.event) if write.event else None) or 0

    def _poke(self, write: Poke) -> None:
        self._execute("UPDATE leases SET pokes = pokes + 1, parked = 0, wake_at = NULL WHERE job_id = ?", write)

    def _progress(self, write: Progress) -> None:
        self._execute("UPDATE leases SET claims = 0 WHERE job_id = ? AND claims > 0", write)

    def _release(self, write: Release) -> bool:
        root_id, parked_at, wake_at = write
        if root_id == self._ended_root or self._live_job(root_id) is None:
            self._drop_lease(root_id)
            return False
        self._tokens.pop(root_id, None)
        self._data_version = None  # the next transaction forgets its tree: a parked job is to hold no memory
        parked = self._execute("SELECT pokes FROM leases WHERE job_id = ?", (root_id,)).fetchone() == (parked_at,)
        sql = "UPDATE leases SET owner = NULL, claims = 0, parked = ?, wake_at = ? WHERE job_id = ?"
        self._execute(sql, (parked, wake_at if parked else None, root_id))
        return bool(parked)


def _bound(values: Sequence[object]) -> list[object]:
    """SQLite stores NaN as NULL. Python binds it ten times faster than `None`, for which it looks up an adapter."""
    return [math.nan if value is None else value for value in values]


_NAMING_A_JOB = (
    ("jobs", "id"),
    ("leases", "job_id"),
    ("entries", "job_id"),
    ("questions", "root_id"),
    ("joins", "job_id"),
    ("joins", "waiter_id"),
    ("transcripts", "run_id"),
)

_WRITERS: dict[type, Callable[[SqliteTables, Any], Any]] = {
    Admit: SqliteTables._admit,
    Move: SqliteTables._move,
    Emit: SqliteTables._emit,
    Replace: SqliteTables._replace,
    Retire: SqliteTables._retire,
    Intent: SqliteTables._intend,
    Settle: SqliteTables._settle,
    Reply: SqliteTables._reply,
    Poke: SqliteTables._poke,
    Progress: SqliteTables._progress,
    Release: SqliteTables._release,
    Entry: SqliteTables._put_entry,
    Call: SqliteTables._put_call,
    Join: SqliteTables._put_join,
    Enqueue: SqliteTables._enqueue,
    Reschedule: SqliteTables._reschedule,
}
