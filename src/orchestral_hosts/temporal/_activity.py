"""The activity, on Temporal's loop. It hands each job to the runtime's loop, and beats for it meanwhile."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from orchestral_core import OrchestralError
from orchestral_runtime import InlineRuntime

from ._driving import take_turn
from ._engine import log
from ._workflow import DRIVE

_LONGEST_BEAT = 5.0
_EPOCH = datetime.fromtimestamp(0, UTC)


class Driver:
    def __init__(self, runtime: InlineRuntime, home: asyncio.AbstractEventLoop, heartbeat_timeout: float) -> None:
        self.beat = min(heartbeat_timeout / 4, _LONGEST_BEAT)
        """Seconds between the heartbeats that reach Temporal. Each is a write there."""
        self._runtime = runtime
        self._home = home

    @activity.defn(name=DRIVE)
    async def drive(self, job_id: str) -> float | None:
        # The server's clock orders the attempts. A counter would let a stale attempt evict the rightful owner.
        token = (activity.info().started_time - _EPOCH) // timedelta(microseconds=1)
        turn = _Turn(self._home, lambda: take_turn(self._runtime, job_id, token, self.beat))
        ended = asyncio.wrap_future(turn.ended)
        while not ended.done():
            activity.heartbeat()
            try:
                await asyncio.wait([ended], timeout=self.beat / 2)
            except asyncio.CancelledError:  # never a user's cancel, which reaches the job through the store
                turn.let_go()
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


class _Turn:
    """A task on another thread's loop. Unlike with `run_coroutine_threadsafe`, a cancelled one can be waited for."""

    _task: asyncio.Task[float | None]

    def __init__(self, home: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, float | None]]) -> None:
        self.ended: concurrent.futures.Future[asyncio.Task[float | None]] = concurrent.futures.Future()
        self._home = home
        self._is_let_go = False

        def start() -> None:
            self._task = home.create_task(work())
            self._task.add_done_callback(self.ended.set_result)

        home.call_soon_threadsafe(start, context=Context())

    def let_go(self) -> None:
        if not self._is_let_go:  # a second cancel would cut short the wait for calls in flight
            self._is_let_go = True
            with suppress(RuntimeError):  # the loop has closed
                self._home.call_soon_threadsafe(lambda: self._task.cancel())
