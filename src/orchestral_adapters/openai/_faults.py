"""OpenAI's errors, and the looser ones of compatible servers."""

import re
from typing import Any

import httpx

from ..http import Call, Fault, Reason, json_of

_BY_CODE: dict[str, Reason] = {
    "moderation_blocked": "refused",
    "content_policy_violation": "refused",
    "image_content_policy_violation": "refused",
    "content_filter": "refused",
    "insufficient_quota": "no_credit",
    "credit_balance_exhausted": "no_credit",
    "billing_hard_limit_reached": "no_credit",
    "invalid_api_key": "bad_key",
    "model_not_found": "unknown_model",
}
_BY_LITELLM_MESSAGE: dict[str, Reason] = {
    "ContentPolicyViolation|safety system": "refused",
    "exceeded your current quota|BudgetExceeded": "no_credit",
}
_NO_SUCH_MODEL = re.compile(
    r"\bmodel\b[ :]*\S* ?(does not exist|(was |is )?not found)|\b(unknown|invalid|no such|not a valid) model\b",
    re.IGNORECASE,
)


def read_fault(response: httpx.Response) -> Fault:
    body = json_of(response)
    error = body.get("error", body)
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or response.text)
    codes = [str(error.get(name)) for name in ("code", "type")]
    reason = next((_BY_CODE[code] for code in codes if code in _BY_CODE), None)
    if reason == "refused":
        message = f"{message} ({next(code for code in codes if code in _BY_CODE)})"
    elif reason is None and "litellm" in message.lower():  # which replaces the upstream's code with the status
        reason = next((reason for pattern, reason in _BY_LITELLM_MESSAGE.items() if re.search(pattern, message)), None)
    field = error.get("param") if isinstance(error.get("param"), str) else None
    # The image and audio routes, and many other servers, report an unknown model as a bad request.
    if reason is None and response.status_code in (400, 422) and (field == "model" or _NO_SUCH_MODEL.search(message)):
        reason = "unknown_model"
    return Fault(message, reason, field=field)


def result_of(call: Call, response: httpx.Response) -> Any:
    """Return the JSON of a successful response. Some gateways send a late error with status 200, which raises."""
    body = response.json()
    if body.get("error"):
        raise call.error_for(response, "refused" if read_fault(response).reason == "refused" else "uncertain")
    return body
