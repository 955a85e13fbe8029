"""A resume repeats an uncertain call only if the job reported it."""

import asyncio

import pytest

from orchestral_core import CallOutcomeUnknown, Policy, ProviderError, Resend, RetryPolicy, parallel
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until


async def drafts_of(ctx):
    drafts = await parallel.all_settled(said(ctx, name, step_id=name) for name in "ab")
    return [draft.value for draft in drafts if draft.status == "fulfilled"]


@recipe()
async def best_of(ctx, text):
    return [*await drafts_of(ctx), await said(ctx, "judge", step_id="judge")]


@recipe("meta_draft")
async def draft(ctx, text):
    try:
        return await said(ctx, text)
    except CallOutcomeUnknown as error:
        raise RuntimeError("no draft") from error


@recipe("meta_nested")
async def best_of_nested(ctx, text):
    drafts = await parallel.all_settled(ctx.step(draft, {"text": name}) for name in "ab")
    return [*(each.value for each in drafts if each.status == "fulfilled"), await said(ctx, "judge")]


@pytest.mark.parametrize("pattern", [best_of, best_of_nested])
async def test_resuming_after_another_steps_failure_does_not_repeat_it(open_store, pattern):
    provider = Provider(script={"a": [TimeoutError()], "judge": [RuntimeError(), RuntimeError()]})
    async with make_runtime(provider, pattern, draft, store=open_store()) as runtime:
        job = await runtime.submit_job(request(pattern))
        assert job.error.code != "CALL_OUTCOME_UNKNOWN"
        job = await runtime.resume_job(job.id)
    async with make_runtime(provider, pattern, draft, store=open_store()) as runtime:
        assert (await runtime.resume_job(job.id)).output == ["b!1", "judge!3"]
        assert len(await runtime.uncertain_calls()) == 1
    assert provider.bill == {"a": 1, "b": 1, "judge": 3}


async def test_raising_the_budget_does_not_repeat_it():
    provider = Provider(script={"a": [TimeoutError()]})
    async with make_runtime(provider, best_of, policy=Policy(prices={"acme": 1})) as runtime:
        job = await runtime.submit_job(request(best_of, budget=2))
        assert job.error.code == "BUDGET_EXCEEDED"
        assert (await runtime.resume_job(job.id, budget=10)).output == ["b!1", "judge!1"]
    assert provider.bill["a"] == 1


async def test_a_redo_repeats_it_only_by_name():
    provider = Provider(script={"a": [TimeoutError()]})
    async with make_runtime(provider, best_of) as runtime:
        job = await runtime.submit_job(request(best_of))
        job = await runtime.resume_job(job.id, redo=["b"])
        assert job.output == ["b!2", "judge!1"]
        assert (await runtime.resume_job(job.id, redo=["a"])).output == ["a!2", "b!2", "judge!1"]


async def test_a_resume_uses_what_was_found_for_it():
    provider = Provider(script={"a": [TimeoutError()], "judge": [RuntimeError()]})
    async with make_runtime(provider, best_of) as runtime:
        job = await runtime.submit_job(request(best_of))
        (call,) = await runtime.uncertain_calls()
        await runtime.settle(call.id, output={"text": "found"})
        assert (await runtime.resume_job(job.id)).output == ["found", "b!1", "judge!2"]
    assert provider.bill["a"] == 1


async def test_it_is_repeated_once_a_resume_has_stopped_on_it():
    @recipe()
    async def awaited_late(ctx, text):
        early = asyncio.ensure_future(said(ctx, "a"))
        await asyncio.wait([early])
        try:
            return [await said(ctx, "b"), await early]
        finally:
            early.exception()

    provider = Provider(script={"a": [TimeoutError()], "b": [RuntimeError()]})
    async with make_runtime(provider, awaited_late) as runtime:
        job = await runtime.submit_job(request(awaited_late))
        job = await runtime.resume_job(job.id)
        assert (job.error.code, provider.bill["a"]) == ("CALL_OUTCOME_UNKNOWN", 1)
        assert (await runtime.resume_job(job.id)).output == ["b!2", "a!2"]


@recipe()
async def needs_both(ctx, text):
    first, second = await drafts_of(ctx)
    return [first, second]


async def test_a_resume_that_fails_for_want_of_it_reports_it():
    provider = Provider(script={"a": [TimeoutError()]})
    async with make_runtime(provider, needs_both) as runtime:
        first = await runtime.submit_job(request(needs_both))
        job = await runtime.resume_job(first.id)
        assert (job.error.code, provider.bill["a"]) == ("CALL_OUTCOME_UNKNOWN", 1)
        assert job.error.message.endswith(first.error.message)
        assert (await runtime.resume_job(job.id)).output == ["a!2", "b!1"]


