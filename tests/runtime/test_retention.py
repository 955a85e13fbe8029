import asyncio

import pytest

from orchestral_core import OrchestralError, ProviderError
from orchestral_runtime import DirectoryMediaStore
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until


@recipe()
async def painting(ctx, text):
    async def paint():
        return [(await ctx.media.put(part.encode())).asset_id for part in text.split()]

    ids = await ctx.compute("paint", paint)
    await said(ctx, text)
    if "parked" in text:
        await ctx.ask_user.confirm("Go?")
    return ids


@pytest.fixture
async def runtime(open_store, tmp_path):
    provider = Provider(script={"hangs": [asyncio.Event()], "fails": [ValueError(), asyncio.Event()]})
    options = {"store": open_store(), "media": DirectoryMediaStore(tmp_path / "media"), "ask_user": "park"}
    async with make_runtime(provider, painting, **options) as runtime:
        runtime.provider = provider
        yield runtime


async def kept(runtime):
    await asyncio.sleep(0.02)  # file times are coarser than the clock
    return sorted([(await runtime.media.read(id)).decode() async for id in runtime.media.ids(put_before=2**40)])


async def is_released(runtime, job):
    return not (await runtime.store.pulses([job.id]))[job.id].owned


async def test_pages_hold_each_root_once(runtime):
    ids = [(await runtime.submit_job(request(painting, str(n), session_id="ada"))).id for n in range(7)]
    await runtime.submit_job(request(session_id="bob"))
    pages = [await runtime.list_jobs(session_id="ada", limit=3)]
    while pages[-1].next_cursor:
        pages.append(await runtime.list_jobs(session_id="ada", limit=3, cursor=pages[-1].next_cursor))
    jobs = [job for page in pages for job in page.jobs]
    assert ([len(page.jobs) for page in pages], sorted(job.id for job in jobs)) == ([3, 3, 1], sorted(ids))
    assert [job.created_at for job in jobs] == sorted((job.created_at for job in jobs), reverse=True)
    with pytest.raises(OrchestralError, match="cursor"):
        await runtime.list_jobs(cursor="nonsense")


async def test_deleting_a_session_stops_its_jobs_and_spares_what_others_name(runtime):
    await runtime.submit_job(request(painting, "private common", session_id="ada"))
    await runtime.start_job(request(painting, "hangs", session_id="ada"))
    theirs = await runtime.submit_job(request(painting, "common", session_id="bob"))
    await until(lambda: runtime.provider.in_flight)
    assert await kept(runtime) == ["common", "hangs", "private"]
    removed = await runtime.delete_session("ada")
    assert (removed.jobs, removed.media, await kept(runtime), runtime.provider.in_flight) == (2, 2, ["common"], 0)
    assert {job.session_id for job in await runtime.store.query()} == {"bob"}
    assert await runtime.poll_job(theirs.id) == theirs


async def test_pruning_spares_live_parked_and_resumed_jobs(runtime):
    old = await runtime.submit_job(request(painting, "old common"))
    parked = await runtime.submit_job(request(painting, "parked common"))
    failed = await runtime.submit_job(request(painting, "fails"))
    await runtime.media.put(b"upload")
    await asyncio.sleep(0.002)  # what is put while a job runs may be that job's
    await runtime.start_resume(failed.id)
    await until(lambda: is_released(runtime, old))
    assert await kept(runtime) == ["common", "fails", "old", "parked", "upload"]
    assert (await runtime.prune(3600)).jobs == 0
    assert (await runtime.prune(0)).jobs == 1
    assert await kept(runtime) == ["common", "fails", "parked", "upload"]
    assert (await runtime.prune(0, unnamed_media=True)).media == 1
    await runtime.answer(parked.waiting[0].id, {"confirmed": True})
    assert (await runtime.wait_job(parked.id)).status == "done"
    with pytest.raises(OrchestralError, match="JOB_NOT_FOUND"):
        await runtime.poll_job(old.id)


async def test_pruning_an_old_failure_keeps_the_steps_that_a_newer_job_reused():
    @recipe()
    async def ask(ctx, text):
        return [await said(ctx, "a"), await said(ctx, "b"), await ctx.ask_user.confirm("Go on?")]

    provider = Provider(script={"b": [ProviderError(kind="refused")]})
    async with make_runtime(provider, ask, ask_user="park") as runtime:
        await runtime.submit_job(request(ask))
        job = await runtime.submit_job(request(ask))
        await runtime.prune(0)
        await runtime.answer(job.waiting[0].id, {"confirmed": True})
        await runtime.wait_job(job.id)
        await runtime.submit_job(request(ask))
    assert provider.bill["a"] == 1
