"""Google's errors."""

import re

import httpx

from ..http import Fault, Reason

_BAD_KEY = re.compile(r"API key (not valid|expired)", re.IGNORECASE)
_NO_CREDIT = re.compile(r"\blimit: 0\b|credits are depleted|spending cap", re.IGNORECASE)


def read_fault(response: httpx.Response) -> Fault:
    body = response.json()
    error = (body[0] if isinstance(body, list) else body)["error"]
    message, details = str(error.get("message", "")), error.get("details") or []
    causes = [str(detail.get("reason")) for detail in details]
    quotas = [str(broken.get("quotaId")) for detail in details for broken in detail.get("violations", [])]
    delays = [float(detail["retryDelay"].removesuffix("s")) for detail in details if "retryDelay" in detail]
    reason: Reason | None = None
    if _BAD_KEY.search(message) or any(cause.startswith("API_KEY_") for cause in causes):
        reason = "bad_key"  # it comes as a 400
    elif response.status_code == 429 and (_NO_CREDIT.search(message) or any("PerDay" in quota for quota in quotas)):
        reason = "no_credit"  # no retry outlasts a daily quota
    elif error.get("status") == "FAILED_PRECONDITION":
        reason = "blocked"  # the account's region or plan, not the input
    return Fault(message, reason, retry_after=next(iter(delays), None))
