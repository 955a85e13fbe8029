"""Reading a job: as it is now, once it has ended or parked, or event by event."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from orchestral_core import Job, JobEvent
from orchestral_core._internal import job_not_found, now_ms, row_to_job
from orchestral_core.record import LIVE, Pulse, Row

from .._replay.questions import request_of
from .._state.notifier import TERMINAL_EVENTS, Watch, job_at, to_event
from .._worker.worker import adopt, check_open

if TYPE_CHECKING:
    from .._base.config import Services
    from .._state.tree import Run

_EVENT_PAGE = 200
_UNWIND_SECONDS = 1.0


async def find_row(services: Services, job_id: str) -> Row:
    row = await services.store.row(job_id)
    if row is None:
        raise job_not_found(job_id)
    return row


async def describe(services: Services, row: Row) -> Job:
    """The public job, with its open questions."""
    if row.status not in LIVE or row.parent_id is not None:
        return row_to_job(row)
    waiting = [request_of(question) for question in await services.store.questions(row.id) if question.state == "open"]
    pulse = (await services.store.pulses([row.id])).get(row.id) if waiting else None
    return row_to_job(row, waiting=waiting, parked=pulse is not None and pulse.parked)


async def wait(services: Services, job_id: str) -> Job:
    with services.watcher.watch(job_id) as watch:
        while True:
            if (run := services.runs.get(job_id)) and (job := await _wait_here(services, run, watch)):
                return job
            pulse = (await services.store.pulses([job_id])).get(job_id)
            if pulse is None or pulse.status not in LIVE or pulse.parked:
                job = await describe(services, await find_row(services, job_id))
                deadline = min((ask.deadline for ask in job.waiting if ask.deadline is not None), default=None)
                if job.parked and services.engine is None and not services.closed:
                    services.alarm.set(deadline)
                can_run = services.engine is not None or services.registry.has(job.pattern_id)
                is_overdue = deadline is not None and deadline <= now_ms() and can_run
                if job.outcome is not None and not is_overdue:
                    return job
            check_open(services)
            if job_id in services.runs:
                continue
            is_unattended = pulse is not None and not pulse.owned and not pulse.parked and services.engine is None
            if not (is_unattended and await adopt(services, (await find_row(services, job_id)).root_id)):
                await _wait_for_news(watch, pulse)


async def _wait_here(services: Services, run: Run, watch: Watch) -> Job | None:
    """Wait for a job that this runtime owns. `None` means that it was let go of, so the store must be asked."""
    while run.outcome is None and services.runs.get(run.id) is run:
        root = run.row_of(run.id)
        if root is not None and root.status not in LIVE:
            break
        await _wait_for_news(watch, None)
    if run.task is not None and (run.outcome is None or run.outcome.status == "cancelled"):
        await asyncio.wait([run.task], timeout=_UNWIND_SECONDS)  # let adapters cancel their remote jobs
    row = run.row_of(run.id)
    if row is None or row.status in LIVE:
        return None
    job = row_to_job(row)
    if job.error is not None and run.outcome is not None and run.outcome.failure is not None:
        job.error.cause = run.outcome.failure.error.cause
    return job


async def _wait_for_news(watch: Watch, pulse: Pulse | None) -> None:
    await watch.wait(pulse)
    if watch.trouble is not None:
        raise watch.trouble


async def events(services: Services, job_id: str, after: int) -> AsyncIterator[JobEvent]:
    """Stored events are read a page at a time, so a slow reader holds up nothing and uses bounded memory."""
    store, after = services.store, max(after, 0)
    with services.watcher.watch(job_id, follows_events=True) as watch:
        while True:
            pulse = (await store.pulses([job_id])).get(job_id)
            page = await store.events(job_id, after, _EVENT_PAGE)
            row, running = await find_row(services, job_id), None
            for stored in page:
                while watch.live_events and watch.live_events[0][0] < stored.seq:
                    yield watch.live_events.popleft()[1]
                if stored.type in TERMINAL_EVENTS:
                    yield to_event(stored, job_at(row, stored))
                    return
                running = running or job_at(row, stored)
                yield to_event(stored, running.model_copy(update={"updated_at": stored.at}))
                after = stored.seq
            if len(page) < _EVENT_PAGE:
                if pulse is None or pulse.status not in LIVE:
                    return
                watch.last_seq = max(watch.last_seq, after)
                while watch.live_events and watch.live_events[0][0] <= after:
                    yield watch.live_events.popleft()[1]
                check_open(services)
                await watch.wait(pulse)
