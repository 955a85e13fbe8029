"""How work is told to stop. Only marked waits are interrupted, so a write is never cut in half."""

import asyncio
from enum import IntEnum
from types import TracebackType
from typing import Any, Self

from orchestral_core import Signal


class Why(IntEnum):
    """Reasons to stop, each overriding those before it."""

    NONE = 0
    HALTED = 1
    """Nobody waits for the result any more. A call in flight goes on."""
    DETACHED = 2
    """This process is letting go of the job, which stays unfinished. A call in flight goes on."""
    ABORTED = 3
    """The same, with no time left for calls in flight."""
    CANCELLED = 4
    """The row was ended from outside."""


class Stopped(BaseException):
    """Unwinds work whose brake was applied. It is no `Exception`, so that nothing takes it for a failure."""

    def __init__(self, why: Why) -> None:
        self.why = why

    @property
    def leaves_job_unfinished(self) -> bool:
        return self.why in (Why.DETACHED, Why.ABORTED)


class Brake:
    """Belongs to one task. Inside `with brake.at(why):`, that reason or a stronger one raises `Stopped`."""

    __slots__ = ("_cancels", "_task", "_threshold", "is_overdue", "signal", "why")

    def __init__(self) -> None:
        self.why = Why.NONE
        self.signal = Signal()
        self.is_overdue = False
        self._task: asyncio.Task[Any] | None = None
        self._threshold = Why.HALTED
        self._cancels = 0

    def apply(self, why: Why, reason: str | None = None) -> None:
        if why is Why.CANCELLED:
            self.signal.cancelled, self.signal.reason = True, reason
        # An abort also ends the clean-up of a call that was cancelled.
        is_news = why > self.why or why is Why.ABORTED
        self.why = max(why, self.why)
        if is_news and self._task is not None:
            self._task.get_loop().call_soon(self._interrupt)

    def expire(self) -> None:
        """From a timer: end the current block with `TimeoutError`. Later blocks are not affected."""
        if self._task is not None:
            self.is_overdue = True
            self._cancels += 1
            self._task.cancel()

    def check(self) -> None:
        if self.why:
            raise Stopped(self.why)

    def at(self, threshold: Why) -> Self:
        self._threshold = threshold
        return self

    async def sleep(self, seconds: float, threshold: Why = Why.HALTED) -> None:
        with self.at(threshold):
            await asyncio.sleep(seconds)

    def _interrupt(self) -> None:
        # This runs between turns of the task, so the cancel lands inside the block.
        if self._task is not None and self.why >= self._threshold:
            self._cancels += 1
            self._task.cancel()

    def __enter__(self) -> None:
        if self.why >= self._threshold:
            raise Stopped(self.why)
        self._task, self.is_overdue = asyncio.current_task(), False

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        task, self._task = self._task, None
        if self._cancels and task is not None:
            for _ in range(self._cancels):
                task.uncancel()
            self._cancels = 0
            if isinstance(error, asyncio.CancelledError) and not task.cancelling():
                raise (Stopped(self.why) if self.why >= self._threshold else TimeoutError()) from None
