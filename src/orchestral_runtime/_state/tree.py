"""A root job while this process owns it: its lease, its tasks, and news of it from outside."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any

from orchestral_core import JobEvent, OwnershipLost, StoreError
from orchestral_core._internal import load_json, row_to_job
from orchestral_core.record import ENTRY_EVENTS, LIVE, Call, Lease, Progress, Pulse, Question, Row, RowFilter, Write

from .._base.cancellation import Brake, Stopped, Why
from .parking import Parking
from .scheduler import COMPOSING
from .write_buffer import Journal

if TYPE_CHECKING:
    from .._base.config import Services
    from .job import Node, Outcome


class Run:
    def __init__(self, services: Services, row: Row, lease: Lease, account: str) -> None:
        self.services = services
        self.loop = asyncio.get_running_loop()
        self.id = row.id
        self.row = row
        self.lease = lease
        self.account = account
        self.journal = Journal(services.store, lease, self)
        self.parking = Parking(self)
        self.nodes: dict[str, Node] = {}
        self.work: dict[asyncio.Task[None], Brake] = {}
        self.questions: dict[str, Question] = {}
        self.ledger: list[Call] = []
        """The account's calls from before this run."""
        self.attached: set[Brake] = set()
        """Calls that have a checkpoint, and so lose nothing if they are dropped."""
        self.pokes_seen = lease.pokes
        self.stopping = Why.NONE
        self.is_released = False
        self.task: asyncio.Task[None] | None = None
        self.outcome: Outcome | None = None
        self.fault: Exception | None = None
        self._has_stalled = False
        self.calls_left = services.policy.max_steps
        self._progress_left = services.policy.max_progress_events
        self._owes_progress = lease.claims > 0
        self._syncing: asyncio.Task[None] | None = None
        self._needs_sync = False

    def spawn(self, work: Coroutine[Any, Any, None], brake: Brake) -> None:
        """Start a task that the job's lease is kept for."""
        self.enlist(self.loop.create_task(self.guarded(work)), brake)

    def enlist(self, task: asyncio.Task[None], brake: Brake) -> None:
        """Count a task as work of this run, until its `guarded` ends."""
        if self.stopping:
            brake.apply(self.stopping)
        self.parking.busy += 1
        self.work[task] = brake

    async def guarded(self, work: Coroutine[Any, Any, None]) -> None:
        COMPOSING.set(None)
        task = asyncio.current_task()
        try:
            await work
        except Stopped:
            pass
        except asyncio.CancelledError:
            self.stop(Why.ABORTED)  # the loop is being torn down
        except BaseException as error:
            self.lost(error)
            if not isinstance(error, Exception):
                raise
        finally:
            del self.work[task]  # type: ignore[arg-type]
            self.parking.rest()

    def stop(self, why: Why) -> None:
        """Let go of the job, leaving it as it is for whoever claims it next."""
        self.stopping = max(why, self.stopping)
        for brake in self.work.values():
            brake.apply(Why.ABORTED if brake in self.attached else why)

    def progressed(self) -> None:
        if self._owes_progress:
            self._owes_progress = False
            self.journal.add(Progress(self.id))

    def allows_progress(self) -> bool:
        self._progress_left -= 1
        return self._progress_left >= 0

    def written(self, writes: list[Write], results: list[Any]) -> None:
        watcher = self.services.watcher
        if watcher.has_audience():
            watcher.written(writes, results, self.row_of)

    def row_of(self, job_id: str) -> Row | None:
        node = self.nodes.get(job_id)
        return node.row if node else self.row if job_id == self.id else None

    def stalled(self, error: StoreError) -> None:
        if not self._has_stalled:
            self.services.log.error(f"job {self.id} is held up until its store works again", error)
        self._has_stalled = True
        self.services.watcher.wake(self.id, error)

    def lost(self, error: BaseException) -> None:
        self.journal.close()
        self.stop(Why.ABORTED)
        if isinstance(error, Exception) and not isinstance(error, OwnershipLost):
            self.services.log.error(f"job {self.id} was dropped and is left for recovery", error)
            self.fault = error

    def notice(self, pulse: Pulse | None) -> None:
        """Act on a poll. A pulse may be older than the lease, or come just after its release."""
        if pulse is not None and pulse.token > self.lease.token:
            self.lost(OwnershipLost())
        elif pulse is None or pulse.pokes > self.pokes_seen:
            self.sync_soon()

    def sync_soon(self) -> asyncio.Task[None]:
        """Look in the store for cancels and answers."""
        self._needs_sync = True
        if self._syncing is None or self._syncing.done():
            self._syncing = asyncio.create_task(self._sync(), context=Context())
        return self._syncing

    async def _sync(self) -> None:
        store, read = self.services.store, self.journal.read
        try:
            while self._needs_sync and self.work:
                self._needs_sync = False
                pulse = (await read(lambda: store.pulses([self.id]))).get(self.id)
                if pulse is None:
                    return self.lost(OwnershipLost())
                for row in await read(lambda: store.rows(RowFilter(ids=list(self.nodes)))):
                    if row.status in ("cancelled", "stale") and row.id in self.nodes:
                        self.ended_outside(self.nodes[row.id], row)
                self.parking.deliver(await read(lambda: store.questions(self.id)))
                self.pokes_seen = pulse.pokes
                self.parking.consider()
        except Stopped:
            pass

    def ended_outside(self, node: Node, row: Row) -> None:
        if node.row.status in LIVE:
            node.row = row
            node.brake.apply(Why.CANCELLED, load_json(row.notes_json or "{}").get("cancelReason"))
            self.services.watcher.notify(JobEvent(type=ENTRY_EVENTS[row.status], job=row_to_job(row)))
            self.services.watcher.wake(row.id)
