"""Decides when `compose` receives its next result, and when a job is idle enough to be parked.

This is the only module that reads the event loop's internals.
"""

import asyncio
import gc
import heapq
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from itertools import count
from typing import Any, NamedTuple

from .._base.cancellation import StopScope

COMPOSING: ContextVar["ResultQueue | None"] = ContextVar("orchestral_composing", default=None)
"""Set in a `compose` task, and inherited by every task and callback that it makes."""

_SETTLE_TICKS = 32
"""How many loop iterations to wait instead of inspecting the ready queue, if the loop hides it."""
_SPIN_SECONDS = 5.0
"""A `compose` that stays busy this long is assumed to be polling, as with `sleep(0)`, and is given its result."""
_MOST_TASKS_SCANNED = 500


def _ready_callbacks(loop: asyncio.AbstractEventLoop) -> Any:
    """Return the loop's queue of ready callbacks, or `None` if the loop hides it."""
    return getattr(loop, "_ready", None)


class ResultQueue:
    """Delivers results to one `compose`, one at a time, so that a replay can reproduce their order.

    After each result, `compose` and its tasks run until all of them are waiting again. Only then is the next result
    delivered, which is the lowest-numbered one among those requested. A replay has the same numbers, so it takes the
    same path.
    """

    __slots__ = ("_queue", "_scheduler", "_ties", "is_polling")

    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self._queue: list[tuple[float, int, asyncio.Future[Any], Any]] = []
        self._ties = count()
        self.is_polling = False

    def offer(self, order: float, waiter: asyncio.Future[Any], result: Any) -> None:
        loop = waiter.get_loop()
        ready = _ready_callbacks(loop)
        if ready is None or ready or self._queue or COMPOSING.get() is self:
            heapq.heappush(self._queue, (order, next(self._ties), waiter, result))
            self._scheduler.schedule(self, loop)
        elif not waiter.done():
            waiter.set_result(result)  # nothing else is ready to run, so deliver it now

    def deliver_next(self) -> bool:
        """Deliver one result, and return whether more are queued."""
        while self._queue:
            _, _, waiter, result = heapq.heappop(self._queue)
            if not waiter.done():
                waiter.set_result(result)
                break
        return bool(self._queue)


class Scheduler:
    """Advances each result queue whose `compose` is idle. A runtime has one, so it inspects the loop once a turn.

    A `compose` is idle when none of the loop's ready callbacks belongs to it. Some loops, such as uvloop, hide those
    callbacks. Then the tasks are inspected instead, twice every `_SETTLE_TICKS` turns, because a wake-up can pass
    through several callbacks.
    """

    def __init__(self) -> None:
        self._waiting: dict[ResultQueue, _Wait] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._context = Context()
        self._ticks = 0
        self._next_scan_at = 0.0

    def schedule(self, queue: ResultQueue, loop: asyncio.AbstractEventLoop) -> None:
        if not self._waiting or loop is not self._loop:
            self._waiting, self._loop = {}, loop
            loop.call_soon(self._tick, loop, context=self._context)
        if queue not in self._waiting:
            self._waiting[queue] = _Wait(time.monotonic(), self._ticks)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self._ticks += 1
        ready, now = _ready_callbacks(loop), time.monotonic()
        # Other threads append to the queue, so it is copied first.
        busy = (
            self._with_runnable_tasks(now) if ready is None else {each._context.get(COMPOSING) for each in tuple(ready)}
        )
        for queue, wait in list(self._waiting.items()):
            queue.is_polling |= queue in busy and now - wait.since > _SPIN_SECONDS
            if queue in busy and not queue.is_polling:
                self._waiting[queue] = _Wait(wait.since, self._ticks)
            elif (ready is not None and queue not in busy) or self._ticks - wait.last_busy > _SETTLE_TICKS:
                if queue.deliver_next():
                    self._waiting[queue] = _Wait(now, self._ticks)
                else:
                    del self._waiting[queue]
        if self._waiting:
            loop.call_soon(self._tick, loop, context=self._context)

    def _with_runnable_tasks(self, now: float) -> set[ResultQueue | None]:
        if self._ticks % (_SETTLE_TICKS // 2) or now < self._next_scan_at:
            return set()
        tasks: set[Any] = asyncio.all_tasks()
        if len(tasks) > _MOST_TASKS_SCANNED:  # otherwise a wide fan-out would take quadratic time
            self._next_scan_at = now + 20 * (time.monotonic() - now)
        runnable = [task for task in tasks if task._fut_waiter is None or task._fut_waiter.done()]
        # Python 3.11 has no `Task.get_context`.
        return {part.get(COMPOSING) for part in gc.get_referents(*runnable) if isinstance(part, Context)}


class _Wait(NamedTuple):
    since: float
    last_busy: int


class AnswerWait(NamedTuple):
    """A task that is waiting for an answer: the event that wakes it, and the scope that stops it."""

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
        """Call this for every `ctx` call, result and answer, after which `compose` may have more to do."""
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
            self._is_counting = False
            self.on_idle()
