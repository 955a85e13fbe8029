"""Sending one request. The key is sent only to the provider's own origins, and any other host is checked first."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

from orchestral_core._internal import resolved

from ._addresses import Resolver, is_address, is_allowed_domain, is_fake_address, is_public_address, origin_of
from ._pool import ConnectionPool

CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_MAX_REDIRECTS = 10


class RequestBlocked(Exception):
    """Raised for a request that must not be sent."""


@dataclass(frozen=True, slots=True)
class Transport:
    """Sends requests so that credentials reach only `origins`, and a link in a reply never reaches a private host."""

    client: httpx.AsyncClient
    origins: Collection[str]
    credentials: Mapping[str, str] = field(repr=False)
    resolver: Resolver
    trusted_domains: Collection[str]
    """The domains that may be reached over https when a proxy or a VPN hides their addresses."""

    @asynccontextmanager
    async def open(
        self,
        method: str,
        url: httpx.URL,
        request: Mapping[str, Any],
        *,
        timeout: httpx.Timeout,
        allow_external: bool = False,
        domains: Collection[str] | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Send a request and yield the unread response. Each redirect is checked like the first URL."""
        for _ in range(_MAX_REDIRECTS + 1):
            origin = origin_of(url)
            if url.scheme not in ("http", "https") or not url.host:
                raise RequestBlocked("the provider returned a link that is not an http or https URL")
            if not is_allowed_domain(url, domains):
                raise RequestBlocked(f"{url.host} is not in Policy.allowed_domains")
            if origin in self.origins:
                sending = self._send_with_key(method, url, request, timeout)
            elif allow_external:
                sending = self._send_external(method, url, request, timeout)
            else:
                raise RequestBlocked(f"the request leads to {origin}, which is not the configured base URL")
            async with aclosing(await sending) as response:
                # Only 307 and 308 say that a POST was not acted on.
                if not (response.has_redirect_location and (method == "GET" or response.status_code in (307, 308))):
                    yield response
                    return
                url = url.join(response.headers["location"])
                request = {name: value for name, value in request.items() if name != "params"}
        raise RequestBlocked(f"{origin} redirects more than {_MAX_REDIRECTS} times")

    async def _send_with_key(
        self, method: str, url: httpx.URL, request: Mapping[str, Any], timeout: httpx.Timeout
    ) -> httpx.Response:
        url = url.copy_with(userinfo=b"") if url.userinfo else url
        built = self.client.build_request(method, url, timeout=timeout, **request)
        built.headers.update(self.credentials)
        return await self.client.send(built, stream=True, follow_redirects=False)

    async def _send_external(
        self, method: str, url: httpx.URL, request: Mapping[str, Any], timeout: httpx.Timeout
    ) -> httpx.Response:
        *others, last = await self._checked_addresses(url)
        for address in others:
            try:
                return await self._send_pinned(method, url, address, request, timeout)
            except CONNECT_ERRORS:
                continue
        return await self._send_pinned(method, url, last, request, timeout)

    async def _checked_addresses(self, url: httpx.URL) -> list[str]:
        host = url.raw_host.decode()
        try:
            addresses = [host] if is_address(host) else list(await resolved(self.resolver(host)))
        except OSError as error:
            if self._is_proxied(url):
                return self._if_trusted(url, [host], "only the proxy can look it up")
            raise httpx.ConnectError(f"{host} cannot be resolved: {error}") from error
        if not addresses:
            raise httpx.ConnectError(f"{host} has no address")
        if not is_address(host) and (fakes := list(filter(is_fake_address, addresses))):
            return self._if_trusted(url, fakes, "a VPN gives it a fake address in 198.18.0.0/15")
        if not all(map(is_public_address, addresses)):
            raise RequestBlocked(f"{origin_of(url)} is a private address, and not the configured base URL")
        return addresses

    def _if_trusted(self, url: httpx.URL, addresses: list[str], cause: str) -> list[str]:
        if url.scheme == "https" and is_allowed_domain(url, self.trusted_domains):
            return addresses
        remedy = "Such a link is followed only over https, and to a host in Policy.allowed_domains"
        raise RequestBlocked(f"the address of {url.host} cannot be checked, because {cause}. {remedy}")

    async def _send_pinned(
        self, method: str, url: httpx.URL, address: str, request: Mapping[str, Any], timeout: httpx.Timeout
    ) -> httpx.Response:
        """Connect to the address that was checked, so that a second look-up cannot swap it."""
        # Through a proxy, httpx checks the certificate against the URL's host, so the name has to stay.
        keeps_name = url.scheme == "https" and self._is_proxied(url)
        target = url.copy_with(userinfo=b"", host=url.host if keeps_name else address)
        extensions = {"timeout": timeout.as_dict(), "sni_hostname": url.raw_host.decode()}
        # Not `build_request`, which would add the client's own headers and cookies.
        built = httpx.Request(method, target, extensions=extensions, **request)
        built.headers.update({"Host": url.netloc.decode(), "User-Agent": "orchestral-python"})
        if not isinstance(self.client._transport_for_url(target), ConnectionPool):
            # httpx's own pool would reuse this connection for any name at the address, with no certificate check.
            built.headers["Connection"] = "close"
        return await self.client.send(built, stream=True, auth=httpx.Auth(), follow_redirects=False)

    def _is_proxied(self, url: httpx.URL) -> bool:
        return self.client._transport_for_url(url) is not self.client._transport  # httpx has no public way to ask
