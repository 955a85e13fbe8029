"""Notifies subscribers and waiters of changes to jobs, whether they happen here or in another process."""

from __future__ import annotations

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from typing import Any, Protocol, Self

from orchestral_core import JOB_TERMINAL_STATUSES, Job, JobEvent, StoreError
from orchestral_core._internal import load_json, row_before_its_end, row_to_job
from orchestral_core.record import ENTRY_EVENTS, Emit, Move, Pulse, Reply, Row, StoredEvent, Write

from .._base.config import Config

POLL_SECONDS = 0.1
_PULSES_IF_CHANGED, _PULSES_IF_QUIET = 1000, 50
"""The average number of pulses that one poll may read. With more jobs than that, some polls are skipped."""
_LIVE_EVENTS_KEPT = 1000
_WITH_EVENTS = (Move, Emit)
TERMINAL_EVENTS = frozenset(ENTRY_EVENTS[status] for status in JOB_TERMINAL_STATUSES)


class PulseListener(Protocol):
    def notice(self, pulse: Pulse | None) -> None: ...


class Watch:
    """One waiter's registration for one job. Enter it before reading the store, so that no change is missed."""

    def __init__(self, notifier: Notifier, job_id: str, *, follows_events: bool) -> None:
        self._notifier = notifier
        self._job_id = job_id
        self._has_news = False
        self._waiter: asyncio.Future[None] | None = None
        self.follows_events = follows_events
        self.seen: Pulse | None = None
        self.fault: Exception | None = None
        self.last_seq = 0
        self.live_events: deque[tuple[int, JobEvent]] = deque(maxlen=_LIVE_EVENTS_KEPT if follows_events else 0)
        """Events that are not stored, each with the `seq` of the stored event before it."""

    def __enter__(self) -> Self:
        self._notifier.watches.setdefault(self._job_id, set()).add(self)
        self._notifier.followers += self.follows_events
        return self

    def __exit__(self, *_: object) -> None:
        watches = self._notifier.watches[self._job_id]
        watches.discard(self)
        self._notifier.followers -= self.follows_events
        if not watches:
            del self._notifier.watches[self._job_id]

    def wake(self) -> None:
        self._has_news = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, seen: Pulse | None = None) -> None:
        """Wait for a notification from this process, or for the job's pulse to differ from `seen`."""
        self.seen = seen
        self._notifier.keep_polling()
        if not self._has_news:
            self._waiter = asyncio.Future()
            await self._waiter
        self._has_news, self.seen = False, None


