"""Results reach `compose` one at a time, so that a replay can repeat their order.

After each result, `compose` and its tasks run until all of them wait again. Only then does the next result go in:
the one with the lowest number among those asked for. A replay has the same numbers, so it takes the same turns.
"""

import asyncio
import heapq
from contextvars import Context, ContextVar
from itertools import count
from typing import Any

COMPOSING: ContextVar["Turnstile | None"] = ContextVar("orchestral_composing", default=None)
"""Set in a `compose` task, and inherited by every task and callback that it makes."""

SETTLE_TICKS = 32
"""Turns of the loop after which a `compose` counts as waiting, whatever the loop says."""


def ready_callbacks(loop: asyncio.AbstractEventLoop) -> Any:
    """The loop's queue of callbacks, or `None` for a loop that hides it. Seeing it only cuts a wait short."""
    return getattr(loop, "_ready", None)


class Turnstile:
    """The results that one `compose` has yet to receive."""

    __slots__ = ("_pump", "_queue", "_ties")

    def __init__(self, pump: "Pump") -> None:
        self._pump = pump
        self._queue: list[tuple[float, int, asyncio.Future[Any], Any]] = []
        self._ties = count()

    def offer(self, order: float, waiter: asyncio.Future[Any], result: Any) -> None:
        loop = waiter.get_loop()
        ready = ready_callbacks(loop)
        if ready is None or ready or self._queue or COMPOSING.get() is self:
            heapq.heappush(self._queue, (order, next(self._ties), waiter, result))
            self._pump.serve(self, loop)
        elif not waiter.done():
            waiter.set_result(result)  # nothing at all is ready to run, so its turn has come

    def turn(self) -> bool:
        """Let one result through, and say whether more are queued."""
        while self._queue:
            _, _, waiter, result = heapq.heappop(self._queue)
            if not waiter.done():
                waiter.set_result(result)
                break
        return bool(self._queue)


class Pump:
    """Turns every turnstile of a runtime. It is shared so that the loop's queue is read once in each turn."""

    def __init__(self) -> None:
        self._ticks_waited: dict[Turnstile, int] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._context = Context()

    def serve(self, turnstile: Turnstile, loop: asyncio.AbstractEventLoop) -> None:
        if not self._ticks_waited or loop is not self._loop:
            self._ticks_waited, self._loop = {}, loop
            loop.call_soon(self._tick, loop, context=self._context)
        self._ticks_waited.setdefault(turnstile, 0)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        ready = ready_callbacks(loop)
        # Other threads append to the queue, so it is copied first.
        busy = self._ticks_waited if ready is None else {handle._context.get(COMPOSING) for handle in tuple(ready)}
        still_waiting = {}
        for turnstile, ticks in self._ticks_waited.items():
            if turnstile in busy and ticks < SETTLE_TICKS:
                still_waiting[turnstile] = ticks + 1
            elif turnstile.turn():
                still_waiting[turnstile] = 0
        self._ticks_waited = still_waiting
        if still_waiting:
            loop.call_soon(self._tick, loop, context=self._context)
