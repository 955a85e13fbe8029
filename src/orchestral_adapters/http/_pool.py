"""A provider's connections."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache

import httpx

# `Policy` limits concurrency. Servers often drop idle connections at 5 s, and a paid request that met
# such a drop would count as uncertain, so ours go first.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3.0)


@dataclass(slots=True)
class _SharedClient:
    client: httpx.AsyncClient
    users: int = 0
    closing: bool = False


class ClientPool:
    """One client for each event loop, made on first use. A client that the user gave is never closed."""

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
            self._by_loop[loop] = _SharedClient(httpx.AsyncClient(verify=_certificates(), limits=_LIMITS))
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
