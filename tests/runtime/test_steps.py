"""Steps within one job: identity, failures, timeouts and computes."""

import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest

from orchestral_core import (
    Alternative,
    JobSpec,
    Middleware,
    OrchestralError,
    Permission,
    ProviderError,
    Reject,
    Via,
    define_atomic_pattern,
    parallel,
    when_always,
)
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, say, statuses, until


async def test_a_step_that_is_never_awaited_costs_nothing():
    @recipe()
    async def idle(ctx, text):
        ctx.step(say, {"text": "never"}).close()
        await parallel((said(ctx, text) for text in ("fails", "unstarted")), limit=1)

    provider = Provider(script={"fails": [ValueError()]})
    await make_runtime(provider, idle).submit_job(request(idle))
    assert provider.calls == ["fails"]


@pytest.mark.parametrize("join", ["parallel", "task group"])
async def test_a_failing_branch_starts_nothing_new_and_loses_nothing(open_store, join):
    async def chain(ctx):
        await said(ctx, "in flight")
        return await said(ctx, "never")

    failed = asyncio.Event()

    @recipe()
    async def both(ctx, text):
        try:
            if join == "parallel":
                return await parallel(said(ctx, "fails"), chain(ctx))
            async with asyncio.TaskGroup() as group:
                group.create_task(said(ctx, "fails"))
                group.create_task(chain(ctx))
        finally:
            failed.set()

    async def fail_later(ctx):
        await until(lambda: "in flight" in provider.calls)
        raise ProviderError(kind="refused")

    provider = Provider(script={"fails": [fail_later], "in flight": [failed]})
    async with make_runtime(provider, both, store=open_store()) as runtime:
        job = await runtime.submit_job(request(both))
        assert (job.error.code, job.error.produced_assets) == ("PROVIDER_REFUSED", ["in flight!1"])
        assert provider.bill == {"fails": 1, "in flight": 1}
        assert (await runtime.submit_job(request(both))).status == "done"
    assert provider.bill == {"fails": 2, "in flight": 1, "never": 1}


async def test_a_resubmit_pays_only_for_what_is_missing_whatever_the_timing(open_store):
    @recipe("meta_inner")
    async def inner(ctx, text):
        return [await said(ctx, "a"), await said(ctx, "b")]

    @recipe()
    async def outer(ctx, text):
        async def chain(name):
            return await said(ctx, await said(ctx, name))

        await ctx.step(inner, {})
        finished = [
            await done for done in asyncio.as_completed([asyncio.create_task(chain(n)) for n in ("slow", "fast")])
        ]
        await said(ctx, "+".join(finished))
        return await said(ctx, "last")

    async def slowly(ctx):
        await until(lambda: "fast!1" in provider.calls)

    provider = Provider(script={"slow": [slowly], "last": [RuntimeError()]})
    async with make_runtime(provider, inner, outer, store=open_store()) as runtime:
        await runtime.submit_job(request(outer))
        provider.calls = [call for call in provider.calls if call == "last"]
        job = await runtime.submit_job(request(outer))
        assert provider.calls == ["last", "last"]
        assert await statuses(runtime, job) == ["billed"] * 7 + ["failed", "billed"]


async def test_a_retried_meta_keeps_its_inner_steps():
    @recipe("meta_inner")
    async def inner(ctx, text):
        return [await said(ctx, "a", step_id="a"), await said(ctx, "flaky")]

    @recipe()
    async def outer(ctx, text):
        return await ctx.step(inner, {}, retry={"kind": "fixed", "maxAttempts": 2})

    provider = Provider(script={"flaky": [RuntimeError()]})
    assert await make_runtime(provider, inner, outer).run(outer, {}) == ["a!1", "flaky!2"]


class Quota(Exception):
    def __init__(self, left, *, plan):
        super().__init__(f"{left} left")
        self.plan = plan


async def test_a_replay_takes_the_same_except_branch(open_store):
    caught = []

    @recipe()
    async def careful(ctx, text):
        try:
            await said(ctx, "x")
        except Quota as error:
            caught.append((str(error), error.plan, error.code, error.details["failedModel"]))
        try:
            await ctx.compute("read", lambda: open("/no/such/file").read())  # noqa: SIM115
        except FileNotFoundError as error:
            caught.append(error.filename)
        return await ctx.ask_user.confirm("Go?")

    provider = Provider(script={"x": [Quota(0, plan="free")]})
    async with make_runtime(provider, careful, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(careful))
        await runtime.answer(job.waiting[0].id, {"confirmed": True})
        assert (await runtime.wait_job(job.id)).output is True
    assert caught == [("0 left", "free", "DISPATCH_EXECUTE_FAILED", "acme:one"), "/no/such/file"] * 2
    assert provider.calls == ["x"]


async def test_a_childs_error_passes_up_whole():
    @recipe()
    async def parent(ctx, text):
        return await said(ctx, text)

    gate = Middleware(
        before_dispatch=lambda spec: Reject("OVER_QUOTA", "no more") if spec.pattern_id == say.id else None
    )
    error = (await make_runtime(Provider(), parent, middleware=[gate]).submit_job(request(parent))).error
    assert (error.code, error.message) == ("OVER_QUOTA", "no more")


async def test_a_meta_cannot_recurse_through_submit_job():
    @recipe()
    async def again(ctx, text):
        await ctx.submit_job(JobSpec(pattern_id="meta_test", input={"text": f"{text}+"}))

    assert (await make_runtime(again).submit_job(request(again))).error.code == "CIRCULAR_META_STEP"


