"""The server as the caller's event loop sees it.

Connections live on a loop and a thread of their own. So the store serves any number of loops, and takes its lock again
after a restart even while user code blocks.
"""

import asyncio
import concurrent.futures
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from orchestral_core import StoreError
from orchestral_core.record import Lease

from ._batches import Change
from ._places import Places
from ._server import Connection, Server
from ._session import Session
from ._text import escape, unescape
from ._watchers import Watchers
from ._writer import Writer

T = TypeVar("T")


class Engine:
    """The life of an open store, from its first use until it is closed."""

    def __init__(self, server: Server, pool_size: int, watchers: Watchers) -> None:
        self.session = Session(server, pool_size, watchers.tell)
        self.writer = Writer(self.session)
        self.places = Places(self.writer)
        self.session.on_place_freed = self.places.on_freed
        self.stopped: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.stopped.set_running_or_notify_cancel()
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        threading.Thread(target=self._run, name="orchestral-postgres", daemon=True).start()

    def submit(self, work: Callable[["Engine"], Awaitable[T]]) -> "concurrent.futures.Future[T]":
        async def guarded() -> T:
            if task := asyncio.current_task():  # a failure is no news to a caller who has stopped waiting
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            try:
                return await work(self)
            except asyncio.CancelledError:
                if not self._stopping.is_set():
                    raise
                message = "the store was closed before the server answered. Look up whether the write was made."
                raise StoreError(message, code="STORE_CLOSED") from None

        return asyncio.run_coroutine_threadsafe(guarded(), self._loop)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        finally:
            self.stopped.set_result(None)

    async def _serve(self) -> None:
        services = [asyncio.create_task(self.writer.serve()), asyncio.create_task(self.session.stay_connected())]
        await self._stopping.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.writer.idle.wait(), self.session.server.timeout)
        for service in services:
            service.cancel()
            await asyncio.wait([service])


class Database:
    def __init__(self, server: Server, pool_size: int) -> None:
        self.watchers = Watchers()
        self._server = server
        self._pool_size = pool_size
        self._engine: Engine | None = None
        self._stop_when_dropped: weakref.finalize[Any, Any] | None = None
        self._guard = threading.RLock()
        _databases.add(self)

    def disown(self) -> None:
        """In a fork, start afresh. The parent's connections are left alone: closing one would end it for both."""
        self._guard = threading.RLock()
        if self._engine is not None and self._stop_when_dropped is not None:
            self._stop_when_dropped.detach()
            self._engine.session.disown()
            _inherited.append(self._engine)
            self._engine = None

    def started(self) -> Engine:
        with self._guard:
            if self._engine is None:
                self._engine = Engine(self._server, self._pool_size, self.watchers)
                self._stop_when_dropped = weakref.finalize(self, self._engine.stop)
                self._stop_when_dropped.atexit = False
            return self._engine

    def call(self, work: Callable[[Engine], Awaitable[T]]) -> asyncio.Future[T]:
        """Start `work` on the store's loop, after all that was given before."""
        with self._guard:
            return asyncio.wrap_future(self.started().submit(work))

    def write(self, writes: Sequence[Change], lease: Lease | None = None) -> asyncio.Future[list[Any]]:
        batch = tuple(writes)
        return self.call(lambda engine: engine.writer.write(batch, lease))

    async def execute(self, query: str, *values: object) -> list[Any]:
        """Run a statement that is harmless to run twice, and give its rows."""
        return await self.call(lambda engine: engine.session.run(lambda on: fetch(on, query, *values)))

    def forget(self, work: Callable[[Engine], Awaitable[object]]) -> None:
        """Start `work` if the store is open, and do not wait for it."""
        with self._guard:
            if self._engine is not None:
                self._engine.submit(work)

    async def aclose(self) -> None:
        with self._guard:
            if self._engine is None or self._stop_when_dropped is None:
                return
            engine, self._engine = self.started(), None
            self._stop_when_dropped.detach()
            engine.stop()
        await asyncio.wrap_future(engine.stopped)


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited: list[Engine] = []


def _disown_all() -> None:
    for database in _databases:
        database.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


async def fetch(connection: Connection, query: str, *values: object) -> list[Any]:
    cursor = await connection.execute(query, escape(values))
    return list(unescape(await cursor.fetchall())) if cursor.description else []
