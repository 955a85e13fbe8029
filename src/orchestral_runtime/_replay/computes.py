"""Implements `ctx.compute`, which runs local work once for each id."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from orchestral_core import OrchestralError, OutputError, RetryPolicy
from orchestral_core._internal import RetryLike, call_off_loop, dump_json

from .._base.cancellation import StopReason
from .._base.captures import draw_fingerprint
from .._base.keys import digest, join_path
from .._base.records import StepRecord
from .replayer import PendingStep, Replayer


class Computes:
    """Runs a meta's computes, and keeps each recorded value unless it is stale.

    A draw is stale once its code or its captured values have changed. Any other compute is stale if it has lapsed, or
    if new code reaches it after different results than the old code did.
    """

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer
        self._values: dict[str, str] = {}
        self._turns: dict[str, asyncio.Lock] = {}

    def __call__(
        self, id: str, fn: Callable[[], Any], *, returns: Any = None, retry: RetryLike | None = None, keep: bool = False
    ) -> Coroutine[Any, Any, Any]:
        if not callable(fn):
            raise TypeError("ctx.compute takes a function, so that a replay can skip it: pass `lambda: work(...)`.")
        record, _ = self._replayer.identify("compute", digest(id), join_path(self._replayer.job.path.name, id))
        if record.value is None or record.inherited:
            before, record.draw = record.draw, draw_fingerprint(fn, keep=keep)
            is_stale = record.lapsed if record.draw is None else before not in (None, record.draw)
            if is_stale and record.order is not None:
                record.reset()
        return self._value_of(record, id, fn, returns, RetryPolicy.model_validate(retry or {}))

    async def _value_of(
        self, record: StepRecord, id: str, fn: Callable[[], Any], returns: Any, retry: RetryPolicy
    ) -> Any:
        if record.needs_same_basis and record.order is not None and record.draw is None:
            await self._wait_for_earlier_results(record.order)
            if self._replayer.has_lost_its_basis(record):
                record.reset()
        if record.value is not None:
            self._values.setdefault(id, record.value)
        result = await self._replayer.result_of(
            record, lambda pending: self._run(pending, id, fn, retry), is_local=True
        )
        return self._replayer.value_of(result, returns)

    async def _wait_for_earlier_results(self, order: int) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._replayer.results.offer(order - 0.5, turn, None)
        await turn

    async def _run(self, pending: PendingStep, id: str, fn: Callable[[], Any], retry: RetryPolicy) -> None:
        async with self._turns.setdefault(id, asyncio.Lock()):
            if id not in self._values:
                value = await self._call(pending, fn, retry)
                try:
                    self._values[id] = self._replayer.config.redactor.seal(dump_json(value))
                except ValueError as error:
                    remedy = "Return plain values or a pydantic model, and store bytes with ctx.media.put."
                    message = f"the value of compute {id!r} is not JSON ({error}). {remedy}"
                    raise OutputError(message, code="COMPUTE_NOT_SERIALISABLE") from None
        pending.succeed(self._values[id])

    async def _call(self, pending: PendingStep, fn: Callable[[], Any], retry: RetryPolicy) -> Any:
        scope, attempt = pending.scope, 0
        await self._replayer.tree.recorder.flush()  # store the results that led to it before it has any effect
        while True:
            scope.check()
            attempt += 1
            try:
                with scope.at(StopReason.ABORTED):
                    return await call_off_loop(fn)
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise OrchestralError("a task inside the compute was cancelled.", code="CANCELLED") from error
            except Exception:
                if scope.reason > StopReason.HALTED:
                    scope.check()
                if (delay := retry.delay_after(attempt)) is None:
                    raise
            await scope.sleep(delay)
