"""Connections for reading. In WAL mode they see every commit, and neither wait for a writer nor hold one up."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from ._failures import when_unlocked
from ._schema import connect

T = TypeVar("T")

_MAX_IDLE = 4
_STEPS_BETWEEN_LOOKS = 500
_PAGE_CHARACTERS = 2**20
_PAUSE_SECONDS = 2.0


class ReaderPool:
    """Lends each read a connection of its own, on any thread.

    The last idle connection is reserved for quick reads. `PRAGMA data_version` can only be compared on one connection,
    so that one must not be away on a slow read when the store's version is polled.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: list[sqlite3.Connection] = []
        self._in_use = 0
        self._closed = False
        self._guard = threading.Condition()

    def read(self, query: Callable[[sqlite3.Connection], T], seconds: float | None = None) -> T:
        """Run a query, which SQLite interrupts once it has taken `seconds`."""
        connection = self._take(is_quick=seconds is not None)
        try:
            if seconds is not None:
                deadline = time.perf_counter() + seconds
                connection.set_progress_handler(lambda: time.perf_counter() > deadline, _STEPS_BETWEEN_LOOKS)
            return query(connection)
        finally:
            connection.set_progress_handler(None, 0)
            self._give_back(connection, reuse=True, is_quick=seconds is not None)

    def pages(self, queries: Sequence[str], lock_timeout: float) -> Iterator[list[str]]:
        """Yield the texts that the queries select, from one snapshot, so that none is missed if it moves meanwhile."""
        connection = self._take()
        try:
            with closing(connection.cursor()) as cursor:
                cursor.execute("BEGIN")
                when_unlocked(lambda: cursor.execute("PRAGMA schema_version"), lock_timeout)
                page: list[str] = []
                size = 0
                for query in queries:
                    for record in cursor.execute(query):
                        page += filter(None, record)
                        size += sum(map(len, filter(None, record)))
                        if size >= _PAGE_CHARACTERS:
                            yield page
                            page, size = [], 0
                yield page
        finally:
            self._give_back(connection, reuse=False)

    def pause(self) -> bool:
        self._guard.acquire()
        return self._guard.wait_for(lambda: not self._in_use, _PAUSE_SECONDS)

    def resume(self) -> None:
        self._guard.release()

    def close(self) -> None:
        self._closed = True
        self.close_idle()

    def close_idle(self) -> None:
        with self._guard:
            while self._idle:
                self._idle.pop().close()

    def _take(self, is_quick: bool = False) -> sqlite3.Connection:
        with self._guard:
            has_spare = len(self._idle) > (0 if is_quick else 1)
            connection = self._idle.pop(-1 if is_quick else 0) if has_spare else connect(self._path, "rw")
            self._in_use += 1
            return connection

    def _give_back(self, connection: sqlite3.Connection, reuse: bool, is_quick: bool = False) -> None:
        with self._guard:
            if reuse and not self._closed and len(self._idle) < _MAX_IDLE:
                self._idle.insert(len(self._idle) if is_quick else 0, connection)
            else:
                connection.close()
            self._in_use -= 1
            self._guard.notify_all()
