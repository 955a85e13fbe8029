"""Checks on the hosts that a URL in a provider's reply may point to."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TypeAlias

import httpx

Resolver: TypeAlias = Callable[[str], Sequence[str] | Awaitable[Sequence[str]]]
"""A function that returns the IP addresses of a host name, or raises `OSError`."""

_NAT64 = ip_network("64:ff9b::/96")
_FAKE_ADDRESSES = ip_network("198.18.0.0/15")
_GLOBAL_UNICAST = ip_network("2000::/3")


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def is_public_address(text: str) -> bool:
    """Return whether an IP address is public. For an IPv6 address that wraps an IPv4 one, check the latter."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        wrapped = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
        if wrapped is None and address not in _GLOBAL_UNICAST:
            return False
        address = wrapped or address
    return address.is_global and not address.is_multicast


def is_fake_address(text: str) -> bool:
    """Return whether an address is in the range that a VPN in fake-IP mode returns for every name."""
    return ip_address(text) in _FAKE_ADDRESSES


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def is_allowed_domain(url: httpx.URL, domains: Collection[str] | None) -> bool:
    if domains is None:
        return True
    names = {url.host.rstrip("."), url.raw_host.decode().rstrip(".")}  # as Unicode and as punycode
    wanted = [domain.lower().removeprefix("*").strip(".") for domain in domains]
    has_subdomains = not is_address(url.host)
    return any(
        name == domain or (has_subdomains and name.endswith(f".{domain}")) for name in names for domain in wanted
    )


def origin_of(url: httpx.URL) -> str:
    """Return a URL's scheme, host and port. Messages show only these, because the rest can be a secret."""
    return f"{url.scheme}://{url.netloc.decode()}"
