"""The bridge between the event loop and the file. Writes go to the writer thread, and quick reads run on the loop."""

import asyncio
import sqlite3
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from ._failures import explain, is_busy, primary_code, when_unlocked
from ._owners import OwnerLocks
from ._tables import SqliteTables
from ._writer import WriterTask, WriterThread

T = TypeVar("T")

_LOOP_SECONDS = 0.001
_YIELD_SECONDS = 0.01


class SqliteDatabase:
    """Runs queries and writes on a file. It starts a `WriterThread` on first use, and again after a close or a fork."""

    def __init__(self, path: Path, lock_timeout: float) -> None:
        self._path = path
        self._lock_timeout = lock_timeout
        self._writer: WriterThread | None = None
        self._last_thread: threading.Thread | None = None
        self._stop_when_dropped: weakref.finalize[Any, Any] | None = None
        self._guard = threading.RLock()
        self._yield_at = 0.0

    @property
    def owners(self) -> OwnerLocks:
        return self._started().owners

    def write(self, work: Callable[[SqliteTables], T], sync: bool) -> asyncio.Future[T]:
        """Run `work` in a transaction, after all earlier work. It may run again if the transaction is rolled back."""
        return self._send(work, sync)

    async def delete(self, sql: str, *values: object) -> None:
        if await self.write(lambda tables: tables.cursor.execute(sql, values).rowcount, sync=False):
            await self.scrub()

    async def scrub(self) -> None:
        """Remove what is left of deleted data from the file and its log."""
        await self._send("scrub", False)

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run a query on the loop, which is usually cheaper than a thread. A slow query is restarted on a thread."""
        writer = self._started()
        if not writer.is_open:
            await self._send("open", False)
        if time.monotonic() > self._yield_at:  # or a caller that makes one quick read after another would hold the loop
            await asyncio.sleep(0)
            self._yield_at = time.monotonic() + _YIELD_SECONDS
        try:
            return writer.readers.read(query, _LOOP_SECONDS)
        except Exception as error:
            if primary_code(error) != sqlite3.SQLITE_INTERRUPT and not is_busy(error):
                raise explain(self._path, error)  # noqa: B904
        return await self._off_loop(lambda: writer.readers.read(query))

    async def select(self, sql: str, *values: object) -> list[Any]:
        return await self.read(lambda connection: connection.execute(sql, values).fetchall())

    async def scan(self, queries: Sequence[str]) -> AsyncIterator[str]:
        await self._send("open", False)
        pages = self._started().readers.pages(queries, self._lock_timeout)
        while page := await self._off_loop(lambda: next(pages, None)):
            for text in page:
                yield text

    async def aclose(self) -> None:
        with self._guard:
            if self._writer is None or self._stop_when_dropped is None:
                return
            stopped = self._send("stop", False)
            self._stop_when_dropped.detach()
            self._writer = None
        await stopped

    def _send(
        self, work: Callable[[SqliteTables], Any] | Literal["open", "scrub", "stop"], sync: bool
    ) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        with self._guard:
            self._started().requests.put(WriterTask(work, sync, future))
        return future

    def _started(self) -> WriterThread:
        with self._guard:
            if self._writer is None or self._writer.is_disowned:
                self._writer = WriterThread(self._path, self._lock_timeout, self._last_thread)
                self._last_thread = self._writer.thread
                self._stop_when_dropped = weakref.finalize(self, self._writer.requests.put, None)
            return self._writer

    async def _off_loop(self, attempt: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(when_unlocked, attempt, self._lock_timeout)
        except Exception as error:
            raise explain(self._path, error)  # noqa: B904
