"""`ctx.compute`: local work, run once for each id."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from orchestral_core import OrchestralError, OutputError, RetryPolicy
from orchestral_core._internal import RetryLike, call_off_loop, dump_json, load_json, validate_text

from .._base.cancellation import Why
from .._base.keys import digest
from .history import Memo

if TYPE_CHECKING:
    from .replayer import Frame, Operation


class Computes:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._values: dict[str, str] = {}
        self._turns: dict[str, asyncio.Lock] = {}

    def __call__(
        self, id: str, fn: Callable[[], Any], *, returns: Any = None, retry: RetryLike | None = None
    ) -> Coroutine[Any, Any, Any]:
        if not callable(fn):
            raise TypeError("ctx.compute takes a function, so that a replay can skip it: pass `lambda: work(...)`.")
        outer = self._frame.node.place.name
        memo, _ = self._frame.identify("compute", digest(id), f"{outer}/{id}" if outer else id)
        return self._value_of(memo, id, fn, returns, RetryPolicy.model_validate(retry or {}))

    async def _value_of(self, memo: Memo, id: str, fn: Callable[[], Any], returns: Any, retry: RetryPolicy) -> Any:
        if memo.value is not None:
            self._values.setdefault(id, memo.value)
        await self._frame.result_of(memo, lambda operation: self._run(operation, id, fn, retry), is_local=True)
        text = memo.value or "null"
        return load_json(text) if returns is None else validate_text(returns, text)

    async def _run(self, operation: Operation, id: str, fn: Callable[[], Any], retry: RetryPolicy) -> None:
        async with self._turns.setdefault(id, asyncio.Lock()):
            if id not in self._values:
                value = await self._call(operation, fn, retry)
                try:
                    self._values[id] = self._frame.services.redactor.json(dump_json(value))
                except ValueError as error:
                    remedy = "Return plain values or a pydantic model, and store bytes with ctx.media.put."
                    message = f"the value of compute {id!r} is not JSON ({error}). {remedy}"
                    raise OutputError(message, code="COMPUTE_NOT_SERIALISABLE") from None
        operation.succeed(self._values[id])

    async def _call(self, operation: Operation, fn: Callable[[], Any], retry: RetryPolicy) -> Any:
        brake, attempt = operation.brake, 0
        await self._frame.run.journal.commit()  # its effects must not get ahead of the results that led to it
        while True:
            brake.check()
            attempt += 1
            try:
                with brake.at(Why.ABORTED):
                    return await call_off_loop(fn)
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise OrchestralError("a task inside the compute was cancelled.", code="CANCELLED") from error
            except Exception:
                if brake.why > Why.HALTED:
                    brake.check()
                if (delay := retry.delay_after(attempt)) is None:
                    raise
            await brake.sleep(delay)
