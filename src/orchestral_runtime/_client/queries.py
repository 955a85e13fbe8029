"""Reading a job: as it is now, once it has ended or parked, or event by event."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING

import orchestral_core as core
from orchestral_core import Job, JobEvent
from orchestral_core._internal import job_not_found, now_ms, row_to_job, validate_text
from orchestral_core.record import LIVE, Pulse, Row

from .._base.cancellation import Stopped
from .._base.records import AGENT_ENVELOPE
from .._replay.questions import request_of
from .._state.notifier import TERMINAL_EVENTS, Watch, job_at, to_event
from .._worker.worker import Worker

if TYPE_CHECKING:
    from .._state.tree import JobTree

_EVENT_PAGE = 200
_UNWIND_SECONDS = 1.0
UNCLAIMED_SECONDS = 30.0


async def find_row(worker: Worker, job_id: str) -> Row:
    row = await worker.store.row(job_id)
    if row is None:
        raise job_not_found(job_id)
    return row


async def describe(worker: Worker, row: Row) -> Job:
    """Return the public `Job` for a row, with its open questions."""
    if row.status not in LIVE or row.parent_id is not None:
        return row_to_job(row)
    waiting = [request_of(question) for question in await worker.store.questions(row.id) if question.state == "open"]
    pulse = (await worker.store.pulses([row.id])).get(row.id) if waiting else None
    return row_to_job(row, waiting=waiting, parked=pulse is not None and await _is_paused(worker, row.id, pulse))


async def _is_paused(worker: Worker, job_id: str, pulse: Pulse) -> bool:
    """Whether the job is parked, or is a host's agent loop that stays loaded while it waits for an answer."""
    if pulse.parked or worker.config.agent_run_impl is None or not pulse.owned:
        return pulse.parked
    return any(event.type == "job:paused" for event in await worker.store.events(job_id, max(pulse.last_seq - 1, 0), 1))


async def agent_envelope(worker: Worker, job_id: str) -> core.AgentEnvelope | None:
    row = await worker.store.row(job_id)
    entries = await worker.store.entries(job_id) if row is not None and row.status in ("done", "error") else []
    text = next((entry.data_json for entry in entries if entry.call == AGENT_ENVELOPE), "null")
    envelope: core.AgentEnvelope | None = validate_text(core.AgentEnvelope | None, text)
    return envelope


async def wait(worker: Worker, job_id: str) -> Job:
    with worker.notifier.watch(job_id) as watch:
        while True:
            if (tree := worker.trees.get(job_id)) and (job := await _wait_here(worker, tree, watch)):
                return job
            pulse = (await worker.store.pulses([job_id])).get(job_id)
            if pulse is None or pulse.status not in LIVE or await _is_paused(worker, job_id, pulse):
                job = await describe(worker, await find_row(worker, job_id))
                deadline = min((ask.deadline for ask in job.waiting if ask.deadline is not None), default=None)
                if job.parked:
                    worker.watch_deadline(deadline)
                is_overdue = deadline is not None and deadline <= now_ms() and worker.can_run(job.pattern_id)
                if job.outcome is not None and not is_overdue:
                    return job
            worker.check_open()
            if job_id in worker.trees:
                continue
            is_unattended = pulse is not None and not pulse.owned and not pulse.parked and worker.engine is None
            root = await find_row(worker, (await find_row(worker, job_id)).root_id) if is_unattended else None
            if root is not None and (obstacle := worker.obstacle_to(root)):
                await _wait_for_another_process(watch, pulse, obstacle)
            elif root is None or not await worker.claim(root.id):
                await _wait_for_news(watch, pulse)


async def _wait_for_another_process(watch: Watch, pulse: Pulse | None, obstacle: Exception) -> None:
    """Wait for a process that can run the job. Any such process claims it within seconds, so give up after a while."""
    try:
        async with asyncio.timeout(UNCLAIMED_SECONDS):
            await _wait_for_news(watch, pulse)
    except TimeoutError:
        raise obstacle from None


async def _wait_here(worker: Worker, tree: JobTree, watch: Watch) -> Job | None:
    """Wait for a job that this runtime owns. Return `None` if it was released, so that the store must be read."""
    while tree.outcome is None and worker.trees.get(tree.id) is tree:
        root = tree.row_of(tree.id)
        if root is not None and root.status not in LIVE:
            break
        if tree.paused_on:
            with suppress(Stopped):
                await tree.recorder.flush()
            if (paused := await describe(worker, root or tree.row)).parked:
                return paused
        await _wait_for_news(watch, None)
    if tree.task is not None and (tree.outcome is None or tree.outcome.status == "cancelled"):
        await asyncio.wait([tree.task], timeout=_UNWIND_SECONDS)  # let adapters cancel their remote jobs
    row = tree.row_of(tree.id)
    if row is None or row.status in LIVE:
        return None
    job = row_to_job(row)
    if job.error is not None and tree.outcome is not None and tree.outcome.failure is not None:
        job.error.cause = tree.outcome.failure.error.cause
    return job


async def _wait_for_news(watch: Watch, pulse: Pulse | None) -> None:
    await watch.wait(pulse)
    if watch.fault is not None:
        raise watch.fault


async def events(worker: Worker, job_id: str, after: int) -> AsyncGenerator[JobEvent, None]:
    """Yield a job's events. They are read a page at a time, so a slow reader blocks nothing and uses little memory."""
    store, after = worker.store, max(after, 0)
    with worker.notifier.watch(job_id, follows_events=True) as watch:
        while True:
            pulse = (await store.pulses([job_id])).get(job_id)
            page = await store.events(job_id, after, _EVENT_PAGE)
            row, running = await find_row(worker, job_id), None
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
                worker.check_open()
                await watch.wait(pulse)
