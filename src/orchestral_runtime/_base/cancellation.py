"""Cooperative cancellation. Only marked waits are interrupted, so a write is never left half done."""

import asyncio
from enum import IntEnum
from types import TracebackType
from typing import Any, Self

from orchestral_core import Signal


class StopReason(IntEnum):
    """Reasons to stop, each overriding those before it."""

    NONE = 0
    HALTED = 1
    """Nothing is waiting for the result any more. A call in flight continues."""
    DETACHED = 2
    """This process is releasing the job, which stays unfinished. A call in flight continues."""
    ABORTED = 3
    """Like `DETACHED`, but calls in flight are abandoned."""
    CANCELLED = 4
    """The job was ended from outside."""


class Stopped(BaseException):
    """Unwinds work whose scope was stopped. It is not an `Exception`, so no handler mistakes it for a failure."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason

    @property
    def leaves_job_unfinished(self) -> bool:
        return self.reason in (StopReason.DETACHED, StopReason.ABORTED)


class StopScope:
    """Stops one task, at the points where stopping is safe.

    Unlike `Task.cancel`, `stop` interrupts only a wait inside `with scope.at(reason):`, and only for that reason or a
    stronger one. The block then raises `Stopped`. So a write is never left half done, and a paid call can outlive a job
    that no longer needs its result.
    """

    __slots__ = ("_cancels", "_loop", "_task", "_threshold", "is_overdue", "reason", "signal")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.reason = self._threshold = StopReason.NONE
        self.signal = Signal()
        self.is_overdue = False
        self._loop = loop
        self._task: asyncio.Task[Any] | None = None
        self._cancels = 0

    def stop(self, reason: StopReason, message: str | None = None) -> None:
        if reason is StopReason.CANCELLED:
            self.signal.cancelled, self.signal.reason = True, message
        # An abort also ends the clean-up of a call that was cancelled.
        must_interrupt = reason > self.reason or reason is StopReason.ABORTED
        self.reason = max(reason, self.reason)
        if must_interrupt and self._task is not None:
            self._loop.call_soon(self._interrupt)

    def expire(self) -> None:
        """End the current block with `TimeoutError`. A timer calls this. Later blocks are not affected."""
        if self._task is not None:
            self.is_overdue = True
            self._cancels += 1
            self._task.cancel()

    def check(self) -> None:
        if self.reason:
            raise Stopped(self.reason)

    def at(self, threshold: StopReason) -> Self:
        self._threshold = threshold
        return self

    async def sleep(self, seconds: float, threshold: StopReason = StopReason.HALTED) -> None:
        with self.at(threshold):
            await asyncio.sleep(seconds)

    def _interrupt(self) -> None:
        # This runs while the task is suspended, so the cancellation is raised inside the block.
        if self._task is not None and self.reason >= self._threshold:
            self._cancels += 1
            self._task.cancel()

    def __enter__(self) -> None:
        if self.reason >= self._threshold:
            raise Stopped(self.reason)
        self._task, self.is_overdue = asyncio.current_task(self._loop), False

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        task, self._task = self._task, None
        if self._cancels and task is not None:
            for _ in range(self._cancels):
                task.uncancel()
            self._cancels = 0
            if isinstance(error, asyncio.CancelledError) and not task.cancelling():
                raise (Stopped(self.reason) if self.reason >= self._threshold else TimeoutError()) from None
