"""Fan-out that keeps paid work: a failure does not cancel the other branches, as a task group would."""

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
"""An awaitable, or a function that makes one when its turn comes."""


@dataclass(frozen=True, slots=True)
class Fulfilled(Generic[T]):
    """A branch that gave a value."""

    value: T
    status: Literal["fulfilled"] = "fulfilled"


@dataclass(frozen=True, slots=True)
class Rejected:
    """A branch that raised."""

    reason: Exception
    status: Literal["rejected"] = "rejected"


_running: set[object] = set()  # the loop holds tasks weakly, and these may outlive their caller


class _FanOut:
    """One task for each branch, started in order. The branches are read, and so numbered, when it is built."""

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
            # Not create_task: an eager task factory would run the branch here, and the next one inside that.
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
    message = f"a branch is {type(branch).__name__}. Give an awaitable, or a function that returns one."
    raise InputError(message, code="PARALLEL_TASK_MISSING")


class _Parallel:
    """Run branches together, and give their results in the order given.

    `parallel(iterable, limit=n)` gives a list, and `parallel(a, b)` a tuple. The first failure is raised at once, as
    itself. Branches that are running go on, since their calls are paid for either way; the rest never start.
    """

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
    # Five or more: if this matched the calls above too, mypy would call them ambiguous and give Any.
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
        """Wait for every branch, and say how each ended."""
        return _FanOut(branches, limit, settle=True).results()

    def limit(self, branches: Iterable[Branch[T]], concurrency: float) -> Coroutine[Any, Any, list[T]]:
        """The same as `parallel(branches, limit=concurrency)`."""
        return self(branches, limit=concurrency)


async def _as_tuple(fan_out: _FanOut) -> tuple[Any, ...]:
    return tuple(await fan_out.results())


parallel = _Parallel()
