"""An owner's writes: in order, fenced, batched, and kept until the store has taken them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from orchestral_core import StoreError
from orchestral_core.record import Lease, RecordStore, Write

from .._base.cancellation import Stopped, StopReason

T = TypeVar("T")

_LINGER = 0.003  # seconds that a write waits for a commit to go along with
_PATIENCE = 0.5  # seconds of failure before those who wait for the job are told


class WriteListener(Protocol):
    """Is told that a batch was written, that the store keeps failing, or that the lease is gone."""

    def written(self, writes: list[Write], results: list[Any]) -> None: ...
    def stalled(self, error: StoreError) -> None: ...
    def lost(self, error: BaseException) -> None: ...


class _Batch:
    __slots__ = ("results", "sync", "waiters", "writes")

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.sync = False
        self.results: list[Any] | None = None
        self.waiters: list[asyncio.Future[None]] = []


class WriteBuffer:
    """One batch is with the store at a time, and the next gathers behind it.

    So whatever was added before a committed write is committed too, and most writes need no wait of their own. While
    the store fails, the batch is sent again and again: nothing new is paid for, and what was paid for is not dropped.
    """

    def __init__(self, store: RecordStore, lease: Lease, listener: WriteListener) -> None:
        self._store = store
        self._lease = lease
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._gathering = _Batch()
        self._sent: _Batch | None = None
        self._is_scheduled = False
        self._failing_since: float | None = None
        self.is_closed = False

    def add(self, *writes: Write, sync: bool = False) -> None:
        """Write soon, without waiting."""
        batch = self._gathering
        batch.writes += writes
        batch.sync |= sync
        if not self._is_scheduled and self._sent is None:
            self._is_scheduled = True
            self._loop.call_later(_LINGER, self._send_scheduled)

    async def commit(self, *writes: Write, sync: bool = False) -> list[Any]:
        """Write now, and give the results. Raises `Stopped` if this process can no longer write for the job."""
        batch = self._gathering
        start = len(batch.writes)
        batch.writes += writes
        batch.sync |= sync
        if self._sent is None:
            self._send_next()
        if batch.results is None and not self.is_closed:
            waiter = self._loop.create_future()
            batch.waiters.append(waiter)
            await waiter
        if batch.results is None:
            raise Stopped(StopReason.ABORTED)
        return batch.results[start : start + len(writes)]

    async def read(self, query: Callable[[], Awaitable[T]]) -> T:
        """Read from the store, waiting out its failures: they are not failures of the job."""
        began = time.monotonic()
        while not self.is_closed:
            try:
                return await query()
            except StoreError as error:
                await asyncio.sleep(self._back_off(error, began))
        raise Stopped(StopReason.ABORTED)

    def close(self) -> None:
        """Give up on all that is not written."""
        self.is_closed = True
        for batch in (self._sent, self._gathering):
            if batch is not None:
                _wake(batch)

    def unwritten(self) -> list[Write]:
        """What the store has not confirmed, in order."""
        return [*(self._sent.writes if self._sent else ()), *self._gathering.writes]

    def _send_scheduled(self) -> None:
        self._is_scheduled = False
        if self._sent is None and self._gathering.writes:
            self._send_next()

    def _send_next(self) -> None:
        self._sent, self._gathering = self._gathering, _Batch()
        self._send(self._sent)

    def _send(self, batch: _Batch) -> None:
        if self.is_closed:
            return
        applied: Any
        try:
            applied = self._store.commit(batch.writes, self._lease, batch.sync)
        except Exception as error:
            applied = self._loop.create_future()
            applied.set_exception(error)
        if type(applied) is not asyncio.Future:
            applied = asyncio.ensure_future(applied, loop=self._loop)
        if applied.done():
            self._receive(batch, applied)
        else:
            applied.add_done_callback(partial(self._receive, batch))

    def _receive(self, batch: _Batch, applied: asyncio.Future[list[Any]]) -> None:
        error = asyncio.CancelledError() if applied.cancelled() else applied.exception()
        if isinstance(error, StoreError):
            self._failing_since = self._failing_since or time.monotonic()
            self._loop.call_later(self._back_off(error, self._failing_since), self._send, batch)
        elif error is not None:
            self.close()
            self._listener.lost(error)
        else:
            batch.results = applied.result()
            self._failing_since = None
            if batch.waiters:
                _wake(batch)
            self._listener.written(batch.writes, batch.results)
            self._sent = None
            if self._gathering.waiters or self._gathering.sync:
                self._send_next()
            elif self._gathering.writes:
                self.add()

    def _back_off(self, error: StoreError, since: float) -> float:
        failing_for = time.monotonic() - since
        if failing_for >= _PATIENCE:
            self._listener.stalled(error)
        return min(0.02 + failing_for, 1.0)


def _wake(batch: _Batch) -> None:
    for waiter in batch.waiters:
        if not waiter.done():
            waiter.set_result(None)
