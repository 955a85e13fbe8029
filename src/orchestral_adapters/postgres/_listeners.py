"""Notifying each listener, on its own loop, that another process wrote."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

# A busy fleet writes all the time, and each call makes the watcher read.
_QUIET_SECONDS = 0.025


class ChangeListeners:
    """The callbacks given to `watch`. Changes that come close together are reported once."""

    def __init__(self) -> None:
        self._watching: dict[object, tuple[asyncio.AbstractEventLoop, Callable[[], None]]] = {}
        self._next_at = float("-inf")

    def add(self, changed: Callable[[], None]) -> Callable[[], None]:
        ticket = object()
        self._watching[ticket] = (asyncio.get_running_loop(), changed)

        def remove() -> None:
            self._watching.pop(ticket, None)

        return remove

    def notify(self) -> None:
        now = time.monotonic()
        if self._watching and self._next_at <= now:
            self._next_at = max(now, self._next_at + _QUIET_SECONDS)
            asyncio.get_running_loop().call_later(self._next_at - now, self._notify_each)

    def _notify_each(self) -> None:
        for ticket, (loop, _) in self._watching.copy().items():
            with suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(self._call, ticket)

    def _call(self, ticket: object) -> None:
        if watcher := self._watching.get(ticket):
            watcher[1]()
