"""One run of a `compose`, in which each `ctx` call is either answered from the record or run and recorded."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from orchestral_core import CallOutcomeUnknown, InputError, MetaPattern, OrchestralError
from orchestral_core._internal import first_error, load_json, validate_text
from orchestral_core.record import RowFilter

from .._base.cancellation import Stopped, StopReason, StopScope
from .._base.failures import Failure
from .._base.occurrences import Occurrences
from .._base.outputs import assets_of
from .._base.overrides import Overrides
from .._base.records import RECORD_PREFIX, StepRecord
from .._base.requests import ValidatedRequest, metadata_of
from .._state.job import RunningJob
from .._state.scheduler import COMPOSING, ResultQueue
from .divergence import Expectations, divergence_error
from .history import add_to_basis, load_history, reserve_occurrences


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """An item of the result queue. `parsed` and `failure` save a first run from parsing its own record."""

    record: StepRecord
    parsed: Any = None
    failure: Failure | None = None


class PendingStep:
    """A `ctx` call that has no recorded result and is now running."""

    __slots__ = ("is_local", "record", "replayer", "scope", "waiter")

    def __init__(
        self, replayer: Replayer, record: StepRecord, waiter: asyncio.Future[Result], *, is_local: bool
    ) -> None:
        self.replayer = replayer
        self.record = record
        self.waiter = waiter
        self.scope = StopScope(replayer.tree.loop)
        self.is_local = is_local
        """Whether it has no row of its own through which a cancellation would reach it."""

    def succeed(self, value: str, *, parsed: Any = None, had_effects: bool = False) -> None:
        self.record.value = value
        self.replayer.finish(self, Result(self.record, parsed), had_effects)

    def fail(self, failure: Failure) -> None:
        self.record.error = failure.to_json()
        if failure.error.code == CallOutcomeUnknown.code:
            self.replayer.tree.doubts.append(self.record)
        self.replayer.finish(self, Result(self.record, failure=failure), False)


class Replayer:
    """Runs one `compose` against its record.

    Each `ctx` call is matched to a `StepRecord` by its content and its occurrence among identical calls. A call with a
    recorded result gets that result back, in the recorded order. Any other call runs as a task of the job tree, which
    continues even if `compose` stops waiting, and its result is recorded before `compose` receives it.
    """

    def __init__(self, job: RunningJob, request: ValidatedRequest, visited: tuple[str, ...]) -> None:
        self.job = job
        self.request = request
        self.visited = visited
        self.overrides = Overrides.of(request.pattern, job.overrides)
        self.metadata = metadata_of(job.row)
        self.allow = None if request.pattern.kind == "agent" else job.allow
        """The only patterns that the steps may run. An agent has its own list."""
        self.tree = job.tree
        self.config = job.tree.config
        self.results = ResultQueue(self.tree.owner.scheduler)
        self.records: dict[str, StepRecord] = {}
        self.occurrences = job.occurrences or Occurrences()
        job.taken_occurrences, job.is_unbilled = None if job.occurrences is None else [], False
        self.is_replay = self.has_changed = False
        self.is_closed = False
        self._pending: set[PendingStep] = set()
        self._waiters: set[asyncio.Future[Result]] = set()
        self._occurrences: dict[str, int] = {}
        self._received_errors: dict[object, StepRecord] = {}
        self._raised: list[tuple[Exception, StepRecord]] = []
        self._received: list[str] = []
        self._basis = int(job.basis or "0", 16)
        self.expected = Expectations((), self.save)
        self._had_record = False
        self._by_name: dict[str, StepRecord] | None = None
        self._held_back = self._activity = self._next_order = 0
        self._emptied: asyncio.Event | None = None

    async def play(self, compose: Callable[[], Awaitable[Any]]) -> Any:
        """Run `compose` and return its output. If it raises, wait for the calls in flight first."""
        job = self.job
        if self.overrides is not None:
            self.overrides.check_before(self.config, self.request.pattern, self.request.input)
        await self._load()
        job.scope.check()
        divergence = self.tree.divergence = self.tree.divergence or self.tree.loop.create_future()
        composing: asyncio.Future[Any] = asyncio.create_task(self._compose(compose))
        try:
            with job.scope.at(StopReason.HALTED), self.tree.monitor.idle():
                await asyncio.wait([composing, divergence], return_when=asyncio.FIRST_COMPLETED)
            if divergence.done():  # raised here, so that no `except` or `retry` in any meta can catch it
                raise divergence.result().to_exception()
            if composing.cancelled():
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
                raise OrchestralError("a task that compose was waiting for was cancelled.", code="CANCELLED")
            output = composing.result()
            if self.overrides is not None:
                self.overrides.check_after(self.request.pattern.id)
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
        job, pattern = self.job, self.request.pattern
        self.records, self.has_changed = await load_history(job, self.request)
        self.is_replay = any(record.inherited in ("", "deploy") for record in self.records.values())
        self._next_order = 1 + max((max(each.order or 0, each.reached) for each in self.records.values()), default=-1)
        self.expected = Expectations(self.records.values(), self.save)
        self._had_record = bool(self.records)
        if isinstance(pattern, MetaPattern):
            job.note_provenance({f"code:{pattern.id}": pattern._code})
        else:
            self.expected.paid.clear()  # a language model decides an agent's steps, and its turns are recorded
        await reserve_occurrences(job, self.records.values(), self.occurrences)

    def _close(self, composing: asyncio.Future[Any] | None) -> None:
        if composing is not None:
            composing.cancel()  # if it has failed already, this keeps asyncio from logging an error that nobody read
            composing.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self.is_closed and self.job.scope.reason is not StopReason.CANCELLED:
            return
        self.is_closed = True
        for waiter in self._waiters:
            waiter.cancel()
        # Child jobs are cancelled through their rows, which spares those that another job is waiting for.
        why = self.job.scope.reason
        for pending in self._pending:
            pending.scope.stop(why if pending.is_local and why is StopReason.CANCELLED else StopReason.HALTED)

    async def _wind_down(self, error: BaseException) -> None:
        """Wait for the calls in flight, so that the error can list everything that was paid for."""
        culprit = next((record for raised, record in self._raised if raised is first_error(error)), None)
        if culprit is not None and culprit.handled:  # for example by a `finally` block, but it still ended the job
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
        if self.config.policy.uncertain_calls == "repeat":
            return  # nobody needs to be told of an uncertain call
        if isinstance(error, Stopped):
            self._raise_doubt_after(-1, error)  # `compose` may have been about to raise one that it had received
        elif culprit is None:
            self._raise_doubt_after(max((record.position for _, record in self._raised), default=-1), error)
        elif culprit.error_code != CallOutcomeUnknown.code:
            self._raise_doubt_after(culprit.position, error)

    def _raise_doubt_after(self, position: float, error: BaseException) -> None:
        """Raise the error of an uncertain call that came too late for `compose`, so that one resume can repeat it."""
        for record in self.records.values():
            if record.position > position and not record.handled and record.error_code == CallOutcomeUnknown.code:
                doubt = Failure.from_json(record.error or "")
                if isinstance(error, Exception):
                    doubt = doubt.in_place_of(Failure.of(error, self.config.redactor))
                raise doubt.to_exception()

    def _report_strays(self) -> None:
        """Report recorded calls that were not made again, because the code changed or is not deterministic."""
        for record in self.expected.unclaimed.values():
            if record.inherited in ("", "deploy"):
                self.job.emit_to_audience("job:replay-diverged", path=record.name)

    def basis(self) -> str:
        """Return an order-independent hash of every result received so far, here and in the enclosing metas."""
        while self._received:
            self._basis = add_to_basis(self._basis, self._received.pop())
        return f"{self._basis:x}" if self._basis else ""

    def has_lost_its_basis(self, record: StepRecord) -> bool:
        """Return whether the results that precede a record have changed, and update `record.basis`."""
        if record.basis is not None and not record.needs_same_basis:
            return False
        before, record.basis = record.basis, self.basis()
        return record.needs_same_basis and before != record.basis

    def identify(
        self, kind: Literal["step", "job", "compute", "ask"], content: str, name: str
    ) -> tuple[StepRecord, int]:
        """Return a call's record and its occurrence among identical calls."""
        self.tree.monitor.note_activity()
        self._activity += 1
        self.tree.calls_left -= 1
        if self.tree.calls_left < 0:
            limit = self.config.policy.max_steps
            message = f"the job has taken more than {limit:,} steps. Split it, or raise Policy.max_steps."
            raise InputError(message, code="STEP_LIMIT_EXCEEDED", details={"maxSteps": limit})
        failed = self._received_errors.pop(asyncio.current_task(), None) if self._received_errors else None
        if failed is not None and not failed.handled and not self.is_closed:
            failed.handled = True
            self._received.append(failed.received or "")
            self.save(failed)
        stem = _stem_of(kind, content)
        occurrence = self._occurrences.get(stem, 0)
        self._occurrences[stem] = occurrence + 1
        call = f"{stem}.{occurrence}"
        if (record := self.records.get(call)) is None:
            return StepRecord(call, kind, name), occurrence
        self.expected.claim(record)
        if record.inherited:
            record.reached, self._next_order = self._next_order, self._next_order + 1
        return record, occurrence

    def find(self, kind: Literal["step", "compute"], content: str) -> StepRecord | None:
        """Return the record that `identify` would give the first such call, without counting a call."""
        return self.records.get(f"{_stem_of(kind, content)}.0")

    def save(self, record: StepRecord) -> None:
        self.records[record.call] = record
        self.tree.recorder.step(self.job.row.id, record)

    async def result_of(
        self, record: StepRecord, work: Callable[[PendingStep], Coroutine[Any, Any, None]], *, is_local: bool = False
    ) -> Result:
        """Return a call's result in its turn, or raise its failure. Run `work` if the result is not recorded."""
        if self.is_closed:
            raise asyncio.CancelledError
        waiter: asyncio.Future[Result] = asyncio.Future(loop=self.tree.loop)
        pending, is_unrecorded = None, record.call not in self.records
        if record.inherited or record.lapsed or record.needs_same_basis:
            record.inherited, record.lapsed, record.needs_same_basis = "", False, False
            self.save(record)
        if record.order is None:
            pending = PendingStep(self, record, waiter, is_local=is_local)
            self._pending.add(pending)
            self.tree.spawn(self._run_pending(pending, work), pending.scope)
        else:
            if record.asked:
                self.job.mark_asked()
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
        self._activity += 1
        if record.is_change:
            self.has_changed |= record.kind != "compute" and record.previous is not None
            self.expected.note_change(record, is_unrecorded=is_unrecorded)
        if (received := record.received) is not None:
            self._received.append(received)
        if record.value is not None:
            return result
        self._received_errors[asyncio.current_task()] = record
        raised = (result.failure or Failure.from_json(record.error or "")).to_exception()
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

    async def wait_for_recorded_steps(self, pending: PendingStep, input_json: str) -> None:
        """Hold back a step that is not in the record until `compose` has reached every recorded paid step.

        If it never does, the whole job stops with `REPLAY_DIVERGED`. Time counts only while nothing else is running.
        """
        expected, record = self.expected, pending.record
        self._held_back += 1
        try:
            while expected.paid:
                activity = self._activity
                with pending.scope.at(StopReason.HALTED), self.tree.monitor.idle():
                    await expected.wait()
                if expected.paid and activity == self._activity and self._held_back >= len(self._pending):
                    await self._diverge(record, input_json)
        finally:
            self._held_back -= 1
        self._report_replaced(record)

    async def _diverge(self, record: StepRecord, input_json: str) -> NoReturn:
        missing = min(self.expected.paid.values(), key=lambda each: (each.name != record.name, each.position))
        rows = await self.tree.recorder.read(lambda: self.config.store.rows(RowFilter(key=missing.key, limit=1)))
        if self.tree.divergence is not None and not self.tree.divergence.done():
            error = divergence_error(
                record, input_json, missing, self.config.redactor.unseal(rows[0].input_json) if rows else None
            )
            self.tree.divergence.set_result(Failure.of(error, self.config.redactor))
        raise Stopped(StopReason.HALTED)

    def _report_replaced(self, record: StepRecord) -> None:
        """Emit an event as soon as a new step replaces a recorded one with the same name."""
        if self._by_name is None:
            self._by_name = {
                each.name: each for each in self.expected.unclaimed.values() if each.value and each.is_step
            }
        replaced = self._by_name.pop(record.name, None)
        if replaced is not None and replaced.call in self.expected.unclaimed:
            del self.expected.unclaimed[replaced.call]
            running = (pending.record.name for pending in self._pending)
            if record.is_meta and replaced.is_meta and self.expected.is_replaced_for_good(replaced, running):
                record.replaces = replaced.child
            message = "it follows from a redo, a retried failure or new code"
            self.job.emit_to_audience("job:replay-diverged", path=record.name, message=message)

    def is_new_in_replay(self, record: StepRecord) -> bool:
        return self._had_record and record.call not in self.records

    def value_of(self, result: Result, returns: Any = None) -> Any:
        """Return a result in the form that `compose` receives."""
        if returns is not None and type(result.parsed) is returns:
            return result.parsed
        text = self.config.redactor.unseal(result.record.value or "null")
        return load_json(text) if returns is None else validate_text(returns, text)

    def let_go(self, pending: PendingStep) -> None:
        """Detach a call, so that it is neither stopped with `compose` nor waited for."""
        self._pending.discard(pending)
        if self._emptied is not None and not self._pending:
            self._emptied.set()

    def finish(self, pending: PendingStep, result: Result, had_effects: bool) -> None:
        """Record a result and queue it. It is written before anything that depends on it, so this need not wait."""
        record = self.records[result.record.call] = result.record
        record.order, self._next_order = self._next_order, self._next_order + 1
        if self._had_record:
            is_new_effect = record.kind == "compute" and record.previous is None and record.value == "null"
            record.is_change = record.summary != record.previous and not is_new_effect
        self.tree.recorder.step(self.job.row.id, record, is_result=True, had_effects=had_effects)
        self.results.offer(record.order, pending.waiter, result)

    async def caught_up(self, scope: StopScope) -> None:
        """Wait until `compose` has acted on every recorded result that it has requested."""
        if self.is_replay:
            turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self.results.offer(self._next_order - 0.5, turn, None)
            with scope.at(StopReason.HALTED):
                await turn


def _stem_of(kind: str, content: str) -> str:
    """Return a record's `call` without its occurrence."""
    return f"{RECORD_PREFIX}{kind[0]}{content[:32]}"
