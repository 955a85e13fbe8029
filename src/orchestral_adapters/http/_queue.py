"""Running a job on a provider's queue: submit it once, record its id, poll, and forward a user's cancel."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from orchestral_core import ProviderError

from ._call import Call

T = TypeVar("T")

RemoteJob: TypeAlias = Mapping[str, Any]
"""The JSON that identifies a remote job: its `id`, and anything else that polling needs."""

_FIRST_WAIT_SECONDS = 0.1
_POLLS_PER_SECOND = 40  # Replicate allows 3,000 requests a minute
_JITTER = random.Random()
_SUBMIT_GRACE_SECONDS = 10.0
_CANCEL_SECONDS = 5.0


async def run_queued(
    call: Call,
    submit: Callable[[], Awaitable[RemoteJob]],
    poll: Callable[[RemoteJob], Awaitable[T | None]],
    cancel: Callable[[RemoteJob], Awaitable[object]] | None = None,
    *,
    poll_interval: float = 2.0,
) -> T:
    """Submit a job, unless this step already has one, and wait for its result.

    Args:
        call: The current call.
        submit: Makes one `call.order` as its last request, and returns the remote job.
        poll: Returns the result, or `None` while the job is running. If the job has failed, it raises
            `call.error("failed", ...)`.
        cancel: Cancels the remote job. It is called only if the user cancels.
        poll_interval: The seconds between polls, after a few quicker ones. Long jobs poll less often when many are
            waiting on the same model.
    """
    ctx, queued = call.ctx, call.provider.queued_calls
    queued.add(call)
    try:
        job = call.checkpoint or await _submit(call, submit)
        ctx.request_id = job["id"]
        began, polls = time.monotonic(), 0
        while True:
            others = (len(queued) - 1) * _JITTER.uniform(0.5, 1.5)  # polls that are spread out share connections
            await asyncio.sleep(poll_delay(polls, time.monotonic() - began, others, poll_interval))
            if (result := await poll(job)) is not None:
                return result
            polls += 1
    except asyncio.CancelledError:
        if ctx.signal.cancelled and ctx.checkpoint is not None and cancel is not None:
            await _cancel(ctx.checkpoint, poll, cancel)
        raise
    finally:
        queued.discard(call)


def poll_delay(polls: int, age: float, others: float, interval: float) -> float:
    """Return the seconds to wait before polling a job that is `age` seconds old and has been polled `polls` times.

    The delay grows from 0 to `interval`. When `others` are waiting on the same model, it is lengthened so that their
    total rate stays near `_POLLS_PER_SECOND`, but never beyond the larger of `interval` and a quarter of the age.
    """
    alone = min(_FIRST_WAIT_SECONDS * 1.5 ** min(polls - 1, 30), interval) if polls else 0.0
    return max(alone, min(others / _POLLS_PER_SECOND, max(interval, age / 4)))


async def _submit(call: Call, submit: Callable[[], Awaitable[RemoteJob]]) -> RemoteJob:
    async def submit_and_record() -> RemoteJob:
        job = await submit()
        if not (isinstance(job["id"], str | int) and str(job["id"])):
            raise ValueError("the reply has no job id")
        call.ctx.request_id = str(job["id"])
        job = {**job, "id": call.ctx.request_id}
        await call.save_checkpoint(job)
        return job

    task = asyncio.create_task(submit_and_record())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        # Once the order is sent, the provider may have the job, and only the reply has its id.
        if not call.ordered:
            task.cancel()
        await finish_within(task, _SUBMIT_GRACE_SECONDS)
        raise
    return task.result()


async def _cancel(
    job: RemoteJob, poll: Callable[[RemoteJob], Awaitable[object]], cancel: Callable[[RemoteJob], Awaitable[object]]
) -> None:
    """Cancel the remote job. If the provider confirms that it has ended, raise that error to settle the ledger."""

    async def cancel_and_confirm() -> None:
        await cancel(job)
        await poll(job)

    error = await finish_within(asyncio.create_task(cancel_and_confirm()), _CANCEL_SECONDS)
    if isinstance(error, ProviderError) and error.kind == "failed":
        raise error


async def finish_within(task: asyncio.Task[Any], seconds: float) -> BaseException | None:
    """Wait up to `seconds` for a task, even if the caller is cancelled. Returns the task's exception, if any."""
    timer = asyncio.get_running_loop().call_later(seconds, task.cancel)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    timer.cancel()
    return None if task.cancelled() else task.exception()
