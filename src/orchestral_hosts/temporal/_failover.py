"""Moving a dead worker's jobs without waiting for Temporal's heartbeat timeout."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from orchestral_core import StoreError
from orchestral_core.record import RecordStore

from ._activity import MAX_HEARTBEAT_INTERVAL
from ._engine import TemporalEngine, log, workflow_id

_INTERVAL, _MAX_INTERVAL = 1.0, 10.0
_SILENT_SECONDS = MAX_HEARTBEAT_INTERVAL + 3
_AT_ONCE = 20
_RPC_TIMEOUT = timedelta(seconds=5)


async def fail_over_forever(store: RecordStore, engine: TemporalEngine) -> NoReturn:
    """Fail the attempts of workers that both the job store and Temporal have lost contact with.

    Temporal then retries each one on another worker. A worker that has lost only one of the two connections is still
    visible through the other, so it keeps its jobs.
    """
    client: Client | None = None
    cleared: set[str] = set()  # jobs that are only waiting for a free worker, of which there may be thousands
    while True:
        # A long queue makes each look expensive, and a moved job would only join its end.
        await asyncio.sleep(min(_INTERVAL + len(cleared) / 1000, _MAX_INTERVAL))
        with suppress(StoreError, RPCError):  # the sweep and the jobs report an outage
            orphans = set(await store.orphans(0))
            pulses = await store.pulses(new) if (new := orphans - cleared) else {}
            suspects = [id for id, pulse in pulses.items() if pulse.token and not pulse.owned]
            cleared = orphans.difference(suspects)
            for start in range(0, len(suspects), _AT_ONCE):
                client = client or await engine.connect(lazy=True)
                ids = suspects[start : start + _AT_ONCE]
                is_running = await asyncio.gather(*(_fail_if_silent(client, id) for id in ids))
                cleared.update(id for id, running in zip(ids, is_running, strict=True) if not running)


async def _fail_if_silent(client: Client, job_id: str) -> bool:
    """Fail the job's attempt if its heartbeats have stopped. Returns whether an attempt is still running."""
    try:
        workflow = await client.get_workflow_handle(workflow_id(job_id)).describe(rpc_timeout=_RPC_TIMEOUT)
        for attempt in workflow.raw_description.pending_activities:
            if attempt.state != PendingActivityState.PENDING_ACTIVITY_STATE_STARTED:
                continue
            heard_at = max(attempt.last_started_time.ToMilliseconds(), attempt.last_heartbeat_time.ToMilliseconds())
            if time.time() - heard_at / 1000 < _SILENT_SECONDS:
                return True
            handle = client.get_async_activity_handle(
                workflow_id=workflow.id, run_id=workflow.run_id, activity_id=attempt.activity_id
            )
            lost = ApplicationError("JOB_OWNERSHIP_LOST", next_retry_delay=timedelta(seconds=1))
            await handle.fail(lost, rpc_timeout=_RPC_TIMEOUT)
            log.warning("The worker of job %s is gone. The job moves to another worker.", job_id)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # another worker was first, or the sweep will start a workflow
            raise
    return False
