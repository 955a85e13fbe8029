"""One run of a `compose`: each `ctx` call is answered from the record, or else run and recorded."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, NamedTuple

from orchestral_core import InputError, OrchestralError
from orchestral_core._internal import first_error, load_json
from orchestral_core.record import RowFilter

from .._base.cancellation import Stopped, StopReason, StopScope
from .._base.failures import Failure
from .._base.outputs import assets_of
from .._base.records import RECORD_PREFIX, StepRecord, read_records
from .._base.requests import ValidatedRequest
from .._state.job import RunningJob
from .._state.scheduler import COMPOSING, ResultQueue
from .history import for_resubmit, for_resume


class Result(NamedTuple):
    """What goes through the result queue. The last two fields spare a first run from parsing its own record."""

    record: StepRecord
    parsed: Any = None
    failure: Failure | None = None


class PendingStep:
    """A `ctx` call that is being run for real."""

    __slots__ = ("is_local", "record", "replayer", "scope", "waiter")

    def __init__(
        self, replayer: Replayer, record: StepRecord, waiter: asyncio.Future[Result], *, is_local: bool
    ) -> None:
        self.replayer = replayer
        self.record = record
        self.waiter = waiter
        self.scope = StopScope()
        self.is_local = is_local
        """True if it has no row of its own through which a cancel would reach it."""

    def succeed(self, value: str, *, parsed: Any = None, had_effects: bool = False) -> None:
        self.record.value = value
        self.replayer.finish(self, Result(self.record, parsed), had_effects)

    def fail(self, failure: Failure) -> None:
        self.record.error = failure.to_json()
        self.replayer.finish(self, Result(self.record, failure=failure), False)


class Replayer:
    """Runs one `compose` against its record.

    Each `ctx` call is matched to a `StepRecord` by its content and its occurrence among equal calls. One with a
    recorded result gets that result back, in the recorded order. Any other is run as a task of the job tree, which
    goes on even if `compose` stops waiting, and its result is recorded before `compose` receives it.
    """

    def __init__(self, job: RunningJob, request: ValidatedRequest, visited: tuple[str, ...]) -> None:
        self.job = job
        self.request = request
        self.visited = visited
        self.tree = job.tree
        self.config = job.tree.config
        self.results = ResultQueue(self.tree.owner.scheduler)
        self.records: dict[str, StepRecord] = {}
        self.is_replay = False
        self.is_closed = False
        self._pending: set[PendingStep] = set()
        self._waiters: set[asyncio.Future[Result]] = set()
        self._occurrences: dict[str, int] = {}
        self._received_errors: dict[object, StepRecord] = {}
        self._raised: list[tuple[Exception, StepRecord]] = []
        self._next_order = 0
        self._emptied: asyncio.Event | None = None

    async def play(self, compose: Callable[[], Awaitable[Any]]) -> Any:
        """What `compose` returns. If it raises, calls in flight are first left to finish."""
        job = self.job
        await self._load()
        job.scope.check()
        composing = asyncio.create_task(self._compose(compose))
        try:
            with job.scope.at(StopReason.HALTED), self.tree.monitor.idle():
                await asyncio.wait([composing])
            if composing.cancelled():
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
                raise OrchestralError("a task that compose was waiting for was cancelled.", code="CANCELLED")
            output = composing.result()
            if self.is_replay:
                self._report_strays()
            return output
        except (Exception, Stopped) as error:
            self._close(composing)
            if not isinstance(error, Stopped) or error.reason is StopReason.HALTED:
                await self._wind_down(error)
            raise
        finally:
            self._close(composing)

    async def _compose(self, compose: Callable[[], Awaitable[Any]]) -> Any:
        COMPOSING.set(self.results)
        try:
            return await compose()
        finally:
            self._close(None)  # at once, before another branch starts something

    async def _load(self) -> None:
        job, store, read = self.job, self.config.store, self.tree.recorder.read
        self.records = read_records((job.entries or {}).values())
        self.is_replay = any(not record.inherited for record in self.records.values())
        if not self.records and (origin := job.source) is not None:
            earlier = read_records(await read(lambda: store.entries(origin.job_id)))
            if origin.how == "resume":
                inherited = for_resume(earlier.values(), origin.redo)
            else:
                children = [record.child for record in earlier.values() if record.child and record.kind != "ask"]
                rows = await read(lambda: store.rows(RowFilter(ids=children)))
                inherited = for_resubmit(earlier.values(), {row.id: row.retired for row in rows})
            for record in inherited:
                self.save(record)
        self._next_order = 1 + max(
            (max(record.order or 0, record.reached) for record in self.records.values()), default=-1
        )

    def _close(self, composing: asyncio.Task[Any] | None) -> None:
        if composing is not None and not composing.done():
            composing.cancel()
            composing.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self.is_closed and self.job.scope.reason is not StopReason.CANCELLED:
            return
        self.is_closed = True
        for waiter in self._waiters:
            waiter.cancel()
        # A cancel reaches child jobs through their rows, which spares the ones that another job waits for.
        why = self.job.scope.reason
        for pending in self._pending:
            pending.scope.stop(why if pending.is_local and why is StopReason.CANCELLED else StopReason.HALTED)

    async def _wind_down(self, error: BaseException) -> None:
        """Wait for the calls in flight, so that the error can list all that was paid for."""
        culprit = next((record for raised, record in self._raised if raised is first_error(error)), None)
        if culprit is not None and culprit.handled:  # by a `finally` block, say: it still ended the job
            culprit.handled = False
            self.save(culprit)
        if self._pending:
            self._emptied = asyncio.Event()
            with self.job.scope.at(StopReason.DETACHED):
                await self._emptied.wait()
        produced: list[str] = []
        for record in sorted(self.records.values(), key=lambda record: record.order or 0):
            if record.kind in ("step", "job") and record.value is not None:
                produced += [asset["assetId"] for asset in assets_of(load_json(record.value))]
            elif record.error is not None:
                produced += load_json(record.error).get("producedAssets", ())
        self.job.produced = produced

    def _report_strays(self) -> None:
        """Name what was recorded and not asked for again: the code changed, or it is not deterministic."""
        for record in self.records.values():
            stem, _, occurrence = record.call.rpartition(".")
            if not record.inherited and self._occurrences.get(stem, 0) <= int(occurrence):
                self.job.emit_to_audience("job:replay-diverged", path=record.name)

    def identify(
        self, kind: Literal["step", "job", "compute", "ask"], content: str, name: str
    ) -> tuple[StepRecord, int]:
        """The memo of a call, found by its content and its occurrence among equal calls; and that occurrence."""
        self.tree.monitor.note_activity()
        self.tree.calls_left -= 1
        if self.tree.calls_left < 0:
            limit = self.config.policy.max_steps
            message = f"the job has taken more than {limit:,} steps. Split it, or raise Policy.max_steps."
            raise InputError(message, code="STEP_LIMIT_EXCEEDED", details={"maxSteps": limit})
        failed = self._received_errors.pop(asyncio.current_task(), None) if self._received_errors else None
        if failed is not None and not failed.handled and not self.is_closed:
            failed.handled = True
            self.save(failed)
        stem = f"{RECORD_PREFIX}{kind[0]}{content[:32]}"
        occurrence = self._occurrences.get(stem, 0)
        self._occurrences[stem] = occurrence + 1
        call = f"{stem}.{occurrence}"
        record = self.records.get(call) or StepRecord(call, kind, name)
        if record.inherited:
            record.reached, self._next_order = self._next_order, self._next_order + 1
        return record, occurrence

    def save(self, record: StepRecord) -> None:
        self.records[record.call] = record
        self.tree.recorder.step(self.job.row.id, record)

    def forget(self, step: StepRecord) -> None:
        """Drop an inherited result, and the inherited computes that may have been made from it."""
        turn = step.order or 0
        for record in self.records.values():
            if record is step or (record.inherited and record.kind == "compute" and (record.order or 0) > turn):
                record.order = record.value = record.error = record.child = None
                record.attempts = 0
                self.save(record)

    async def result_of(
        self, record: StepRecord, work: Callable[[PendingStep], Coroutine[Any, Any, None]], *, is_local: bool = False
    ) -> Result:
        """Wait for a call's turn, running `work` first unless the record has its result. Raises its failure."""
        if self.is_closed:
            raise asyncio.CancelledError
        waiter: asyncio.Future[Result] = asyncio.Future(loop=self.tree.loop)
        pending = None
        if record.order is None:
            pending = PendingStep(self, record, waiter, is_local=is_local)
            self._pending.add(pending)
            self.tree.spawn(self._run_pending(pending, work), pending.scope)
        else:
            if record.asked:
                self.job.mark_asked()
            if record.inherited:
                record.inherited = ""
                self.save(record)
            self.results.offer(record.order, waiter, Result(record))
        self._waiters.add(waiter)
        try:
            result = await waiter
        except asyncio.CancelledError:
            if pending is not None and record.kind == "ask":
                pending.scope.stop(StopReason.HALTED)  # nobody is left to read the answer
            raise
        finally:
            self._waiters.discard(waiter)
            self.tree.monitor.note_activity()
        if record.error is None:
            return result
        self._received_errors[asyncio.current_task()] = record
        raised = (result.failure or Failure.from_json(record.error)).to_exception()
        self._raised.append((raised, record))
        raise raised

    async def _run_pending(
        self, pending: PendingStep, work: Callable[[PendingStep], Coroutine[Any, Any, None]]
    ) -> None:
        try:
            pending.scope.check()
            await work(pending)
        except Exception as error:
            if pending.record.order is None:
                pending.fail(Failure.of(error, self.config.redactor))
        finally:
            self.let_go(pending)

    def let_go(self, pending: PendingStep) -> None:
        """Neither stop this call with `compose` nor wait for it."""
        self._pending.discard(pending)
        if self._emptied is not None and not self._pending:
            self._emptied.set()

    def finish(self, pending: PendingStep, result: Result, had_effects: bool) -> None:
        """Give a result its turn. It is written before anything that follows from it, so there is no need to wait."""
        record = self.records[result.record.call] = result.record
        record.order, self._next_order = self._next_order, self._next_order + 1
        self.tree.recorder.step_result(self.job.row.id, record, had_effects=had_effects)
        self.results.offer(record.order, pending.waiter, result)

    async def caught_up(self, scope: StopScope) -> None:
        """Wait until `compose` has acted on every recorded result that it has asked for."""
        if self.is_replay:
            turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self.results.offer(self._next_order - 0.5, turn, None)
            with scope.at(StopReason.HALTED):
                await turn