class Notifier:
    """Wakes the tasks that wait for a job, and calls its subscribers.

    It learns of this process's writes through `written`. It learns of other processes' writes by polling the store, for
    as long as any job is owned or awaited. `owned` is the worker's live map of jobs, each of which receives its pulse.

    The cost of polling does not grow with the number of jobs. While the store reports no writes, a poll checks only
    that, and reads the pulses occasionally to detect an owner's death.
    """

    def __init__(self, config: Config, owned: Mapping[str, PulseListener]) -> None:
        self._config = config
        self._owned = owned
        self.watches: dict[str, set[Watch]] = {}
        self.followers = 0
        self.subscribers: dict[str, dict[Callable[[JobEvent], object], None]] = {}
        self._callbacks: deque[Awaitable[object]] = deque()
        self._callback_task: asyncio.Task[None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._poll_task: asyncio.Task[None] | None = None
        self._unwatch: Callable[[], None] | None = None
        self._version: object = None
        self._has_changed = False
        self._polls_since_pulses = 0

    def watch(self, job_id: str, *, follows_events: bool = False) -> Watch:
        return Watch(self, job_id, follows_events=follows_events)

    def wake(self, job_id: str, fault: Exception | None = None) -> None:
        for watch in self.watches.get(job_id, ()):
            watch.fault = fault
            watch.wake()

    def subscribe(self, job_id: str, callback: Callable[[JobEvent], object]) -> Callable[[], None]:
        self.subscribers.setdefault(job_id, {})[callback] = None

        def unsubscribe() -> None:
            callbacks = self.subscribers.get(job_id, {})
            callbacks.pop(callback, None)
            if not callbacks:
                self.subscribers.pop(job_id, None)

        return unsubscribe

    def written(self, writes: Sequence[Write], results: Sequence[Any], row_of: Callable[[str], Row | None]) -> None:
        """Publish the events of a committed batch. `row_of` returns each row as it was before the batch."""
        subscribers, watches = self.subscribers, self.watches
        for write, seq in zip(writes, results, strict=True):
            if seq:
                event: Any = write.event if type(write) is Reply else write
                if type(event) in _WITH_EVENTS and (event.job_id in watches or event.job_id in subscribers):
                    self._publish(event, seq, row_of)

    def _publish(self, write: Move | Emit, seq: int, row_of: Callable[[str], Row | None]) -> None:
        type = ENTRY_EVENTS[write.status] if isinstance(write, Move) else write.type
        for watch in self.watches.get(write.job_id, ()):
            watch.last_seq = seq
            if watch.follows_events or type in TERMINAL_EVENTS:
                watch.wake()
        if write.job_id in self.subscribers and (row := row_of(write.job_id)):
            stored = StoredEvent(write.job_id, seq, type, write.at, write.data_json)
            self.notify(to_event(stored, job_at(write.applied_to(row) if isinstance(write, Move) else row, stored)))

    def show_live(self, row: Row, type: str, **fields: Any) -> None:
        """Publish an event that is not stored. A follower that falls far behind loses the oldest of these."""
        if row.id in self.subscribers or row.id in self.watches:
            event = JobEvent(type=type, job=row_to_job(row), **fields)
            for watch in self.watches.get(row.id, ()):
                if watch.follows_events:
                    watch.live_events.append((watch.last_seq, event))
                    watch.wake()
            self.notify(event)

    def notify(self, event: JobEvent) -> None:
        """Call the job's subscribers. Async ones are awaited one at a time, in a task separate from the job."""
        take = self.subscribers.pop if event.type in TERMINAL_EVENTS else self.subscribers.get
        for callback in list(take(event.job.id, None) or ()):
            try:
                result = callback(event)
            except Exception as error:
                self._config.log.error(f"a subscriber of job {event.job.id} raised", error)
            else:
                if inspect.isawaitable(result):
                    self._callbacks.append(result)
                    if self._callback_task is None or self._callback_task.done():
                        self._callback_task = asyncio.create_task(self._await_callbacks())

    async def _await_callbacks(self) -> None:
        while self._callbacks:
            try:
                await self._callbacks.popleft()
            except Exception as error:
                self._config.log.error("a subscriber raised", error)

    def keep_polling(self) -> None:
        """Poll for changes from other processes, for as long as any job is owned or awaited."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self.stop()
            self._loop, self._unwatch = loop, self._config.store.watch(self._on_change)
        if self._timer is None and self._poll_task is None:
            self._timer = loop.call_later(POLL_SECONDS, self._poll_now, context=Context())

    def _on_change(self) -> None:
        self._has_changed = True
        if len(self._owned) + len(self.watches) <= _PULSES_IF_CHANGED:
            self._poll_now()

    def _poll_now(self) -> None:
        if self._timer is not None and self._loop is not None:
            self._timer.cancel()
            self._timer = None
            if self._owned or self.watches:  # otherwise the loop may be ending, and would never run the task
                self._poll_task = self._loop.create_task(self._poll())

    async def _poll(self) -> None:
        try:
            if await self._are_pulses_due():
                await self._read_pulses()
        except StoreError:
            self._has_changed = True  # the next poll retries, and an owner learns of the outage from its own writes
        finally:
            self._poll_task = None
        if self._loop is not None and (self._owned or self.watches):
            self.keep_polling()

    async def _are_pulses_due(self) -> bool:
        self._polls_since_pulses += 1
        count = max(len(self._owned), len(self.watches))
        if count > _PULSES_IF_QUIET:
            before, self._version = self._version, await self._config.store.version()
            self._has_changed |= before != self._version
        return count <= self._polls_since_pulses * (_PULSES_IF_CHANGED if self._has_changed else _PULSES_IF_QUIET)

    async def _read_pulses(self) -> None:
        self._has_changed, self._polls_since_pulses = False, 0
        waiting = [(id, watch, watch.seen) for id, watches in self.watches.items() for watch in watches if watch.seen]
        ids = {*self._owned, *(id for id, _, _ in waiting)}
        pulses = await self._config.store.pulses(ids) if ids else {}
        for id, watch, seen in waiting:
            if pulses.get(id) != seen:
                watch.wake()
        for id in ids:
            if tree := self._owned.get(id):
                tree.notice(pulses.get(id))

    def stop(self) -> None:
        for pending in (self._timer, self._poll_task):
            if pending is not None and self._loop is not None and not self._loop.is_closed():
                pending.cancel()
        if self._unwatch is not None:
            self._unwatch()
        self._loop = self._timer = self._poll_task = self._unwatch = None

    async def aclose(self, timeout: float) -> None:
        self.stop()
        for job_id in self.watches:
            self.wake(job_id)
        if self._callback_task is not None and not self._callback_task.done():
            await asyncio.wait([self._callback_task], timeout=timeout)


def job_at(row: Row, event: StoredEvent) -> Job:
    """Return the job as it was at the time of an event."""
    return row_to_job(row if event.type in TERMINAL_EVENTS else row_before_its_end(row, "running", event.at))


def to_event(stored: StoredEvent, job: Job) -> JobEvent:
    fields = load_json(stored.data_json) if stored.data_json else {}
    return JobEvent.model_validate({**fields, "type": stored.type, "job": job, "seq": stored.seq, "at": stored.at})
