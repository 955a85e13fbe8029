"""The worker. Temporal's side has its own thread, so that user code which blocks the loop does not stop heartbeats."""

import asyncio
import concurrent.futures
import math
import threading
from collections.abc import Callable
from datetime import timedelta

from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from orchestral_core import InputError
from orchestral_runtime import InlineRuntime

from ._activity import DriveActivity
from ._engine import TemporalEngine
from ._failover import fail_over_forever
from ._sweep import sweep_forever
from ._workflow import JobWorkflow

_SHUTDOWN_SECONDS = 10.0  # after the drain, for reporting to a Temporal server that may be down


async def run_worker(
    runtime: InlineRuntime,
    *,
    jobs: int = 100,
    sweep_interval: float = 10.0,
    on_ready: Callable[[], object] | None = None,
) -> None:
    """Run jobs from a Temporal queue on this event loop, until cancelled.

    When it is cancelled, it waits for the calls in flight, as a closing runtime does, and hands its jobs over to the
    other workers. Close the runtime after that.

    Args:
        runtime: An open runtime that has a `TemporalEngine`.
        jobs: The maximum number of root jobs to run at once. Parked jobs do not count.
        sweep_interval: How often, in seconds, to look for jobs that never reached Temporal.
        on_ready: Called once the worker is polling for jobs.
    """
    engine = runtime.engine
    if not isinstance(engine, TemporalEngine):
        message = "a worker's runtime needs an engine. Build it with engine=TemporalEngine(address)."
        raise InputError(message, code="WORKER_OPTIONS_INVALID")
    if jobs < 1 or not 0 < sweep_interval < math.inf:
        raise InputError("jobs must be at least 1, and sweep_interval must be positive.", code="WORKER_OPTIONS_INVALID")
    await runtime.store.next_wake()  # a worker that cannot reach its stores must take no job
    await runtime.media.check()
    activity = DriveActivity(runtime, asyncio.get_running_loop(), engine.heartbeat_timeout)
    thread = _WorkerThread(engine, activity, jobs)
    stopped = asyncio.wrap_future(thread.stopped)
    chores: list[asyncio.Future[None]] = [
        asyncio.create_task(sweep_forever(runtime, engine, sweep_interval)),
        asyncio.create_task(fail_over_forever(runtime.store, engine)),
    ]
    try:
        await asyncio.wait([asyncio.wrap_future(thread.ready), stopped], return_when=asyncio.FIRST_COMPLETED)
        if on_ready is not None and not stopped.done():
            on_ready()
        for failed in (await asyncio.wait([*chores, stopped], return_when=asyncio.FIRST_COMPLETED))[0]:
            failed.result()
    finally:
        for chore in chores:
            chore.cancel()
        thread.stop()
        await activity.stop()
        await asyncio.wait([*chores, stopped], timeout=_SHUTDOWN_SECONDS)


class _WorkerThread:
    """Temporal's worker, on a thread and a loop of its own."""

    def __init__(self, engine: TemporalEngine, activity: DriveActivity, jobs: int) -> None:
        self.ready: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.stopped: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._stopping: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._stopping.set_running_or_notify_cancel()
        self._engine, self._activity, self._jobs = engine, activity, jobs
        threading.Thread(target=self._run, name="orchestral-temporal", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set_result(None)

    def _run(self) -> None:
        try:
            asyncio.run(self._poll())
        except Exception as error:
            self.stopped.set_exception(self._engine.unavailable(error))
        else:
            self.stopped.set_result(None)

    async def _poll(self) -> None:
        async with Worker(
            await self._engine.connect(),
            task_queue=self._engine.queue,
            workflows=[JobWorkflow],
            activities=[self._activity.drive],
            max_concurrent_activities=self._jobs,
            # Each open poll of a frozen worker swallows an attempt, which costs its job a timeout.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            # With no cache a parked job holds no memory, and its wake never waits for the worker that last ran it.
            max_cached_workflows=0,
            # A worker learns that it has lost an attempt only in the reply to a heartbeat.
            max_heartbeat_throttle_interval=timedelta(seconds=self._activity.heartbeat_interval),
        ):
            self.ready.set_result(None)
            await asyncio.wrap_future(self._stopping)
