"""Who is alive, without a clock.

An owner holds an exclusive lock on an empty SQLite file of its own. The system frees the lock when the process dies,
keeps it while the process is frozen, and does not pass it to a fork.
"""

import re
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path

from ._failures import is_busy
from ._schema import connect

_NAME = re.compile(r"[0-9a-f]{32}")


class OwnerLocks:
    """This store's own lock, which it takes with its first lease, and the test of whether another holds its own."""

    def __init__(self, database: Path) -> None:
        self._folder = Path(f"{database}-owners")
        self._name = uuid.uuid4().hex
        self._lock: sqlite3.Connection | None = None

    def register(self) -> str:
        """This owner's name. The caller holds the database's write lock, so no file is swept before it is locked."""
        if self._lock is None:
            self._folder.mkdir(exist_ok=True)
            self._sweep()
            lock = connect(self._folder / self._name, "rwc")
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except BaseException:
                lock.close()
                raise
            self._lock = lock
        return self._name

    def is_alive(self, name: str | None) -> bool:
        if name is None or name == self._name:
            return name is not None
        file = self._folder / name
        try:
            with closing(connect(file, "ro")) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if is_busy(error):
                return True
            if file.exists():
                raise
        return False

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def unregister(self) -> None:
        self.close()
        with suppress(OSError):
            (self._folder / self._name).unlink()

    def _sweep(self) -> None:
        for file in self._folder.iterdir():
            with suppress(OSError, sqlite3.Error):
                if _NAME.fullmatch(file.name) and not self.is_alive(file.name):
                    file.unlink()
