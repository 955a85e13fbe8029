"""Translating SQLite's errors into ours."""

import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from orchestral_core import InputError, StoreError

from .._disk import disk_error, disk_full, is_writable, read_only, store_error

T = TypeVar("T")


def primary_code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_busy(error: BaseException) -> bool:
    return primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def when_unlocked(attempt: Callable[[], T], timeout: float) -> T:
    """Try until no other connection is in the way.

    SQLite's own wait backs off to 100 ms, which starves a process among busy ones, and skips a change of journal mode.
    """
    deadline, pause = time.monotonic() + timeout, 0.0005
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() >= deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, 0.005)


def foreign_file(path: Path) -> StoreError:
    return store_error(path, "STORE_FOREIGN", "is not an Orchestral database, and was not changed. Use another path.")


def explain(path: Path, error: Exception) -> Exception:
    """Return the error to raise in place of one that occurred while the database was in use."""
    explained = _translate(path, error)
    if explained is not error:
        explained.__cause__ = error
    return explained


def _translate(path: Path, error: Exception) -> Exception:
    if isinstance(error, OSError):
        return disk_error(path, error)
    code = primary_code(error)
    if isinstance(error, UnicodeEncodeError | OverflowError) or code == sqlite3.SQLITE_TOOBIG:
        return InputError(f"the job store cannot hold this value: {error}. Use valid Unicode and smaller values.")
    if not code or code == sqlite3.SQLITE_CONSTRAINT:
        return error
    if is_busy(error):
        cause = "is locked by another program. End that program's transaction, or raise lock_timeout."
        return store_error(path, "STORE_LOCKED", cause)
    if code == sqlite3.SQLITE_NOTADB:
        return foreign_file(path)
    if code == sqlite3.SQLITE_CORRUPT:
        return store_error(path, "STORE_DAMAGED", "is damaged. Restore a backup, or try the sqlite3 shell's .recover.")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM) or not is_writable(path.parent):
        return read_only(path)
    if code == sqlite3.SQLITE_FULL or _no_room(path.parent):
        return disk_full(path)
    cause = f"cannot be used: {error}. Check the path, and whether the disk or a quota is full."
    return store_error(path, "STORE_UNAVAILABLE", cause)


def _no_room(folder: Path) -> bool:
    # Failing to grow the shared-memory file, or to create a file, is reported as a plain I/O error.
    with suppress(OSError):
        return shutil.disk_usage(folder).free < 2**16
    return False
