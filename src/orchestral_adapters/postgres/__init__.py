"""The job store in PostgreSQL, for many machines. It needs the `postgres` extra."""

from orchestral_core import needs_extra

with needs_extra("postgres"):
    from ._store import PostgresJobStore

__all__ = ["PostgresJobStore"]
