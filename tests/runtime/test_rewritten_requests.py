"""Jobs that run as something other than their spec: rewritten by middleware, or redirected to an alternative."""

import asyncio
from dataclasses import replace

import pytest

from orchestral_core import (
    Alternative,
    Continue,
    Middleware,
    Policy,
    ProviderError,
    SpendLimit,
    Via,
    model,
    when_always,
    when_preserves_required,
)
from orchestral_runtime import StepOverride, override_steps
from tests.runtime.helpers import QUICK_RETRY, Provider, make_runtime, recipe, request, said, say, until


@recipe()
async def five(ctx, text):
    return [await said(ctx, f"{text}{n}", step_id=f"s{n}") for n in range(5)]


def setting(**fields):
    return [Middleware(before_dispatch=lambda spec: Continue(spec.model_copy(update=fields)))]


@pytest.mark.parametrize(
    ("fields", "code", "calls"),
    [
        ({"budget": 2}, "BUDGET_EXCEEDED", 2),
        ({"budget": 9}, "BUDGET_EXCEEDED", 4),
        ({"daily_budget": 2}, "SPEND_LIMIT_EXCEEDED", 2),
        ({"metadata": {"customer": "ada"}}, "SPEND_LIMIT_EXCEEDED", 3),
        ({"allow": [five.id]}, "SUBAGENT_TOOL_OUT_OF_SCOPE", 0),
    ],
)
async def test_middleware_tightens_a_jobs_limits(open_store, fields, code, calls):
    limit = SpendLimit(lambda customer: 3 if customer == "ada" else 99, per="metadata.customer")
    provider, policy = Provider(), Policy(prices={"acme": 1}, spend_limits=[limit])
    async with make_runtime(provider, five, policy=policy, middleware=setting(**fields), store=open_store()) as runtime:
        job = await runtime.submit_job(request(five, session_id="s", budget=4))
    assert (job.error.code, len(provider.calls)) == (code, calls)


async def test_middleware_cannot_move_a_job_out_of_its_spend_limit():
    provider, policy = Provider(), Policy(prices={"acme": 1}, spend_limits=[SpendLimit(2, per="metadata.customer")])
    runtime = make_runtime(provider, five, policy=policy, middleware=setting(metadata={"customer": "bo"}))
    job = await runtime.submit_job(request(five, metadata={"customer": "ada"}))
    assert (job.metadata, len(provider.calls)) == ({"customer": "ada"}, 2)


async def test_what_middleware_sets_is_validated():
    provider = Provider()
    job = await make_runtime(provider, middleware=setting(metadata={"customer": 7})).submit_job(request())
    assert (job.error.code, provider.calls) == ("MIDDLEWARE_BEFORE_FAILED", [])


async def test_what_middleware_set_outlasts_its_process(open_store):
    provider = Provider(billed=False, script={"x0": [asyncio.Event()]})
    hooks = setting(budget=2, metadata={"customer": "ada"})
    async with make_runtime(provider, five, middleware=hooks, store=open_store()) as runtime:
        job = await runtime.start_job(request(five))
        await until(lambda: provider.calls)
    provider, policy = Provider(), Policy(prices={"acme": 1})
    async with make_runtime(provider, five, policy=policy, store=open_store()) as runtime:
        assert ((await runtime.wait_job(job.id)).error.code, len(provider.calls)) == ("BUDGET_EXCEEDED", 2)
        assert [each.id for each in (await runtime.list_jobs(metadata={"customer": "ada"})).jobs] == [job.id]


async def test_middleware_keeps_an_overrides_function():
    overridden = override_steps(five, {"s1": StepOverride(function=lambda input, ctx: {"text": "mine"})})
    output = await make_runtime(Provider(), overridden, middleware=setting()).run(overridden, {})
    assert output[:2] == ["0!1", "mine"]


class Outage:
    """The first choice is down, and the alternative's reply is lost, until `is_over` is set."""

    def __init__(self, *, has_checkpoint, hangs=False, map_output=lambda output: output):
        self.bill, self.is_over, self.has_checkpoint, self.hangs = [], False, has_checkpoint, hangs
        other = replace(say, id="test__other")
        via = Via(pattern_id=other.id, map_input=lambda input: input, map_output=map_output)
        taken = Alternative(id="other", description="d", applies_when=when_always, via=via)
        unfit = replace(taken, id="unfit", applies_when=when_preserves_required("style"))
        first = replace(say, alternatives=[unfit, taken])
        models = model("main:m", say.id)(self.main), model("spare:m", other.id)(self.spare)
        policy = Policy(retry=QUICK_RETRY, prices={"main": 1, "spare": 1})
        self.runtime = make_runtime(*models, first, other, alternatives="auto", policy=policy)

    async def main(self, input, ctx):
        if not self.is_over:
            raise ProviderError("down", kind="unusable")
        self.bill.append("main")
        return {"text": "main"}

    async def spare(self, input, ctx):
        if ctx.checkpoint is None:
            self.bill.append("spare")
            if self.has_checkpoint:
                await ctx.save_checkpoint({"id": "1"})
        if self.hangs:
            await asyncio.Event().wait()
        if not self.is_over:
            raise TimeoutError
        return {"text": "spare"}

    async def first_try(self):
        job = await self.runtime.submit_job(request())
        self.is_over = True
        return job


async def test_an_alternatives_order_is_fetched_although_the_first_choice_is_back():
    outage = Outage(has_checkpoint=True)
    await outage.first_try()
    assert (await outage.runtime.quote(request())).total == 0
    job = await outage.runtime.submit_job(request())
    assert (job.output["text"], [each.id for each in job.alternatives], outage.bill) == ("spare", ["other"], ["spare"])


async def test_an_alternatives_settled_output_is_used():
    outage = Outage(has_checkpoint=False)
    job = await outage.first_try()
    assert not (await outage.runtime.quote(request())).runnable
    (call,) = await outage.runtime.uncertain_calls()
    await outage.runtime.settle(call.id, output={"text": "found"})
    assert ((await outage.runtime.resume_job(job.id)).output["text"], outage.bill) == ("found", ["spare"])


async def test_repeating_an_alternatives_uncertain_call_starts_from_the_first_choice():
    outage = Outage(has_checkpoint=False)
    job = await outage.runtime.resume_job((await outage.first_try()).id)
    assert (job.output["text"], outage.bill) == ("main", ["spare", "main"])


async def test_an_alternatives_reply_that_cannot_be_mapped_does_not_block_the_first_choice():
    outage = Outage(has_checkpoint=True, map_output=lambda output: output["missing"])
    await outage.first_try()
    assert (await outage.runtime.submit_job(request())).status == "error"
    assert (await outage.runtime.quote(request())).total == 1
    assert ((await outage.runtime.submit_job(request())).output["text"], outage.bill) == ("main", ["spare", "main"])


async def test_a_submit_after_a_cancel_starts_from_the_first_choice():
    outage = Outage(has_checkpoint=True, hangs=True)
    job = await outage.runtime.start_job(request())
    await until(lambda: outage.bill)
    await outage.runtime.cancel_job(job.id)
    await outage.runtime.wait_job(job.id)
    outage.is_over, outage.hangs = True, False
    assert (await outage.runtime.submit_job(request())).output["text"] == "main"
