"""Concurrency and rate limits within one runtime."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from orchestral_core import Rate


class LocalLimiter:
    """A `CallLimiter` that serves callers in order of arrival."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._places: dict[str, asyncio.Semaphore] = {}
        self._queues: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._starts: dict[str, deque[float]] = {}

    @asynccontextmanager
    async def hold(self, concurrency: Mapping[str, int], rates: Mapping[str, Rate]) -> AsyncIterator[None]:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop = loop
            self._places.clear()
            self._queues.clear()
        async with AsyncExitStack() as held:
            # A model's name sorts after its provider's. Taking it first keeps the provider open to other models.
            for name in sorted(concurrency, reverse=True):
                await held.enter_async_context(self._places.setdefault(name, asyncio.Semaphore(concurrency[name])))
            await self._wait_for_rates(rates)
            yield

    async def _wait_for_rates(self, rates: Mapping[str, Rate]) -> None:
        async with AsyncExitStack() as queues:
            for name, rate in sorted(rates.items(), reverse=True):
                await queues.enter_async_context(self._queues[name])
                starts = self._starts.setdefault(name, deque(maxlen=rate.calls))
                while len(starts) == rate.calls and (wait := starts[0] + rate.seconds - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
            for name in rates:
                self._starts[name].append(time.monotonic())
