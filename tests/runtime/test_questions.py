import asyncio

import pytest
from pydantic import BaseModel

from orchestral_core import JobPaused, Middleware, OrchestralError, parallel
from orchestral_runtime.testing import ScriptedAnswers
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until

YES, NO = {"confirmed": True}, {"confirmed": False}


@recipe()
async def gated(ctx, text):
    draft = await said(ctx, "draft")
    ctx.progress(0.5)
    return await said(ctx, "final") if await ctx.ask_user.confirm(f"Go on with {draft}?") else "declined"


async def test_a_parked_job_is_answered_after_a_restart_and_nothing_repeats(open_store):
    provider, hooks = Provider(), []
    options = {
        "ask_user": "park",
        "middleware": [Middleware(before_dispatch=lambda spec: hooks.append(spec.pattern_id))],
    }
    async with make_runtime(provider, gated, store=open_store(), **options) as runtime:
        with pytest.raises(JobPaused) as paused:
            await runtime.run(gated, {"text": "x"})
    job = paused.value.job
    assert (job.status, job.outcome, job.waiting[0].id) == ("running", "paused", f"{job.id}:ask:1")
    async with make_runtime(provider, gated, store=open_store(), **options) as runtime:
        assert await runtime.recover() == await runtime.abandon_orphaned_jobs() == []
        assert (await runtime.submit_job(request(gated))).waiting == job.waiting
        await runtime.answer(job.waiting[0].id, YES)
        assert (await runtime.poll_job(job.id)).waiting == []
        assert (await runtime.wait_job(job.id)).output == "final!1"
        types = [event.type.removeprefix("job:") async for event in runtime.events(job.id)]
    assert (provider.calls, hooks) == (["draft", "final"], ["meta_test", "test__say", "test__say"])
    assert (
        " ".join(types)
        == "started step-started step progress question paused question-closed step-started step completed"
    )


async def test_each_branch_gets_its_own_answer_in_any_order(open_store):
    @recipe("meta_review")
    async def review(ctx, text):
        return await ctx.ask_user.choose(f"Keep {await said(ctx, text)}?", ["keep", "drop"])

    @recipe()
    async def both(ctx, text):
        return await parallel(ctx.step(review, {"text": "left"}), ctx.step(review, {"text": "right"}))

    parts = (Provider(), review, both)
    async with make_runtime(*parts, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(both))
    left, right = sorted(job.waiting, key=lambda ask: ask.payload["title"])
    async with make_runtime(*parts, store=open_store(), ask_user="park") as runtime:
        await runtime.answer(right.id, {"chosen": "drop"})
        assert (await runtime.wait_job(job.id)).waiting == [left]
        await runtime.answer(left.id, {"chosen": "keep"})
        assert (await runtime.wait_job(job.id)).output == ["keep", "drop"]


async def test_an_answer_reaches_a_job_that_another_runtime_is_still_working_on(open_store):
    @recipe()
    async def busy(ctx, text):
        async def asked():
            return await said(ctx, f"answer {await ctx.ask_user.confirm('Well?')}")

        return await parallel(asked(), said(ctx, "slow"))

    gate = asyncio.Event()
    provider = Provider(script={"slow": [gate]})
    async with (
        make_runtime(provider, busy, store=open_store(), ask_user="park") as owner,
        make_runtime(store=open_store()) as other,
    ):
        job = await owner.start_job(request(busy))
        ask = await anext(event.question async for event in other.events(job.id) if event.question)
        assert (await other.poll_job(job.id)).outcome is None
        await other.answer(ask.id, YES)
        await until(lambda: "answer True" in provider.calls)
        gate.set()
        assert (await other.wait_job(job.id)).status == "done"


class Volume(BaseModel):
    level: int


async def test_an_invalid_answer_leaves_the_question_open_and_a_second_is_refused(open_store):
    @recipe()
    async def two(ctx, text):
        colour = await ctx.ask_user.choose("Colour?", ["red", "blue"])
        return [colour, (await ctx.ask_user.custom("form", {"title": "Volume?"}, answer_schema=Volume)).level]

    async with make_runtime(two, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(two))
        for wrong, right, other in (
            ({"chosen": "pink"}, {"chosen": "red"}, {"chosen": "blue"}),
            ({"level": "11"}, {"level": 11}, {"level": 2}),
        ):
            (ask,) = (await runtime.wait_job(job.id)).waiting
            with pytest.raises(OrchestralError, match="ASK_ANSWER_INVALID"):
                await runtime.answer(ask.id, wrong)
            assert (await runtime.wait_job(job.id)).waiting == [ask]
            await runtime.answer(ask.id, right)
            await runtime.answer(ask.id, right)
            with pytest.raises(OrchestralError, match="ASK_ALREADY_ANSWERED"):
                await runtime.answer(ask.id, other)
        assert (await runtime.wait_job(job.id)).output == ["red", 11]
        with pytest.raises(OrchestralError, match="ASK_NOT_FOUND"):
            await runtime.answer("nonsense", YES)