async def test_a_compute_runs_once_for_each_id_and_passes_through_json():
    runs = []

    @recipe()
    async def many(ctx, text):
        def work():
            runs.append(1)
            return (1, {2: "two"})

        together = await parallel(ctx.compute("same", work) for _ in range(3))
        for n in range(600):
            await ctx.compute(f"other {n}", ready)
        assert together == [await ctx.compute("same", work)] * 3 == [[1, {"2": "two"}]] * 3
        await ctx.compute("bytes", lambda: b"media")

    async def ready():
        return None

    assert (await make_runtime(many).submit_job(request(many))).error.code == "COMPUTE_NOT_SERIALISABLE"
    assert runs == [1]


async def test_a_timeout_is_recorded_and_the_late_result_is_not_lost(open_store):
    @recipe()
    async def hasty(ctx, text):
        try:
            return await said(ctx, "slow", timeout=0.3)
        except OrchestralError as error:
            await ctx.ask_user.confirm(error.code)
            return "gave up"

    @recipe("meta_patient")
    async def patient(ctx, text):
        return await said(ctx, "slow")

    gate = asyncio.Event()
    provider = Provider(script={"slow": [gate]})
    async with make_runtime(provider, hasty, patient, store=open_store(), ask_user="park") as runtime:
        job = await runtime.start_job(request(hasty))
        ask = await anext(event.question async for event in runtime.events(job.id) if event.question)
        gate.set()
        assert (await runtime.wait_job(job.id)).outcome == "paused"
        await runtime.answer(ask.id, {"confirmed": True})
        assert (ask.payload["title"], (await runtime.wait_job(job.id)).output) == ("STEP_TIMED_OUT", "gave up")
        assert await runtime.run(patient, {}) == "slow!1"


async def test_a_job_does_not_wait_for_a_step_that_timed_out():
    @recipe()
    async def hasty(ctx, text):
        return await said(ctx, "slow", timeout=0.05)

    gate = asyncio.Event()
    provider = Provider(script={"slow": [gate]})
    async with make_runtime(provider, hasty) as runtime:
        job = await runtime.submit_job(request(hasty))
        assert job.error.code == "STEP_TIMED_OUT"
        gate.set()
        assert (await runtime.resume_job(job.id)).output == "slow!1"


async def test_a_rejected_reply_is_never_reused(open_store):
    @recipe()
    async def picky(ctx, text):
        retry = {"kind": "fixed", "maxAttempts": 2}
        return await said(ctx, "x", check=lambda output: output.text >= "x!3", retry=retry)

    provider = Provider()
    async with make_runtime(provider, picky, store=open_store()) as runtime:
        error = (await runtime.submit_job(request(picky))).error
        assert (error.code, error.details["rawOutput"]["text"]) == ("OUTPUT_REJECTED", "x!2")
        assert await runtime.run(picky, {"text": "x"}) == await runtime.run(picky, {"text": "other"}) == "x!3"


def redirecting(id, target, **fields):
    via = Via(
        pattern_id=target, map_input=lambda input: input, map_output=fields.pop("map_output", lambda output: output)
    )
    alternative = Alternative(id=f"to-{target}", description="", applies_when=when_always, via=via, losses=["style"])
    return replace(say, id=id, alternatives=[alternative], **fields)


async def test_parallel_redirects_into_a_meta_stay_distinct():
    @recipe("meta_stand-in")
    async def stand_in(ctx, text):
        return {"text": await said(ctx, text)}

    @recipe()
    async def takes(ctx, text):
        return await parallel(ctx.step("test__edit", {"text": "same"}) for _ in range(3))

    runtime = make_runtime(Provider(), redirecting("test__edit", stand_in.id), stand_in, takes, alternatives="auto")
    assert sorted(take["text"] for take in await runtime.run(takes, {})) == ["same!1", "same!2", "same!3"]


async def test_each_redirect_counts_one_and_is_on_the_row():
    ids = ["test__a", "test__b", "test__c", "test__d", say.id]
    chain = [redirecting(id, target) for id, target in pairwise(ids)]
    job = await make_runtime(Provider(), *chain, alternatives="auto").submit_job(request(chain[0]))
    assert [(taken.target_pattern_id, taken.losses) for taken in job.alternatives] == [
        (id, ["style"]) for id in ids[1:]
    ]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"map_output": lambda output: {"text": 7}}, "OUTPUT_SCHEMA_MISMATCH"),
        ({"check_permissions": lambda input, ctx: Permission(False)}, "PERMISSION_DENIED"),
    ],
)
async def test_a_redirect_skips_no_check(fields, code):
    pattern = redirecting("test__a", say.id, **fields)
    assert (
        await make_runtime(Provider(), pattern, alternatives="auto").submit_job(request(pattern))
    ).error.code == code


async def test_handles_resolve_in_the_sessions_own_assets_or_fail_before_payment():
    seen = []

    async def note(ctx):
        seen.extend(ref.asset_id for ref in ctx.assets)

    edit = define_atomic_pattern(
        id=say.id, primary=say.primary, outputs=say.outputs, asset_needs=[{"slot": "source", "modality": "image"}]
    )

    @recipe()
    async def editing(ctx, text):
        return await ctx.step(edit, {"text": "x", "references": {"source": "image_1"}})

    async with make_runtime(Provider(script={"x": [note]}), edit, editing) as runtime:
        await runtime.assets.record("ada", {"assetId": "photo", "modality": "image", "origin": "upload"})
        jobs = [await runtime.submit_job(request(editing, session_id=session)) for session in ("ada", "bob", None)]
    assert [job.error and job.error.code for job in jobs] == [None, "HANDLE_NOT_FOUND", "HANDLE_NOT_FOUND"]
    assert seen == ["photo"]
