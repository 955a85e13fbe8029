"""A provider's HTTP clients and their connections."""

import asyncio
import ssl
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

import httpx

# Servers often drop idle connections at 5 s, and a paid request that met such a drop would be uncertain.
_KEEP_ALIVE_SECONDS = 3.0
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS)  # `Policy` limits concurrency


class ConnectionPool(httpx.AsyncBaseTransport):
    """A transport that finds an idle connection in constant time, however many are open.

    httpcore's pool scans every connection twice for each request, and closes idle ones as soon as the total passes its
    keep-alive limit. With hundreds of jobs, that is most of the CPU time and a new TLS handshake for most polls. So
    each connection here has a transport of its own, which is lent to one request at a time.

    Connections are kept by origin and TLS server name, so one that was opened to an IP address is reused only for the
    name that its certificate was checked against.
    """

    def __init__(self, new_transport: Callable[[], httpx.AsyncBaseTransport]) -> None:
        self._new_transport = new_transport
        self._idle: dict[object, deque[tuple[float, httpx.AsyncBaseTransport]]] = defaultdict(deque)
        """Each origin's transports with their expiry times, oldest first."""
        self._timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        key = url.scheme, url.raw_host, url.port, request.extensions.get("sni_hostname")
        transport = idle.pop()[1] if (idle := self._idle.get(key)) else self._new_transport()
        release = partial(self._release, key, transport)
        try:
            response = await transport.handle_async_request(request)
        except BaseException:
            release()
            raise
        if response.is_closed:  # a test double has no stream to close
            release()
        else:
            response.stream = _ReleasingStream(cast(httpx.AsyncByteStream, response.stream), release)
        return response

    async def aclose(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._close_expired(float("inf"))
        await asyncio.gather(*self._closing)

    def _release(self, key: object, transport: httpx.AsyncBaseTransport) -> None:
        self._idle[key].append((asyncio.get_running_loop().time() + _KEEP_ALIVE_SECONDS, transport))
        if self._timer is None:
            self._start_timer()

    def _start_timer(self) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + _KEEP_ALIVE_SECONDS
        self._timer = loop.call_at(due, self._close_expired, due, context=Context())  # outside any job's context

    def _close_expired(self, now: float) -> None:
        expired, self._timer = [], None
        for key, idle in list(self._idle.items()):
            while idle and idle[0][0] <= now:
                expired.append(idle.popleft()[1])
            if not idle:
                del self._idle[key]
        for transport in expired:
            self._closing.add(task := asyncio.create_task(transport.aclose()))
            task.add_done_callback(self._closing.discard)
        if self._idle:
            self._start_timer()


class _ReleasingStream(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, release: Callable[[], None]) -> None:
        self._stream = stream
        self._release = release

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._release()


class _PooledClient(httpx.AsyncClient):
    """Passing a transport to httpx would turn off the environment's proxies, so this wraps those that httpx makes."""

    def _init_transport(self, *args: Any, **options: Any) -> httpx.AsyncBaseTransport:
        return ConnectionPool(partial(super()._init_transport, *args, **options))

    def _init_proxy_transport(self, *args: Any, **options: Any) -> httpx.AsyncBaseTransport:
        return ConnectionPool(partial(super()._init_proxy_transport, *args, **options))


@dataclass(slots=True)
class _SharedClient:
    client: httpx.AsyncClient
    users: int = 0
    closing: bool = False


class ClientPool:
    """Keeps one client for each event loop, created on first use. A client from the user is never closed."""

    def __init__(self, given: httpx.AsyncClient | None) -> None:
        self._given = given
        self._by_loop: dict[asyncio.AbstractEventLoop, _SharedClient] = {}

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[httpx.AsyncClient]:
        if self._given is not None:
            yield self._given
            return
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for ended in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(ended, None)
            self._by_loop[loop] = _SharedClient(_PooledClient(verify=_certificates(), limits=_LIMITS))
        shared = self._by_loop[loop]
        shared.users += 1
        try:
            yield shared.client
        finally:
            shared.users -= 1
            if shared.closing and not shared.users:
                await shared.client.aclose()

    async def aclose(self) -> None:
        """Close the client once it is idle: another runtime may have a paid call in flight on the same model."""
        if shared := self._by_loop.pop(asyncio.get_running_loop(), None):
            shared.closing = True
            if not shared.users:
                await shared.client.aclose()


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # slow enough to stall the loop, so it is done once
