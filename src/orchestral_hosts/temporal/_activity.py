"""The activity, on Temporal's loop. It hands each job to the runtime's loop, and sends its heartbeats meanwhile."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from datetime import UTC, datetime, timedelta
from typing import Any, Self, cast

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from orchestral_core import OrchestralError
from orchestral_runtime import InlineRuntime

from ._driving import drive_once
from ._engine import log
from ._workflow import DRIVE

MAX_HEARTBEAT_INTERVAL = 5.0
_EPOCH = datetime.fromtimestamp(0, UTC)


class DriveActivity:
    """The one activity: it runs a job on the runtime's loop until the job ends or parks.

    Each attempt claims the job with a higher token than the last, so a stale attempt can no longer write. Cancelling
    the activity releases the job, and never cancels it.
    """

    def __init__(self, runtime: InlineRuntime, loop: asyncio.AbstractEventLoop, heartbeat_timeout: float) -> None:
        self.heartbeat_interval = min(heartbeat_timeout / 4, MAX_HEARTBEAT_INTERVAL)
        """Seconds between the heartbeats that reach Temporal. Each one costs a write on the server."""
        self._runtime = runtime
        self._loop = loop
        self._attempts: dict[asyncio.Task[Any], _CrossLoopTask] = {}
        self._is_stopping = False

    async def stop(self) -> None:
        """Release every job, and return once none runs here. Call it on the runtime's loop.

        Temporal cancels its activities too, but that can take over a minute when the server is unreachable.
        """
        self._is_stopping = True
        for attempt in self._attempts.values():
            attempt.cancel()
        while self._attempts:
            await asyncio.wait(self._attempts)

    async def _attempt(self, attempt: "_CrossLoopTask", job_id: str, token: int) -> float | None:
        if self._is_stopping:
            raise asyncio.CancelledError
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._attempts[task] = attempt
        task.add_done_callback(self._attempts.pop)
        return await drive_once(self._runtime, job_id, token, self.heartbeat_interval)

    @activity.defn(name=DRIVE)
    async def drive(self, job_id: str) -> float | None:
        # The server's clock orders the attempts. A counter would let a stale attempt evict the rightful owner.
        token = (activity.info().started_time - _EPOCH) // timedelta(microseconds=1)
        driving = _CrossLoopTask(self._loop, lambda attempt: self._attempt(attempt, job_id, token))
        ended, is_cancelled = asyncio.wrap_future(driving.ended), False
        # After `stop`, wait for Temporal's own cancel. Until then this worker's polls could take the next attempt.
        while not ended.done() or (self._is_stopping and ended.result().cancelled() and not is_cancelled):
            activity.heartbeat()
            try:
                pause = self.heartbeat_interval / 2
                await (asyncio.sleep(pause) if ended.done() else asyncio.wait([ended], timeout=pause))
            except asyncio.CancelledError:  # never a user's cancel, which reaches the job through the store
                is_cancelled = True
                driving.cancel()
        task = ended.result()
        if task.cancelled():
            details = activity.cancellation_details()
            if details is not None and details.cancel_requested:
                raise asyncio.CancelledError
            return 0  # a new activity, unlike a retry, reaches the next worker with no back-off
        if (error := task.exception()) is None:
            return task.result()
        known = error if isinstance(error, OrchestralError) else None
        log.warning("Job %s will be tried again: %s", job_id, error, exc_info=None if known else error)
        # Only the code goes to Temporal, because a message may quote the job.
        raise ApplicationError(known.code if known else type(error).__name__, category=ApplicationErrorCategory.BENIGN)


class _CrossLoopTask:
    """A task on another thread's loop. Unlike `run_coroutine_threadsafe`, it can be awaited after a cancel."""

    _task: asyncio.Task[float | None]

    def __init__(
        self, loop: asyncio.AbstractEventLoop, work: Callable[[Self], Coroutine[Any, Any, float | None]]
    ) -> None:
        self.ended: concurrent.futures.Future[asyncio.Task[float | None]] = concurrent.futures.Future()
        self._loop = loop
        self._is_cancelled = False

        def start() -> None:
            self._task = loop.create_task(work(self))
            self._task.add_done_callback(self.ended.set_result)

        loop.call_soon_threadsafe(start, context=Context())

    def cancel(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._cancel_once)

    def _cancel_once(self) -> None:
        if not self._is_cancelled:  # a second cancel would cut short the wait for calls in flight
            self._is_cancelled = True
            self._task.cancel()
