"""A timer that fires at the earliest of the times that it is set to."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from orchestral_core._internal import now_ms

_LONGEST_SLEEP = 60.0  # the loop's clock stops while a machine is suspended, but deadlines do not


class DeadlineTimer:
    """Calls `callback` no later than the earliest time that was set. The callback must set the timer again."""

    def __init__(self, callback: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._callback = callback
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def set(self, at: int | None) -> None:
        if at is None:
            return
        loop = asyncio.get_running_loop()
        when = loop.time() + min(max((at - now_ms()) / 1000, 0) + 0.002, _LONGEST_SLEEP)
        if self._timer is None or loop is not self._loop or when < self._timer.when():
            self.clear()
            self._loop, self._timer = loop, loop.call_at(when, self._fire, context=Context())

    def clear(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None

    async def aclose(self) -> None:
        """Clear the timer, and wait for any callback that is running."""
        self.clear()
        if running := [task for task in self._tasks if task.get_loop() is asyncio.get_running_loop()]:
            await asyncio.wait(running, timeout=1)

    def _fire(self) -> None:
        self._timer = None
        task = asyncio.create_task(self._callback())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
