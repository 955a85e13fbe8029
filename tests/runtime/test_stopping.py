"""Stopping a runtime, taking over what it left, and the threads of sync adapters."""

import asyncio
import threading
from dataclasses import replace

import pytest
from anyio import to_thread

from orchestral_adapters.fake import HANG, fake_model
from orchestral_core import JobSpec, ModelCapability, RegistryError, parallel
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from orchestral_runtime._client import queries
from orchestral_runtime._worker import lease, worker
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, say, until


class Log(list):
    def warn(self, message, detail=None):
        if not message.startswith("[patterns]"):
            self.append(message)

    error = warn


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(lease, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr(worker, "SWEEP_MS", 20)
    monkeypatch.setattr(queries, "UNCLAIMED_SECONDS", 0.1)


@recipe()
async def two_steps(ctx, text):
    return [await said(ctx, "slow"), await said(ctx, "next")]


async def test_closing_waits_for_a_billed_call_and_an_open_runtime_finishes_the_job(open_store):
    reply, log = asyncio.Event(), Log()
    provider = Provider(script={"slow": [reply]})
    old = make_runtime(provider, two_steps, store=open_store(), drain_timeout=None, logger=log)
    job = await old.start_job(request(two_steps))
    await until(lambda: provider.calls)
    async with make_runtime(provider, two_steps, store=open_store()) as new:
        closing = asyncio.create_task(old.aclose())
        assert not (await asyncio.wait([closing], timeout=0.4))[0]
        reply.set()
        await closing
        await until(lambda: "next" in provider.calls)
        assert (await new.wait_job(job.id)).output == ["slow!1", "next!1"]
    assert "1 to acme:one" in log[0]


async def test_cancelling_any_close_cuts_the_call_off():
    provider = Provider(script={"x": [asyncio.Event()]})
    runtime = make_runtime(provider, drain_timeout=None)
    await runtime.start_job(request())
    await until(lambda: provider.calls)
    first, second = asyncio.create_task(runtime.aclose()), asyncio.create_task(runtime.aclose())
    await asyncio.sleep(0.01)
    second.cancel()
    await first
    assert len(await runtime.uncertain_calls()) == 1


@pytest.mark.parametrize("options", [{"reply": HANG}, {"reply": lambda *_: asyncio.Event().wait(), "billed": False}])
async def test_closing_does_not_wait_for_a_hanging_fake_or_an_unbilled_call(options):
    writer, log = fake_model("text-generation", **options), Log()
    async with InlineRuntime(models=[writer], patterns=atomic_patterns(), logger=log) as runtime:
        await runtime.start_job(JobSpec(pattern_id="text-generation", input={"prompt": "p"}))
        await writer.wait_for_calls()
    assert (writer.calls[0].status, log) == ("cancelled", [])


async def left_unfinished(open_store, provider, pattern):
    async with make_runtime(provider, pattern, store=open_store()) as runtime:
        job = await runtime.start_job(request(pattern))
        await until(lambda: provider.calls)
    return job


async def test_a_runtime_that_is_told_not_to_takes_nothing_over(open_store):
    provider = Provider(script={"slow": [asyncio.Event()]}, billed=False)
    job = await left_unfinished(open_store, provider, two_steps)
    async with make_runtime(provider, two_steps, store=open_store(), take_over=False) as runtime:
        await asyncio.sleep(0.2)
        assert ((await runtime.poll_job(job.id)).status, provider.calls) == ("running", ["slow"])


@pytest.mark.parametrize("patterns", [[], [replace(two_steps, version="1.9")]], ids=["missing", "older"])
async def test_a_job_that_no_process_can_run_says_so(open_store, patterns):
    provider, log = Provider(script={"slow": [asyncio.Event()]}, billed=False), Log()
    job = await left_unfinished(open_store, provider, replace(two_steps, version="1.10"))
    async with make_runtime(provider, *patterns, store=open_store(), logger=log) as runtime:
        with pytest.raises(RegistryError, match="meta_test"):
            await runtime.wait_job(job.id)
        await until(lambda: log)
    assert len(log) == 1 and job.id in log[0] and provider.calls == ["slow"]


async def test_sync_calls_leave_the_hosts_threads_free_and_do_not_leave_after_a_cancel():
    sent, finish = [], threading.Event()

    def call(input, ctx):
        sent.append(input.text)
        finish.wait(60)
        return {"text": input.text}

    @recipe()
    async def many(ctx, text):
        await parallel(said(ctx, str(n)) for n in range(100))

    blocking = ModelCapability(provider="acme", model_id="sync", capabilities=[say.id], call=call)
    async with make_runtime(blocking, many, drain_timeout=None) as runtime:
        job = await runtime.start_job(request(many))
        try:
            await until(lambda: len(sent) == 64)
            assert await to_thread.run_sync(lambda: "served") == "served"
            await runtime.cancel_job(job.id)
        finally:
            finish.set()
    assert len(sent) == len((await runtime.spend(job.id)).entries) == 64
