"""One attempt at a job, on the runtime's loop. This module does not depend on Temporal."""

import asyncio
import math
import time

from orchestral_core import OrchestralError
from orchestral_core.record import LIVE, Pulse
from orchestral_runtime import InlineRuntime

_MAX_DELAY = 86_400.0  # so that a workflow ends even if the wake after its job's cancel was lost
_LAST_WRITES_SECONDS = 2.0
_POLL_SECONDS = 0.25


async def drive_once(runtime: InlineRuntime, job_id: str, token: int, heartbeat_interval: float) -> float | None:
    """Run a job until it ends or parks. Return the seconds until its next attempt, or `None` if it needs none."""
    before = await _pulse_after_last_owner(runtime, job_id, heartbeat_interval)
    if before is None or (before.status not in LIVE and not before.token):
        return None
    if before.parked and (delay := _delay(before)):
        return delay
    await runtime.drive(job_id, token=token)
    after = await _pulse(runtime, job_id)
    if after is None or after.status not in LIVE:
        return None
    if after.parked:
        return _delay(after)
    if after.pokes > before.pokes and not after.owned:  # an answer came just as it was parking
        return 0
    raise OrchestralError(f"this worker lost job {job_id}, which will be retried.", code="JOB_OWNERSHIP_LOST")


async def _pulse_after_last_owner(runtime: InlineRuntime, job_id: str, heartbeat_interval: float) -> Pulse | None:
    """Wait for the previous owner to release the job, and return the job's pulse.

    A healthy worker can lose its attempts during an outage of Temporal, and needs time to record the calls that it paid
    for. It learns of the loss at its next heartbeat, and then waits for its calls as any stopping runtime does.
    """
    give_up = time.monotonic() + heartbeat_interval + (runtime.drain_timeout or 0) + _LAST_WRITES_SECONDS
    while (pulse := await _pulse(runtime, job_id)) and pulse.owned:
        if time.monotonic() > give_up:
            if runtime.drain_timeout is not None or not await _has_direct_call(runtime, job_id):
                break
            give_up = time.monotonic() + _LAST_WRITES_SECONDS
        await asyncio.sleep(_POLL_SECONDS)
    return pulse


async def _has_direct_call(runtime: InlineRuntime, job_id: str) -> bool:
    """Whether a billed call with no checkpoint is in flight and within its deadline. Taking the job would lose it."""
    since = (time.time() - (runtime.policy.call_deadline or math.inf)) * 1000
    calls = [call for call in await runtime.store.calls(unsettled=True) if call.root_id == job_id]
    return any(c.status == "open" and c.cost != 0 and not c.checkpoint_json and c.started_at > since for c in calls)


async def _pulse(runtime: InlineRuntime, job_id: str) -> Pulse | None:
    return (await runtime.store.pulses([job_id])).get(job_id)


def _delay(parked: Pulse) -> float:
    """Return the seconds until a parked job is due. A duration works even if Temporal's clock differs from ours."""
    if parked.wake_at is None:
        return _MAX_DELAY
    return min(max(parked.wake_at / 1000 - time.time(), 0), _MAX_DELAY)
