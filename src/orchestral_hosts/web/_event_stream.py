"""Streams a job's events as server-sent events.

FastAPI's own response class is not used, because it logs a traceback when a client disconnects during a burst, and does
not close its source.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from anyio.lowlevel import checkpoint
from fastapi import Response
from starlette.types import Receive, Scope, Send

from orchestral_core import JobEvent, OrchestralError

from ._shutdown import GracefulShutdown

_PING_SECONDS = 15


class EventStream(Response):
    """Reads each event only after the previous one is sent, so a stalled client causes no backlog."""

    media_type = "text/event-stream"

    def __init__(
        self,
        events: AbstractAsyncContextManager[AsyncIterator[Any]],
        shutdown: GracefulShutdown,
        encode: Callable[[Any], str] | None = None,
    ) -> None:
        self._encode = encode or _message
        self._events = events
        self._shutdown = shutdown
        self.status_code, self.background = 200, None
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def keep_proxies_from_hanging_up() -> None:
            while True:
                await anyio.sleep(_PING_SECONDS)
                await write(": ping\n\n")

        async def stop_when_the_client_leaves() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        async def write_events() -> None:
            try:
                async with self._events as events:
                    async for event in events:
                        await write(self._encode(event))
                        await checkpoint()  # a send may not yield, and a long history would block every job
            except OrchestralError as error:
                await write(f": {error.code}\n\n")  # too late for an error status; the client will reconnect

        try:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(keep_proxies_from_hanging_up)
                tasks.start_soon(stop_when_the_client_leaves)
                if scope["method"] != "HEAD":
                    with self._shutdown.stream(tasks.cancel_scope.cancel):
                        await write_events()
                tasks.cancel_scope.cancel()
            await write("", more=False)
        except* OSError:
            pass  # some servers report a disconnected client this way
        if self.background is not None:
            await self.background()


def _message(event: JobEvent) -> str:
    id = "" if event.seq is None else f"id: {event.seq}\n"
    return f"{id}data: {event.model_dump_json(exclude={'job': {'input'}})}\n\n"
