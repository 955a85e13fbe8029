"""Connection management: one connection holds the liveness lock and listens for changes, and a pool runs queries."""

import asyncio
import os
import secrets
import selectors
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import TypeVar

import psycopg
from psycopg import sql
from psycopg_pool import AsyncConnectionPool, PoolClosed

from ._schema import migrate
from ._settings import Connection, ConnectionSettings

T = TypeVar("T")

_RETRY_SECONDS = 0.25
_HEARTBEATS_PER_GRACE = 10
_END_MY_LOST_SESSION = """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
    AND mode = 'ExclusiveLock' AND classid::bigint << 32 | objid::bigint = %(me)s"""
# Whatever cut this owner off may have cut off the others, so those who were alive then get time to come back too.
_EXTEND_THE_OTHERS = """UPDATE owners SET alive_until = now() + %(grace)s WHERE id IN (SELECT id FROM owners
    WHERE alive_until BETWEEN (SELECT alive_until - %(grace)s FROM owners WHERE id = %(me)s) AND now() + %(grace)s
    FOR UPDATE SKIP LOCKED)"""
_HEARTBEAT = "UPDATE owners SET alive_until = now() + %(grace)s WHERE id = %(me)s"
_REGISTER = (
    "SELECT pg_advisory_lock(%(me)s)",
    "INSERT INTO server_starts VALUES (pg_postmaster_start_time(), now()) ON CONFLICT DO NOTHING",
    "INSERT INTO owners VALUES (%(me)s, now()) ON CONFLICT (id) DO UPDATE SET connected_at = now()",
    _HEARTBEAT,
    """DELETE FROM owners WHERE CASE WHEN greatest(connected_at, wrote_at) < now() - interval '7 days'
        THEN NOT is_alive(id) END""",
)


class OwnerSession:
    """One owner's connections: the one that holds its advisory lock and listens, and the pool that runs queries.

    `stay_connected` makes them again, under the same owner id, whenever they break. Use it on the `ConnectionThread`.
    """

    def __init__(self, settings: ConnectionSettings, pool_size: int, changed: Callable[[], None]) -> None:
        self.settings = settings
        self.owner = secrets.randbits(62)
        self.on_slot_freed: Callable[[], None] = lambda: None
        self._pool_size = pool_size
        self._changed = changed
        self._pool: AsyncConnectionPool[Connection] | None = None
        self._presence: Connection | None = None
        self._pooled: set[Connection] = set()
        self._has_connected = False
        self._failure: Exception = TimeoutError()
        self._attempted = asyncio.Event()
        self._wanted = asyncio.Event()

    async def stay_connected(self) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(**self.settings.options) as connection:
                    self._presence = connection
                    await self._hold_lock_and_listen(connection)
            except Exception as error:
                self._failure = error
            self._report_attempt()
            if self._has_connected:
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._wanted.clear()
                await self._wanted.wait()

    async def close_connections(self) -> None:
        """Close the connections that a cancel left open, such as those of a pool that was interrupted as it closed."""
        for connection in filter(None, (self._presence, *self._pooled)):
            await connection.close()

    def disown(self) -> None:
        """In a fork, drop the copy of the socket, which would keep a dead parent's lock held."""
        if self._presence is not None and not self._presence.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._presence.fileno(), inheritable=False)

    async def _hold_lock_and_listen(self, connection: Connection) -> None:
        await self.settings.require_own_session(connection)
        await self.settings.configure(connection)
        await migrate(connection, self.settings.schema)
        grace = self.settings.reconnect_grace
        values = {"me": self.owner, "grace": timedelta(seconds=grace)}
        for statement in (_END_MY_LOST_SESSION, _EXTEND_THE_OTHERS, *_REGISTER) if self._has_connected else _REGISTER:
            await connection.execute(statement, values)
        await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self.settings.schema)))
        # The pool ends with this connection, so that a restart leaves no stale connections and no long back-off.
        pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            kwargs=self.settings.options,
            min_size=1,
            max_size=self._pool_size,
            configure=self._configure_pooled,
            reconnect_timeout=self.settings.timeout,
            open=False,
        )
        try:
            await pool.open()
            self._pool, self._has_connected, self._failure = pool, True, TimeoutError()
            self._report_attempt()
            self._changed()
            while True:
                async for notice in connection.notifies(timeout=grace / _HEARTBEATS_PER_GRACE):
                    if notice.payload == "places":
                        self.on_slot_freed()
                    elif notice.payload != str(self.owner):
                        self._changed()
                with suppress(psycopg.errors.LockNotAvailable):  # a long write holds the row
                    await connection.execute(_HEARTBEAT, values)
                with suppress(psycopg.Error):  # reports are only slower without it, and it must not cost the lock
                    await connection.execute("SELECT summarize()")
        except asyncio.CancelledError:
            # Unlock first: the server may notice a closed connection only after `aclose` has returned.
            with suppress(psycopg.Error):
                await connection.execute("DELETE FROM owners WHERE id = %s", (self.owner,))
                await connection.execute("SELECT pg_advisory_unlock_all()")
            raise
        finally:
            self._pool = None
            await pool.close(timeout=1)

    async def _configure_pooled(self, connection: Connection) -> None:
        self._pooled = {connection, *(other for other in self._pooled if not other.closed)}
        await self.settings.configure(connection)

    def _report_attempt(self) -> None:
        self._attempted.set()
        self._attempted = asyncio.Event()

    @asynccontextmanager
    async def connection(self, deadline: float | None = None) -> AsyncIterator[Connection]:
        """Borrow a connection. If the server was reached before, wait for it to return; otherwise fail at once."""
        try:
            pool, connection = await self._borrow(deadline or self.deadline())
        except TimeoutError:
            raise self.settings.explain(self._failure) from None
        try:
            yield connection
        finally:
            await _give_back(pool, connection)

    def deadline(self) -> float:
        return asyncio.get_running_loop().time() + self.settings.timeout

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Run work that is safe to repeat, and retry it if the connection breaks."""
        deadline = self.deadline()
        while True:
            async with self.connection(deadline) as connection:
                try:
                    return await work(connection)
                except (psycopg.Error, UnicodeEncodeError) as error:
                    if not connection.broken or asyncio.get_running_loop().time() >= deadline:
                        raise self.settings.explain(error) from None

    async def _borrow(self, deadline: float) -> tuple[AsyncConnectionPool[Connection], Connection]:
        # Each wait has a timeout of its own, because the pool can swallow the cancel of one around the whole loop.
        while True:
            if (pool := self._pool) is None:
                self._wanted.set()
                async with asyncio.timeout_at(deadline):
                    await self._attempted.wait()
                if not self._has_connected:
                    raise self.settings.explain(self._failure)
                continue
            with suppress(PoolClosed):
                async with asyncio.timeout_at(deadline):
                    connection = await pool.getconn(self.settings.timeout + 1)
                if not _was_dropped(connection):
                    return pool, connection
                await connection.close()
                await _give_back(pool, connection)


async def _give_back(pool: AsyncConnectionPool[Connection], connection: Connection) -> None:
    await asyncio.shield(pool.putconn(connection))


def _was_dropped(connection: Connection) -> bool:
    """Detect an idle connection that the server has closed, before a write is sent on it and left in doubt."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
