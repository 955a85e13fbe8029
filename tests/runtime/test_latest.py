import asyncio
import itertools
import time

from orchestral_core import ProviderError
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said


@recipe()
async def once(ctx, text):
    return await said(ctx, text, step_id="only")


async def test_the_first_id_leads_through_resumes_resubmits_and_redos(open_store):
    refusal, release = ProviderError(kind="refused"), asyncio.Event()
    async with make_runtime(Provider(script={"x": [refusal, refusal, release]}), once, store=open_store()) as runtime:
        first = await runtime.submit_job(request(once))
        second = await runtime.resume_job(first.id)
        assert (await runtime.wait_job(first.id, latest=True)).id == second.id
        third = await runtime.start_job(request(once))
        assert (await runtime.poll_job(first.id, latest=True)).id == third.id
        asyncio.get_running_loop().call_later(0.02, release.set)
        events = [event async for event in runtime.events(first.id, 2, latest=True)]
        assert ({event.job.id for event in events}, events[0].seq, events[-1].type) == ({third.id}, 1, "job:completed")
        redone = await runtime.resume_job(third.id, redo=["only"])
        assert (await runtime.wait_job(second.id, latest=True)).output == redone.output == "x!4"
        assert (await runtime.poll_job(first.id)).status == (await runtime.wait_job(first.id)).status == "error"

        fresh = await runtime.submit_job(request(once, fresh=True))
        assert fresh.id != (await runtime.poll_job(first.id, latest=True)).id == redone.id


async def test_a_list_of_latest_jobs_has_full_pages(open_store):
    script = {text: [ProviderError(kind="refused")] * 3 for text in "abc"}
    async with make_runtime(Provider(script=script), store=open_store()) as runtime:
        last = {text: await runtime.submit_job(request(text=text)) for text in "aaaabbbcccc"}
        page = await runtime.list_jobs(latest=True, limit=2)
        rest = await runtime.list_jobs(latest=True, limit=2, cursor=page.next_cursor)
        assert (len(page.jobs), rest.next_cursor) == (2, None)
        assert {job.id for job in page.jobs + rest.jobs} == {job.id for job in last.values()}
        assert [job.id for job in (await runtime.list_jobs(latest=True, status=["error"])).jobs] == [last["b"].id]


async def test_jobs_of_one_millisecond_are_linked_in_order(open_store, monkeypatch):
    nanoseconds = itertools.count(time.time_ns() // 10**6 * 10**6, 300)
    monkeypatch.setattr(time, "time_ns", lambda: next(nanoseconds))
    provider = Provider(script={"x": [ProviderError(kind="refused")] * 8})
    async with make_runtime(provider, once, store=open_store()) as runtime:
        first = last = await runtime.submit_job(request(once))
        for _ in range(8):
            last = await runtime.resume_job(last.id)
            assert (await runtime.poll_job(first.id, latest=True)).id == last.id
    assert last.created_at == first.created_at
