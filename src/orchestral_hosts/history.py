"""Helpers for reading a job's events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import cast

from orchestral_core import JobEvent, Runtime
from orchestral_runtime import InlineRuntime

__all__ = ["events_so_far", "follow"]


def follow(runtime: Runtime, job_id: str, after: int = 0) -> aclosing[AsyncGenerator[JobEvent, None]]:
    """Wrap `runtime.events` so that it is closed if you stop early: `async with follow(runtime, job_id) as events`."""
    return aclosing(cast("AsyncGenerator[JobEvent, None]", runtime.events(job_id, after)))


async def events_so_far(runtime: InlineRuntime, job_id: str, after: int = 0) -> AsyncGenerator[JobEvent, None]:
    """Yield the stored events whose `seq` is greater than `after`, without waiting for new ones.

    Nothing is yielded for a job that does not exist.
    """
    pulse = (await runtime.store.pulses([job_id])).get(job_id)
    if pulse is None or pulse.last_seq <= after:
        return
    async with follow(runtime, job_id, after) as events:
        async for event in events:
            if event.seq is not None:
                yield event
                if event.seq >= pulse.last_seq:
                    return
