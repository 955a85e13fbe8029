"""Waiting for a slot under limits that the whole fleet shares."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

from orchestral_core import StoreError

from ._batches import AcquireSlots, ReleaseSlots
from ._writer import BatchWriter


class SlotQueue:
    """Acquires and releases this owner's slots, first come, first served. Use it on the `ConnectionThread`."""

    def __init__(self, writer: BatchWriter) -> None:
        self._writer = writer
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._freed = asyncio.Event()
        self._asked: set[str] = set()

    def on_freed(self) -> None:
        self._freed.set()
        self._freed = asyncio.Event()

    async def acquire(self, wanted: AcquireSlots) -> None:
        # Calls under the same limits queue here, and only the first asks the server.
        limits = (frozenset(wanted.concurrency.items()), frozenset(wanted.rates.items()))
        async with self._queues.setdefault(limits, asyncio.Lock()):
            if wanted.concurrency:
                self._asked.add(wanted.call)
            while True:
                freed = self._freed
                (seconds,) = await self._writer.write([wanted])
                if seconds is None:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await freed.wait()

    async def release(self, call: str) -> None:
        """Release a slot, retrying until it succeeds, because no other process frees the slots of a live owner."""
        while call in self._asked:
            try:
                await self._writer.write([ReleaseSlots(call)])
                self._asked.remove(call)
            except StoreError:
                await asyncio.sleep(0.25)
