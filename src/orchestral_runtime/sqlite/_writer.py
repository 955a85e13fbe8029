"""The one thread that writes. Whatever waits when it looks up is committed together."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, TypeAlias

from orchestral_core import OwnershipLost, StoreError

from ._failures import explain, is_busy, when_unlocked
from ._file_locks import GuardedConnection
from ._forks import watch_forks
from ._owners import OwnerLocks
from ._readers import ReaderPool
from ._schema import APPLICATION_ID, open_for_writing
from ._tables import SqliteTables

_MAX_GROUP = 2000
_SMALL_PAGES, _MAX_REBUILT_PAGES = 1024, 8192  # 4 and 32 MiB

Outcome: TypeAlias = tuple[asyncio.Future[Any], object]


class WriterTask(NamedTuple):
    """Work for a transaction, or maintenance that runs between transactions."""

    work: Callable[[SqliteTables], object] | Literal["open", "scrub", "stop"]
    sync: bool
    future: asyncio.Future[Any]


class WriterThread:
    """Owns an open store's connections and its owner lock, from its first use until it is closed.

    Tasks run in the order given, and those that wait share a transaction. One that is refused fails alone.
    """

    def __init__(self, path: Path, lock_timeout: float, predecessor: threading.Thread | None) -> None:
        self.owners = OwnerLocks(path)
        self.readers = ReaderPool(path)
        self.requests: SimpleQueue[WriterTask | None] = SimpleQueue()
        self.path = path
        self._lock_timeout = lock_timeout
        self._open: tuple[GuardedConnection, SqliteTables] | None = None
        self._syncing = True
        self._unsynced = False
        self._working = threading.RLock()
        self.is_disowned = False
        watch_forks(self)
        self.thread = threading.Thread(target=self._serve, args=(predecessor,), name="orchestral-sqlite", daemon=True)
        self.thread.start()

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def pause(self) -> bool:
        self._working.acquire()
        is_quiet = self.readers.pause()
        self._disconnect()
        return is_quiet

    def resume(self) -> None:
        self.readers.resume()
        self._working.release()

    def disown(self) -> None:
        """In a fork, which has neither the thread nor the lock."""
        self.is_disowned = True
        self.owners.close()

    def _serve(self, predecessor: threading.Thread | None) -> None:
        if predecessor is not None:
            predecessor.join()
        while self._serve_waiting():
            pass

    def _serve_waiting(self) -> bool:
        requests = self.requests
        group: list[WriterTask] = []
        while (request := requests.get()) is not None and not isinstance(request.work, str):
            group.append(request)
            if requests.empty() or len(group) == _MAX_GROUP:
                _deliver(self._commit(group))
                return True
        if group:
            _deliver(self._commit(group))
        if request is None or request.work == "stop":
            with self._working:
                self.readers.close()
                self._disconnect()
                self.owners.unregister()
            _deliver([(request.future, None)] if request else [])
            return False
        _deliver([(request.future, self._maintain(request))])
        return True

    def _maintain(self, request: WriterTask) -> Exception | None:
        with self._working:
            try:
                guarded, tables = self._connected()
                if request.work == "scrub":
                    with suppress(sqlite3.OperationalError), guarded.writing(self._lock_timeout):
                        _scrub(tables.cursor)
            except Exception as error:
                self._disconnect()
                return explain(self.path, error)
        return None

    def _commit(self, group: list[WriterTask]) -> list[Outcome]:
        with self._working:
            try:
                guarded, tables = self._connected()
                with guarded.writing(self._lock_timeout):
                    return self._transact(tables, group)
            except Exception as error:
                failure = explain(self.path, error)
                self._roll_back(reconnect=isinstance(failure, StoreError) and not is_busy(error))
                if isinstance(failure, StoreError) or len(group) == 1:
                    return [(request.future, explain(self.path, error)) for request in group]
        # One request was refused halfway. That is rare, so finding it costs less than a savepoint for each.
        middle = len(group) // 2
        return self._commit(group[:middle]) + self._commit(group[middle:])

    def _transact(self, tables: SqliteTables, group: list[WriterTask]) -> list[Outcome]:
        execute = tables.cursor.execute
        sync = any(request.sync for request in group)
        if sync != self._syncing:
            execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            self._syncing = sync
        when_unlocked(tables.begin, self._lock_timeout)
        outcomes: list[Outcome] = []
        for work, _, future in group:
            assert not isinstance(work, str)
            try:
                outcomes.append((future, work(tables)))
            except OwnershipLost as refusal:  # raised before anything is written
                outcomes.append((future, refusal))
        tables.flush()
        if sync and self._unsynced and not tables.grew:
            # SQLite syncs only a commit that changes a page, and the commits before this one must be safe too.
            execute(f"PRAGMA application_id = {APPLICATION_ID}")
        execute("COMMIT")
        self._unsynced = not sync
        return outcomes

    def _connected(self) -> tuple[GuardedConnection, SqliteTables]:
        if self._open is None:
            connect = partial(open_for_writing, self.path, self.owners.has_others)
            guarded = when_unlocked(lambda: GuardedConnection(self.path, connect), self._lock_timeout)
            self._open, self._syncing = (guarded, SqliteTables(guarded.connection, self.owners)), True
        return self._open

    def _roll_back(self, reconnect: bool) -> None:
        if self._open is not None and not reconnect:
            _, tables = self._open
            with suppress(sqlite3.Error):
                tables.roll_back()
                return
        self._disconnect()

    def _disconnect(self) -> None:
        self.readers.close_idle()
        if self._open is not None:
            (guarded, _), self._open = self._open, None
            with suppress(OSError, sqlite3.Error):  # an error here would end the thread, and every caller would hang
                guarded.close()


def _scrub(cursor: sqlite3.Cursor) -> None:
    """Remove the copies of deleted data that `secure_delete` misses."""
    cursor.execute("PRAGMA busy_timeout = 1000")
    # Rows that moved between pages leave a rare copy behind. Only rebuilding the file removes it, which stops all
    # writers, so it is done only if that costs little, or no more than the deleting did. The deletion stands anyway.
    pages = "SELECT page_count - freelist_count, freelist_count FROM pragma_page_count, pragma_freelist_count"
    [(used, free)] = cursor.execute(pages).fetchall()
    if used <= min(max(_SMALL_PAGES, 2 * free), _MAX_REBUILT_PAGES):
        with suppress(sqlite3.OperationalError):
            cursor.execute("VACUUM")
    with suppress(sqlite3.OperationalError):
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    cursor.execute("PRAGMA busy_timeout = 0").fetchall()


def _deliver(outcomes: list[Outcome]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[Outcome]] = {}
    for outcome in outcomes:
        by_loop.setdefault(outcome[0].get_loop(), []).append(outcome)
    for loop, theirs in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(_resolve, theirs)


def _resolve(outcomes: list[Outcome]) -> None:
    for future, result in outcomes:
        if future.cancelled():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
