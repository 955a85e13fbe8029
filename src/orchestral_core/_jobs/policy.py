"""The host's rules for spending, pace and safety."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeGuard

from .._base.callbacks import MaybeAwaitable, resolved
from .._base.errors import InputError
from .._base.retry import RetryPolicy
from .spend import Period, metadata_key

Price: TypeAlias = float | Callable[[Any], MaybeAwaitable[float | None]]
"""USD for each item that a call orders (its `n`), or a function of the pattern's input model."""


@dataclass(frozen=True)
class UsagePrice:
    """A price by tokens. `cost(input, usage)` gets the output's `usage`, with `inputTokens` and `outputTokens`.

    `estimate` is reserved before the call, and quoted. A reply that states no usage leaves its cost unknown.
    """

    cost: Callable[[Any, Mapping[str, Any]], MaybeAwaitable[float | None]]
    estimate: Price | None = None

    def __post_init__(self) -> None:
        _require(callable(self.cost), "UsagePrice.cost", "a function of the input and the usage")
        is_price = self.estimate is None or callable(self.estimate) or is_amount(self.estimate)
        _require(is_price, "UsagePrice.estimate", "a number of USD or a function")


class Rate(NamedTuple):
    """At most `calls` calls start in any `seconds` seconds."""

    calls: int
    seconds: float = 60.0


@dataclass(frozen=True)
class SpendLimit:
    """The most that a group of jobs may spend together, in every process that shares the store."""

    amount: float | Callable[[Any], MaybeAwaitable[float]]
    """USD, or a function of the group that is asked before each billed call. `math.inf` is no limit."""
    _: KW_ONLY
    per: str | None = None
    """`"session"`, `"metadata.KEY"`, or `None` for all jobs together. Jobs that lack the value are the group `None`."""
    period: Period | None = None
    """A UTC `"day"` or `"month"`, or `None` for a limit that never renews."""

    def __post_init__(self) -> None:
        is_valid = callable(self.amount) or is_amount(self.amount) or self.amount == math.inf
        _require(is_valid, "SpendLimit.amount", "a number of USD, 0 or more, or a function")
        is_group = self.per in (None, "session") or metadata_key(self.per) is not None
        _require(is_group, "SpendLimit.per", '"session", "metadata.KEY" or None')
        _require(self.period in (None, "day", "month"), "SpendLimit.period", '"day", "month" or None')


@dataclass(frozen=True, kw_only=True)
class AgentLimits:
    """Where one run of an agent stops. In an `AgentLoop`, `None` is the default; in a `Policy`, no further limit."""

    max_turns: int | None = None
    """By default 40."""
    max_tool_calls: int | None = None
    """By default 100. Refused calls count too."""
    max_tokens: int | None = None
    """Read and written, over all turns. By default 1,000,000."""
    max_cost: float | None = None
    """USD for turns and tools. Once set it is a budget, so a billed model needs a price. By default 20, of the costs
    that are known."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            _require(limit is None or is_amount(limit), f"AgentLimits.{name}", "a number, 0 or more")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Limits that hold for every job of a runtime. A job can only tighten them.

    `prices`, `concurrency` and `rate_limits` are keyed by provider (`"acme"`) or by model (`"acme:draw-1"`).
    """

    budget: float | None = None
    """USD for one job, with its steps and its resumes."""
    prices: Mapping[str, Price | UsagePrice] = field(default_factory=dict)
    spend_limits: Sequence[SpendLimit] = ()
    """Limits across jobs. A call must fit all of them."""
    concurrency: Mapping[str, int] = field(default_factory=dict)
    rate_limits: Mapping[str, Rate] = field(default_factory=dict)
    call_deadline: float | None = 1800.0
    """Seconds that one model call may take."""
    retry: RetryPolicy = field(default_factory=lambda: RetryPolicy.exponential(5, 500, 30_000))
    """For calls that a provider did not accept, and for attaching again to a checkpoint. Waits are jittered."""
    outage_wait: float | None = None
    """Seconds that a step waits when all of its models are down. By default it does not wait."""
    uncertain_calls: Literal["fail", "repeat"] = "fail"
    """Whether a call that may have been billed is ordered again without asking."""
    fallback_on: Collection[Literal["refused", "invalid_input"]] = ()
    """Kinds of final error after which the next model is tried all the same."""
    secrets: Collection[str] = field(default=(), repr=False)
    allowed_domains: Collection[str] | None = None
    """Where adapters may download from, subdomains included. `None` allows any public address."""
    max_download_bytes: int = 4 * 2**30
    max_input_bytes: int = 8 * 2**20
    max_input_depth: int = 100
    max_steps: int = 200_000
    """Steps, computes and questions in one job's whole tree."""
    max_progress_events: int = 100_000
    """Progress and artifact events kept for one job's whole tree. Later ones are dropped."""
    agent_limits: AgentLimits = field(default_factory=AgentLimits)
    """These tighten each agent's own limits, and never widen them."""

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
        """The price of one call to `provider:model_id`, or `None` if it is unknown."""
        price = self._price_for(model)
        price = price.estimate if isinstance(price, UsagePrice) else price
        if not callable(price):
            return price and price * _items_ordered(input, provider_options)
        return _checked(model, await resolved(price(input)))

    async def cost_of(self, model: str, input: Any, usage: Any, reserved: float | None) -> float | None:
        """The cost of a call whose reply states none: what was `reserved`, unless the model is priced by usage."""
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
    """The input's `n`, or the same under a provider's own name for it."""
    own = getattr(input, "provider_options", None) or getattr(input, "providerOptions", None)
    options = {**(defaults or {}), **(own if isinstance(own, Mapping) else {})}
    counts = [getattr(input, "n", None), *(options.get(name) for name in ("n", "num_images", "num_outputs"))]
    return max([1, *(int(count) for count in counts if is_amount(count))])


def is_amount(value: object) -> TypeGuard[float]:
    """Whether `value` is a finite number, 0 or more."""
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < math.inf


def _require(holds: bool, name: str, wanted: str) -> None:
    if not holds:
        raise InputError(f"Policy: {name} must be {wanted}.", code="POLICY_INVALID")
