"""The state of a root job and the jobs below it, while this process owns them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Coroutine
from contextvars import Context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from orchestral_core import JobEvent, ModelCapability, OwnershipLost, StoreError
from orchestral_core._internal import CircuitBreaker, load_json, row_to_job
from orchestral_core.record import (
    ENTRY_EVENTS,
    LIVE,
    Admission,
    Call,
    Lease,
    Pulse,
    Question,
    Row,
    RowFilter,
    Write,
)

from .._base.budget import Budget, PriceCorrections, open_budget
from .._base.cancellation import Stopped, StopReason, StopScope
from .._base.config import Config
from .._base.failures import Failure
from .._base.fair_limiter import FairLimiter
from .._base.records import StepRecord
from .._base.requests import ResumeInfo
from .._base.slow_start import SlowStart
from .._base.timeouts import Timeouts
from .notifier import Notifier
from .recorder import Recorder
from .scheduler import COMPOSING, IdleMonitor, Scheduler
from .write_buffer import WriteBuffer

if TYPE_CHECKING:
    from .job import Outcome, RunningJob


class TreeOwner(Protocol):
    """What the lower layers need from the worker. `execute` lets a step call back up to run its job."""

    config: Config
    notifier: Notifier
    scheduler: Scheduler
    limiter: FairLimiter
    threads: FairLimiter
    breaker: CircuitBreaker
    slow_start: SlowStart
    call_deadlines: Timeouts[StopScope]
    write_delays: Timeouts[WriteBuffer]
    used_models: set[ModelCapability]

    def execute(self, job: RunningJob, admission: Admission | None) -> Awaitable[Outcome]: ...
    async def free_key(self, row: Row, *, was_parked: bool) -> bool: ...


@dataclass(slots=True, eq=False, repr=False)
class AwaitedCall:
    """A billed call in flight, which a stopping process waits for unless it becomes droppable."""

    model: str
    is_fake: bool = False


class Parked(NamedTuple):
    """The state of a job at the moment it was unloaded."""

    question_ids: frozenset[str]
    wake_at: int | None
    pokes: int


class JobTree:
    """The live state of one root job: its lease, its running jobs and tasks, and its open questions.

    The lease is held until every task has ended, so a call that outlives its job still records its result. If the lease
    is lost, the write buffer closes first. No intent can be recorded after that, so no call can be sent.
    """

    __slots__ = (
        "_budgets", "_has_stalled", "_needs_refresh", "_pokes_seen", "_progress_left", "_refreshing",
        "awaited_calls", "buffer", "calls_left", "config", "divergence", "doubts", "droppable", "fault", "id",
        "is_released", "jobs", "lease", "ledger", "loop", "monitor", "outcome", "owner", "parked", "paused_on",
        "price_corrections", "questions", "recorder", "renewed_keys", "resume", "row", "step_ids", "stopping",
        "task", "tasks", "unrecorded_loops",
    )  # fmt: skip

    def __init__(self, owner: TreeOwner, row: Row, lease: Lease, resume: ResumeInfo) -> None:
        self.owner = owner
        self.config = config = owner.config
        self.loop = asyncio.get_running_loop()
        self.id = row.id
        self.row = row
        self.lease = lease
        self.resume = resume
        self.monitor = IdleMonitor(self._park if config.ask_user == "park" else None)
        self.buffer = WriteBuffer(config.store, lease, self, owner.write_delays, self.loop)
        self.recorder = Recorder(config, lease, self.buffer, self.monitor)
        self.jobs: dict[str, RunningJob] = {}
        self.tasks: dict[asyncio.Task[None], StopScope] = {}
        self.questions: dict[str, Question] = {}
        self.ledger: list[Call] = []
        """The account's calls from before this process took the job."""
        self.renewed_keys: set[str] = set()
        """The keys for which this request already has a take. A resume of a fresh job must not renew them again."""
        self.price_corrections = PriceCorrections()
        self.droppable: set[StopScope] = set()
        """Calls that lose nothing if they are dropped: those with a checkpoint, and unbilled ones."""
        self.awaited_calls: dict[StopScope, AwaitedCall] = {}
        self.step_ids: dict[str, str] = {}
        """Maps the effective id of each explicitly named step to that of the meta that contains it."""
        self.divergence: asyncio.Future[Failure] | None = None
        """Created by the first `compose`. Once it has a result, every `compose` in the tree ends with that failure."""
        self.doubts: list[StepRecord] = []
        """The steps that have failed with `CALL_OUTCOME_UNKNOWN` in this run."""
        self.stopping = StopReason.NONE
        self.parked: Parked | None = None
        self.unrecorded_loops = 0
        """How many custom agent loops record no turns. While any is running, the job pauses but stays loaded."""
        self.paused_on: set[str] | None = None
        self.is_released = False
        self.task: asyncio.Task[None] | None = None
        self.outcome: Outcome | None = None
        self.fault: Exception | None = None
        self.calls_left = config.policy.max_steps
        self._progress_left = config.policy.max_progress_events
        self._budgets: dict[tuple[str, str], Budget] = {}
        self._pokes_seen = lease.pokes
        self._has_stalled = self._needs_refresh = False
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def account(self) -> str:
        """The id of the request's first job, whose ledger and budget this one shares."""
        return self.resume.account or self.id

    def budget_for(self, step: str, limit: float, kind: str = "job") -> Budget:
        """Return a budget for a step and its descendants. All the attempts at that step share it."""
        if (budget := self._budgets.get((step, kind))) is None:
            budget = self._budgets[step, kind] = open_budget(limit, self.ledger, step)
        budget.limit = limit
        return budget

    def spawn(self, work: Coroutine[Any, Any, None], scope: StopScope) -> None:
        """Start a task, and hold the job's lease until it ends."""
        self.add_task(self.loop.create_task(self.guarded(work)), scope)

    def add_task(self, task: asyncio.Task[None], scope: StopScope) -> None:
        """Count a task as work of this tree, until its `guarded` ends."""
        if self.stopping:
            scope.stop(StopReason.ABORTED if scope in self.droppable else self.stopping)
        self.monitor.begin_work()
        self.tasks[task] = scope

    async def guarded(self, work: Coroutine[Any, Any, None]) -> None:
        COMPOSING.set(None)
        task = asyncio.current_task(self.loop)
        try:
            await work
        except Stopped:
            pass
        except asyncio.CancelledError:
            self.stop(StopReason.ABORTED)  # the loop is being torn down
        except BaseException as error:
            self.lost(error)
            if not isinstance(error, Exception):
                raise
        finally:
            del self.tasks[task]  # type: ignore[arg-type]
            self.monitor.end_work()

    def stop(self, reason: StopReason) -> None:
        """Stop working on the job, leaving it unchanged for whoever claims it next."""
        self.stopping, self.monitor.on_idle = max(reason, self.stopping), None
        for scope in self.tasks.values():
            scope.stop(StopReason.ABORTED if scope in self.droppable else reason)

    def _park(self) -> None:
        if self.unrecorded_loops:
            if self.paused_on != (asked := set(self.monitor.questions)):
                self.paused_on = asked
                self.recorder.event(self.id, "job:paused", {})
                self.owner.notifier.wake(self.id)
            return
        wake_at = min(self.monitor.deadlines.values(), default=None)
        self.parked = Parked(frozenset(self.monitor.questions), wake_at, self._pokes_seen)
        self.stop(StopReason.DETACHED)

    def allows_progress(self) -> bool:
        self._progress_left -= 1
        return self._progress_left >= 0

    def row_of(self, job_id: str) -> Row | None:
        job = self.jobs.get(job_id)
        return job.row if job else self.row if job_id == self.id else None

    def written(self, writes: list[Write], results: list[Any]) -> None:
        notifier = self.owner.notifier
        if notifier.followers or notifier.subscribers:  # those who wait only for the job's end are woken by `wake`
            notifier.written(writes, results, self.row_of)

    def stalled(self, error: StoreError) -> None:
        if not self._has_stalled:
            self.config.log.error(f"job {self.id} is blocked until its store works again", error)
        self._has_stalled = True
        self.owner.notifier.wake(self.id, error)

    def lost(self, error: BaseException) -> None:
        self.buffer.close()
        self.stopping, self.monitor.on_idle = StopReason.ABORTED, None
        for scope in self.tasks.values():
            # A billed reply in flight cannot be fetched again, so wait for it and let `LateResults` save it.
            call = None if scope in self.droppable else self.awaited_calls.get(scope)
            is_awaited = call is not None and not call.is_fake and isinstance(error, OwnershipLost)
            scope.stop(StopReason.DETACHED if is_awaited else StopReason.ABORTED)
        if isinstance(error, Exception) and not isinstance(error, OwnershipLost):
            self.config.log.error(f"job {self.id} was dropped and is left for recovery", error)
            self.fault = error

    def notice(self, pulse: Pulse | None) -> None:
        """Act on a poll. A pulse may be older than the lease, or come just after its release."""
        if pulse is not None and pulse.token > self.lease.token:
            self.lost(OwnershipLost())
        elif pulse is None or pulse.pokes > self._pokes_seen:
            self.refresh_soon()

    def refresh_soon(self) -> asyncio.Task[None]:
        """Schedule a check of the store for cancels and answers."""
        self._needs_refresh = True
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh(), context=Context())
        return self._refreshing

    async def _refresh(self) -> None:
        store, read = self.config.store, self.recorder.read
        try:
            while self._needs_refresh and self.tasks:
                self._needs_refresh = False
                pulse = (await read(lambda: store.pulses([self.id]))).get(self.id)
                if pulse is None:
                    return self.lost(OwnershipLost())
                for row in await read(lambda: store.rows(RowFilter(ids=list(self.jobs)))):
                    if row.status in ("cancelled", "stale") and row.id in self.jobs:
                        self.ended_outside(self.jobs[row.id], row)
                for question in await read(lambda: store.questions(self.id)):
                    if question.state in ("proposed", "answered") and question != self.questions.get(question.id):
                        self.questions[question.id] = question
                        if question.id in self.monitor.questions:
                            self.monitor.questions[question.id].news.set()
                self._pokes_seen = pulse.pokes
                self.monitor.check()
        except Stopped:
            pass

    def ended_outside(self, job: RunningJob, row: Row) -> None:
        if job.row.status in LIVE:
            job.row = row
            job.scope.stop(StopReason.CANCELLED, load_json(row.notes_json or "{}").get("cancelReason"))
            self.owner.notifier.notify(JobEvent(type=ENTRY_EVENTS[row.status], job=row_to_job(row)))
            self.owner.notifier.wake(row.id)
