"""A runtime's rules for spending, rate limits and safety."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeGuard

from .._base.callbacks import MaybeAwaitable, resolved
from .._base.errors import InputError
from .._base.retry import RetryPolicy
from .job import metadata_key

Period: TypeAlias = Literal["day", "month"]
Price: TypeAlias = float | Callable[[Any], MaybeAwaitable[float | None]]
"""The price in USD of each item that a call requests (its `n`), or a function from the input to the call's price."""


@dataclass(frozen=True)
class UsagePrice:
    """A price that depends on token usage, for use in `Policy.prices`.

    ```python
    price = UsagePrice(lambda input, usage: (usage["inputTokens"] + 4 * usage["outputTokens"]) / 1e6, estimate=0.01)
    ```
    """

    cost: Callable[[Any, Mapping[str, Any]], MaybeAwaitable[float | None]]
    """Returns the cost in USD from the input and the output's `usage`. If a reply has no usage, its cost is unknown."""
    estimate: Price | None = None
    """The amount to reserve before the call, and to show in quotes."""

    def __post_init__(self) -> None:
        _require(callable(self.cost), "UsagePrice.cost", "a function of the input and the usage")
        is_price = self.estimate is None or callable(self.estimate) or is_amount(self.estimate)
        _require(is_price, "UsagePrice.estimate", "a number of USD or a function")


class Rate(NamedTuple):
    """A rate limit for `Policy.rate_limits`: at most `calls` calls may start in any window of `seconds` seconds."""

    calls: int
    seconds: float = 60.0


@dataclass(frozen=True)
class SpendLimit:
    """A cap on the combined spending of a group of jobs, enforced across all processes that share the store.

    A call that would exceed the limit is not made, and its job fails with `SPEND_LIMIT_EXCEEDED`.

    ```python
    limits = [
        SpendLimit(20.00, per="session", period="month"),  # each customer
        SpendLimit(10.00, per="metadata.campaign"),  # each campaign, in total
        SpendLimit(500.00, period="day"),  # all jobs together
    ]
    ```
    """

    amount: float | Callable[[Any], MaybeAwaitable[float]]
    """The limit in USD, or `math.inf` for none. A function is called with the group before each billed call."""
    _: KW_ONLY
    per: str | None = None
    """How jobs are grouped: `"session"`, `"metadata.KEY"`, or `None` for all jobs together.

    Jobs that have no such value form the group `None`.
    """
    period: Period | None = None
    """When the limit resets: each UTC `"day"`, each UTC `"month"`, or never if `None`."""

    def __post_init__(self) -> None:
        is_valid = callable(self.amount) or is_amount(self.amount) or self.amount == math.inf
        _require(is_valid, "SpendLimit.amount", "a number of USD, 0 or more, or a function")
        is_group = self.per in (None, "session") or metadata_key(self.per) is not None
        _require(is_group, "SpendLimit.per", '"session", "metadata.KEY" or None')
        _require(self.period in (None, "day", "month"), "SpendLimit.period", '"day", "month" or None')


