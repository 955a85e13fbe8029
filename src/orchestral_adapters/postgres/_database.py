"""The bridge between the callers' event loops and the store's connections.

The connections have a thread and an event loop of their own. That lets one store serve any number of loops, and
reconnect after a server restart even while user code blocks.
"""

import asyncio
import concurrent.futures
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from orchestral_core import StoreError
from orchestral_core.record import Lease

from ._batches import Change
from ._escaping import escape, unescape
from ._listeners import ChangeListeners
from ._session import OwnerSession
from ._settings import Connection, ConnectionSettings
from ._slots import SlotQueue
from ._writer import BatchWriter

T = TypeVar("T")

_MAX_CANCELS = 5
_CANCEL_SECONDS = 1.0


class ConnectionThread:
    """The thread and event loop that own a store's connections, from its first use until it is closed.

    Each one is a separate owner of leases. `submit` is the only way in from other threads.
    """

    def __init__(self, settings: ConnectionSettings, pool_size: int, listeners: ChangeListeners) -> None:
        self.session = OwnerSession(settings, pool_size, listeners.notify)
        self.writer = BatchWriter(self.session)
        self.slots = SlotQueue(self.writer)
        self.session.on_slot_freed = self.slots.on_freed
        self.stopped: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.stopped.set_running_or_notify_cancel()
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._calls: set[asyncio.Task[Any]] = set()
        threading.Thread(target=self._run, name="orchestral-postgres", daemon=True).start()

    def submit(self, work: Callable[["ConnectionThread"], Awaitable[T]]) -> "concurrent.futures.Future[T]":
        async def guarded() -> T:
            if task := asyncio.current_task():
                self._calls.add(task)
                task.add_done_callback(self._forget_call)
            try:
                return await work(self)
            except asyncio.CancelledError:
                if not self._stopping.is_set():
                    raise
                message = "the store was closed before the server replied. Check whether the write was committed."
                raise StoreError(message, code="STORE_CLOSED") from None

        return asyncio.run_coroutine_threadsafe(guarded(), self._loop)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

    def _forget_call(self, task: asyncio.Task[Any]) -> None:
        self._calls.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log the failure of a call whose caller has stopped waiting

    def _run(self) -> None:
        # `asyncio.run` would wait without a limit for leftover tasks, and for a host name that is being resolved.
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self._loop.close()
            self.stopped.set_result(None)

    async def _serve(self) -> None:
        writing, connected = map(asyncio.create_task, (self.writer.serve(), self.session.stay_connected()))
        await self._stopping.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.session.settings.timeout):
                await self.writer.idle.wait()
        await _cancel([writing, *self._calls])  # first, so that nothing is written once the owner's lock is released
        await _cancel([connected])
        await _cancel(asyncio.all_tasks() - {asyncio.current_task()})
        await self.session.close_connections()


async def _cancel(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait a few seconds at most for them to end.

    One cancel is not enough. psycopg reacts to it by waiting for the server to abort the query, and its pool uses
    `asyncio.wait_for`, which can swallow a cancel on Python 3.11.
    """
    for _ in range(_MAX_CANCELS):
        if tasks := [task for task in tasks if task.cancel()]:
            await asyncio.wait(tasks, timeout=_CANCEL_SECONDS)


class PostgresDatabase:
    """Runs queries and writes on a `ConnectionThread`, started on first use and after a close or a fork."""

    def __init__(self, settings: ConnectionSettings, pool_size: int) -> None:
        self.listeners = ChangeListeners()
        self._settings = settings
        self._pool_size = pool_size
        self._thread: ConnectionThread | None = None
        self._stop_when_dropped: weakref.finalize[Any, Any] | None = None
        self._guard = threading.RLock()
        _databases.add(self)

    def disown(self) -> None:
        """Reset the store in a forked child. Closing the inherited connections would also end them for the parent."""
        self._guard = threading.RLock()
        if self._thread is not None and self._stop_when_dropped is not None:
            self._stop_when_dropped.detach()
            self._thread.session.disown()
            _inherited.append(self._thread)
            self._thread = None

    def started(self) -> ConnectionThread:
        with self._guard:
            if self._thread is None:
                self._thread = ConnectionThread(self._settings, self._pool_size, self.listeners)
                self._stop_when_dropped = weakref.finalize(self, self._thread.stop)
                self._stop_when_dropped.atexit = False
            return self._thread

    def call(self, work: Callable[[ConnectionThread], Awaitable[T]]) -> asyncio.Future[T]:
        """Schedule `work` on the store's loop, after everything that was scheduled earlier."""
        with self._guard:
            return asyncio.wrap_future(self.started().submit(work))

    def write(self, writes: Sequence[Change], lease: Lease | None = None) -> asyncio.Future[list[Any]]:
        batch = tuple(writes)
        return self.call(lambda thread: thread.writer.write(batch, lease))

    async def execute(self, query: str, *values: object) -> list[Any]:
        """Run a statement that is safe to repeat, and return its rows."""
        return await self.call(lambda thread: thread.session.run(lambda on: fetch(on, query, *values)))

    def call_and_forget(self, work: Callable[[ConnectionThread], Awaitable[object]]) -> None:
        """Start `work` if the store is open, and do not wait for it."""
        with self._guard:
            if self._thread is not None:
                self._thread.submit(work)

    async def aclose(self) -> None:
        with self._guard:
            if self._thread is None or self._stop_when_dropped is None:
                return
            thread, self._thread = self.started(), None
            self._stop_when_dropped.detach()
            thread.stop()
        await asyncio.wrap_future(thread.stopped)


_databases: weakref.WeakSet[PostgresDatabase] = weakref.WeakSet()
_inherited: list[ConnectionThread] = []


def _disown_all() -> None:
    for database in _databases:
        database.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


async def fetch(connection: Connection, query: str, *values: object) -> list[Any]:
    cursor = await connection.execute(query, escape(values))
    return list(unescape(await cursor.fetchall())) if cursor.description else []
