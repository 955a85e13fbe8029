"""What a provider's error means, and what the user can do about it."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal, TypeAlias

import httpx

from orchestral_core import ProviderErrorKind

Reason: TypeAlias = Literal[
    "busy",
    "bad_key",
    "no_credit",
    "unknown_model",
    "unsupported",
    "blocked",
    "invalid_input",
    "refused",
    "failed",
    "uncertain",
]
"""Why a call was not served. It decides the `kind` of the `ProviderError`, and is kept in its `details`."""

MEANINGS: Mapping[Reason, tuple[ProviderErrorKind, str]] = {
    "busy": ("transient", "Try again later."),
    "bad_key": ("unusable", "Check the API key and what it is allowed to do."),
    "no_credit": ("unusable", "The account has no credit left. Add credit, or raise its quota."),
    "unknown_model": ("unusable", "Check the model's id and the base URL. Vendors retire models often."),
    "unsupported": ("unusable", "Choose a model that fits the call."),
    "blocked": ("unusable", "Mend that, then resume the job."),
    "invalid_input": ("invalid_input", "Change the input."),
    "refused": ("refused", "The content was refused. Change the prompt or the media."),
    "failed": ("failed", "Resume the job to order it again."),
    "uncertain": ("uncertain", "It may have been billed, so look in the provider's dashboard."),
}

_BY_STATUS: Mapping[int, Reason] = {
    401: "bad_key",
    403: "bad_key",
    402: "no_credit",
    **dict.fromkeys((404, 405, 410, 501), "unknown_model"),
    **dict.fromkeys((409, 425, 429, 503, 529), "busy"),
    # Gateways give these when they tire of waiting for a model that goes on working.
    **dict.fromkeys((408, 499), "uncertain"),
}


@dataclass(frozen=True, slots=True)
class Fault:
    """What an error reply says. Without a `reason`, its HTTP status decides."""

    message: str
    reason: Reason | None = None
    retry_after: float | None = None
    """Seconds, where the body gives them. The usual headers are read for you."""
    field: str | None = None
    """The field of the request that was at fault."""


def json_of(response: httpx.Response) -> dict[str, Any]:
    """The JSON object in an error reply, or an empty one: proxies answer in HTML."""
    try:
        body = response.json()
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}


def plain_fault(response: httpx.Response) -> Fault:
    return Fault(response.text)


def reason_for(status: int, fault: Fault) -> Reason:
    # Whatever its body says, a server that broke down may have started the work.
    if status < 500 and fault.reason is not None:
        return fault.reason
    return _BY_STATUS.get(status, "invalid_input" if 400 <= status < 500 else "uncertain")


def forbids_retry(headers: httpx.Headers) -> bool:
    """Whether the provider says that the same request would fail again."""
    return any(headers.get(name, "").lower() == "false" for name in ("x-should-retry", "x-fal-retryable"))


def wait_hint(headers: httpx.Headers, fault: Fault) -> float | None:
    """The seconds that the provider asks for."""
    millis, header = _number(headers.get("retry-after-ms", "")), headers.get("retry-after", "")
    hints = (None if millis is None else millis / 1000, _number(header), _seconds_until(header), fault.retry_after)
    return next((max(hint, 0.0) for hint in hints if hint is not None), None)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _seconds_until(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
