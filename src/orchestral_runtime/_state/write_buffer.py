"""Buffers an owner's writes, which are ordered, fenced by the lease, batched, and kept until the store has them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, Protocol, TypeVar

from orchestral_core import StoreError
from orchestral_core._internal import Ready
from orchestral_core.record import Lease, RecordStore, Write

from .._base.cancellation import Stopped, StopReason
from .._base.timeouts import Timeouts

T = TypeVar("T")

WRITE_DELAY_SECONDS = 0.003
"""How long a write waits to be included in another commit before it is sent on its own."""
_PATIENCE = 0.5  # seconds of failure before the job's waiters are notified


class WriteListener(Protocol):
    """Notified when a batch is written, when the store keeps failing, and when the lease is lost."""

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
    """Sends a job's writes to the store in order, one batch at a time, while the next batch accumulates.

    Everything that was added before a committed write is therefore committed too, so most writes need not be awaited.
    While the store is failing, the batch is retried indefinitely, so nothing new is paid for and nothing paid for is
    dropped.

    A commit survives the death of the process, but only a sync survives a power cut. After `add(..., sync="soon")`,
    commits with `sync="optional"` may skip the sync. Any other commit is synced, and a synced one follows within
    `WRITE_DELAY_SECONDS` of the store becoming free. This is how a step's result shares a sync with the next step's
    intent.
    """

    def __init__(
        self,
        store: RecordStore,
        lease: Lease,
        listener: WriteListener,
        delays: "Timeouts[WriteBuffer]",
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._store = store
        self._lease = lease
        self._listener: WriteListener | None = listener
        self._delays = delays
        self._loop = loop
        self._gathering = _Batch()
        self._sent: _Batch | None = None
        self._owes_sync = False
        self._failing_since: float | None = None
        self.is_closed = False

    def add(self, write: Write, *, sync: bool | Literal["soon"] = False) -> None:
        """Write soon, without waiting."""
        batch = self._gathering
        if not batch.writes:
            self._delays.start(self, self._loop)
        batch.writes.append(write)
        if sync == "soon":
            self._owes_sync = True
        elif sync:
            batch.sync = True

    async def commit(self, *writes: Write, sync: bool | Literal["optional"] = False) -> Any:
        """Write now, and return the first write's result. Raises `Stopped` if this process has lost the job."""
        batch = self._gathering
        first = len(batch.writes)
        batch.writes += writes
        if sync != "optional" and (sync or self._owes_sync):
            batch.sync = True
        if self._sent is None:
            self._send_next()
        if batch.results is None and not self.is_closed:
            waiter = self._loop.create_future()
            batch.waiters.append(waiter)
            await waiter
        if batch.results is None:
            raise Stopped(StopReason.ABORTED)
        return batch.results[first] if writes else None

    async def read(self, query: Callable[[], Awaitable[T]]) -> T:
        """Read from the store, retrying until it works, because a store failure is not a failure of the job."""
        began = time.monotonic()
        while not self.is_closed:
            try:
                return await query()
            except StoreError as error:
                await asyncio.sleep(self._back_off(error, began))
        raise Stopped(StopReason.ABORTED)

    def close(self) -> None:
        """Stop writing, and abandon any writes that are still pending."""
        self.is_closed = True
        self._delays.cancel(self)
        for batch in (self._sent, self._gathering):
            if batch is not None:
                _wake(batch)
        if self._sent is None:
            self._listener = None  # break the reference cycle, so that a finished job is freed at once

    def unwritten(self) -> list[Write]:
        """Return the writes that the store has not confirmed, in order."""
        return [*(self._sent.writes if self._sent else ()), *self._gathering.writes]

    def send_delayed(self) -> None:
        """Send the writes, and any owed sync, that no commit has included."""
        batch = self._gathering
        batch.sync |= self._owes_sync
        if self._sent is None and (batch.writes or batch.sync):
            self._send_next()

    def _send_next(self) -> None:
        batch = self._sent = self._gathering
        self._gathering = _Batch()
        if batch.sync or not self._owes_sync:
            self._owes_sync = False
            self._delays.cancel(self)
        self._send(batch)

    def _send(self, batch: _Batch) -> None:
        if self.is_closed:
            return
        try:
            applied = self._store.commit(batch.writes, self._lease, batch.sync)
        except Exception as error:
            self._fail(batch, error)
            return
        if isinstance(applied, Ready):
            self._succeed(batch, applied.value)
        else:
            asyncio.ensure_future(applied, loop=self._loop).add_done_callback(partial(self._receive, batch))

    def _receive(self, batch: _Batch, applied: asyncio.Future[list[Any]]) -> None:
        try:
            results = applied.result()
        except (Exception, asyncio.CancelledError) as error:
            self._fail(batch, error)
        else:
            self._succeed(batch, results)

    def _succeed(self, batch: _Batch, results: list[Any]) -> None:
        batch.results, self._failing_since = results, None
        if batch.waiters:
            _wake(batch)
        if self._listener is not None:
            self._listener.written(batch.writes, results)
        self._sent = None
        # An overdue sync with nothing to write waits once more, since the next step's commit is usually about to come.
        if self._gathering.waiters or (self._gathering.sync and self._gathering.writes):
            self._send_next()
        elif self._gathering.writes or self._owes_sync:
            self._delays.start(self, self._loop)

    def _fail(self, batch: _Batch, error: BaseException) -> None:
        if isinstance(error, StoreError):
            self._failing_since = self._failing_since or time.monotonic()
            self._loop.call_later(self._back_off(error, self._failing_since), self._send, batch)
        elif self._listener is not None:
            self.close()
            self._listener.lost(error)

    def _back_off(self, error: StoreError, since: float) -> float:
        failing_for = time.monotonic() - since
        if failing_for >= _PATIENCE and self._listener is not None:
            self._listener.stalled(error)
        return min(0.02 + failing_for, 1.0)


def _wake(batch: _Batch) -> None:
    for waiter in batch.waiters:
        if not waiter.done():
            waiter.set_result(None)
