"""Being inside an adapter: under the call deadline, open to a cancel, and on a thread if it blocks."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from orchestral_core import DispatchContext, ModelCapability, ProviderError
from orchestral_core._internal import call_off_loop

from .._base.cancellation import Brake, Why
from .classification import CallDeadlineExceeded

if TYPE_CHECKING:
    from .._state.tree import Run


class Deadlines:
    """The call deadline of every call in flight. They fall due in the order of their starts, so one timer serves."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self.due: dict[Brake, float] = {}
        self._timed_on: asyncio.AbstractEventLoop | None = None

    def start(self, brake: Brake, loop: asyncio.AbstractEventLoop) -> None:
        if self.seconds is not None:
            self.due[brake] = loop.time() + self.seconds
            if self._timed_on is not loop:
                self._expire(loop)

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timed_on = None
        for brake, due in list(self.due.items()):
            if due > loop.time():
                self._timed_on = loop
                loop.call_at(due, self._expire, loop, context=Context())
                return
            del self.due[brake]
            brake.expire()


async def invoke(
    run: Run, brake: Brake, model: ModelCapability, input: Any, ctx: DispatchContext, left: list[asyncio.Future[Any]]
) -> Any:
    """The adapter's reply. A thread that had to be left behind is put in `left`, for its result to be kept."""
    deadlines = run.services.deadlines
    try:
        with brake.at(Why.ABORTED):
            deadlines.start(brake, run.loop)
            return await (_outwait(run, brake, model, input, ctx, left) if model.blocking else model.call(input, ctx))
    except Exception as error:
        if brake.is_overdue and not isinstance(error, ProviderError):
            raise CallDeadlineExceeded(model.id, deadlines.seconds) from None
        raise
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ProviderError(f"a task inside {model.id} was cancelled.", kind="uncertain") from error
    finally:
        deadlines.due.pop(brake, None)


async def _outwait(
    run: Run, brake: Brake, model: ModelCapability, input: Any, ctx: DispatchContext, left: list[asyncio.Future[Any]]
) -> Any:
    """A thread cannot be stopped, so a cancel does not end the wait for it. The deadline does."""
    working = asyncio.ensure_future(call_off_loop(model.call, input, ctx))
    while not working.done():
        try:
            await asyncio.wait([working])
        except asyncio.CancelledError:
            if not ctx.signal.cancelled or brake.is_overdue or run.stopping is Why.ABORTED:
                left.append(working)
                raise
    return working.result()


async def pass_on_cancel(model: ModelCapability, input: Any, ctx: DispatchContext) -> None:
    """For a cancel that came between two attachments: enter the adapter only to cancel it, and so its remote job."""
    if not model.blocking:
        with suppress(Exception):
            async with asyncio.timeout(0):
                await model.call(input, ctx)
