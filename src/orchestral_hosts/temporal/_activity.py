"""The activity, on Temporal's loop. It hands each job to the runtime's loop, and sends its heartbeats meanwhile."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from orchestral_core import OrchestralError
from orchestral_runtime import InlineRuntime

from ._driving import drive_once
from ._engine import log
from ._workflow import DRIVE

_MAX_HEARTBEAT_INTERVAL = 5.0
_EPOCH = datetime.fromtimestamp(0, UTC)


class DriveActivity:
    """The one activity: it runs a job on the runtime's loop until the job ends or parks.

    Each attempt claims the job with a higher token than the last, so a stale attempt can no longer write. Cancelling
    the activity releases the job, and never cancels it.
    """

    def __init__(self, runtime: InlineRuntime, loop: asyncio.AbstractEventLoop, heartbeat_timeout: float) -> None:
        self.heartbeat_interval = min(heartbeat_timeout / 4, _MAX_HEARTBEAT_INTERVAL)
        """Seconds between the heartbeats that reach Temporal. Each is a write there."""
        self._runtime = runtime
        self._loop = loop
        self._attempts: set[asyncio.Task[Any]] = set()

    async def wait_for_attempts(self) -> None:
        """On the runtime's loop: return once no job runs here."""
        while self._attempts:
            await asyncio.wait(self._attempts)

    async def _attempt(self, job_id: str, token: int) -> float | None:
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._attempts.add(task)
        task.add_done_callback(self._attempts.discard)
        return await drive_once(self._runtime, job_id, token, self.heartbeat_interval)

    @activity.defn(name=DRIVE)
    async def drive(self, job_id: str) -> float | None:
        # The server's clock orders the attempts. A counter would let a stale attempt evict the rightful owner.
        token = (activity.info().started_time - _EPOCH) // timedelta(microseconds=1)
        driving = _CrossLoopTask(self._loop, lambda: self._attempt(job_id, token))
        ended = asyncio.wrap_future(driving.ended)
        while not ended.done():
            activity.heartbeat()
            try:
                await asyncio.wait([ended], timeout=self.heartbeat_interval / 2)
            except asyncio.CancelledError:  # never a user's cancel, which reaches the job through the store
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
    """A task on another thread's loop. Unlike with `run_coroutine_threadsafe`, a cancelled one can be waited for."""

    _task: asyncio.Task[float | None]

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, float | None]]) -> None:
        self.ended: concurrent.futures.Future[asyncio.Task[float | None]] = concurrent.futures.Future()
        self._loop = loop
        self._is_cancelled = False

        def start() -> None:
            self._task = loop.create_task(work())
            self._task.add_done_callback(self.ended.set_result)

        loop.call_soon_threadsafe(start, context=Context())

    def cancel(self) -> None:
        if not self._is_cancelled:  # a second cancel would cut short the wait for calls in flight
            self._is_cancelled = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(lambda: self._task.cancel())
