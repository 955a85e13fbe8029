"""Derives a model's health from the ledger."""

from orchestral_core import InputError
from orchestral_core._internal import CircuitBreaker, load_json, now_ms
from orchestral_core.record import Call, RecordStore

from .exception_tags import tag_of

_RECENT_MS, _RECENT_CALLS = 600_000, 2000


def observe(breaker: CircuitBreaker, call: Call) -> None:
    """Report a finished call to the breaker. Cancellations and failures caused by the request are ignored."""
    if call.model is None:
        return
    if call.status == "billed":
        breaker.succeeded(call.model)
    elif call.failure_json is not None:
        failure = load_json(call.failure_json)
        details = failure.get("details") or {}
        is_about_the_request = (
            details.get("kind") in ("invalid_input", "refused")
            or details.get("reason") == "unsupported"
            or (failure.get("exception") or {}).get("class") == tag_of(InputError)
            or (failure["then"] == "stop" and call.status != "uncertain")
        )
        if failure["then"] != "cancelled" and not is_about_the_request:
            breaker.failed(call.model, call.key, (call.ended_at or 0) / 1000, was_free=call.cost == 0)


async def breaker_of_ledger(store: RecordStore) -> CircuitBreaker:
    """Return a breaker that reflects the recent calls of every process."""
    breaker, calls = CircuitBreaker(), await store.latest_calls(now_ms() - _RECENT_MS, _RECENT_CALLS)
    for call in sorted(calls, key=lambda call: call.ended_at or 0):
        observe(breaker, call)
    return breaker
