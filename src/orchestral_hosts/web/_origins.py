"""Rejects the requests that other sites make through a user's browser."""

import re
from collections.abc import Collection, Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestral_core import InputError, OrchestralError

from ._problems import problem_response

_POLICY = [
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "media", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",
]
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def read_origins(origins: Iterable[str]) -> frozenset[str]:
    """Validate origins, and normalize them to the form that browsers send in `Origin`."""
    found = frozenset(origin.lower().removesuffix("/") for origin in origins)
    if not all(re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+", origin) for origin in found):
        message = (
            'origins must be a list of whole origins with no path or wildcard, such as ["https://app.example.com"].'
        )
        raise InputError(message, code="ROUTER_OPTIONS_INVALID")
    return frozenset(re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", origin) for origin in found)


def is_cross_origin(headers: Headers) -> bool:
    """Return whether a browser sent this request for a page on another origin.

    Pages cannot set either header, and other clients do not send them. `Sec-Fetch-Site` takes precedence, because it
    stays correct behind a proxy that rewrites `Host`. Browsers omit it over plain HTTP to another machine.
    """
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin, host = headers.get("origin", "").lower(), headers.get("host", "").lower()
    return origin not in ("", f"http://{host}", f"https://{host}")


class SameOriginMiddleware:
    """Middleware that rejects other host names and origins, and restricts what a page may load."""

    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app = app
        self._hosts = {host.lower().strip("[]") for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (problem_response(refusal) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> OrchestralError | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        # Guard against DNS rebinding, in which a site points its own name at this machine.
        if (name if port.isdecimal() else host).strip("[]") not in self._hosts:
            message = "this server does not answer to that host name. Use its own, or add that one to hosts."
            return OrchestralError(message, code="HOST_REFUSED")
        is_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if is_cross_origin(headers) and not is_link:
            return OrchestralError("this server answers only its own page. Open that page.", code="ORIGIN_REFUSED")
        return None
