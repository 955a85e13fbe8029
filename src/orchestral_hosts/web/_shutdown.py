"""Closes the runtime when the server shuts down."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from orchestral_runtime import InlineRuntime

from .._signals import StopSignals

_LAST_REQUESTS_SECONDS = 5.0


class GracefulShutdown:
    """Ensures that the runtime is closed when its server receives a stop signal.

    A server such as uvicorn waits for every open response before it ends the app's lifespan, and an event stream may
    never end. So the signal ends the streams, whose clients reconnect without missing anything. If another response is
    still blocking the lifespan after a few seconds, this class closes the runtime itself.
    """

    def __init__(self, runtime: InlineRuntime) -> None:
        self._runtime = runtime
        self._signals = StopSignals(runtime, self._stop, in_server=True)
        self._streams: set[Callable[[], None]] = set()
        self._closing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        with self._signals.listening():
            yield

    @contextmanager
    def stream(self, end: Callable[[], None]) -> Iterator[None]:
        """Register a stream. It also listens for signals, because an app that is mounted in another has no lifespan."""
        self._streams.add(end)
        try:
            with self._signals.listening():
                if self._signals.received:
                    end()
                yield
        finally:
            self._streams.discard(end)

    def _stop(self) -> None:
        self._closing = asyncio.create_task(self._close())
        for end in self._streams:
            end()

    async def _close(self) -> None:
        try:
            with self._signals.listening():  # the router's lifespan ends before the app's own closes the runtime
                await asyncio.sleep(_LAST_REQUESTS_SECONDS)
                await self._runtime.aclose()
        finally:
            self._signals.received.clear()
