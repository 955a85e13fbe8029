"""Many timeouts of one length, on a single timer."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from itertools import takewhile
from typing import Generic, TypeVar

T = TypeVar("T")


class Timeouts(Generic[T]):
    """Calls `expire(item)` when `seconds` have passed since `start(item)`, unless `cancel(item)` came first.

    Timeouts of one length fall due in the order that they were started, so only the first needs a timer. With
    `seconds=None`, nothing ever expires.
    """

    def __init__(self, seconds: float | None, expire: Callable[[T], None]) -> None:
        self.seconds = seconds
        self._expire = expire
        self._due: dict[T, float] = {}
        self._timed_on: asyncio.AbstractEventLoop | None = None

    def start(self, item: T, loop: asyncio.AbstractEventLoop) -> None:
        """Start the item's timeout, unless it is running already."""
        if self.seconds is not None and item not in self._due:
            self._due[item] = loop.time() + self.seconds
            if self._timed_on is not loop:
                self._set_timer(loop)

    def cancel(self, item: T) -> None:
        self._due.pop(item, None)

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timed_on = loop if self._due else None
        if self._due:
            loop.call_at(next(iter(self._due.values())), self._fire, loop, context=Context())

    def _fire(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        overdue = [item for item, _ in takewhile(lambda pair: pair[1] <= now, self._due.items())]
        for item in overdue:
            del self._due[item]
        self._set_timer(loop)
        for item in overdue:
            self._expire(item)
