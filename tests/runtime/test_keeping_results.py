"""Paid results that cannot be recorded at once: the media store fails, or a thread outlasts its deadline."""

import asyncio
import base64
import threading

import pytest

from orchestral_core import DispatchResult, ModelCapability, Policy, StoreError
from orchestral_core.memory import InMemoryMediaStore
from tests.runtime.helpers import Provider, make_runtime, request, say, statuses, until

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(100)


class FullMediaStore(InMemoryMediaStore):
    is_full = True

    async def put(self, source):
        if self.is_full:
            raise StoreError("the disk is full.", code="STORE_FULL")
        return await super().put(source)


async def inline_picture(ctx):
    return {"text": "x", "assets": [{"url": f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"}]}


async def test_inline_media_is_held_until_the_media_store_works_again():
    provider, media = Provider(script={"x": [inline_picture]}), FullMediaStore()
    async with make_runtime(provider, media=media) as runtime:
        with pytest.raises(StoreError, match="STORE_FULL"):
            await runtime.submit_job(request())
        media.is_full = False
        job = await runtime.submit_job(request())
        assert await media.read(job.output["assets"][0]["assetId"]) == PICTURE
        assert provider.calls == ["x"]


async def test_closing_does_not_wait_for_a_media_store_that_stays_full():
    tasks = asyncio.all_tasks()
    async with make_runtime(Provider(script={"x": [inline_picture]}), media=FullMediaStore()) as runtime:
        job = await runtime.start_job(request())
        with pytest.raises(StoreError, match="STORE_FULL"):
            await runtime.wait_job(job.id)
    await until(lambda: asyncio.all_tasks() == tasks)
    assert await statuses(runtime, job) == ["uncertain"]


async def test_a_call_that_is_settled_as_billed_is_not_paid_again_by_a_recovery(open_store):
    provider = Provider(script={"x": [asyncio.Event()]})
    async with make_runtime(provider, store=open_store()) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: provider.calls)
    async with make_runtime(provider, store=open_store()) as runtime:
        (call,) = await runtime.uncertain_calls()
        await runtime.settle(call.id, billed=True)
        assert ((await runtime.wait_job(job.id)).error.code, provider.calls) == ("CALL_OUTCOME_UNKNOWN", ["x"])
        assert (await runtime.resume_job(job.id)).output["text"] == "x!2"


async def test_a_thread_past_its_deadline_still_counts_against_the_concurrency_limit():
    began, may_end = [], threading.Event()

    def call(input, ctx):
        began.append((input.text, may_end.is_set()))
        may_end.wait(60)
        return DispatchResult({"text": input.text})

    slow = ModelCapability(provider="acme", model_id="slow", capabilities=[say.id], call=call)
    policy = Policy(concurrency={"acme": 1}, call_deadline=0.05)
    async with make_runtime(slow, policy=policy, drain_timeout=60) as runtime:
        assert (await runtime.submit_job(request(text="first"))).status == "error"
        await runtime.start_job(request(text="second"))
        await asyncio.sleep(0.1)  # time for it to start, if it wrongly may
        may_end.set()
        await until(lambda: len(began) == 2)
    assert ("second", True) in began
