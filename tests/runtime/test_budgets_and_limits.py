import asyncio

import pytest

from orchestral_core import JobSpec, Policy, ProviderError, Rate, parallel
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, say, statuses, until


@recipe()
async def fan_out(ctx, text):
    return await parallel(said(ctx, f"{text}{n}") for n in range(50))


async def test_a_fan_out_cannot_overshoot_and_a_resume_pays_only_for_the_rest(open_store):
    provider, policy = Provider(), Policy(budget=5, prices={"acme:one": 0.04})
    async with make_runtime(provider, fan_out, store=open_store(), policy=policy) as runtime:
        job = await runtime.submit_job(request(fan_out, budget=0.32))
        assert (job.error.code, len(provider.calls), len(job.error.produced_assets)) == ("BUDGET_EXCEEDED", 8, 8)
    async with make_runtime(provider, fan_out, store=open_store(), policy=policy) as runtime:
        job = await runtime.resume_job(job.id)
        assert (job.error.code, len(provider.calls)) == ("BUDGET_EXCEEDED", 8)
        job = await runtime.resume_job(job.id, budget=2)
        assert (job.status, provider.bill.total(), len(provider.bill)) == ("done", 50, 50)
        assert (await runtime.spend(job.id)).total == pytest.approx(2)
        assert await statuses(runtime, job) == ["billed"] * 50


async def test_a_job_cannot_loosen_the_policy():
    provider = Provider()
    async with make_runtime(provider, fan_out, policy=Policy(budget=3, prices={"acme": 1})) as runtime:
        await runtime.submit_job(request(fan_out, budget=100))
    assert len(provider.calls) == 3


async def test_a_budget_needs_prices_but_not_for_free_models():
    paid, free = Provider(), Provider(billed=False)
    refused = await make_runtime(paid).submit_job(request(budget=1))
    assert (refused.error.code, refused.error.details["reason"], paid.calls) == ("BUDGET_EXCEEDED", "no-price", [])
    assert (await make_runtime(free).submit_job(request(budget=0))).status == "done"


async def test_the_reported_cost_replaces_the_price_and_an_uncertain_call_keeps_its_reserve():
    async def dear(ctx):
        return {"text": "dear", "cost": 2.5}

    @recipe()
    async def chain(ctx, text):
        await parallel.all_settled([said(ctx, "lost")])
        return [await said(ctx, "dear"), await said(ctx, "more")]

    provider = Provider(script={"lost": [TimeoutError()], "dear": [dear]})
    policy = Policy(budget=4, prices={"acme": lambda input: len(input.text) / 4})
    async with make_runtime(provider, chain, policy=policy) as runtime:
        job = await runtime.submit_job(request(chain))
        spend = await runtime.spend(job.id)
    assert (job.error.code, job.error.details["used"]) == ("BUDGET_EXCEEDED", 3.5)
    assert (spend.total, spend.known) == (None, 2.5)


async def test_a_budget_covers_submitted_jobs_which_may_tighten_it():
    @recipe("meta_outer")
    async def outer(ctx, text):
        await ctx.submit_job(JobSpec(pattern_id=fan_out.id, input={"text": text}, budget=int(text)))

    provider = Provider()
    async with make_runtime(provider, fan_out, outer, policy=Policy(budget=5, prices={"acme": 1})) as runtime:
        for own_budget, calls in (("2", 2), ("9", 5)):
            provider.calls.clear()
            assert (await runtime.submit_job(request(outer, own_budget))).error.code == "BUDGET_EXCEEDED"
            assert len(provider.calls) == calls


async def test_one_jobs_budget_never_fails_another():
    @recipe()
    async def shared(ctx, text):
        return await said(ctx, "shared")

    gate = asyncio.Event()
    provider = Provider(script={"blocker": [gate]})
    async with make_runtime(provider, shared, policy=Policy(prices={"acme": 1}, concurrency={"acme": 1})) as runtime:
        await runtime.start_job(request(text="blocker"))
        poor = await runtime.start_job(request(shared, "poor", budget=0.5))
        rich = await runtime.start_job(request(shared, "rich", budget=5))
        await until(lambda: runtime.store.joins([rich.id]))
        gate.set()
        assert (await runtime.wait_job(poor.id)).error.code == "BUDGET_EXCEEDED"
        assert (await runtime.wait_job(rich.id)).output == "shared!1"


async def test_a_concurrency_limit_holds_across_jobs(open_store):
    @recipe()
    async def six_lines(ctx, text):
        return await parallel(said(ctx, f"{text}{n}") for n in range(6))

    async def two_at_once(ctx):
        if provider.in_flight > 2:
            raise ProviderError(kind="transient", http_status=429)
        await asyncio.sleep(0.02)

    provider = Provider(script={f"{job}{n}": [two_at_once] for job in "ab" for n in range(6)})
    async with make_runtime(provider, six_lines, store=open_store(), policy=Policy(concurrency={"acme": 2})) as runtime:
        jobs = await asyncio.gather(*(runtime.submit_job(request(six_lines, text)) for text in "ab"))
    assert ([len(job.output) for job in jobs], len(provider.calls)) == ([6, 6], 12)
    assert provider.peak <= 2


async def test_a_rate_limit_spaces_the_starts():
    provider, loop = Provider(), asyncio.get_running_loop()
    async with make_runtime(provider, policy=Policy(rate_limits={"acme:one": Rate(2, 0.1)})) as runtime:
        began = loop.time()
        await asyncio.gather(*(runtime.submit_job(request(say, str(n))) for n in range(7)))
    assert len(provider.calls) == 7
    assert loop.time() - began >= 0.3


async def test_a_job_that_is_cancelled_while_it_waits_for_a_place_pays_nothing():
    gate = asyncio.Event()
    provider = Provider(script={"first": [gate]})
    async with make_runtime(provider, policy=Policy(concurrency={"acme": 1})) as runtime:
        await runtime.start_job(request(text="first"))
        second = await runtime.start_job(request(text="second"))
        await until(lambda: provider.calls)
        await runtime.cancel_job(second.id)
        gate.set()
        await runtime.submit_job(request(text="third"))
        assert (provider.calls, await statuses(runtime, second)) == (["first", "third"], [])


async def test_a_submit_is_not_failed_by_the_smaller_budget_of_the_job_that_it_joins():
    @recipe()
    async def two(ctx, text):
        return [await said(ctx, "a"), await said(ctx, "b")]

    gate = asyncio.Event()
    async with make_runtime(Provider(script={"a": [gate]}), two, policy=Policy(prices={"acme": 1})) as runtime:
        await runtime.start_job(request(two, budget=1))
        asyncio.get_running_loop().call_later(0.1, gate.set)
        assert (await runtime.submit_job(request(two, budget=10))).status == "done"
