import math
import re

import pytest

from orchestral_core import InputError, Policy, Rate, RetryPolicy


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        *(({"budget": budget}, "budget") for budget in (-1, math.nan, math.inf, True, "5")),
        ({"prices": {"acme": -0.1}}, "prices['acme']"),
        ({"concurrency": {"acme": 0}}, "concurrency['acme']"),
        ({"rate_limits": {"acme": Rate(1, 0)}}, "rate_limits['acme']"),
        ({"call_deadline": 0}, "call_deadline"),
        ({"uncertain_calls": "retry"}, "uncertain_calls"),
        ({"fallback_on": ["uncertain"]}, "fallback_on"),
        ({"secrets": "one-string"}, "secrets"),
    ],
)
def test_a_bad_setting_is_refused_by_name(fields, named):
    with pytest.raises(InputError, match=re.escape(f"POLICY_INVALID: Policy: {named} must")):
        Policy(**fields)


async def test_a_models_price_beats_its_providers_and_an_unknown_one_is_none():
    policy = Policy(prices={"acme": 1, "acme:free": 0, "acme:metered": lambda input: input / 2})
    models = ["acme:other", "acme:free", "acme:metered", "other:model"]
    assert [await policy.price_of(model, 5) for model in models] == [1, 0, 2.5, None]


async def test_a_price_function_may_be_async_and_must_give_an_amount():
    async def price(input):
        return input

    policy = Policy(prices={"acme": price})
    assert await policy.price_of("acme:draw", 0.5) == 0.5
    with pytest.raises(InputError, match="the result of prices"):
        await policy.price_of("acme:draw", math.nan)


def test_secrets_stay_out_of_the_repr():
    assert "hunter2" not in repr(Policy(secrets=["hunter2"]))


@pytest.mark.parametrize(
    ("retry", "delays"),
    [
        (RetryPolicy(), [None] * 4),
        (RetryPolicy.fixed(3, 100), [0.1, 0.1, None, None]),
        (RetryPolicy.exponential(4, 100, 300), [0.1, 0.2, 0.3, None]),
    ],
)
def test_retry_delays(retry, delays):
    assert [retry.delay_after(attempt) for attempt in (1, 2, 3, 4)] == delays
