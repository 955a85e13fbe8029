"""Budgets. Only a job's owner starts its calls, so it can keep the running total in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestral_core import BudgetExceeded
from orchestral_core.record import Call

from .keys import is_within

_ROUNDING = 1e-9


@dataclass(slots=True)
class Budget:
    """A limit in USD, and how much of it is spent or reserved."""

    limit: float
    used: float
    needs_prices: bool = True
    """If not, a model with no price is called for as long as the costs that are known stay within the limit."""


def charge_of(call: Call) -> float:
    """What a call counts for: its cost, or its price for as long as the cost is unknown."""
    return (call.price or 0.0) if call.cost is None else call.cost


def open_budget(limit: float, ledger: Iterable[Call], step: str) -> Budget:
    """A budget for a step and all below it; an empty `step` is the whole job."""
    return Budget(limit, sum(charge_of(call) for call in ledger if is_within(call.step, step)))


def tightest(*limits: float | None) -> float | None:
    return min([limit for limit in limits if limit is not None], default=None)


def check_priced(model: str, price: float | None) -> float:
    if price is None:
        message = f"{model} has no price, so the budget cannot hold. Give it one in Policy(prices=...)."
        raise BudgetExceeded(message, details={"model": model, "reason": "no-price"})
    return price


def reserve(budgets: Sequence[Budget], model: str, price: float | None) -> None:
    """Set a call's price aside in every budget, or in none."""
    amount = check_priced(model, price) if any(budget.needs_prices for budget in budgets) else price or 0.0
    for budget in budgets:
        if price != 0 and budget.used + amount > budget.limit + _ROUNDING:
            raise BudgetExceeded(
                f"{model} costs ${amount:g}, and ${budget.used:g} of the ${budget.limit:g} budget is spent or reserved."
                " Resume the job with a larger budget: finished steps are not paid for again.",
                details={"model": model, "price": amount, "used": budget.used, "budget": budget.limit},
            )
    adjust(budgets, amount)


def adjust(budgets: Sequence[Budget], change: float) -> None:
    for budget in budgets:
        budget.used += change
