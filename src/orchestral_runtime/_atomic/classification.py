"""What a failed call means for the money, and for what may be tried next."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from orchestral_core import OutputError, Policy, ProviderError, StoreError
from orchestral_core._internal import is_amount

# By name, so that errors of httpx, requests, aiohttp and vendors' SDKs are known without importing them.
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


class CallDeadlineExceeded(ProviderError, tag="call-deadline"):
    def __init__(self, model: str, seconds: float | None) -> None:
        message = f"{model} gave no result within the call deadline of {seconds:g} s. See Policy.call_deadline."
        super().__init__(message, kind="uncertain", code="CALL_DEADLINE_EXCEEDED")


class FailureClass(NamedTuple):
    status: Literal["billed", "failed", "uncertain"]
    cost: float | None
    retry: Literal["no", "yes", "if-transient", "attach"]
    """`if-transient` leaves it to the host's `transient_retry`, and `attach` goes back to the checkpoint."""
    may_fall_back: bool
    keeps_checkpoint: bool = False


def classify_failure(
    error: BaseException, policy: Policy, *, price: float | None, billed: bool, has_checkpoint: bool
) -> FailureClass:
    kind = error.kind if isinstance(error, ProviderError) else None
    carried = getattr(error, "cost", None)
    cost = carried if is_amount(carried) else None
    unknown = cost if billed else 0.0
    if isinstance(error, OutputError):
        return FailureClass("billed", price if cost is None else cost, "no", False)
    if kind == "failed":
        return FailureClass("failed", unknown, "no", True)
    if kind in ("invalid_input", "refused"):
        # With a checkpoint the provider took the job on, and may charge for it.
        return FailureClass("failed", unknown if has_checkpoint else cost or 0.0, "no", kind in policy.fallback_on)
    is_overdue = isinstance(error, CallDeadlineExceeded)
    if has_checkpoint:
        return FailureClass("uncertain", unknown, "no" if is_overdue or kind == "unusable" else "attach", False, True)
    if kind == "transient":
        return FailureClass("failed", cost or 0.0, "yes", True)
    if kind == "unusable":
        return FailureClass("failed", cost or 0.0, "no", True)
    if kind == "uncertain" or _may_have_been_billed(error):
        if not billed:
            return FailureClass("failed", 0.0, "no" if is_overdue else "yes", True)
        repeats = policy.uncertain_calls == "repeat"
        return FailureClass("uncertain", cost, "yes" if repeats else "no", repeats)
    return FailureClass("failed", cost or 0.0, "if-transient", True)


def _may_have_been_billed(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_may_have_been_billed, error.exceptions))
    if isinstance(error, StoreError):
        return True  # the media store failed, most likely while taking the result
    in_doubt = False
    for link in _chain(error):
        names = {kind.__name__ for kind in type(link).__mro__}
        if names & _CUT_OFF or names & _NEVER_SENT:
            return bool(names & _CUT_OFF)
        in_doubt = in_doubt or any(name in _EITHER or "Timeout" in name for name in names)
    return in_doubt


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
