"""Classifies a failed call by what it may have cost, and by what may be tried next."""

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Literal, NamedTuple

from orchestral_core import (
    InputError,
    MissingExtraError,
    OrchestralError,
    OutputError,
    Policy,
    ProviderError,
    StoreError,
)
from orchestral_core._internal import REASONS, Reason, classify_post_status, is_amount

# Matched by name, so that errors of httpx, requests, aiohttp and vendors' SDKs are recognized without imports.
_NEVER_SENT = {
    "ConnectError",
    "ConnectTimeout",
    "ConnectTimeoutError",
    "ConnectionTimeoutError",
    "PoolTimeout",
    "ConnectionRefusedError",
    "ClientConnectorError",
    "NewConnectionError",
    "gaierror",
}
_CUT_OFF = {
    "ReadTimeout",
    "WriteTimeout",
    "ReadError",
    "WriteError",
    "RemoteProtocolError",
    "DecodingError",
    "IncompleteRead",
    "IncompleteReadError",
    "ChunkedEncodingError",
    "ServerDisconnectedError",
    "ClientPayloadError",
    "ConnectionResetError",
    "BrokenPipeError",
}
_EITHER = {
    "ConnectionError",
    "APIConnectionError",
    "ProtocolError",
    "ClientOSError",
    "SSLError",
    "BrokenResourceError",
    "CancelledError",
}
_AFTER_A_REPLY = {"LengthFinishReasonError", "ContentFilterFinishReasonError", "MidStreamFallbackError"}
_DATA_ERRORS = (LookupError, TypeError, AttributeError, ValueError, AssertionError)
_SDKS = {"elevenlabs": False, "urllib": False, "google": True, "replicate": True, "fal_client": True}
"""SDKs whose errors have a status but may lack the HTTP method, and whether one of their calls also polls."""


class CallDeadlineExceeded(ProviderError, tag="call-deadline"):
    def __init__(self, model: str, seconds: float | None) -> None:
        message = f"{model} returned no result within the call deadline of {seconds:g} s. See Policy.call_deadline."
        super().__init__(message, kind="uncertain", code="CALL_DEADLINE_EXCEEDED")


class FailureClass(NamedTuple):
    """How a failed call is recorded in the ledger, and what may follow. An unknown `cost` keeps its reservation."""

    status: Literal["billed", "failed", "uncertain"]
    cost: float | None
    retry: Literal["no", "yes", "if-transient", "attach"]
    """`if-transient` defers to the runtime's `transient_retry` option, and `attach` returns to the checkpoint."""
    may_fall_back: bool
    keeps_checkpoint: bool = False


def classify_failure(
    error: BaseException,
    policy: Policy,
    *,
    price: float | None,
    billed: bool,
    has_checkpoint: bool,
    is_resent: bool = False,
) -> FailureClass:
    kind = error.kind if isinstance(error, ProviderError) else None
    carried = getattr(error, "cost", None)
    cost = carried if is_amount(carried) else None
    unknown = cost if billed else 0.0
    if isinstance(error, OutputError):
        return FailureClass("billed", price if cost is None else cost, "no", may_fall_back=False)
    if kind == "failed":
        return FailureClass("failed", unknown, "no", may_fall_back=True)
    if is_resent and not has_checkpoint and kind != "refused":
        # A rejection of the resent request says nothing about the original.
        return FailureClass(
            "uncertain", cost, "yes" if policy.uncertain_calls == "repeat" else "no", may_fall_back=False
        )
    if kind in ("invalid_input", "refused"):
        # With a checkpoint, the provider accepted the job and may charge for it.
        return FailureClass(
            "failed",
            unknown if has_checkpoint or is_resent else cost or 0.0,
            "no",
            may_fall_back=kind in policy.fallback_on,
        )
    is_overdue = isinstance(error, CallDeadlineExceeded)
    if has_checkpoint:
        return FailureClass(
            "uncertain",
            unknown,
            "no" if is_overdue or kind == "unusable" else "attach",
            may_fall_back=False,
            keeps_checkpoint=True,
        )
    if kind == "transient":
        return FailureClass("failed", cost or 0.0, "yes", may_fall_back=True)
    if kind == "unusable":
        return FailureClass("failed", cost or 0.0, "no", may_fall_back=True)
    if kind is None and billed and not _is_cut_off(error) and (reason := _foreign_reason(error)):
        kind = REASONS[reason][0]
        if kind != "uncertain":  # not retried by default: the adapter may have sent a paid request before this one
            return FailureClass(
                "failed",
                cost or 0.0,
                "if-transient",
                may_fall_back=kind != "invalid_input" or kind in policy.fallback_on,
            )
    if kind == "uncertain" or _may_have_been_billed(error):
        if not billed:
            return FailureClass("failed", 0.0, "no" if is_overdue else "yes", may_fall_back=True)
        repeats = policy.uncertain_calls == "repeat"
        return FailureClass("uncertain", cost, "yes" if repeats else "no", may_fall_back=repeats)
    return FailureClass(
        "failed", cost or 0.0 if _was_not_accepted(error) else unknown, "if-transient", may_fall_back=True
    )


