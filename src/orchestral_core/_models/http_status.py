"""What the HTTP status of a paid request says about whether it was accepted."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from .._base.errors import ProviderErrorKind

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

REASONS: Mapping[Reason, tuple[ProviderErrorKind, str]] = {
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
"""Each reason's kind of `ProviderError`, and its remedy."""

_BY_STATUS: Mapping[int, Reason] = {
    401: "bad_key",
    403: "bad_key",
    402: "no_credit",
    **dict.fromkeys((404, 405, 410, 501), "unknown_model"),
    **dict.fromkeys((409, 425, 429, 503, 529), "busy"),
    # Gateways give these when they tire of waiting for a model that goes on working.
    **dict.fromkeys((408, 499), "uncertain"),
}


def classify_post_status(status: int) -> Reason:
    """Why a paid POST that was answered with this error status was not served. An unknown status is uncertain."""
    return _BY_STATUS.get(status, "invalid_input" if 400 <= status < 500 else "uncertain")
