"""One playing of a `compose`: each `ctx` call is answered from the record, or else run and recorded."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, NamedTuple

from orchestral_core import ExecutionContext, InputError, OrchestralError
from orchestral_core._internal import first_error, load_json
from orchestral_core.record import RowFilter, Write

from .._base.cancellation import Brake, Stopped, Why
from .._base.failures import Failure
from .._base.outputs import assets_of
from .._base.requests import Order
from .._state.job import Node
from .._state.scheduler import COMPOSING, Turnstile
from .history import MEMO_PREFIX, Memo, for_resubmit, for_resume, read_memos

_RAISED_BY = "__orchestral_call__"


class Result(NamedTuple):
    """What goes through the turnstile. The last two fields spare a first run from parsing its own record."""

    memo: Memo
    parsed: Any = None
    failure: Failure | None = None


class Operation:
    """A `ctx` call that is being run for real."""

    __slots__ = ("brake", "frame", "is_local", "memo", "waiter")

    def __init__(self, frame: Frame, memo: Memo, waiter: asyncio.Future[Result], *, is_local: bool) -> None:
        self.frame = frame
        self.memo = memo
        self.waiter = waiter
        self.brake = Brake()
        self.is_local = is_local
        """True if it has no row of its own through which a cancel would reach it."""

    def succeed(self, value: str, *writes: Write, parsed: Any = None, sync: bool = False) -> None:
        self.memo.value = value
        self.frame.record(self, Result(self.memo, parsed), writes, sync)

    def fail(self, failure: Failure, *writes: Write) -> None:
        self.memo.error = failure.to_json()
        self.frame.record(self, Result(self.memo, failure=failure), writes, False)


class Frame:
    def __init__(self, node: Node, order: Order, visited: tuple[str, ...]) -> None:
        self.node = node
        self.order = order
        self.visited = visited
        self.run = node.run
        self.services = node.run.services
        self.turnstile = Turnstile(self.services.pump)
        self.memos: dict[str, Memo] = {}
        self.is_replay = False
        self.is_closed = False
        self._operations: set[Operation] = set()
        self._waiters: set[asyncio.Future[Result]] = set()
        self._occurrences: dict[str, int] = {}
        self._received_errors: dict[object, Memo] = {}
        self._next_order = 0
        self._emptied: asyncio.Event | None = None

    async def play(self, compose: Callable[[Any, ExecutionContext], Awaitable[Any]]) -> Any:
        """What `compose` returns. If it raises, calls in flight are first left to finish."""
        from .context import Context

        node = self.node
        await self._load()
        node.brake.check()
        composing = asyncio.create_task(self._compose(compose, Context(self)))
        try:
            with node.brake.at(Why.HALTED), self.run.parking:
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
            if not isinstance(error, Stopped) or error.why is Why.HALTED:
                await self._wind_down(error)
            raise
        finally:
            self._close(composing)

    async def _compose(self, compose: Callable[[Any, ExecutionContext], Awaitable[Any]], ctx: ExecutionContext) -> Any:
        COMPOSING.set(self.turnstile)
        try:
            return await compose(self.order.input, ctx)
        finally:
            self._close(None)  # at once, before another branch starts something

    async def _load(self) -> None:
        node, store, read = self.node, self.services.store, self.run.journal.read
        self.memos = read_memos((node.recorded or {}).items())
        self.is_replay = any(not memo.inherited for memo in self.memos.values())
        if not self.memos and (origin := node.origin) is not None:
            earlier = read_memos(
                (entry.call, entry.data_json) for entry in await read(lambda: store.entries(origin.job_id))
            )
            if origin.how == "resume":
                inherited = for_resume(earlier.values(), origin.redo)
            else:
                children = [memo.child for memo in earlier.values() if memo.child and memo.kind != "ask"]
                rows = await read(lambda: store.rows(RowFilter(ids=children)))
                inherited = for_resubmit(earlier.values(), {row.id: row.retired for row in rows})
            self.memos = {memo.call: memo for memo in inherited}
            self.run.journal.add(*(memo.entry(node.row.id) for memo in inherited))
        self._next_order = 1 + max((max(memo.order or 0, memo.reached) for memo in self.memos.values()), default=-1)

    def _close(self, composing: asyncio.Task[Any] | None) -> None:
        if composing is not None and not composing.done():
            composing.cancel()
            composing.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self.is_closed and self.node.brake.why is not Why.CANCELLED:
            return
        self.is_closed = True
        for waiter in self._waiters:
            waiter.cancel()
        # A cancel reaches child jobs through their rows, which spares the ones that another job waits for.
        why = self.node.brake.why
        for operation in self._operations:
            operation.brake.apply(why if operation.is_local and why is Why.CANCELLED else Why.HALTED)

    async def _wind_down(self, error: BaseException) -> None:
        """Wait for the calls in flight, so that the error can list all that was paid for."""
        culprit = self.memos.get(getattr(first_error(error), _RAISED_BY, ""))
        if culprit is not None and culprit.handled:  # by a `finally` block, say: it still ended the job
            culprit.handled = False
            self.save(culprit)
        if self._operations:
            self._emptied = asyncio.Event()
            with self.node.brake.at(Why.DETACHED):
                await self._emptied.wait()
        produced: list[str] = []
        for memo in sorted(self.memos.values(), key=lambda memo: memo.order or 0):
            if memo.kind in ("step", "job") and memo.value is not None:
                produced += [asset["assetId"] for asset in assets_of(load_json(memo.value))]
            elif memo.error is not None:
                produced += load_json(memo.error).get("producedAssets", ())
        self.node.produced = produced

    def _report_strays(self) -> None:
        """Name what was recorded and not asked for again: the code changed, or it is not deterministic."""
        for memo in self.memos.values():
            stem, _, occurrence = memo.call.rpartition(".")
            if not memo.inherited and self._occurrences.get(stem, 0) <= int(occurrence):
                self.run.journal.add(self.node.tree_event("job:replay-diverged", path=memo.name))

    def identify(self, kind: Literal["step", "job", "compute", "ask"], content: str, name: str) -> tuple[Memo, int]:
        """The memo of a call, found by its content and its occurrence among equal calls; and that occurrence."""
        self.run.parking.activity += 1
        self.run.calls_left -= 1
        if self.run.calls_left < 0:
            limit = self.services.policy.max_steps
            message = f"the job has taken more than {limit:,} steps. Split it, or raise Policy.max_steps."
            raise InputError(message, code="STEP_LIMIT_EXCEEDED", details={"maxSteps": limit})
        failed = self._received_errors.pop(asyncio.current_task(), None) if self._received_errors else None
        if failed is not None and not failed.handled and not self.is_closed:
            failed.handled = True
            self.save(failed)
        stem = f"{MEMO_PREFIX}{kind[0]}{content[:32]}"
        occurrence = self._occurrences.get(stem, 0)
        self._occurrences[stem] = occurrence + 1
        call = f"{stem}.{occurrence}"
        memo = self.memos.get(call) or Memo(call, kind, name)
        if memo.inherited:
            memo.reached, self._next_order = self._next_order, self._next_order + 1
        return memo, occurrence

    def save(self, memo: Memo, *writes: Write) -> None:
        self.memos[memo.call] = memo
        self.run.journal.add(memo.entry(self.node.row.id), *writes)

    def forget(self, step: Memo) -> None:
        """Drop an inherited result, and the inherited computes that may have been made from it."""
        turn = step.order or 0
        for memo in self.memos.values():
            if memo is step or (memo.inherited and memo.kind == "compute" and (memo.order or 0) > turn):
                memo.order = memo.value = memo.error = memo.child = None
                memo.attempts = 0
                self.save(memo)

    async def result_of(
        self, memo: Memo, work: Callable[[Operation], Coroutine[Any, Any, None]], *, is_local: bool = False
    ) -> Result:
        """Wait for a call's turn, running `work` first unless the record has its result. Raises its failure."""
        if self.is_closed:
            raise asyncio.CancelledError
        waiter: asyncio.Future[Result] = asyncio.Future(loop=self.run.loop)
        operation = None
        if memo.order is None:
            operation = Operation(self, memo, waiter, is_local=is_local)
            self._operations.add(operation)
            self.run.spawn(self._operate(operation, work), operation.brake)
        else:
            if memo.asked:
                self.node.mark_asked()
            if memo.inherited:
                memo.inherited = ""
                self.save(memo)
            self.turnstile.offer(memo.order, waiter, Result(memo))
        self._waiters.add(waiter)
        try:
            result = await waiter
        except asyncio.CancelledError:
            if operation is not None and memo.kind == "ask":
                operation.brake.apply(Why.HALTED)  # nobody is left to read the answer
            raise
        finally:
            self._waiters.discard(waiter)
            self.run.parking.activity += 1
        if memo.error is None:
            return result
        self._received_errors[asyncio.current_task()] = memo
        raised = (result.failure or Failure.from_json(memo.error)).to_exception()
        vars(raised)[_RAISED_BY] = memo.call
        raise raised

    async def _operate(self, operation: Operation, work: Callable[[Operation], Coroutine[Any, Any, None]]) -> None:
        try:
            operation.brake.check()
            await work(operation)
        except Exception as error:
            if operation.memo.order is None:
                operation.fail(Failure.of(error, self.services.redactor))
        finally:
            self.let_go(operation)

    def let_go(self, operation: Operation) -> None:
        """Neither stop this operation with the frame nor wait for it."""
        self._operations.discard(operation)
        if self._emptied is not None and not self._operations:
            self._emptied.set()

    def record(self, operation: Operation, result: Result, writes: tuple[Write, ...], sync: bool) -> None:
        """Give a result its turn. It is written before anything that follows from it, so there is no need to wait."""
        memo = self.memos[result.memo.call] = result.memo
        memo.order, self._next_order = self._next_order, self._next_order + 1
        self.run.journal.add(memo.entry(self.node.row.id), *writes, sync=sync)
        self.run.progressed()
        self.turnstile.offer(memo.order, operation.waiter, result)

    async def caught_up(self, brake: Brake) -> None:
        """Wait until `compose` has acted on every recorded result that it has asked for."""
        if self.is_replay:
            turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self.turnstile.offer(self._next_order - 0.5, turn, None)
            with brake.at(Why.HALTED):
                await turn
