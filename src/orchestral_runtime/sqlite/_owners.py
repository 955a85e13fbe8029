"""Liveness detection that needs no timeout.

Each owner holds an exclusive lock on an empty SQLite file of its own. The operating system releases the lock when the
process dies, and keeps it while the process is frozen. A forked child closes its copy.
"""

import re
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path

from ._failures import is_busy
from ._file_locks import HAS_DESCRIPTION_LOCKS, ExclusiveLock
from ._schema import connect

_NAME = re.compile(r"[0-9a-f]{32}")


class OwnerLocks:
    """Takes this store's lock with its first lease, and tests whether other owners still hold theirs."""

    def __init__(self, database: Path) -> None:
        self._folder = Path(f"{database}-owners")
        self.name = uuid.uuid4().hex
        self._lock: ExclusiveLock | sqlite3.Connection | None = None

    def register(self) -> str:
        """Take the lock and return this owner's name.

        The caller holds the database's write lock, so no other process can sweep the file before it is locked.
        """
        if self._lock is None:
            self._folder.mkdir(exist_ok=True)
            self._sweep()
            self._lock = _lock(self._folder / self.name)
        return self.name

    def is_alive(self, name: str | None) -> bool:
        if name is None or name == self.name:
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

    def has_others(self) -> bool:
        return any(self.is_alive(file.name) for file in self._folder.glob("*") if file.name != self.name)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def unregister(self) -> None:
        self.close()
        with suppress(OSError):
            (self._folder / self.name).unlink()

    def _sweep(self) -> None:
        for file in self._folder.iterdir():
            with suppress(OSError, sqlite3.Error):
                if _NAME.fullmatch(file.name) and not self.is_alive(file.name):
                    file.unlink()


def _lock(file: Path) -> ExclusiveLock | sqlite3.Connection:
    if HAS_DESCRIPTION_LOCKS:
        return ExclusiveLock(file)
    connection = connect(file, "rwc")
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except BaseException:
        connection.close()
        raise
    return connection
