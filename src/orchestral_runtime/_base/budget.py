"""Budgets. Only a job's owner starts its calls, so it can keep the running total in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestral_core import BudgetExceeded
from orchestral_core.record import Call, charge_of

from .keys import is_within

MAX_UNPRICED_CALLS = 20
_ROUNDING = 1e-9
HOW_TO_PRICE = "Set one in Policy(prices=...), or under [prices] in orchestral.toml."


@dataclass(slots=True, eq=False, repr=False)
class Budget:
    """A limit in USD, and how much of it is spent or reserved."""

    limit: float
    used: float
    needs_prices: bool = True
    """If false, a model with no price may be called as long as the known costs stay within the limit."""
    unpriced_calls: int = 0
    """The number of billed calls with no price and no known cost yet. An agent's turns are limited separately."""


def open_budget(limit: float, ledger: Iterable[Call], step: str) -> Budget:
    """Return a budget for a step and its descendants, given the calls so far. An empty `step` is the whole job."""
    calls = [call for call in ledger if is_within(call.step, step)]
    return Budget(limit, sum(map(charge_of, calls)), unpriced_calls=sum(map(_is_unpriced, calls)))


def _is_unpriced(call: Call) -> bool:
    return call.price is None and call.cost is None and call.pattern_id != "chat"


class PriceCorrections:
    """Raises a job's later reservations for a model in proportion, once a call has cost more than its price."""

    def __init__(self, ledger: Iterable[Call] = ()) -> None:
        self._factors: dict[str | None, float] = {}
        self._floors: dict[str | None, float] = {}
        for call in ledger:
            self.note(call.model, call.price, call.cost)

    def note(self, model: str | None, price: float | None, cost: float | None) -> None:
        if cost and price == 0:
            self._floors[model] = max(cost, self._floors.get(model, 0.0))
        elif cost and price and cost > price:
            self._factors[model] = max(cost / price, self._factors.get(model, 1.0))

    def apply(self, model: str, price: float | None) -> float | None:
        return None if price is None else price * self._factors.get(model, 1.0) or self._floors.get(model, 0.0)


def tightest(first: float | None, second: float | None) -> float | None:
    return first if second is None else second if first is None else min(first, second)


def check_priced(model: str, price: float | None) -> float:
    if price is None:
        message = f"{model} has no price, so the budget cannot be enforced. {HOW_TO_PRICE}"
        raise BudgetExceeded(message, details={"model": model, "reason": "no-price"})
    return price


def reserve(budgets: Sequence[Budget], call: Call) -> None:
    """Reserve a call's price in every budget, or raise `BudgetExceeded` and reserve nothing."""
    model, price = call.model or "", call.price
    amount = check_priced(model, price) if any(budget.needs_prices for budget in budgets) else price or 0.0
    for budget in budgets:
        if price != 0 and budget.used + amount > budget.limit + _ROUNDING:
            raise BudgetExceeded(
                f"{model} costs ${amount:g}, and ${budget.used:g} of the ${budget.limit:g} budget is spent or reserved."
                " Resume the job with a larger budget: finished steps are not paid for again.",
                details={"model": model, "price": amount, "used": budget.used, "budget": budget.limit},
            )
        if _is_unpriced(call) and budget.unpriced_calls >= MAX_UNPRICED_CALLS:
            raise BudgetExceeded(
                f"{model} has no price, and this agent has made {MAX_UNPRICED_CALLS} billed calls of unknown cost, so"
                " its cost limit cannot be enforced. Set prices in Policy(prices=...), then resume the job.",
                details={"model": model, "reason": "no-price", "maxUnpricedCalls": MAX_UNPRICED_CALLS},
            )
    for budget in budgets:
        budget.used += amount
        budget.unpriced_calls += _is_unpriced(call)


def settle_reserve(budgets: Sequence[Budget], opened: Call, ended: Call) -> None:
    """Replace a call's reservation with its actual cost."""
    for budget in budgets:
        budget.used += charge_of(ended) - charge_of(opened)
        budget.unpriced_calls += _is_unpriced(ended) - _is_unpriced(opened)
