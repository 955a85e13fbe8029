"""Ending the calls that outlast `Policy.call_deadline`."""

import asyncio
from contextvars import Context

from .._base.cancellation import StopScope


class CallDeadlines:
    """The call deadline of every call in flight. They fall due in the order of their starts, so one timer serves."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self.due: dict[StopScope, float] = {}
        self._timed_on: asyncio.AbstractEventLoop | None = None

    def start(self, scope: StopScope, loop: asyncio.AbstractEventLoop) -> None:
        if self.seconds is not None:
            self.due[scope] = loop.time() + self.seconds
            if self._timed_on is not loop:
                self._expire(loop)

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timed_on = None
        for scope, due in list(self.due.items()):
            if due > loop.time():
                self._timed_on = loop
                loop.call_at(due, self._expire, loop, context=Context())
                return
            del self.due[scope]
            scope.expire()
