"""Waking the jobs that never reached Temporal, because it was down or their client died right after its commit."""

import asyncio
import time
from typing import NoReturn

from orchestral_core import StoreError
from orchestral_core.record import LIVE
from orchestral_runtime import InlineRuntime

from ._engine import TemporalEngine, log

_SWEEPS_BETWEEN_WAKES = 60


async def sweep_forever(runtime: InlineRuntime, engine: TemporalEngine, interval: float) -> NoReturn:
    """Wake the jobs that have no owner, every `interval` seconds.

    Most of them are only waiting for a free worker, and each wake lengthens their history. A job is therefore woken
    when a second sweep finds it unchanged, and rarely after that.
    """
    store = runtime.store
    sightings: dict[tuple[str, int, int], int] = {}
    while True:
        try:
            pulses = await store.pulses(await store.orphans(time.time_ns() // 10**6))
            states = [(id, pulse.pokes, pulse.token) for id, pulse in pulses.items()]
            sightings = {state: sightings.get(state, 0) for state in states}
            for state, count in sightings.items():
                if count % _SWEEPS_BETWEEN_WAKES != 1 or await _wake(runtime, engine, state[0]):
                    sightings[state] += 1
        except StoreError as error:
            log.warning("The sweep waits for the job store. %s", error)
        await asyncio.sleep(interval)


async def _wake(runtime: InlineRuntime, engine: TemporalEngine, job_id: str) -> bool:
    row = await runtime.store.row(job_id)
    is_for_other_workers = row is not None and row.status in LIVE and not runtime.registry.has(row.pattern_id)
    return is_for_other_workers or await engine.try_wake(job_id)
