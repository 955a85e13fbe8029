"""An httpx client for an agent's host tools, behind the download guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from orchestral_core import Policy, ToolContext

from ._addresses import Resolver, is_allowed_domain, origin_of, system_resolver
from ._bodies import BodyTooLarge, limited_chunks
from ._pool import ClientPool
from ._transport import RequestBlocked, Transport

_FIRST_ORIGIN = "orchestral_first_origin"
# httpx drops only Authorization on a redirect to another origin, but a key can be in any header.
_FORWARDED_HEADERS = ("accept", "accept-encoding", "accept-language", "content-type", "range")


@asynccontextmanager
async def tool_client(ctx: ToolContext, *, resolver: Resolver = system_resolver) -> AsyncIterator[httpx.AsyncClient]:
    """Open an `httpx.AsyncClient` that is safe to use with a URL that a language model wrote.

    ```python
    async with tool_client(ctx) as http:
        return (await http.get(url)).text
    ```

    Every request and every redirect must lead to a public address within `Policy.allowed_domains`, and a body may have
    at most `Policy.max_download_bytes` once decompressed. Anything else raises `httpx.RequestError`.
    """
    pool = ClientPool(None)
    try:
        async with pool.lease() as sender:
            transport = _GuardedTransport(sender, resolver, ctx.policy)
            async with httpx.AsyncClient(transport=transport, follow_redirects=True, timeout=30) as client:
                yield client
    finally:
        await pool.aclose()


class _GuardedTransport(httpx.AsyncBaseTransport):
    """Checks and sends one request. The client follows redirects, so each of them arrives here too."""

    def __init__(self, sender: httpx.AsyncClient, resolver: Resolver, policy: Policy) -> None:
        self._policy = policy
        self._guard = Transport(sender, (), {}, resolver, policy.allowed_domains or ())

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, origin = request.url, origin_of(request.url)
        if url.scheme not in ("http", "https") or not url.host:
            raise httpx.UnsupportedProtocol("the URL must start with http:// or https://")
        if not is_allowed_domain(url, self._policy.allowed_domains):
            raise httpx.RequestError(f"{url.host} is not in Policy.allowed_domains")
        is_first_origin = request.extensions.setdefault(_FIRST_ORIGIN, origin) == origin
        headers = [
            (name, value)
            for name, value in request.headers.multi_items()
            if name in _FORWARDED_HEADERS or (is_first_origin and name != "transfer-encoding")
        ]
        fields = {"headers": headers, "content": await request.aread()}
        try:
            reply = await self._guard._send_external(
                request.method, url, fields, httpx.Timeout(**request.extensions["timeout"])
            )
        except RequestBlocked as error:
            raise httpx.RequestError(str(error)) from None
        # The stream is decoded already, so that the limit holds for compressed bodies.
        stale = (b"content-encoding", b"content-length") if "content-encoding" in reply.headers else ()
        kept = [(name, value) for name, value in reply.headers.raw if name.lower() not in stale]
        return httpx.Response(reply.status_code, headers=kept, stream=_LimitedBody(reply, self._policy))


class _LimitedBody(httpx.AsyncByteStream):
    def __init__(self, reply: httpx.Response, policy: Policy) -> None:
        self._reply = reply
        self._limit = policy.max_download_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            if self._reply.request.method != "HEAD":  # whose Content-Length describes a body that is not sent
                async for chunk in limited_chunks(self._reply, self._limit):
                    yield chunk
        except BodyTooLarge as error:
            raise httpx.RequestError(f"{error}, which is Policy.max_download_bytes") from None

    async def aclose(self) -> None:
        await self._reply.aclose()
