"""SIGINT, SIGTERM and SIGHUP handling, shared by every host."""

import asyncio
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime

T = TypeVar("T")

# One Ctrl-C can arrive twice: from the terminal, and from a parent process that forwards it. uvicorn's supervisor
# checks for signals twice a second.
_RELAY_SECONDS = 0.1
_SUPERVISOR_RELAY_SECONDS = 1.0


class StopSignals:
    """Stops a runtime in stages as signals arrive.

    The first signal calls `on_stop` on the loop. The second abandons the calls that the runtime is waiting for. The
    third ends the process, even if the loop is blocked. With `in_server`, the server owns the process, so a third
    signal does not end it and a signal that the server does not handle is left alone.

    Handlers are installed only on the main thread. They call the application's own handlers, and restore them
    afterwards.
    """

    def __init__(self, runtime: "InlineRuntime", on_stop: Callable[[], object], *, in_server: bool = False) -> None:
        self.received: list[int] = []
        self._runtime = runtime
        self._on_stop = on_stop
        self._in_server = in_server
        self._last = -math.inf

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle signals for the duration of the block. Blocks may overlap, and end in any order."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                self._loop = asyncio.get_running_loop()
                if not self._in_server:
                    stack.enter_context(stopping_on_hangup())
                for number in (signal.SIGINT, signal.SIGTERM):
                    current = signal.getsignal(number)  # None if it was installed from C, and could not be restored
                    handler = current if isinstance(current, _ChainedHandler) else _ChainedHandler(current)
                    if current is not None and (handler.calls_previous or not self._in_server):
                        stack.enter_context(handler.installed(number, self))
                    if self._in_server and not self.received and getattr(handler.__self__, "should_exit", False):
                        self.receive(number)  # uvicorn received it before we were listening
            yield

    def receive(self, number: int) -> None:
        now = time.monotonic()
        if now - self._last < (_SUPERVISOR_RELAY_SECONDS if self._in_server else _RELAY_SECONDS):
            return
        self._last = now
        self.received.append(number)
        if len(self.received) > 2 and not self._in_server:
            exit_by_signal(number)
        self._loop.call_soon_threadsafe(self._on_stop if len(self.received) == 1 else self._cut_off)

    def _cut_off(self) -> None:
        """Cancel a call to `aclose`, which ends the wait of every other call to it too."""
        self._loop.call_soon(self._loop.create_task(self._runtime.aclose()).cancel)


async def run_until_stopped(
    runtime: "InlineRuntime", work: Callable[[], Coroutine[Any, Any, T]], *, take_over: bool = False
) -> T:
    """Open the runtime, run `work`, and close the runtime. The first signal cancels `work`.

    A short-lived command must not start on other processes' jobs, so orphans are taken over only with `take_over`.
    """
    runtime.take_over &= take_over
    working: asyncio.Task[T] | None = None
    signals = StopSignals(runtime, lambda: working and working.cancel())
    with signals.listening():
        async with runtime:
            if signals.received:
                raise asyncio.CancelledError
            return await (working := asyncio.create_task(work()))


@contextmanager
def stopping_on_hangup() -> Iterator[None]:
    """Treat SIGHUP as a first SIGTERM, unless it is ignored, as under `nohup`, or the application handles it."""
    with ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        if sys.platform != "win32" and is_main and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, _hang_up))
        yield


def _hang_up(number: int, frame: FrameType | None) -> None:
    # Closing a terminal is not a request to abandon paid calls, and it often sends SIGHUP twice.
    handler = signal.getsignal(signal.SIGTERM)
    if not (isinstance(handler, _ChainedHandler) and handler.is_stopping):
        signal.raise_signal(signal.SIGTERM)  # uvicorn listens for this, and not for SIGHUP


def exit_by_signal(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


class _ChainedHandler:
    """The handler for one signal. It stays installed for as long as it has listeners."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous
        self._listeners: list[StopSignals] = []
        # The default handlers of Python and asyncio.run would interrupt the task that has to shut down cleanly.
        is_asyncio_run = isinstance(getattr(getattr(previous, "func", None), "__self__", None), asyncio.Runner)
        self.calls_previous = callable(previous) and previous is not signal.default_int_handler and not is_asyncio_run
        self.__self__ = getattr(previous, "__self__", None)  # sse-starlette uses this to find uvicorn's server

    @property
    def is_stopping(self) -> bool:
        return any(listener.received for listener in self._listeners)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        for listener in set(self._listeners):
            listener.receive(number)
        if self.calls_previous:
            self._previous(number, frame)

    @contextmanager
    def installed(self, number: int, listener: StopSignals) -> Iterator[None]:
        self._listeners.append(listener)
        signal.signal(number, self)
        try:
            yield
        finally:
            self._listeners.remove(listener)
            is_current = signal.getsignal(number) is self  # otherwise the application has replaced it
            if is_current and not self._listeners:
                signal.signal(number, self._previous)
