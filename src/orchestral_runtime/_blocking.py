"""`BlockingRuntime`, a synchronous interface to the runtime for code that has no event loop or cannot use it."""

import asyncio
import concurrent.futures.thread
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar
from weakref import WeakSet

from orchestral_core import InputError, OrchestralError
from orchestral_core._internal import resolved

from ._runtime import InlineRuntime

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[InlineRuntime, P], Awaitable[T]],
) -> "Callable[Concatenate[BlockingRuntime, P], T]":
    @wraps(method)
    def call(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self.call(getattr(self.runtime, method.__name__), *args, **kwargs)
        return result

    return call


def _iterating(
    method: Callable[Concatenate[InlineRuntime, P], AsyncIterator[T]],
) -> "Callable[Concatenate[BlockingRuntime, P], Iterator[T]]":
    @wraps(method)
    def iterate(self: "BlockingRuntime", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        # If the caller stops early, the loop closes the generator when it is garbage-collected.
        items = getattr(self.runtime, method.__name__)(*args, **kwargs)
        while (item := self.call(anext, items, None)) is not None:
            yield item

    return iterate


class _LoopThread(threading.Thread):
    def __init__(self, client: "BlockingRuntime") -> None:
        super().__init__(name="orchestral-loop", daemon=True)
        self.client = client  # keeps it alive so that it is closed at exit, even if the application drops it
        self.loop = asyncio.new_event_loop()
        self.stopping = asyncio.Event()

    def run(self) -> None:
        runner = asyncio.Runner(loop_factory=lambda: self.loop)
        try:
            runner.run(self.stopping.wait())
        finally:
            with suppress(RuntimeError):  # closing starts a thread, which early 3.12 releases refuse to do at exit
                runner.close()

    def submit(self, function: Callable[[], Any]) -> "concurrent.futures.Future[Any]":
        async def work() -> Any:
            return await resolved(function())

        return asyncio.run_coroutine_threadsafe(work(), self.loop)


class BlockingRuntime:
    """A synchronous interface to an `InlineRuntime`, for Django, Celery, scripts and notebooks.

    It has the same methods as `InlineRuntime`, but they block instead of being awaited.

    ```python
    from orchestral_adapters.fake import fake_models
    from orchestral_patterns import atomic_patterns
    from orchestral_runtime import BlockingRuntime, InlineRuntime

    with BlockingRuntime(InlineRuntime(models=fake_models(), patterns=atomic_patterns())) as client:
        output = client.run("text-to-image", {"prompt": "a fox"})
    ```

    The runtime runs on its own thread, so a job keeps running after `start_job` returns, and any thread may call the
    client. The thread starts on first use. A forked child starts its own, and leaves the parent's jobs to the parent.

    Calling `close`, leaving the `with` block, or exiting the process normally shuts the runtime down in the same way as
    `InlineRuntime.aclose`. Python 3.12.0 to 3.12.2 cannot start threads at exit, which storing media may need, so on
    those releases, close the client yourself.
    """

    def __init__(self, runtime: InlineRuntime) -> None:
        if not isinstance(runtime, InlineRuntime):
            raise InputError("BlockingRuntime needs an InlineRuntime.", code="RUNTIME_OPTIONS_INVALID")
        self.runtime = runtime
        self._guard = threading.Lock()
        self._thread: _LoopThread | None = None
        self._is_closed = False
        _clients.add(self)

    run: Callable[..., Any] = _blocking(InlineRuntime.run)
    submit_job = _blocking(InlineRuntime.submit_job)
    start_job = _blocking(InlineRuntime.start_job)
    submit_agent_async = _blocking(InlineRuntime.submit_agent_async)
    get_agent_envelope = _blocking(InlineRuntime.get_agent_envelope)
    dispose_agent_envelope = _blocking(InlineRuntime.dispose_agent_envelope)
    wait_job = _blocking(InlineRuntime.wait_job)
    poll_job = _blocking(InlineRuntime.poll_job)
    cancel_job = _blocking(InlineRuntime.cancel_job)
    answer = _blocking(InlineRuntime.answer)
    resume_job = _blocking(InlineRuntime.resume_job)
    start_resume = _blocking(InlineRuntime.start_resume)
    events = _iterating(InlineRuntime.events)
    recover = _blocking(InlineRuntime.recover)
    abandon_orphaned_jobs = _blocking(InlineRuntime.abandon_orphaned_jobs)
    drive = _blocking(InlineRuntime.drive)
    quote = _blocking(InlineRuntime.quote)
    explain = _blocking(InlineRuntime.explain)
    spend = _blocking(InlineRuntime.spend)
    spend_report = _blocking(InlineRuntime.spend_report)
    uncertain_calls = _blocking(InlineRuntime.uncertain_calls)
    settle = _blocking(InlineRuntime.settle)
    list_jobs = _blocking(InlineRuntime.list_jobs)
    delete_session = _blocking(InlineRuntime.delete_session)
    prune = _blocking(InlineRuntime.prune)

    def subscribe(self, job_id: str, callback: Callable[[Any], object]) -> Callable[[], None]:
        """Like `InlineRuntime.subscribe`. The callback runs on the runtime's thread, so it must not block."""
        unsubscribe = self.call(self.runtime.subscribe, job_id, callback)
        loop = self._started().loop

        def stop() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(unsubscribe)

        return stop

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run any function on the runtime's event loop, and return its result. An awaitable result is awaited.

        For example, `client.call(runtime.media.read, asset_id)` returns an asset's bytes.
        """
        pending = self._started().submit(lambda: function(*args, **kwargs))
        try:
            return pending.result()
        except concurrent.futures.CancelledError:
            raise _closed() from None
        finally:
            pending.cancel()  # after Ctrl-C or a task's time limit. The job itself continues.

    def __enter__(self) -> Self:
        self._is_closed = False
        self._started()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for billed calls in flight, and stop the runtime. Unfinished jobs can be recovered later.

        Pressing Ctrl-C during the wait abandons those calls.
        """
        self._refuse_own_thread()
        with self._guard:
            thread, self._thread, self._is_closed = self._thread, None, True
        if thread is not None:
            closing = thread.submit(self.runtime.aclose)
            try:
                closing.result()
            finally:
                closing.cancel()
                thread.loop.call_soon_threadsafe(thread.stopping.set)
                thread.join()

    def _started(self) -> _LoopThread:
        self._refuse_own_thread()
        with self._guard:
            if self._is_closed:
                raise _closed()
            if self._thread is None:
                self._thread = _LoopThread(self)
                self._thread.start()
                self._thread.submit(self.runtime.__aenter__).result()
            return self._thread

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            message = "a blocking call on the runtime's own thread would never return. Await client.runtime there."
            raise OrchestralError(message, code="BLOCKING_CALL_ON_LOOP")

    def _start_afresh(self) -> None:
        """Reset after a fork. Keep the parent's tasks referenced, so that their cleanup never runs in the child."""
        self._guard = threading.Lock()
        if self._thread is not None:
            _inherited.append((self._thread, self.runtime._replace_worker()))
            self._thread = None


def _closed() -> OrchestralError:
    message = "this runtime is closed. Its unfinished jobs are kept: enter its `with` block again to continue them."
    return OrchestralError(message, code="RUNTIME_CLOSED")


_clients: WeakSet[BlockingRuntime] = WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for client in _clients:
        client._start_afresh()


def _at_exit() -> None:
    for client in list(_clients):
        client.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
# `atexit` runs too late: by then thread pools reject work, so a paid reply could not be stored.
threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
