import asyncio

from orchestral_core import Policy
from tests.runtime.helpers import Provider, make_runtime, request, until


async def calls_ahead_of_a_single_job(store, batch=200):
    """How many calls of a batch start between a single job's submit and its call."""
    release = asyncio.Event()
    provider = Provider(script={str(n): [release] for n in range(batch)})
    async with make_runtime(provider, **store, policy=Policy(concurrency={"acme": 4})) as runtime:
        jobs = await asyncio.gather(*(runtime.start_job(request(text=str(n), session_id="big")) for n in range(batch)))
        await until(lambda: provider.in_flight == 4)
        jobs.append(await runtime.start_job(request(text="single", session_id="small")))
        await anext(runtime.events(jobs[-1].id))
        release.set()
        for job in jobs:
            assert (await runtime.wait_job(job.id)).status == "done"
    assert provider.peak == 4
    return provider.calls.index("single") - 4


async def test_a_single_job_does_not_wait_for_another_sessions_batch(open_store):
    assert await calls_ahead_of_a_single_job({"store": open_store()}) <= 5


async def test_sessions_take_turns_and_a_cancelled_job_gives_up_its_place():
    release = asyncio.Event()
    provider = Provider(script={"a0": [release]})
    async with make_runtime(provider, policy=Policy(concurrency={"acme": 1})) as runtime:
        jobs = {}
        for text in ["a0", "a1", "a2", "a3", "a4", "b0", "b1", "b2", "c0"]:
            jobs[text] = await runtime.start_job(request(text=text, session_id=text[0]))
            await anext(runtime.events(jobs[text].id))
        for text in ("a1", "b1"):
            await runtime.cancel_job(jobs[text].id)
            await runtime.wait_job(jobs[text].id)
        release.set()
        await runtime.wait_job(jobs["a4"].id)
    assert provider.calls == ["a0", "b0", "c0", "a2", "b2", "a3", "a4"]
