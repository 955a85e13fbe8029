"""A provider's settings, and the decorator that creates its models."""

import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypedDict, Unpack

import httpx

from orchestral_core import (
    DispatchContext,
    InputError,
    LookUp,
    ModelCapability,
    OrchestralError,
    OutputError,
    OwnershipLost,
    ProviderError,
    RetryPolicy,
    Search,
    Tier,
    model,
)

from ._addresses import Resolver, origin_of, system_resolver
from ._bodies import with_whole_characters
from ._call import Call
from ._faults import Fault, plain_fault
from ._pool import ClientPool
from ._transport import Transport

_Function: TypeAlias = Callable[[Any, Call], Awaitable[Any]]

_SECRET_HEADER = re.compile("key|auth|token|secret|cookie", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8


class Options(TypedDict, total=False):
    """The keyword arguments that every adapter's factory accepts, in addition to its own."""

    defaults: Mapping[str, Any]
    """Default fields of the request, under the provider's names. A value of `None` removes the field."""
    headers: Mapping[str, str]
    """Extra headers. Like the key, they are sent only to the provider's own origins."""
    client: httpx.AsyncClient | None
    """Your own client, for example with a proxy or custom certificates. You must close it."""
    resolver: Resolver
    """Resolves the host names of downloads."""
    retry: RetryPolicy
    """The retry policy for free requests: polls, uploads and downloads."""
    tags: Sequence[str]
    tier: Tier
    billed: bool
    recover: bool
    """Pass `False` to leave a call whose reply was lost uncertain, instead of searching for it."""


def api_key_from(given: str | None, *variables: str, required: bool = True) -> str:
    """Return `given`, or if it is `None`, the first of the environment `variables` that is set.

    Raises `InputError` with `API_KEY_MISSING` if there is no key and one is `required`.
    """
    key = (next(filter(None, map(os.environ.get, variables)), "") if given is None else given).strip()
    if required and not key:
        raise InputError(f"there is no API key. Set {' or '.join(variables)}, or pass api_key.", code="API_KEY_MISSING")
    return key


class Provider:
    """An HTTP API: its address, its credentials, its connection pool and the format of its errors.

    Use its `model` decorator to create models that never repeat a paid request, and that send the key only to the
    configured origins.

    Args:
        name: The provider's name, which is the first part of each model's id.
        base_url: The URL that relative URLs are resolved against.
        key: The API key. If it is empty, no key is sent.
        auth: The name of the header that carries the key, and a template for its value.
        origins: Other URLs whose origins may receive the key.
        read_fault: A function that reads an error response.
        request_id_header: The response header that holds the provider's id for a request.
        cost_header: The response header that holds a call's cost in USD, if there is one.
        media_domains: The domains on which the provider stores results.
        **options: The user's `Options`.
    """

    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        key: str = "",
        auth: tuple[str, str] = ("Authorization", "Bearer {key}"),
        origins: Collection[str] = (),
        read_fault: Callable[[httpx.Response], Fault] = plain_fault,
        request_id_header: str = "x-request-id",
        cost_header: str = "",
        media_domains: Collection[str] = (),
        **options: Unpack[Options],
    ) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise InputError(f"{name} has no option {unknown[0]!r}. Put the provider's own fields in defaults={{...}}.")
        if not name or ":" in name:
            raise InputError(f"{name!r} is not a valid provider name. Use a word without a colon.")
        headers = options.get("headers", {})
        self.name = name
        self.base_url = _parse_base(base_url)
        self.read_fault = read_fault
        self.request_id_header = request_id_header
        self.cost_header = cost_header
        self.warned: set[tuple[str, str]] = set()
        self.queued_calls: set[Call] = set()
        self._media_domains = media_domains
        self.defaults = options.get("defaults", {})
        self.retry = options.get("retry", RetryPolicy.exponential(6, 250, 4000))
        self._options = options
        self._origins = {origin_of(_parse_base(url)) for url in (base_url, *origins)}
        self._credentials = {**({auth[0]: auth[1].format(key=key)} if key else {}), **headers}
        self._pool = ClientPool(options.get("client"))
        for header, value in self._credentials.items():
            # Caught here, because the HTTP library's own error would quote the value.
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise InputError(f"{name}'s {header} contains a line break or a non-ASCII character. Copy it again.")
        values = [key, *(value for header, value in headers.items() if _SECRET_HEADER.search(header))]
        parts = {part for value in values for part in (value, *re.split("[ :]", value))}
        self.has_key = any(values)
        self.secrets = sorted((part for part in parts if len(part) >= _MIN_SECRET_LENGTH), key=len, reverse=True)

    def owns(self, url: str) -> bool:
        """Return whether a URL is on one of the configured origins."""
        try:
            return origin_of(httpx.URL(url)) in self._origins
        except httpx.InvalidURL:
            return False

    def model(
        self,
        model_id: str,
        capability: str,
        *,
        slots: Collection[str] = (),
        preview: _Function | None = None,
        look_up: _Function | None = None,
        search: _Function | None = None,
        **fields: Any,
    ) -> Callable[[_Function], ModelCapability]:
        """Turn an async function of `(input, call)` into a model, as `orchestral_core.model` does.

        Once the provider has accepted a paid request, no exception from the function can cause a second payment.

        Args:
            model_id: The provider's id for the model.
            capability: The id of the atomic pattern that the model serves.
            slots: The slots whose media the function sends. A call with media in any other slot skips this model.
            preview: A function of `(input, call)` that returns the request without sending it.
            look_up: A function of `(input, call)` that finds a lost call, as for `LookUp`.
            search: A function of `(input, call)` that lists the candidates for a lost call, as for `Search`.
            **fields: Other fields of `ModelCapability`.
        """
        fields |= {name: value for name, value in self._options.items() if name in ("tags", "tier", "billed")}
        resolver = self._options.get("resolver", system_resolver)

        async def run(function: _Function, input: Any, ctx: DispatchContext) -> Any:
            async with self._pool.lease() as client:
                trusted = [*self._media_domains, *(ctx.policy.allowed_domains or ())]
                call = Call(self, model_id, ctx, Transport(client, self._origins, self._credentials, resolver, trusted))
                if untaken := [ref.slot for ref in ctx.assets if ref.slot not in slots]:
                    raise call.error("unsupported", f"it cannot take media in the slot {untaken[0]!r}")
                try:
                    return with_whole_characters(await function(input, call))
                except Exception as error:
                    if not call.paid and not isinstance(error, OrchestralError):
                        raise call.error(
                            "unsupported", f"the order could not be made ({type(error).__name__}: {error})"
                        ) from error
                    if not call.paid or _is_safe_after_paying(error, ctx):
                        raise
                    problem = f"{await call.keep_reply()}The reply could not be used ({type(error).__name__}: {error})"
                    raise call.error("uncertain", problem) from error

        if find := look_up or search:
            fields["recovery"] = (LookUp if look_up else Search)(partial(run, find))
        if not self._options.get("recover", True):
            fields["recovery"] = None

        def decorate(function: _Function) -> ModelCapability:
            hooks = {"secrets": self.secrets, "aclose": self._pool.aclose, "preview": preview and partial(run, preview)}
            return model(f"{self.name}:{model_id}", capability, **hooks, **fields)(partial(run, function))

        return decorate


def _is_safe_after_paying(error: Exception, ctx: DispatchContext) -> bool:
    if isinstance(error, ProviderError):
        # These two kinds say that nothing was accepted. Only a checkpoint keeps them from a second order.
        return ctx.checkpoint is not None or error.kind not in ("transient", "unusable")
    return isinstance(error, OutputError | OwnershipLost)


def _parse_base(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip().rstrip("/") + "/")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise InputError("a base URL must look like https://host/v1, with no password or query. Pass those in headers.")
    return url
