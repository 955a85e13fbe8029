import asyncio

from orchestral_core import Policy
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said


async def chatty(ctx):
    for n in range(500):
        ctx.progress(n / 500)


async def test_events_are_ordered_stored_and_resumable(open_store):
    heard = []

    async def slow_subscriber(event):
        await asyncio.sleep(0)
        heard.append(event)

    def subscribe(job_id, spec):
        runtime.subscribe(job_id, slow_subscriber)

    async with make_runtime(
        Provider(script={"x": [chatty]}), store=open_store(), on_job_created=subscribe, drain_timeout=60
    ) as runtime:
        job = await runtime.start_job(request())
        live = [event async for event in runtime.events(job.id)]
    async with make_runtime(store=open_store()) as runtime:
        assert [event async for event in runtime.events(job.id)] == live == heard
        assert [event.seq async for event in runtime.events(job.id, after=500)] == [501, 502]
        assert [event async for event in runtime.events(job.id, after=502)] == []
    assert [event.fraction for event in live[1:-1]] == [n / 500 for n in range(500)]
    assert [(event.job.status, event.job.output is None) for event in live[-2:]] == [("running", True), ("done", False)]


async def test_the_root_hears_of_each_step_with_its_model_and_cost():
    async def streams(ctx):
        ctx.progress(0.5, "half")
        ctx.delta("he")

    @recipe()
    async def one(ctx, text):
        return await said(ctx, "x", step_id="only")

    providers = Provider("acme:one", {"x": [RuntimeError()]}), Provider("acme:two", {"x": [streams]})
    async with make_runtime(*providers, one, policy=Policy(prices={"acme": 2})) as runtime:
        job = await runtime.start_job(request(one))
        events = {event.type: event async for event in runtime.events(job.id)}
        stored = [event.type async for event in runtime.events(job.id)]
    step = events["job:step"]
    assert (step.path, step.model, step.cost, step.why) == ("only", "acme:two", 2, "fallback after acme:one")
    assert (events["job:step-progress"].message, events["job:delta"].text) == ("half", "he")
    assert "job:delta" not in stored


async def test_progress_past_the_limit_is_dropped_and_the_job_goes_on():
    async with make_runtime(Provider(script={"x": [chatty]}), policy=Policy(max_progress_events=10)) as runtime:
        job = await runtime.submit_job(request())
        types = [event.type async for event in runtime.events(job.id)]
    assert types == ["job:started", *["job:progress"] * 10, "job:completed"]
