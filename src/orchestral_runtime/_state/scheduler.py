"""When `compose` receives its next result, and when a job is idle enough to be parked.

This is the only module that reads the event loop's internals.
"""

import asyncio
import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from itertools import count
from typing import Any, NamedTuple

from .._base.cancellation import StopScope

COMPOSING: ContextVar["ResultQueue | None"] = ContextVar("orchestral_composing", default=None)
"""Set in a `compose` task, and inherited by every task and callback that it makes."""

_SETTLE_TICKS = 32
"""Turns of the loop after which a `compose` counts as waiting, whatever the loop says."""


def _ready_callbacks(loop: asyncio.AbstractEventLoop) -> Any:
    """The loop's queue of callbacks, or `None` for a loop that hides it. Seeing it only cuts a wait short."""
    return getattr(loop, "_ready", None)


class ResultQueue:
    """Delivers results to one `compose`, one at a time, so that a replay can repeat their order.

    After each result, `compose` and its tasks run until all of them wait again. Only then is the next one delivered:
    the result with the lowest number among those asked for. A replay has the same numbers, so it takes the same turns.
    """

    __slots__ = ("_queue", "_scheduler", "_ties")

    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self._queue: list[tuple[float, int, asyncio.Future[Any], Any]] = []
        self._ties = count()

    def offer(self, order: float, waiter: asyncio.Future[Any], result: Any) -> None:
        loop = waiter.get_loop()
        ready = _ready_callbacks(loop)
        if ready is None or ready or self._queue or COMPOSING.get() is self:
            heapq.heappush(self._queue, (order, next(self._ties), waiter, result))
            self._scheduler.schedule(self, loop)
        elif not waiter.done():
            waiter.set_result(result)  # nothing at all is ready to run, so its turn has come

    def deliver_next(self) -> bool:
        """Deliver one result, and return whether more are queued."""
        while self._queue:
            _, _, waiter, result = heapq.heappop(self._queue)
            if not waiter.done():
                waiter.set_result(result)
                break
        return bool(self._queue)


class Scheduler:
    """Advances each result queue whose `compose` is idle. A runtime has one, so the loop is inspected once a turn."""

    def __init__(self) -> None:
        self._ticks_waited: dict[ResultQueue, int] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._context = Context()

    def schedule(self, queue: ResultQueue, loop: asyncio.AbstractEventLoop) -> None:
        if not self._ticks_waited or loop is not self._loop:
            self._ticks_waited, self._loop = {}, loop
            loop.call_soon(self._tick, loop, context=self._context)
        self._ticks_waited.setdefault(queue, 0)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        ready = _ready_callbacks(loop)
        # Other threads append to the queue, so it is copied first.
        busy = self._ticks_waited if ready is None else {handle._context.get(COMPOSING) for handle in tuple(ready)}
        still_waiting = {}
        for queue, ticks in self._ticks_waited.items():
            if queue in busy and ticks < _SETTLE_TICKS:
                still_waiting[queue] = ticks + 1
            elif queue.deliver_next():
                still_waiting[queue] = 0
        self._ticks_waited = still_waiting
        if still_waiting:
            loop.call_soon(self._tick, loop, context=self._context)


class AnswerWait(NamedTuple):
    """A task that waits for an answer: what wakes it, and what stops it."""

    news: asyncio.Event
    scope: StopScope


class IdleMonitor:
    """Calls `on_idle` once a job tree has nothing left to wait for but answers.

    Each piece of work is bracketed by `begin_work` and `end_work`. A task that waits for an answer, or for its
    `compose`, does so inside `with monitor.idle():`.
    """

    def __init__(self, on_idle: Callable[[], None] | None) -> None:
        self.on_idle = on_idle
        self.questions: dict[str, AnswerWait] = {}
        self.deadlines: dict[StopScope, int] = {}
        self._busy = self._activity = 0
        self._is_counting = False

    def begin_work(self) -> None:
        self._busy += 1

    def end_work(self) -> None:
        self._busy -= 1
        self._activity += 1
        if self.questions:
            self.check()

    @contextmanager
    def idle(self) -> Iterator[None]:
        self.end_work()
        try:
            yield
        finally:
            self.begin_work()

    def note_activity(self) -> None:
        """For every `ctx` call, result and answer: `compose` may have more to do."""
        self._activity += 1

    def check(self) -> None:
        if not self._is_counting and self._is_idle():
            self._is_counting = True
            asyncio.get_running_loop().call_soon(self._count_down, self._activity, 0, context=Context())

    def _is_idle(self) -> bool:
        return bool(self.on_idle) and not self._busy and any(not each.scope.reason for each in self.questions.values())

    def _count_down(self, activity: int, ticks: int) -> None:
        # A `compose` may still be acting on its last result, and a result may wait as long again for its turn.
        loop = asyncio.get_running_loop()
        ticks = ticks + 1 if activity == self._activity else 0
        ready = _ready_callbacks(loop)
        if self.on_idle is None or not self._is_idle():
            self._is_counting = False
        elif ticks <= 2 * _SETTLE_TICKS + 2 and (ready is None or ready):
            loop.call_soon(self._count_down, self._activity, ticks, context=Context())
        else:
            self.on_idle()
