"""Locks that outlast a copy of the state folder.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of that file, as
`shutil.copytree` does. Other processes would then take it for dead, and delete the log that it is writing to. So each
lock that matters is doubled by an open file description lock, which only its own descriptor can release. They exist
on Linux. Windows has no such fault, and other systems have only SQLite's locks.
"""

import os
import sqlite3
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ._failures import when_unlocked

if sys.platform == "linux":
    import fcntl

HAS_DESCRIPTION_LOCKS = sys.platform == "linux"

# From SQLite's file format: the bytes that it locks, as a start and a length.
_ALL_LOCK_BYTES = (2**30, 512)
_IN_USE = {"": (2**30 + 2, 510), "-shm": (128, 1)}


def _set_lock(descriptor: int, kind: int, span: tuple[int, int]) -> None:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, *span, 0))
    except BlockingIOError:
        raise _busy() from None


def _busy() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorcode = sqlite3.SQLITE_BUSY
    return error


class ExclusiveLock:
    """Makes an empty file look to SQLite like a database in an exclusive transaction."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        _set_lock(self._file.fileno(), fcntl.F_WRLCK, _ALL_LOCK_BYTES)

    def close(self) -> None:
        self._file.close()


class _InUseLocks:
    """Tells other processes that this one has a database and its log open. All its stores on that file share one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptors: dict[str, int] = {}
        self.users = 0

    def hold(self) -> None:
        for suffix, span in _IN_USE.items():
            if suffix in self._descriptors and not os.fstat(self._descriptors[suffix]).st_nlink:
                os.close(self._descriptors.pop(suffix))
            if suffix not in self._descriptors:
                self._descriptors[suffix] = os.open(f"{self._path}{suffix}", os.O_RDONLY)
            _set_lock(self._descriptors[suffix], fcntl.F_RDLCK, span)

    def release(self) -> None:
        for suffix, descriptor in self._descriptors.items():
            _set_lock(descriptor, fcntl.F_UNLCK, _IN_USE[suffix])

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


_guard = threading.RLock()
_in_use: dict[Path, _InUseLocks] = {}


class _WriteLock:
    """Is held around each write to a log. SQLite need not see this lock, so the cheaper `flock` will do."""

    def __init__(self, log: int, timeout: float) -> None:
        self._log = log
        self._timeout = timeout

    def __enter__(self) -> None:
        when_unlocked(self._take, self._timeout)

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._log, fcntl.LOCK_UN)

    def _take(self) -> None:
        try:
            fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy() from None


class GuardedConnection:
    """A writer's connection that doubles two of SQLite's locks: the shared lock on the file, and the write lock."""

    def __init__(self, path: Path, connect: Callable[[], sqlite3.Connection]) -> None:
        self._path = path
        self._log: int | None = None
        with _guard:
            self._in_use = _in_use.setdefault(path, _InUseLocks(path))
            self._in_use.users += 1
        try:
            self.connection = connect()
            if HAS_DESCRIPTION_LOCKS:
                with _guard:
                    self._in_use.hold()
                self._log = os.open(f"{path}-wal", os.O_WRONLY)  # SQLite itself locks nothing in this file
        except BaseException:
            self.close()
            raise

    def writing(self, timeout: float) -> AbstractContextManager[None]:
        return nullcontext() if self._log is None else _WriteLock(self._log, timeout)

    def close(self) -> None:
        if self._log is not None:
            os.close(self._log)
        with _guard:
            self._in_use.users -= 1
            if not self._in_use.users:
                self._in_use.release()  # first, so that SQLite can see that it is the last, and fold the log in
            if hasattr(self, "connection"):
                with suppress(sqlite3.Error):
                    self.connection.close()
            # While there is a log, the host may have a connection of its own, which closing would rob of its locks.
            if not self._in_use.users and not os.path.exists(f"{self._path}-wal"):
                _in_use.pop(self._path).close()


def _forget_the_parents() -> None:
    while _in_use:
        _in_use.popitem()[1].close()


if HAS_DESCRIPTION_LOCKS:
    os.register_at_fork(after_in_child=_forget_the_parents)
