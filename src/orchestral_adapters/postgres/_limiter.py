"""Concurrency and rate limits that hold across processes."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from orchestral_core import Rate

from ._batches import AcquireSlots
from ._database import Database


class PostgresLimiter:
    """The `CallLimiter` of a `PostgresJobStore`. A frozen process keeps its places, and a dead one's come back."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @asynccontextmanager
    async def hold(self, concurrency: Mapping[str, int], rates: Mapping[str, Rate]) -> AsyncIterator[None]:
        if not (concurrency or rates):
            yield
            return
        wanted = AcquireSlots(str(uuid.uuid4()), dict(concurrency), dict(rates))
        try:
            await self._database.call(lambda engine: engine.places.take(wanted))
            yield
        finally:
            # Not awaited: a paid result must not wait, or fail, for the sake of its place.
            self._database.forget(lambda engine: engine.places.leave(wanted.call))
