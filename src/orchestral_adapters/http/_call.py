"""One model call over HTTP: its paid request, its free requests, and its media."""

from __future__ import annotations

import asyncio
import base64
import binascii
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import httpx

from orchestral_core import (
    DispatchContext,
    InputError,
    OutputError,
    ProviderError,
    ResolvedAssetRef,
    StoredAsset,
    StoreError,
    sniff_media,
)
from orchestral_core._internal import (
    MAX_RETRY_AFTER,
    REASONS,
    Reason,
    backoff,
    is_amount,
    is_truncated,
    keep_paid,
    uninterrupted,
)

from ._addresses import origin_of
from ._bodies import BodyTooLarge, NotMedia, from_base64, media_chunks, read_reply, redacted, require_media
from ._faults import Fault, forbids_retry, reason_for, wait_hint
from ._transport import CONNECT_ERRORS, RequestBlocked, Transport

if TYPE_CHECKING:
    from ._provider import Provider

T = TypeVar("T")

# Giving up on a paid request loses it, so only `Policy.call_deadline` limits the wait.
_PAID_TIMEOUT = httpx.Timeout(None, connect=10.0)
_FREE_TIMEOUT = httpx.Timeout(60.0, connect=10.0)
_NO_DOWNLOAD = "the result cannot be downloaded. If its link has expired, redo the step to get a new one"
_MAX_QUOTE = 600
_MAX_WARNINGS = 1000
_CHECKPOINT_FORMAT = 1


class InputFile(NamedTuple):
    """An input asset as a file, with a name and type detected from its bytes. It can be passed in httpx's `files`."""

    name: str
    data: bytes
    mime: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.mime};base64,{self.base64}"