async def test_of_two_answers_at_once_exactly_one_counts(open_store):
    async with make_runtime(Provider(), gated, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(gated))
        yes, no = await parallel.all_settled(runtime.answer(job.waiting[0].id, answer) for answer in (YES, NO))
        assert {yes.status, no.status} == {"fulfilled", "rejected"}
        assert (await runtime.wait_job(job.id)).output == ("final!1" if yes.status == "fulfilled" else "declined")


async def test_nobody_inherits_a_refusal_even_from_deep_in_the_tree(open_store):
    @recipe("meta_outer")
    async def outer(ctx, text):
        return await ctx.step(gated, {})

    provider, answers = Provider(), ScriptedAnswers(False, True)
    async with make_runtime(provider, gated, outer, store=open_store(), ask_user=answers) as runtime:
        assert [await runtime.run(outer, {}) for _ in range(2)] == ["declined", "final!1"]
    assert provider.calls == ["draft", "final"]


@pytest.mark.parametrize(("default", "ending"), [(True, (True, None)), (None, (None, "ASK_TIMED_OUT"))])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_deadline_fires_with_nobody_waiting(open_store, default, ending, restart):
    @recipe()
    async def impatient(ctx, text):
        return await ctx.ask_user.confirm("Go?", timeout=0.3, default=default)

    async with make_runtime(impatient, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(impatient))
        if restart:
            await runtime.aclose()
            await runtime.__aenter__()
            await runtime.recover()
        ended = [event.job async for event in runtime.events(job.id)][-1]
        assert (ended.output, ended.error and ended.error.code) == ending
        with pytest.raises(OrchestralError, match=r"ASK_CLOSED|ASK_ALREADY_ANSWERED"):
            await runtime.answer(f"{job.id}:ask:0", NO)


@pytest.mark.parametrize(("ids", "code"), [((None, None), "AMBIGUOUS_QUESTION"), (("a", "b"), None)])
async def test_equal_questions_from_two_tasks_need_ids(ids, code):
    @recipe()
    async def twins(ctx, text):
        return await parallel(ctx.ask_user.confirm("Keep it?", id=id) for id in ids)

    job = await make_runtime(twins, ask_user=lambda request: YES).submit_job(request(twins))
    assert (job.error and job.error.code) == code


async def test_an_answer_is_never_given_to_a_question_that_a_deploy_changed(open_store):
    @recipe()
    async def reworded(ctx, text):
        await said(ctx, "inserted")
        await said(ctx, "draft")
        return await ctx.ask_user.confirm("Delete everything?")

    provider = Provider()
    async with make_runtime(provider, gated, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(gated))
    async with make_runtime(provider, reworded, store=open_store(), ask_user="park") as runtime:
        await runtime.answer(job.waiting[0].id, YES)
        (ask,) = (await runtime.wait_job(job.id)).waiting
    assert ask.payload == {"title": "Delete everything?"}
    assert provider.calls == ["draft", "inserted"]


async def test_cancelling_a_parked_job_closes_its_question(open_store):
    async with make_runtime(Provider(), gated, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(gated))
        await runtime.cancel_job(job.id, "changed my mind")
        ended = await runtime.wait_job(job.id)
        assert (ended.status, ended.cancel_reason, ended.waiting) == ("cancelled", "changed my mind", [])
        with pytest.raises(OrchestralError, match="ASK_CLOSED"):
            await runtime.answer(job.waiting[0].id, YES)


async def test_parked_jobs_hold_no_task(open_store):
    async with make_runtime(Provider(), gated, store=open_store(), ask_user="park") as runtime:
        before = asyncio.all_tasks()
        jobs = await parallel(runtime.submit_job(request(gated, str(n))) for n in range(100))
        assert {job.outcome for job in jobs} == {"paused"}
        await until(lambda: asyncio.all_tasks() == before)
