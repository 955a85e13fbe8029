"""Classifies the HTTP status of a paid request by whether the provider accepted it."""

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
"""Why a call failed. It determines the `kind` of the `ProviderError`, and is included in its `details`."""

REASONS: Mapping[Reason, tuple[ProviderErrorKind, str]] = {
    "busy": ("transient", "Try again later."),
    "bad_key": ("unusable", "Check the API key and what it is allowed to do."),
    "no_credit": ("unusable", "The account has no credit left. Add credit, or raise its quota."),
    "unknown_model": ("unusable", "Check the model's id and the base URL. Vendors retire models often."),
    "unsupported": ("unusable", "Choose a model that fits the call."),
    "blocked": ("unusable", "Fix that, then resume the job."),
    "invalid_input": ("invalid_input", "Change the input."),
    "refused": ("refused", "The content was refused. Change the prompt or the media."),
    "failed": ("failed", "Resume the job to try again."),
    "uncertain": ("uncertain", "It may have been billed, so check the provider's dashboard."),
}
"""The kind of `ProviderError` for each reason, and the remedy to show."""

_BY_STATUS: Mapping[int, Reason] = {
    401: "bad_key",
    403: "bad_key",
    402: "no_credit",
    **dict.fromkeys((404, 405, 410, 501), "unknown_model"),
    **dict.fromkeys((409, 425, 429, 503, 529), "busy"),
    # A gateway returns these when it times out, although the model behind it may still be working.
    **dict.fromkeys((408, 499), "uncertain"),
}


def classify_post_status(status: int) -> Reason:
    """Return the reason for a paid POST's error status. An unlisted status outside 4xx is `uncertain`."""
    return _BY_STATUS.get(status, "invalid_input" if 400 <= status < 500 else "uncertain")