class Call:
    """One attempt at a model call. A function decorated with `Provider.model` receives it as its second argument.

    Send the paid request with `order`, which never repeats it. Send free requests with `request`, `put` and `download`,
    which retry after transient errors. Every failure is raised as an error whose kind tells the runtime whether money
    may have been spent, and the API key is removed from messages and replies.

    URLs may be relative to the provider's base URL. Keyword arguments, such as `json=`, are passed to httpx.
    """

    def __init__(self, provider: Provider, model_id: str, ctx: DispatchContext, transport: Transport) -> None:
        self.provider = provider
        self.model_id = model_id
        self.ctx = ctx
        self.is_attached = ctx.checkpoint is not None
        """Whether this call continues from the checkpoint of an earlier one."""
        self.paid = self.is_attached
        """Whether the provider has accepted a paid request for this step."""
        self.ordered = False
        """Whether a paid request has been sent, whatever its outcome."""
        self.reply_body: list[bytes] = []
        """The raw reply to the latest paid request, which is stored if it cannot be parsed."""
        self.lost_results = 0
        """The number of paid results that have expired, are truncated or were filtered out."""
        self._transport = transport
        self._last_url: tuple[str, httpx.URL] | None = None
        self._progress: tuple[float, str | None] | None = None

    @property
    def checkpoint(self) -> Mapping[str, Any] | None:
        """The checkpoint that was saved for this step, by this process or an earlier one."""
        saved = self.ctx.checkpoint
        if saved is not None and saved.get("format", _CHECKPOINT_FORMAT) != _CHECKPOINT_FORMAT:
            raise self.error("blocked", "its checkpoint needs a newer release of orchestral-python")
        return saved

    async def save_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Record how to fetch the paid result. After this, no failure causes a second order."""
        await self.ctx.save_checkpoint({**checkpoint, "format": _CHECKPOINT_FORMAT})

    async def order(self, url: str, **request: Any) -> httpx.Response:
        """POST the paid request once, and return its reply. Raises a classified `ProviderError` unless it succeeds."""
        async with self.stream_order(url, **request) as response:
            reply = await read_reply(response, self.provider.secrets)
        self.reply_body = [reply.content]
        return reply

    @asynccontextmanager
    async def stream_order(self, url: str, **request: Any) -> AsyncIterator[httpx.Response]:
        """Like `order`, but yields the response unread, for a streamed reply."""
        target, self.ordered = self._url(url), True
        try:
            async with self._transport.open("POST", target, request, timeout=_PAID_TIMEOUT) as response:
                self.ctx.request_id = response.headers.get(self.provider.request_id_header, self.ctx.request_id)
                if not response.is_success:
                    raise self.error_for(await read_reply(response, self.provider.secrets))
                self.paid, self.reply_body = True, []
                with suppress(ValueError):  # a gateway states 0 for a model whose price it does not know
                    self.state_cost(float(response.headers.get(self.provider.cost_header, "")) or None)
                yield response
        except RequestBlocked as error:
            raise self.error("blocked", str(error)) from None
        except CONNECT_ERRORS as error:
            raise self.error("busy", f"{origin_of(target)} cannot be reached ({_describe(error)})") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, BodyTooLarge) as error:
            raise self.error("uncertain", f"the request was sent, but no reply came ({_describe(error)})") from error

    async def request(
        self, method: str, url: str, *, accept: Callable[[httpx.Response], bool] | None = None, **request: Any
    ) -> httpx.Response:
        """Send a free request, such as a poll, and retry it after transient errors.

        An error response raises a `ProviderError`, unless `accept(response)` is true, in which case it is returned.
        """
        return await self._free_request(self._transport, method, url, request, accept)

    async def get_public(self, url: str, **request: Any) -> httpx.Response:
        """GET a URL that the adapter itself defines, such as a schema's. The key is not sent to other origins."""
        transport = self._transport
        if not self.provider.owns(url):
            transport = replace(transport, origins={origin_of(self._url(url))}, credentials={})
        return await self._free_request(transport, "GET", url, request, None)

    async def put(self, url: str, file: InputFile) -> httpx.Response:
        """Upload a file to a signed URL from the provider. The URL may be on any public host."""
        return await self.request_signed("PUT", url, content=file.data, headers={"Content-Type": file.mime})

    async def request_signed(self, method: str, url: str, **request: Any) -> httpx.Response:
        """Like `request`, but for a signed URL from the provider. The URL may be on any public host."""
        return await self._free_request(self._transport, method, url, request, None, allow_external=True)

    async def download(self, url: str) -> StoredAsset:
        """Stream a result into the media store, within the policy's limits. Save a checkpoint before calling this."""
        if url.startswith("data:"):
            is_base64 = url.endswith(";base64", 0, url.find(","))
            return await self.keep(from_base64(url) if is_base64 else unquote_to_bytes(url.partition(",")[2]))
        policy, request = self.ctx.policy, {"headers": {"Accept-Encoding": "identity"}}

        async def attempt() -> StoredAsset:
            async with self._transport.open(
                "GET",
                self._url(url),
                request,
                timeout=_FREE_TIMEOUT,
                allow_external=True,
                domains=policy.allowed_domains,
            ) as response:
                if response.status_code != 200:
                    raise self._free_error(response, Fault(_NO_DOWNLOAD))
                try:
                    asset = await self.ctx.media.put(media_chunks(response, policy.max_download_bytes))
                except BodyTooLarge as error:
                    raise RequestBlocked(f"{error}, which is Policy.max_download_bytes") from None
                except InputError as error:
                    raise RequestBlocked(error.message) from None
            if not await is_truncated(self.ctx.media, asset):
                return asset
            if "content-length" not in response.headers:  # so the file itself may be whole
                raise NotMedia("the file is truncated")
            raise self._truncated(asset)

        return await self._with_retries(attempt)

    async def download_all(self, urls: Iterable[str]) -> list[StoredAsset]:
        """Download several results. If some have expired or are truncated, the others are still returned."""
        return await self._store_each(self.download, urls)

    async def keep_all(self, encoded: Iterable[str]) -> list[StoredAsset]:
        """Store several base64 results from the reply. If some are damaged, the others are still returned."""
        return await self._store_each(lambda text: self.keep(from_base64(text)), encoded)

    async def _store_each(
        self, store: Callable[[str], Awaitable[StoredAsset]], results: Iterable[str]
    ) -> list[StoredAsset]:
        assets, losses = [], []
        for result in results:
            try:
                storing = store(result)
                del result  # it may be megabytes of base64, and many calls may be waiting for the disk
                assets.append(await storing)
            except (OutputError, binascii.Error, NotMedia) as error:
                losses.append(error)
        if losses and not assets:
            raise losses[0]
        self.lost_results += len(losses)
        return assets

    async def keep(self, data: bytes) -> StoredAsset:
        """Store media from the reply. Cancellation waits for this, because the bytes exist nowhere else."""
        if not data:
            raise self.no_result("the reply contains no media")
        require_media(data)
        asset = await uninterrupted(keep_paid(self.ctx.media, data, self.ctx.listener))
        if await is_truncated(self.ctx.media, asset, data):
            raise self._truncated(asset)
        return asset

    async def keep_reply(self) -> str:
        """Store a paid reply that could not be parsed. Returns a sentence naming its asset, or an empty string."""
        with suppress(StoreError, InputError):
            if body := redacted(b"".join(self.reply_body), self.provider.secrets):
                return f"The reply is kept as the asset {(await uninterrupted(self.ctx.media.put(body))).asset_id}. "
        return ""

    def state_cost(self, usd: object) -> None:
        """Record the cost that the provider reports, in USD. A value that is not a valid amount is ignored."""
        if is_amount(usd):
            self.ctx.cost = usd

    def report_progress(self, fraction: float, message: str | None = None) -> None:
        """Like `ctx.progress`, but drops a report that equals the previous one, so you can call it on each poll."""
        if self._progress != (fraction, message):
            self._progress = fraction, message
            self.ctx.progress(fraction, message)

    def report_position(self, ahead: object) -> None:
        """Report how many jobs are ahead of this one in the provider's queue, or `None` once it has left the queue."""
        if isinstance(ahead, int):
            self.report_progress(0, f"queued behind {ahead}" if ahead else "next in the queue")
        elif self._progress is not None:
            self.report_progress(0, "running")

    def warn(self, problem: str) -> None:
        logging.getLogger("orchestral").warning("%s", self._message(problem, "").rstrip())

    def warn_once(self, problem: str) -> None:
        """Log a warning about the model, unless it has been logged before."""
        if (self.model_id, problem) not in self.provider.warned and len(self.provider.warned) < _MAX_WARNINGS:
            self.provider.warned.add((self.model_id, problem))
            self.warn(problem)

    async def file(self, ref: ResolvedAssetRef) -> InputFile:
        """Read an input asset as a file that is ready to send."""
        data = await self.ctx.media.read(ref.asset_id)
        kind = sniff_media(data)
        return InputFile(f"{ref.slot}.{kind.extension}", data, kind.mime)

    def error(
        self, reason: Reason, problem: str, *, details: Mapping[str, Any] | None = None, **fields: Any
    ) -> ProviderError:
        """Build the error for a reason, adding the model's name and a remedy. `fields` go to `ProviderError`."""
        kind, remedy = REASONS[reason]
        if reason == "bad_key" and not self.provider.has_key:
            remedy = "No API key was sent: a key from the environment is sent only to its own vendor. Pass api_key."
        details = {"reason": reason, **(details or {})}
        return ProviderError(
            self._message(problem, remedy), kind=kind, request_id=self.ctx.request_id, details=details, **fields
        )

    def error_for(self, response: httpx.Response, reason: Reason | None = None, **fields: Any) -> ProviderError:
        """Build the error for an error response whose body has been read."""
        return self._status_error(response, self._read_fault(response), reason, **fields)

    def no_result(self, problem: str, *, code: str = "PROVIDER_RESULT_EMPTY", **details: Any) -> OutputError:
        """Build the error for a call that was presumably billed, but returned nothing usable."""
        details |= {"requestId": self.ctx.request_id} if self.ctx.request_id else {}
        return OutputError(self._message(problem, "Resume the job to pay for another."), code=code, details=details)

    def _truncated(self, asset: StoredAsset) -> OutputError:
        return self.no_result(
            f"the {asset.mime} that it returned is truncated", code="PROVIDER_RESULT_CUT", assetId=asset.asset_id
        )

    async def _free_request(
        self,
        transport: Transport,
        method: str,
        url: str,
        request: Mapping[str, Any],
        accept: Callable[[httpx.Response], bool] | None,
        *,
        allow_external: bool = False,
    ) -> httpx.Response:
        async def attempt() -> httpx.Response:
            async with transport.open(
                method, self._url(url), request, timeout=_FREE_TIMEOUT, allow_external=allow_external
            ) as response:
                reply = await read_reply(response, self.provider.secrets)
            if reply.is_success or (accept is not None and accept(reply)):
                return reply
            raise self._free_error(reply, self._read_fault(reply))

        return await self._with_retries(attempt)

    async def _with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        tries = 0
        while True:
            try:
                return await attempt()
            except (RequestBlocked, httpx.InvalidURL, BodyTooLarge) as error:
                raise self.error("blocked", str(error)) from None
            except (httpx.HTTPError, OSError, NotMedia) as error:
                failure = self.error("busy", f"a request failed ({_describe(error)})")
            except ProviderError as error:
                if error.kind != "transient":
                    raise
                failure = error
            tries += 1
            if (wait := backoff(self.provider.retry, tries, min(failure.retry_after or 0, MAX_RETRY_AFTER))) is None:
                if failure.http_status in (404, 410):
                    problem = f"the result is gone (HTTP {failure.http_status}), most likely because it expired"
                    raise self.no_result(problem, code="PROVIDER_RESULT_LOST")
                raise failure
            await asyncio.sleep(wait)

    def _free_error(self, response: httpx.Response, fault: Fault) -> ProviderError:
        """A failed free request says nothing about the paid job, so its error never ends that job."""
        status = response.status_code
        reason = reason_for(status, fault)
        # A new job or file can take a moment to appear, so it counts as gone only after the retries.
        if reason == "uncertain" or (self.paid and status in (404, 410)):
            reason = "busy"
        elif self.paid and reason != "busy":
            reason = "blocked"
        return self._status_error(response, fault, reason)

    def _status_error(
        self, response: httpx.Response, fault: Fault, reason: Reason | None, **fields: Any
    ) -> ProviderError:
        status = response.status_code
        if status in (301, 302):
            fault = Fault("the server redirected the request, so the base URL is not its API's", "unknown_model")
        if reason is None:
            reason = reason_for(status, fault)
            reason = "blocked" if reason == "busy" and forbids_retry(response.headers) else reason
        return self.error(
            reason,
            f"HTTP {status}: {fault.message or response.reason_phrase}",
            http_status=status,
            retry_after=wait_hint(response.headers, fault),
            details={"field": fault.field} if fault.field else None,
            **fields,
        )

    def _read_fault(self, response: httpx.Response) -> Fault:
        try:
            return self.provider.read_fault(response)
        except Exception:  # an unexpected body must not hide the status
            return Fault(response.text)

    def _url(self, url: str) -> httpx.URL:
        if self._last_url is None or self._last_url[0] != url:  # polls repeat one URL, and httpx parses slowly
            is_absolute = re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", url)
            self._last_url = url, self.provider.base_url.join(url if is_absolute or url.startswith("/") else f"./{url}")
        return self._last_url[1]

    def _message(self, problem: str, remedy: str) -> str:
        for secret in self.provider.secrets:
            problem = problem.replace(secret, "[redacted]")
        quoted = " ".join(problem[:_MAX_QUOTE].split()).rstrip(".")
        return f"{self.provider.name}:{self.model_id}: {quoted}. {remedy}"


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
