"""Connections for reading. In WAL mode they see every commit, and neither wait for a writer nor hold one up."""

import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ._schema import connect

T = TypeVar("T")

_MAX_IDLE = 4
_STEPS_BETWEEN_LOOKS = 500


class Readers:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: list[sqlite3.Connection] = []
        self._closed = False
        self._guard = threading.Lock()

    def read(self, query: Callable[[sqlite3.Connection], T], seconds: float | None = None) -> T:
        """Run a query, which SQLite interrupts once it has taken `seconds`."""
        connection = self.take()
        try:
            if seconds is not None:
                deadline = time.perf_counter() + seconds
                connection.set_progress_handler(lambda: time.perf_counter() > deadline, _STEPS_BETWEEN_LOOKS)
            return query(connection)
        finally:
            connection.set_progress_handler(None, 0)
            self._give_back(connection)

    def take(self) -> sqlite3.Connection:
        with self._guard:
            if self._idle:
                return self._idle.pop()
        return connect(self._path, "rw")

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().close()

    def _give_back(self, connection: sqlite3.Connection) -> None:
        with self._guard:
            if not self._closed and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
                return
        connection.close()
