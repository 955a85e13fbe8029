"""Interpreting a provider's error responses."""

import math
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from orchestral_core._internal import Reason, classify_post_status


@dataclass(frozen=True, slots=True)
class Fault:
    """The content of an error response, as returned by `read_fault`. If `reason` is `None`, the HTTP status decides."""

    message: str
    reason: Reason | None = None
    retry_after: float | None = None
    """The seconds to wait, if the body states them. The `Retry-After` headers are read automatically."""
    field: str | None = None
    """The field of the request that caused the error."""


def json_of(response: httpx.Response) -> dict[str, Any]:
    """Return the JSON object in a response, or an empty dict if it has none, as with a proxy's HTML error page."""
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
    return classify_post_status(status)


def forbids_retry(headers: httpx.Headers) -> bool:
    """Return whether the provider says that the same request would fail again."""
    return any(headers.get(name, "").lower() == "false" for name in ("x-should-retry", "x-fal-retryable"))


def wait_hint(headers: httpx.Headers, fault: Fault) -> float | None:
    """Return the number of seconds that the provider asks the client to wait, if any."""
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
