"""Budgets. Only a job's owner starts its calls, so it can keep the running total in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestral_core import BudgetExceeded
from orchestral_core.record import Call

_ROUNDING = 1e-9


@dataclass(slots=True)
class Purse:
    """A limit in USD, and how much of it is spent or reserved."""

    limit: float
    used: float
    needs_prices: bool = True
    """If not, a model with no price is called for as long as the costs that are known stay within the limit."""


def charge_of(call: Call) -> float:
    """What a call counts for: its cost, or its price for as long as the cost is unknown."""
    return (call.price or 0.0) if call.cost is None else call.cost


def open_purse(limit: float, ledger: Iterable[Call], step: str) -> Purse:
    """A purse for a step and all below it; an empty `step` is the whole job."""
    return Purse(limit, sum(charge_of(call) for call in ledger if is_within(call.step, step)))


def is_within(step: str, outer: str) -> bool:
    return not outer or step == outer or step.startswith(f"{outer}/")


def tightest(*limits: float | None) -> float | None:
    return min([limit for limit in limits if limit is not None], default=None)


def check_priced(model: str, price: float | None) -> float:
    if price is None:
        message = f"{model} has no price, so the budget cannot hold. Give it one in Policy(prices=...)."
        raise BudgetExceeded(message, details={"model": model, "reason": "no-price"})
    return price


def reserve(purses: Sequence[Purse], model: str, price: float | None) -> None:
    """Set a call's price aside in every purse, or in none."""
    amount = check_priced(model, price) if any(purse.needs_prices for purse in purses) else price or 0.0
    for purse in purses:
        if price != 0 and purse.used + amount > purse.limit + _ROUNDING:
            raise BudgetExceeded(
                f"{model} costs ${amount:g}, and ${purse.used:g} of the ${purse.limit:g} budget is spent or reserved."
                " Resume the job with a larger budget: finished steps are not paid for again.",
                details={"model": model, "price": amount, "used": purse.used, "budget": purse.limit},
            )
    adjust(purses, amount)


def adjust(purses: Sequence[Purse], change: float) -> None:
    for purse in purses:
        purse.used += change
