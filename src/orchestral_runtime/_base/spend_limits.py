"""Works out which spend limits apply to a call, and the error when one is exceeded. The store keeps the totals."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from orchestral_core import InputError, JobSpec, SpendLimit, SpendLimitExceeded
from orchestral_core._internal import call_off_loop, describe_error, is_amount
from orchestral_core.record import Call, Cap, Overspend, group_of

from .budget import HOW_TO_PRICE

_ROUNDING = 1e-9


def with_own_limits(limits: Sequence[SpendLimit], spec: JobSpec) -> Sequence[SpendLimit]:
    """Add the limits that a spec carries, which apply in whichever process runs it."""
    if spec.daily_budget is not None:
        limits = (*limits, SpendLimit(spec.daily_budget, per="session", period="day"))
    if spec.metadata_budgets:
        limits = (*limits, *(SpendLimit(usd, per=f"metadata.{key}") for key, usd in spec.metadata_budgets.items()))
    return limits


async def caps_for(limits: Sequence[SpendLimit], call: Call) -> tuple[Cap, ...]:
    """Return the limits with their amounts for this call's groups. Raise if one applies and the call has no price."""
    caps = []
    for limit in limits:
        amount = limit.amount
        if callable(amount):
            try:
                amount = await call_off_loop(amount, group_of(call, limit.per))  # it may query the host's database
            except LookupError as error:
                message = f"a SpendLimit has no amount for {_group(limit.per, call)} ({describe_error(error)})."
                raise InputError(f"{message} Make its function return 0 or more.", code="POLICY_INVALID") from error
        if amount == math.inf:
            continue
        if not is_amount(amount):
            message = f"the function of a SpendLimit returned {type(amount).__name__} for {_group(limit.per, call)}."
            raise InputError(f"{message} Return a non-negative amount in USD, or math.inf.", code="POLICY_INVALID")
        if call.price is None:
            message = f"{call.model} has no price, so a spend limit cannot be enforced. {HOW_TO_PRICE}"
            raise SpendLimitExceeded(message, details={"model": call.model, "reason": "no-price"})
        caps.append(Cap(limit.per, limit.period, amount + max(amount, 1) * _ROUNDING))
    return tuple(caps)


def limit_exceeded(caps: Sequence[Cap], overspend: Overspend, call: Call) -> SpendLimitExceeded:
    per, period, amount = caps[overspend.cap]
    amount, used = round(amount - max(amount, 1) * _ROUNDING, 8) + 0.0, round(overspend.used, 8)
    renews = None if period is None else _next_period(call.started_at, period)
    when = (
        "It never renews: raise it"
        if renews is None
        else f"It renews on {renews:%Y-%m-%d} at 00:00 UTC: wait or raise it"
    )
    return SpendLimitExceeded(
        f"{call.model} costs ${call.price:g}, and ${used:g} of the ${amount:g} limit{f' a {period}' if period else ''}"
        f" for {_group(per, call)} is spent or reserved. {when}, then resume the job."
        " Finished steps are not paid for again.",
        details={
            "model": call.model,
            "price": call.price,
            "used": used,
            "limit": amount,
            "per": per,
            "group": group_of(call, per),
            "period": period,
            "renewsAt": renews and round(renews.timestamp() * 1000),
        },
    )


def _group(per: str | None, call: Call) -> str:
    value = group_of(call, per)
    return "all jobs" if per is None else f"jobs with no {per}" if value is None else f"{per} {value!r}"


def _next_period(at: int, period: str) -> datetime:
    day = datetime.fromtimestamp(at // 1000, UTC).replace(hour=0, minute=0, second=0)
    return day + timedelta(days=1) if period == "day" else (day.replace(day=1) + timedelta(days=31)).replace(day=1)
