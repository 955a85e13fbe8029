"""The job store in one SQLite file, for one machine."""

from ._store import SqliteJobStore

__all__ = ["SqliteJobStore"]
