"""Shares the slots of a limit between sessions in turn."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from orchestral_core import Rate
from orchestral_core.record import CallLimiter


class _RoundRobinLock:
    """A lock that passes from session to session. The session that has just held it goes to the back."""

    def __init__(self) -> None:
        self.is_held = False
        self._waiting: OrderedDict[str | None, deque[asyncio.Future[None]]] = OrderedDict()

    async def acquire(self, session: str | None) -> None:
        if not self.is_held:
            self.is_held = True
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(session, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # its turn had just come
                self.release(session)
            raise

    def release(self, session: str | None) -> None:
        if session in self._waiting:
            self._waiting.move_to_end(session)
        while self._waiting:
            next_session, turns = next(iter(self._waiting.items()))
            turn = turns.popleft()
            if not turns:
                del self._waiting[next_session]
            if not turn.done():
                turn.set_result(None)
                return
        self.is_held = False


class FairLimiter:
    """Lets one caller at a time wait in a `CallLimiter` for the same limits, taking sessions in turn.

    The order is therefore decided here, whether the slots are counted in this process or in the store.
    """

    def __init__(self, slots: CallLimiter) -> None:
        self._slots = slots
        self._locks: dict[tuple[tuple[str, ...], tuple[str, ...]], _RoundRobinLock] = {}

    @asynccontextmanager
    async def hold(
        self, concurrency: Mapping[str, int], rates: Mapping[str, Rate], session: str | None
    ) -> AsyncIterator[None]:
        lock = self._locks.setdefault((tuple(concurrency), tuple(rates)), _RoundRobinLock())
        async with AsyncExitStack() as held:
            await lock.acquire(session)
            try:
                await held.enter_async_context(self._slots.hold(concurrency, rates))
            finally:
                lock.release(session)
            yield
