"""Runs steps concurrently. Unlike in a task group, one failure does not cancel work that is being paid for."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

from .._base.errors import InputError

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")

Branch: TypeAlias = Awaitable[T] | Callable[[], Awaitable[T]]
"""An awaitable, or a function that returns one and is called when the branch starts."""


@dataclass(frozen=True, slots=True)
class Fulfilled(Generic[T]):
    """A result of `parallel.all_settled` for a branch that succeeded."""

    value: T
    status: Literal["fulfilled"] = "fulfilled"


@dataclass(frozen=True, slots=True)
class Rejected:
    """A result of `parallel.all_settled` for a branch that raised the exception in `reason`."""

    reason: Exception
    status: Literal["rejected"] = "rejected"


_running: set[object] = set()  # the loop keeps only weak references to tasks, and these may outlive their caller


class _FanOut:
    """Runs one task for each branch, starting them in order.

    The iterable is consumed in the constructor, so that steps are numbered in a deterministic order.
    """

    def __init__(self, branches: Iterable[Branch[Any]], limit: float | None, *, settle: bool) -> None:
        self._unstarted: dict[int, Branch[Any]] = {}
        self._unstarted.update(enumerate(branches))
        if limit is not None and not limit >= 1:
            message = f"the limit is {limit}, so nothing could run. Use 1 or more."
            raise InputError(message, code="PARALLEL_LIMIT_INVALID")
        self._left = len(self._unstarted)
        self._results: list[Any] = [None] * self._left
        self._width = self._left if limit is None else math.ceil(min(limit, self._left))
        self._turns = iter(range(self._left))
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._settle = settle
        self._failure: BaseException | None = None

    async def results(self) -> list[Any]:
        if not self._left:
            return []
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        for _ in range(self._width):
            self._start_next(done)
        try:
            await done
        except asyncio.CancelledError:
            for task in self._tasks.values():
                task.cancel()
            raise
        finally:
            self._close_unstarted()
        if self._failure is not None:
            raise self._failure
        return self._results

    def _start_next(self, done: asyncio.Future[None]) -> None:
        if not done.done() and (index := next(self._turns, None)) is not None:
            # Avoid create_task: an eager task factory would run the branch here, and recurse into the next one.
            self._tasks[index] = asyncio.Task(self._run(index, done))

    async def _run(self, index: int, done: asyncio.Future[None]) -> None:
        task = self._tasks[index]
        _running.add(task)
        try:
            if index not in self._unstarted:
                return
            value = await _begin(self._unstarted.pop(index))
            self._results[index] = Fulfilled(value) if self._settle else value
        except asyncio.CancelledError:
            done.cancel()
            raise
        except (GeneratorExit, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            if self._settle and isinstance(error, Exception):
                self._results[index] = Rejected(error)
            elif not done.done():
                self._failure = error
                done.set_result(None)
        finally:
            _running.discard(task)
            del self._tasks[index]
        self._left -= 1
        self._start_next(done)
        if not self._left and not done.done():
            done.set_result(None)

    def _close_unstarted(self) -> None:
        while self._unstarted:
            _, branch = self._unstarted.popitem()
            if isinstance(branch, Coroutine):
                branch.close()

    __del__ = _close_unstarted


def _begin(branch: Branch[T]) -> Awaitable[T]:
    if inspect.isawaitable(branch):
        return branch
    if callable(branch):
        return branch()
    message = f"a branch is {type(branch).__name__}. Pass an awaitable, or a function that returns one."
    raise InputError(message, code="PARALLEL_TASK_MISSING")


class _Parallel:
    """The type of `parallel`."""

    @overload
    def __call__(
        self, branches: Iterable[Branch[T]], /, *, limit: float | None = None
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def __call__(self, a: Awaitable[A], b: Awaitable[B], /) -> Coroutine[Any, Any, tuple[A, B]]: ...
    @overload
    def __call__(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> Coroutine[Any, Any, tuple[A, B, C]]: ...
    @overload
    def __call__(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /
    ) -> Coroutine[Any, Any, tuple[A, B, C, D]]: ...
    @overload
    def __call__(self, a: Awaitable[A], /) -> Coroutine[Any, Any, tuple[A]]: ...
    # Five or more. If this overload also matched the calls above, mypy would find them ambiguous and infer Any.
    @overload
    def __call__(
        self,
        a: Awaitable[T],
        b: Awaitable[T],
        c: Awaitable[T],
        d: Awaitable[T],
        e: Awaitable[T],
        /,
        *more: Awaitable[T],
    ) -> Coroutine[Any, Any, tuple[T, ...]]: ...
    def __call__(self, /, *given: Any, limit: float | None = None) -> Coroutine[Any, Any, Any]:
        if len(given) == 1 and not inspect.isawaitable(given[0]):
            return _FanOut(given[0], limit, settle=False).results()
        return _as_tuple(_FanOut(given, limit, settle=False))

    def all_settled(
        self, branches: Iterable[Branch[T]], *, limit: float | None = None
    ) -> Coroutine[Any, Any, list[Fulfilled[T] | Rejected]]:
        """Wait for every branch, even if some fail, and return a `Fulfilled` or a `Rejected` for each, in order."""
        return _FanOut(branches, limit, settle=True).results()

    def limit(self, branches: Iterable[Branch[T]], concurrency: float) -> Coroutine[Any, Any, list[T]]:
        """Equivalent to `parallel(branches, limit=concurrency)`."""
        return self(branches, limit=concurrency)


async def _as_tuple(fan_out: _FanOut) -> tuple[Any, ...]:
    return tuple(await fan_out.results())


parallel = _Parallel()
"""Run steps concurrently, and return their results in the original order.

`parallel(iterable, limit=n)` returns a list, and runs at most `n` branches at once. `parallel(a, b)` returns a tuple.

```python
from orchestral_patterns import text_to_image

async def drafts(ctx: ExecutionContext, prompts: list[str]):
    return await parallel((text_to_image(ctx, {"prompt": prompt}) for prompt in prompts), limit=4)
```

If a branch fails, its exception is raised immediately, without an exception group. Branches that are already running
continue, because their calls are billed either way, and the others never start. To wait for every branch instead, use
`parallel.all_settled(iterable)`, which returns a `Fulfilled` or a `Rejected` for each.
"""