async def test_it_is_reported_if_a_later_model_rejects_its_input():
    rejections = [ProviderError("too few drafts", kind="invalid_input")] * 2
    runtime = make_runtime(Provider(script={"a": [TimeoutError()], "judge": rejections}), best_of)
    job = await runtime.resume_job((await runtime.submit_job(request(best_of))).id)
    assert job.error.code == "CALL_OUTCOME_UNKNOWN"
    assert (await runtime.resume_job(job.id)).output == ["a!2", "b!1", "judge!3"]


async def test_it_is_reported_too_if_it_is_resent_in_vain():
    tokens = []

    async def replays_its_error(ctx):
        tokens.append(ctx.call_token)
        if ctx.call_token == tokens[0]:
            raise TimeoutError

    runtime = make_runtime(Provider(script={"a": [replays_its_error] * 99}, recovery=Resend(60)), needs_both)
    job = await runtime.resume_job((await runtime.submit_job(request(needs_both))).id)
    assert (job.error.code, len(set(tokens))) == ("CALL_OUTCOME_UNKNOWN", 1)
    assert ((await runtime.resume_job(job.id)).status, len(set(tokens))) == ("done", 2)


async def test_a_repeated_resume_does_not_answer_an_error_that_its_caller_never_saw():
    provider = Provider(script={"x": [TimeoutError(), TimeoutError()]})
    runtime = make_runtime(provider, draft)
    first = await runtime.submit_job(request(draft))
    once, twice = [await runtime.resume_job(first.id) for _ in range(2)]
    assert (twice.id, provider.bill["x"]) == (once.id, 2)
    assert (await runtime.resume_job(twice.id)).output == "x!3"


async def test_an_error_that_was_raised_in_its_place_counts_as_its_report(open_store):
    @recipe()
    async def all_drafts(ctx, text):
        return [await ctx.step(draft, {"text": name}) for name in "ab"]

    provider = Provider(script={"a": [TimeoutError()]})
    async with make_runtime(provider, all_drafts, draft, store=open_store()) as runtime:
        job = await runtime.submit_job(request(all_drafts))
        assert job.error.message == "no draft"
        assert (await runtime.resume_job(job.id)).output == ["a!2", "b!1"]


async def test_asking_for_it_holds_through_a_budget_stop():
    provider = Provider(script={"x": [TimeoutError()]})
    async with make_runtime(provider, policy=Policy(prices={"acme": 1})) as runtime:
        job = await runtime.resume_job((await runtime.submit_job(request(budget=1))).id)
        assert job.error.code == "BUDGET_EXCEEDED"
        assert (await runtime.resume_job(job.id, budget=2)).output["text"] == "x!2"


async def test_a_step_that_timed_out_has_not_reported_it():
    @recipe()
    async def hasty(ctx, text):
        return await said(ctx, "a", timeout=0.01)

    async def lost(ctx):
        await gave_up.wait()
        raise TimeoutError

    gave_up, provider = asyncio.Event(), Provider(script={"a": [lost]})
    async with make_runtime(provider, hasty) as runtime:
        job = await runtime.submit_job(request(hasty))
        gave_up.set()
        await until(runtime.uncertain_calls)
        assert job.error.code == "STEP_TIMED_OUT"
        assert (await runtime.resume_job(job.id)).error.code == "CALL_OUTCOME_UNKNOWN"
    assert provider.bill["a"] == 1


async def test_a_check_that_rejects_its_meta_does_not_make_it_new_work():
    @recipe()
    async def checked(ctx, text):
        return await ctx.step(inner, {}, check=lambda drafts: drafts != ["b!1"], retry=RetryPolicy.fixed(2))

    inner = recipe("meta_inner")(lambda ctx, text: drafts_of(ctx))
    provider = Provider(script={"a": [TimeoutError()]})
    assert await make_runtime(provider, checked, inner).run(checked, {}) == ["b!2"]
    assert provider.bill["a"] == 1


async def test_a_check_may_reject_what_was_found_for_it():
    @recipe()
    async def checked(ctx, text):
        return await said(ctx, "a", check=lambda line: line.text != "found", retry=RetryPolicy.fixed(2))

    runtime = make_runtime(Provider(script={"a": [TimeoutError()]}), checked)
    job = await runtime.submit_job(request(checked))
    (call,) = await runtime.uncertain_calls()
    await runtime.settle(call.id, output={"text": "found"})
    assert (await runtime.resume_job(job.id)).output == "a!2"


async def test_the_policy_may_still_repeat_it():
    provider = Provider(script={"a": [TimeoutError()], "judge": [RuntimeError()]})
    async with make_runtime(provider, best_of) as runtime:
        job = await runtime.submit_job(request(best_of))
        store = runtime.store
    async with make_runtime(provider, best_of, store=store, policy=Policy(uncertain_calls="repeat")) as runtime:
        assert (await runtime.resume_job(job.id)).output == ["a!2", "b!1", "judge!2"]
