"""Calling code that the host may have written either sync or async."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast
from weakref import WeakKeyDictionary

T = TypeVar("T")

MaybeAwaitable: TypeAlias = T | Awaitable[T]

MAX_LOCAL_THREADS = 40
_limiters: WeakKeyDictionary[asyncio.AbstractEventLoop, Any] = WeakKeyDictionary()


async def resolved(value: MaybeAwaitable[T]) -> T:
    """The result of a quick callback, which ran on the loop."""
    return cast(T, await value if inspect.isawaitable(value) else value)


def is_async(function: object) -> bool:
    """Whether calling `function` only makes a coroutine."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_off_loop(function: Callable[..., Any], *args: Any, is_limited: bool = True) -> Any:
    """Call a function that may block. A sync one runs on a thread that does not count against the host's own limit.

    A caller that bounds its calls itself passes `is_limited=False`, and gets a thread at once.
    """
    if is_async(function):
        return await function(*args)
    from anyio import CapacityLimiter, to_thread  # most programs never need it, and it is slow to import

    shared = _limiters.setdefault(asyncio.get_running_loop(), CapacityLimiter(MAX_LOCAL_THREADS))
    return await resolved(
        await to_thread.run_sync(function, *args, limiter=shared if is_limited else CapacityLimiter(1))
    )


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish `work` even if the caller is cancelled meanwhile: for keeping what has been paid for."""
    task = asyncio.ensure_future(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            continue
    return task.result()
