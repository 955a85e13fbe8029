"""Runs an adapter under the call deadline, open to cancellation, and on a thread if it blocks."""

import asyncio
from contextlib import suppress
from typing import Any

from orchestral_core import DispatchContext, ModelCapability, ProviderError
from orchestral_core._internal import call_off_loop

from .._base.cancellation import StopReason, StopScope
from .._state.tree import JobTree
from .classification import CallDeadlineExceeded


async def invoke(
    tree: JobTree,
    scope: StopScope,
    model: ModelCapability,
    input: Any,
    ctx: DispatchContext,
    left: list[asyncio.Future[Any]],
) -> Any:
    """Call the adapter and return its reply. An abandoned thread is added to `left`, so its result can be saved."""
    deadlines = tree.owner.call_deadlines
    try:
        with scope.at(StopReason.ABORTED):
            deadlines.start(scope, tree.loop)
            return await (
                _wait_for_thread(tree, scope, model, input, ctx, left) if model.blocking else model.call(input, ctx)
            )
    except Exception as error:
        if scope.is_overdue and not isinstance(error, ProviderError):
            raise CallDeadlineExceeded(model.id, deadlines.seconds) from None
        raise
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise ProviderError(f"a task inside {model.id} was cancelled.", kind="uncertain") from error
    finally:
        deadlines.cancel(scope)


async def _wait_for_thread(
    tree: JobTree,
    scope: StopScope,
    model: ModelCapability,
    input: Any,
    ctx: DispatchContext,
    left: list[asyncio.Future[Any]],
) -> Any:
    """Wait for a blocking adapter. A thread cannot be stopped, so only the deadline or an abort ends the wait."""
    working = asyncio.ensure_future(call_off_loop(model.call, input, ctx, is_limited=False))
    while not working.done():
        try:
            await asyncio.wait([working])
        except asyncio.CancelledError:
            if not ctx.signal.cancelled or scope.is_overdue or tree.stopping is StopReason.ABORTED:
                left.append(working)
                raise
    return working.result()


async def pass_on_cancel(model: ModelCapability, input: Any, ctx: DispatchContext) -> None:
    """Start the adapter and cancel it at once, so it cancels its remote job. For a cancel between two attachments."""
    if not model.blocking:
        with suppress(Exception):
            async with asyncio.timeout(0):
                await model.call(input, ctx)
