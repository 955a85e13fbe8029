"""`model=` on a job, a step and a meta, and prices by usage."""

import pytest

from orchestral_adapters.fake import fake_chat
from orchestral_core import (
    ModelCapability,
    Policy,
    Primary,
    ProviderError,
    Tool,
    UsagePrice,
    define_atomic_pattern,
)
from tests.runtime.agents.helpers import agent, finish
from tests.runtime.helpers import Line, Provider, Said, make_runtime, recipe, request, said, say

shout = define_atomic_pattern(
    id="test__shout", primary=Primary(tool=Tool(description="Shout.", inputs=Line)), outputs=Said
)


def two_models():
    return Provider("acme:one"), Provider("acme:two")


async def test_each_named_model_makes_its_own_result_once():
    one, two = two_models()
    runtime = make_runtime(one, two)
    for id in ("acme:two", "acme:one", "acme:two", "acme:one"):
        await runtime.run(say, {"text": "x"}, model=id)
    assert (one.calls, two.calls) == (["x"], ["x"])


async def test_what_a_model_made_unasked_serves_a_job_that_names_it():
    one, two = two_models()
    runtime = make_runtime(one, two)
    await runtime.run(say, {"text": "x"})
    assert (await runtime.quote(request(model="acme:one"))).lines[0].status == "reused"
    assert (await runtime.quote(request(model="acme:two"))).lines[0].model == "acme:two"
    await runtime.run(say, {"text": "x"}, model="acme:one")
    assert (one.calls, two.calls) == (["x"], [])


async def test_a_named_model_has_no_fallback():
    one, two = Provider("acme:one", {"x": [ProviderError("down", kind="failed")]}), Provider("acme:two")
    job = await make_runtime(one, two).submit_job(request(model="acme:one"))
    assert (job.status, two.calls) == ("error", [])


async def test_the_request_wins_over_the_pin_of_the_host():
    one, two = two_models()
    runtime = make_runtime(one, two, resolve_ctx_provider=lambda spec: {"pinnedModel": "acme:one"})
    await runtime.run(say, {"text": "x"}, model="acme:two")
    assert (one.calls, two.calls) == ([], ["x"])


async def test_a_step_for_another_model_costs_nothing_for_the_others():
    one, two = two_models()

    @recipe()
    async def compare(ctx, text):
        return [await said(ctx, "x", model=id) for id in text.split()]

    runtime = make_runtime(one, two, compare)
    for ids in ("acme:two", "acme:one acme:two"):
        assert (await runtime.submit_job(request(compare, ids))).status == "done"
    assert (one.calls, two.calls) == (["x"], ["x"])


async def test_the_model_of_a_meta_pins_the_steps_that_it_serves_at_any_depth():
    one, two = two_models()
    loud = Provider()

    @recipe("meta_inner")
    async def inner(ctx, text):
        return await said(ctx, "deep")

    @recipe()
    async def outer(ctx, text):
        await said(ctx, "own", model="acme:one")
        await ctx.step(shout, {"text": "other"})
        await ctx.submit_job(request(text="job"))
        return await ctx.step(inner, {})

    other = ModelCapability(provider="a", model_id="b", capabilities=[shout.id], call=loud.call)
    runtime = make_runtime(one, two, other, inner, outer, shout)
    assert (await runtime.submit_job(request(outer, model="acme:two"))).status == "done"
    assert (one.calls, two.calls, loud.calls) == (["own"], ["job", "deep"], ["other"])
    assert (await runtime.submit_job(request(outer))).status == "done"
    assert (one.calls, loud.calls) == (["own", "job", "deep"], ["other"])


@pytest.mark.parametrize("kind", ["atomic", "meta"])
async def test_an_unknown_model_is_refused_before_anything_is_paid(kind):
    one = Provider()

    @recipe()
    async def outer(ctx, text):
        return await said(ctx, text)

    runtime, spec = make_runtime(one, outer), request(say if kind == "atomic" else outer, model="acme:typo")
    job = await runtime.submit_job(spec)
    assert (job.error.code, one.calls) == ("MODEL_EXCLUDED", [])
    assert "acme:one" in job.error.message
    assert (await runtime.quote(spec)).lines[0].status == "unservable"


@pytest.mark.parametrize(
    ("reply", "cost"),
    [
        ({"usage": {"inputTokens": 10, "outputTokens": 100}}, 0.21),
        ({"usage": {"inputTokens": 10, "outputTokens": 100}, "cost": 0.3}, 0.3),
        ({"usage": {"inputTokens": 10}}, None),
        ({}, None),
    ],
)
async def test_a_price_can_follow_the_tokens_that_were_used(reply, cost):
    async def answer(ctx):
        return {"text": "x", **reply}

    price = UsagePrice(lambda input, usage: usage["inputTokens"] / 1000 + usage["outputTokens"] / 500, estimate=0.5)
    runtime = make_runtime(Provider(script={"x": [answer]}), policy=Policy(prices={"acme": price}, budget=1))
    assert (await runtime.quote(request())).total == 0.5
    job = await runtime.submit_job(request())
    assert (job.status, (await runtime.spend(job.id)).total) == ("done", pytest.approx(cost))


async def test_the_model_of_an_agent_takes_its_turns():
    first, second = (fake_chat([finish()], id=f"fake:{name}") for name in "ab")
    runtime = make_runtime(first, second, agent(allow=[]))
    spec = {"pattern_id": agent().id, "input": {"description": "A task", "prompt": "Go"}}
    assert (await runtime.submit_job(spec | {"model": "fake:c"})).error.code == "MODEL_EXCLUDED"
    assert (await runtime.submit_job(spec | {"model": second.id})).status == "done"
    assert (len(first.calls), len(second.calls)) == (0, 1)
