"""The one thread that writes. Whatever waits when it looks up is committed together."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, TypeAlias

from orchestral_core import OwnershipLost, StoreError

from ._failures import explain, is_busy, when_unlocked
from ._owners import Owners
from ._readers import Readers
from ._schema import APPLICATION_ID, open_for_writing
from ._tables import Tables

_MAX_GROUP = 2000

Outcome: TypeAlias = tuple[asyncio.Future[Any], object]


class Request(NamedTuple):
    """Work for a transaction, or a chore that runs between transactions."""

    work: Callable[[Tables], object] | Literal["open", "scrub", "stop"]
    sync: bool
    future: asyncio.Future[Any]


class Writer:
    """The life of an open store, from its first use until it is closed."""

    def __init__(self, path: Path, lock_timeout: float, predecessor: threading.Thread | None) -> None:
        self.owners = Owners(path)
        self.readers = Readers(path)
        self.requests: SimpleQueue[Request | None] = SimpleQueue()
        self._path = path
        self._lock_timeout = lock_timeout
        self._tables: Tables | None = None
        self._syncing = True
        self._unsynced = False
        self.thread = threading.Thread(target=self._serve, args=(predecessor,), name="orchestral-sqlite", daemon=True)
        self.thread.start()

    @property
    def is_open(self) -> bool:
        return self._tables is not None

    def _serve(self, predecessor: threading.Thread | None) -> None:
        if predecessor is not None:
            predecessor.join()
        while self._serve_waiting():
            pass

    def _serve_waiting(self) -> bool:
        requests = self.requests
        group: list[Request] = []
        while (request := requests.get()) is not None and not isinstance(request.work, str):
            group.append(request)
            if requests.empty() or len(group) == _MAX_GROUP:
                _deliver(self._commit(group))
                return True
        if group:
            _deliver(self._commit(group))
        if request is None or request.work == "stop":
            self.readers.close()
            self._disconnect()
            self.owners.resign()
            _deliver([(request.future, None)] if request else [])
            return False
        _deliver([(request.future, self._do_chore(request))])
        return True

    def _do_chore(self, request: Request) -> Exception | None:
        try:
            cursor = self._connected().cursor
            if request.work == "scrub":
                # The log still holds what was deleted. If a long read pins it, it is overwritten later.
                cursor.execute("PRAGMA busy_timeout = 1000")
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                cursor.execute("PRAGMA busy_timeout = 0").fetchall()
        except Exception as error:
            self._disconnect()
            return explain(self._path, error)
        return None

    def _commit(self, group: list[Request]) -> list[Outcome]:
        try:
            return self._transact(group)
        except Exception as error:
            failure = explain(self._path, error)
            self._roll_back(reconnect=isinstance(failure, StoreError) and not is_busy(error))
            if isinstance(failure, StoreError) or len(group) == 1:
                return [(request.future, explain(self._path, error)) for request in group]
        # One request was refused halfway. That is rare, so finding it costs less than a savepoint for each.
        middle = len(group) // 2
        return self._commit(group[:middle]) + self._commit(group[middle:])

    def _transact(self, group: list[Request]) -> list[Outcome]:
        tables = self._connected()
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

    def _connected(self) -> Tables:
        if self._tables is None:
            connection = when_unlocked(lambda: open_for_writing(self._path), self._lock_timeout)
            self._tables, self._syncing = Tables(connection, self.owners), True
        return self._tables

    def _roll_back(self, reconnect: bool) -> None:
        if self._tables is not None and not reconnect:
            with suppress(sqlite3.Error):
                self._tables.roll_back()
                return
        self._disconnect()

    def _disconnect(self) -> None:
        if self._tables is not None:
            tables, self._tables = self._tables, None
            with suppress(sqlite3.Error):
                tables.cursor.connection.close()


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
