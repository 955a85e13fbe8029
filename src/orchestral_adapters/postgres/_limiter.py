"""Concurrency and rate limits that hold across processes."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from orchestral_core import Rate

from ._batches import AcquireSlots
from ._database import PostgresDatabase


class PostgresLimiter:
    """The `CallLimiter` of a `PostgresJobStore`. A dead process's slots are freed, but a frozen one keeps its own."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    @asynccontextmanager
    async def hold(self, concurrency: Mapping[str, int], rates: Mapping[str, Rate]) -> AsyncIterator[None]:
        if not (concurrency or rates):
            yield
            return
        wanted = AcquireSlots(str(uuid.uuid4()), dict(concurrency), dict(rates))
        try:
            await self._database.call(lambda thread: thread.slots.acquire(wanted))
            yield
        finally:
            # Not awaited: a paid result must not wait, or fail, for the sake of its slot.
            self._database.call_and_forget(lambda thread: thread.slots.release(wanted.call))
