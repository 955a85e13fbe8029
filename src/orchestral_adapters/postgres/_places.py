"""Waiting for a place under limits that the whole fleet shares."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

from orchestral_core import StoreError

from ._batches import AcquireSlots, ReleaseSlots
from ._writer import Writer


class Places:
    """Lives on the store's own event loop."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._freed = asyncio.Event()
        self._asked: set[str] = set()

    def on_freed(self) -> None:
        self._freed.set()
        self._freed = asyncio.Event()

    async def take(self, wanted: AcquireSlots) -> None:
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
                    await asyncio.wait_for(freed.wait(), seconds)

    async def leave(self, call: str) -> None:
        """Keep trying, because nobody else frees the places of an owner that lives."""
        while call in self._asked:
            try:
                await self._writer.write([ReleaseSlots(call)])
                self._asked.remove(call)
            except StoreError:
                await asyncio.sleep(0.25)
