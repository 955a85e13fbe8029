"""What a provider's error means, and what the user can do about it."""

import math
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from orchestral_core._internal import Reason, classify_post_status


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
    return classify_post_status(status)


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
