"""Connection settings, and error messages that never contain the password."""

import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict

from orchestral_core import InputError, StoreError
from orchestral_core.record import duplicate_id

from ._escaping import unescape

Connection: TypeAlias = psycopg.AsyncConnection[Any]

_DUPLICATE_ID = "OR001"
_CLIENT_DEFAULTS = {
    "fallback_application_name": "orchestral",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_SESSION_SETTINGS = {
    "default_transaction_isolation": "read committed",
    "extra_float_digits": "1",
    # Every query has an index, and a plan that was made while a table was empty must use it too.
    "enable_seqscan": "off",
    "jit": "off",
    "idle_session_timeout": "0",
    # A machine that vanishes counts as dead after 25 s. The kernel of a frozen process still answers.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
_CAUSES: dict[type[Exception], tuple[str, str]] = {
    errors.DiskFull: ("STORE_FULL", "Free some space on the server."),
    errors.ReadOnlySqlTransaction: ("STORE_READ_ONLY", "Connect to the primary server."),
    errors.InsufficientPrivilege: ("STORE_READ_ONLY", "Let this role own the schema, or create it."),
    errors.LockNotAvailable: ("STORE_LOCKED", "End the transaction that holds the lock, or raise timeout."),
}


@dataclass(frozen=True)
class ConnectionSettings:
    """How to connect and configure a session. Errors pass through `explain`, which removes the password."""

    options: dict[str, Any] = field(repr=False)
    schema: str
    timeout: float
    reconnect_grace: float

    @classmethod
    def parse(cls, conninfo: str, schema: str, timeout: float, reconnect_grace: float) -> "ConnectionSettings":
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
            raise InputError("schema must consist of up to 63 lower-case letters, digits and underscores.")
        try:
            given = conninfo_to_dict(conninfo)
        except psycopg.Error:
            given = None  # the error quotes the text, so it must not become the context of ours
        # An unescaped "@" or "/" puts a part of the password into the host or the port, which errors do quote.
        spilled = re.match(r"postgres(ql)?://[^?]*[@/][^?]*@", conninfo)
        if given is None or spilled or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise InputError(
                "conninfo is not a PostgreSQL connection string. Use postgresql://user:password@host/database, with "
                "special characters percent-encoded."
            )
        defaults = {**_CLIENT_DEFAULTS, "connect_timeout": max(2, round(timeout))}
        options = {**defaults, **given, "client_encoding": "UTF8", "autocommit": True}
        return cls(options, schema, timeout, reconnect_grace)

    async def require_own_session(self, connection: Connection) -> None:
        """Refuse a pooler that shares one session between clients, which would break locks and session settings."""
        own = await _backend(connection)
        if own == connection.info.backend_pid:  # a pooler makes that number up
            return
        async with await psycopg.AsyncConnection.connect(**self.options) as other, other.transaction():
            # Either the other client now holds the same session, or this one has been given another.
            is_shared = await _backend(other) == own or await _backend(connection) != own
        if is_shared:
            raise StoreError(
                "the connection goes through a pooler in transaction mode, where a job's owner cannot hold its lock. "
                "Connect directly, or set pool_mode=session for this database.",
                code="STORE_POOLED",
            )

    async def configure(self, connection: Connection) -> None:
        timeout_ms = str(max(1, round(self.timeout * 1000)))
        parameters = {
            **_SESSION_SETTINGS,
            "search_path": sql.Identifier(self.schema).as_string(),
            "lock_timeout": timeout_ms,
            "idle_in_transaction_session_timeout": timeout_ms,
        }
        # A worker outlives a crash of the server, so no write that was confirmed to it may be lost.
        await connection.execute(
            """SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS setting (name, value)
            UNION ALL SELECT set_config('synchronous_commit', 'on', false)
            WHERE current_setting('synchronous_commit') = 'off'""",
            (list(parameters), list(parameters.values())),
        )

    def explain(self, error: Exception) -> Exception:
        """Translate the driver's error into one of ours."""
        if isinstance(error, StoreError):
            return StoreError(error.message, code=error.code, details=error.details)
        said = str(error)
        if isinstance(error, psycopg.Error):
            if error.sqlstate == _DUPLICATE_ID:
                return duplicate_id(unescape(error.diag.message_detail or ""))
            said = error.diag.message_primary or said
        if password := self.options.get("password"):
            said = said.replace(password, "[password]")
        said = " ".join(said.split()).rstrip(".?") or "no answer in time"
        if isinstance(error, psycopg.DataError | psycopg.IntegrityError | errors.ProgramLimitExceeded | ValueError):
            return InputError(f"the job store cannot hold this value: {said}. Keep ids and keys under 2,000 bytes.")
        code, remedy = _CAUSES.get(type(error), ("STORE_UNAVAILABLE", "Check the server and the connection string."))
        return StoreError(f"PostgreSQL cannot be used: {said}. {remedy}", code=code)


async def _backend(connection: Connection) -> int:
    [(pid,)] = await (await connection.execute("SELECT pg_backend_pid()", prepare=False)).fetchall()
    return int(pid)