def is_outage(error: BaseException) -> bool:
    """Return whether the provider rejected the request as busy, or was never reached."""
    if isinstance(error, ProviderError):
        return error.kind == "transient"
    for link in _chain(error):
        if (status := _status_of(link)) is not None:
            return classify_post_status(status) == "busy"
        if _names_of(link) & _NEVER_SENT:
            return True
    return False


def may_have_taken_effect(error: BaseException) -> bool:
    """Whether a request may have been carried out, although its reply was lost or was a server error."""
    statuses = (_status_of(link) or 0 for link in _chain(error) if _method_of(link) != "GET")
    return _may_have_been_billed(error) or any(
        each >= 400 and classify_post_status(each) == "uncertain" for each in statuses
    )


def _foreign_reason(error: BaseException) -> Reason | None:
    """Infer what happened to the request from an error of an HTTP client, a vendor's SDK or Python itself."""
    if isinstance(error, BaseExceptionGroup):
        reasons = [_foreign_reason(each) for each in error.exceptions]
        return "uncertain" if "uncertain" in reasons or _may_have_been_billed(error) else reasons[0]
    if isinstance(error, _DATA_ERRORS) and not isinstance(error, OrchestralError):
        return "uncertain"  # most likely a paid reply was misread
    for link in _chain(error):
        if type(link) is TimeoutError:
            return None  # its context is an earlier attempt, not the one that timed out
        method, status, package = _method_of(link), _status_of(link), type(link).__module__.partition(".")[0]
        if method not in (None, "POST"):
            return "uncertain"  # most likely a poll or a download failed after the paid request
        if _follows_a_reply(link):
            return "uncertain"
        if status is not None and (method or package in _SDKS):
            reason = classify_post_status(status)
            may_be_a_poll = method is None and _SDKS[package] and reason in ("busy", "unknown_model")
            return "uncertain" if may_be_a_poll else reason
        if type(link) in (RuntimeError, Exception) and isinstance(link.__cause__, _DATA_ERRORS):
            return "uncertain"
    return None


def _follows_a_reply(error: BaseException) -> bool:
    """Return whether an SDK raised the error after the provider had accepted the request and begun to answer."""
    # OpenAI's SDK, and those generated like it, raise their base class for an error event in a stream.
    is_stream_event = type(error).__name__ == "APIError" and hasattr(error, "body") and not hasattr(error, "response")
    return is_stream_event or bool(_names_of(error) & _AFTER_A_REPLY)


def _attribute(value: object, *paths: str) -> Iterator[object]:
    for path in paths:
        with suppress(Exception):  # httpx raises for a request that was not set
            yield attrgetter(path)(value)


def _method_of(error: BaseException) -> str | None:
    found = _attribute(error, "request.method", "response.request.method", "request_info.method", "response.method")
    return next((method.upper() for method in found if isinstance(method, str)), None)


def _status_of(error: BaseException) -> int | None:
    found = _attribute(error, "http_status", "status_code", "response.status_code", "status", "code")
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)


def _was_not_accepted(error: BaseException) -> bool:
    if isinstance(error, InputError | MissingExtraError):
        return True  # the library raises these before any request is sent
    status = _status_of(error)
    if status is not None:
        return classify_post_status(status) != "uncertain"
    return any(_names_of(link) & _NEVER_SENT for link in _chain(error))


def _is_cut_off(error: BaseException) -> bool:
    return any(_names_of(link) & _CUT_OFF for link in _chain(error))


def _names_of(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _may_have_been_billed(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_may_have_been_billed, error.exceptions))
    if isinstance(error, StoreError):
        return True  # the media store failed, most likely while storing the result
    in_doubt = False
    for link in _chain(error):
        names = _names_of(link)
        if names & _CUT_OFF or names & _NEVER_SENT:
            return bool(names & _CUT_OFF)
        if type(link) is TimeoutError:
            return True
        in_doubt = in_doubt or any(name in _EITHER or "Timeout" in name for name in names)
    return in_doubt


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