@dataclass(frozen=True, kw_only=True)
class AgentLimits:
    """Limits on one run of an agent.

    In an `AgentLoop`, a field that is `None` uses its default. In a `Policy`, it adds no further limit.
    """

    max_turns: int | None = None
    """The maximum number of model turns. The default is 40."""
    max_tool_calls: int | None = None
    """The maximum number of tool calls, including those that are rejected. The default is 100."""
    max_tokens: int | None = None
    """The maximum number of input and output tokens over all turns. The default is 1,000,000."""
    max_cost: float | None = None
    """The most that turns and tools may cost, in USD. The default is 20, counting only the costs that are known.

    A value that you set is enforced as a budget, so every billed model then needs a price.
    """

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            _require(limit is None or is_amount(limit), f"AgentLimits.{name}", "a number, 0 or more")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Prices, limits and safety rules that apply to every job of a runtime. A job can tighten them, but not relax them.

    `prices`, `concurrency` and `rate_limits` are keyed by provider (`"acme"`) or by model (`"acme:draw-1"`).

    ```python
    policy = Policy(
        budget=2.00,
        prices={"acme:draw-1": 0.04},
        concurrency={"acme": 4},
        rate_limits={"acme": Rate(calls=100, seconds=60)},
    )
    ```

    Raises:
        InputError: With the code `POLICY_INVALID`, if a value is out of range.
    """

    budget: float | None = None
    """The most that one job may spend in USD, including its steps and resumes."""
    prices: Mapping[str, Price | UsagePrice] = field(default_factory=dict)
    """Prices for budgets and quotes. A model's own entry takes precedence over its provider's."""
    spend_limits: Sequence[SpendLimit] = ()
    """Limits that span jobs. A call is made only if it fits within all of them."""
    concurrency: Mapping[str, int] = field(default_factory=dict)
    """The maximum number of calls in flight at once."""
    rate_limits: Mapping[str, Rate] = field(default_factory=dict)
    """The maximum rate at which calls start."""
    call_deadline: float | None = 1800.0
    """The maximum duration of one model call in seconds, or `None` for no limit."""
    retry: RetryPolicy = field(default_factory=lambda: RetryPolicy.exponential(5, 500, 30_000))
    """How to retry requests that a provider did not accept, and polling of queued calls. Delays are jittered."""
    outage_wait: float | None = None
    """How many seconds a step waits when all of its models are down. By default it fails without waiting."""
    uncertain_calls: Literal["fail", "repeat"] = "fail"
    """What to do when a call may have been billed but has no result: `"fail"` the job, or `"repeat"` the call.

    Repeating can pay for the same work twice.
    """
    fallback_on: Collection[Literal["refused", "invalid_input"]] = ()
    """The kinds of `ProviderError` that normally fail the job, but should fall back to the next model instead."""
    secrets: Collection[str] = field(default=(), repr=False)
    """Strings to redact from stored jobs, events, logs and errors."""
    allowed_domains: Collection[str] | None = None
    """The domains that adapters may download from, including subdomains. `None` allows any public address."""
    max_download_bytes: int = 4 * 2**30
    """The maximum size of one download from a provider."""
    max_input_bytes: int = 8 * 2**20
    """The maximum size of an input, an answer or provider options, as JSON."""
    max_input_depth: int = 100
    """The maximum nesting depth of an input, an answer or provider options."""
    max_steps: int = 200_000
    """The maximum number of steps, computes and questions in one job, including nested metas."""
    max_progress_events: int = 100_000
    """How many progress and artifact events are kept for a job and its steps. Later ones are dropped."""
    agent_limits: AgentLimits = field(default_factory=AgentLimits)
    """Limits for every agent. They can lower an agent's own limits, but never raise them."""

    def __post_init__(self) -> None:
        for name in ("secrets", "allowed_domains", "fallback_on"):
            _require(not isinstance(getattr(self, name), str), name, "a list of strings, not one string")
        _require(self.budget is None or is_amount(self.budget), "budget", "a number of USD, 0 or more")
        are_limits = isinstance(self.spend_limits, Sequence) and all(
            isinstance(limit, SpendLimit) for limit in self.spend_limits
        )
        _require(are_limits, "spend_limits", "a list of SpendLimit")
        _require(self.outage_wait is None or is_amount(self.outage_wait), "outage_wait", "seconds, 0 or more, or None")
        for name, price in self.prices.items():
            is_price = isinstance(price, UsagePrice) or callable(price) or is_amount(price)
            _require(is_price, f"prices[{name!r}]", "a number of USD or a function")
        for name, limit in self.concurrency.items():
            _require(isinstance(limit, int) and limit >= 1, f"concurrency[{name!r}]", "a whole number, 1 or more")
        for name, rate in self.rate_limits.items():
            valid = isinstance(rate, Rate) and rate.calls >= 1 and rate.seconds > 0
            _require(valid, f"rate_limits[{name!r}]", "Rate(calls, seconds), both above 0")
        _require(self.call_deadline is None or self.call_deadline > 0, "call_deadline", "seconds above 0, or None")
        _require(self.uncertain_calls in ("fail", "repeat"), "uncertain_calls", '"fail" or "repeat"')
        _require(set(self.fallback_on) <= {"refused", "invalid_input"}, "fallback_on", '"refused" or "invalid_input"')

    async def price_of(self, model: str, input: Any, provider_options: Mapping[str, Any] | None = None) -> float | None:
        """Return the price in USD of one call to `model` (`provider:model_id`), or `None` if it is unknown."""
        price = self._price_for(model)
        price = price.estimate if isinstance(price, UsagePrice) else price
        if not callable(price):
            return price and price * _items_ordered(input, provider_options)
        return _checked(model, await resolved(price(input)))

    async def cost_of(self, model: str, input: Any, usage: Any, reserved: float | None) -> float | None:
        """Return the cost of a call whose reply reports none: `reserved`, unless the model has a `UsagePrice`."""
        price = self._price_for(model)
        if not isinstance(price, UsagePrice):
            return reserved
        return _checked(model, await resolved(price.cost(input, usage))) if usage else None

    def _price_for(self, model: str) -> Price | UsagePrice | None:
        return self.prices.get(model, self.prices.get(model.partition(":")[0]))


def _checked(model: str, amount: float | None) -> float | None:
    _require(amount is None or is_amount(amount), f"the result of prices[{model!r}]", "a number of USD or None")
    return amount


def _items_ordered(input: Any, defaults: Mapping[str, Any] | None) -> int:
    """Return the number of items requested, from the input's `n` or from a provider's equivalent option."""
    own = getattr(input, "provider_options", None) or getattr(input, "providerOptions", None)
    options = {**(defaults or {}), **(own if isinstance(own, Mapping) else {})}
    counts = [getattr(input, "n", None), *(options.get(name) for name in ("n", "num_images", "num_outputs"))]
    return max([1, *(int(count) for count in counts if is_amount(count))])


def is_amount(value: object) -> TypeGuard[float]:
    """Return whether `value` is a finite, non-negative number."""
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < math.inf


def _require(holds: bool, name: str, wanted: str) -> None:
    if not holds:
        raise InputError(f"Policy: {name} must be {wanted}.", code="POLICY_INVALID")
