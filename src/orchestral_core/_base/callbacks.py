"""Helpers for calling user code that may be either sync or async."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator, Sequence
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar, cast
from weakref import WeakKeyDictionary

T = TypeVar("T")

MaybeAwaitable: TypeAlias = T | Awaitable[T]

_MAX_ITEMS_ON_LOOP = 500
MAX_LOCAL_THREADS = 40
_limiters: WeakKeyDictionary[asyncio.AbstractEventLoop, Any] = WeakKeyDictionary()


class Ready(Generic[T]):
    """An awaitable whose value is already known. Unlike a future, it needs no loop, and it is safe not to await it."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self.value


async def resolved(value: MaybeAwaitable[T]) -> T:
    """Return a callback's result, awaiting it first if it is awaitable."""
    return cast(T, await value if inspect.isawaitable(value) else value)


def is_async(function: object) -> bool:
    """Return whether `function` is a coroutine function, looking through `partial` and callable objects."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_off_loop(function: Callable[..., Any], *args: Any, is_limited: bool = True) -> Any:
    """Call a function that may block, without blocking the event loop.

    A sync function runs on a worker thread that does not count against the application's own thread limit. A caller
    that limits its own concurrency passes `is_limited=False` to get a thread immediately.
    """
    if is_async(function):
        return await function(*args)
    from anyio import CapacityLimiter, to_thread  # most programs never need it, and it is slow to import

    shared = _limiters.setdefault(asyncio.get_running_loop(), CapacityLimiter(MAX_LOCAL_THREADS))
    return await resolved(
        await to_thread.run_sync(function, *args, limiter=shared if is_limited else CapacityLimiter(1))
    )


async def off_loop_if_large(function: Callable[[Sequence[Any]], T], items: Sequence[Any]) -> T:
    """Return `function(items)`, computed on a thread if there are so many items that it would stall the event loop."""
    return function(items) if len(items) <= _MAX_ITEMS_ON_LOOP else await asyncio.to_thread(function, items)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Run `work` to completion, ignoring any cancellation of the caller. Use it to save a result that was paid for."""
    task = asyncio.ensure_future(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            continue
    return task.result()
