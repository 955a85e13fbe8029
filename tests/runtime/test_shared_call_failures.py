"""Two jobs share a call, and something happens to the one that started it."""

import asyncio

import pytest

from orchestral_core import Policy, ProviderError, RetryPolicy
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until

SHARED = {"step_id": "shared", "identity": "id"}


async def is_joined(runtime, job):
    return await runtime.store.joins([job.id])


async def has_checkpoint(runtime, job):
    return any(entry.checkpoint for entry in (await runtime.spend(job.id)).entries)


async def queue_for_ever(ctx):
    await ctx.save_checkpoint({"id": "remote"})
    await asyncio.Event().wait()


async def fetch(ctx):
    return {"text": f"fetched {ctx.checkpoint['id']}"}


@pytest.mark.parametrize("jobs_between", range(4))
async def test_recovery_finishes_both_jobs_when_the_older_one_had_joined(open_store, jobs_between):
    may_join = asyncio.Event()

    @recipe()
    async def share(ctx, text):
        if text == "joiner":
            await ctx.compute("wait", may_join.wait)
        return await said(ctx, "x", **SHARED) if text in ("joiner", "starter") else await ctx.compute("idle", idle)

    async def idle():
        await recovered.wait()

    provider, recovered = Provider(script={"x": [queue_for_ever, fetch]}), asyncio.Event()
    async with make_runtime(provider, share, store=open_store()) as runtime:
        jobs = []
        for text in ("joiner", *map(str, range(jobs_between)), "starter"):
            jobs.append(await runtime.start_job(request(share, text)))
            await asyncio.sleep(0.002)  # ids sort by the millisecond
        await until(lambda: has_checkpoint(runtime, jobs[-1]))
        may_join.set()
        await until(lambda: is_joined(runtime, jobs[0]))
    recovered.set()
    async with make_runtime(provider, share, store=open_store()) as runtime, asyncio.timeout(60):
        assert [job.id for job in await runtime.recover()] == [job.id for job in jobs]
        assert [(await runtime.wait_job(job.id)).output for job in (jobs[0], jobs[-1])] == ["fetched remote"] * 2


async def test_a_dead_starter_that_is_recovered_as_its_call_is_taken_up_blocks_nobody(open_store):
    @recipe()
    async def share(ctx, text):
        return await said(ctx, "x", **SHARED)

    class RecoverJustThen:
        async def before_dispatch(self, spec):
            if spec.pattern_id != share.id:
                await runtime.recover()

    provider = Provider(script={"x": [queue_for_ever, fetch]})
    async with make_runtime(provider, share, store=open_store()) as runtime:
        starter = await runtime.start_job(request(share, "starter"))
        await until(lambda: has_checkpoint(runtime, starter))
    runtime = make_runtime(provider, share, store=open_store(), middleware=[RecoverJustThen()])
    async with runtime, asyncio.timeout(60):
        assert (await runtime.submit_job(request(share, "joiner"))).output == "fetched remote"
        assert (await runtime.wait_job(starter.id)).output == "fetched remote"


async def test_a_starter_that_fails_elsewhere_does_not_cut_short_the_others_retries(open_store):
    may_fail = asyncio.Event()

    @recipe()
    async def share(ctx, text):
        async def fail():
            await ctx.compute("wait", may_fail.wait)
            raise ValueError("another branch")

        return (await asyncio.gather(said(ctx, "x", **SHARED), *([fail()] if text == "starter" else [])))[0]

    provider = Provider(script={"x": [ProviderError(kind="transient", retry_after=100)]})
    async with make_runtime(provider, share, store=open_store(), policy=Policy(retry=RetryPolicy.fixed(2))) as runtime:
        await runtime.start_job(request(share, "starter"))
        await until(lambda: provider.calls)
        joiner = await runtime.start_job(request(share, "joiner"))
        await until(lambda: is_joined(runtime, joiner))
        may_fail.set()
        done = await runtime.wait_job(joiner.id)
        assert (done.error, done.output) == (None, "x!2")
