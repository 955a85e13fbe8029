import asyncio
import time

import pytest

from orchestral_core import OrchestralError, parallel
from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, statuses, until


@recipe()
async def two_steps(ctx, text):
    return [await said(ctx, "shared", retry={"kind": "fixed", "maxAttempts": 3}), await said(ctx, text)]


@pytest.fixture(params=["one runtime", "two runtimes"])
async def sharing(request, open_store):
    """Two jobs that wait for the same call."""
    gate = asyncio.Event()
    provider = Provider(script={"shared": [gate]})
    async with make_runtime(provider, two_steps, store=open_store()) as first:
        other = make_runtime(provider, two_steps, store=open_store())
        second = first if request.param == "one runtime" else other
        starter = await first.start_job({"patternId": two_steps.id, "input": {"text": "starter"}})
        await until(lambda: provider.calls)
        joiner = await second.start_job({"patternId": two_steps.id, "input": {"text": "joiner"}})
        await until(lambda: second.store.joins([joiner.id]))
        yield provider, gate, (first, starter), (second, joiner)
        await other.aclose()


async def test_a_shared_call_is_charged_to_its_starter(sharing):
    _, gate, (first, starter), (second, joiner) = sharing
    gate.set()
    assert (await first.wait_job(starter.id)).output[0] == (await second.wait_job(joiner.id)).output[0] == "shared!1"
    assert (await statuses(first, starter), await statuses(second, joiner)) == (["billed"] * 2, ["reused", "billed"])


async def test_a_shared_call_outlives_its_starters_cancel(sharing):
    provider, gate, (first, starter), (second, joiner) = sharing
    await first.cancel_job(starter.id)
    gate.set()
    assert (await second.wait_job(joiner.id)).output == ["shared!1", "joiner!1"]
    assert provider.calls == ["shared", "joiner"]


async def test_a_shared_call_is_cancelled_once_nobody_waits(sharing):
    provider, _, (first, starter), (second, joiner) = sharing
    await first.cancel_job(starter.id)
    assert provider.in_flight == 1
    await second.cancel_job(joiner.id)
    await until(lambda: provider.in_flight == 0)


async def test_a_call_that_is_cancelled_itself_is_repeated_only_on_a_resume(sharing):
    _, _, (first, starter), (second, joiner) = sharing
    (call,) = (await first.spend(starter.id)).entries
    await first.cancel_job(call.job_id)
    assert (await first.wait_job(starter.id)).error.code == "CANCELLED"
    assert (await second.wait_job(joiner.id)).error.code == "CALL_OUTCOME_UNKNOWN"
    assert (await second.resume_job(joiner.id)).output == ["shared!2", "joiner!1"]


async def test_a_dead_starters_call_is_not_silently_made_again_and_its_job_is_left_alone(open_store):
    provider = Provider(script={"shared": [asyncio.Event()]})
    async with make_runtime(provider, two_steps, store=open_store()) as runtime:
        dead = await runtime.start_job(request(two_steps, "dead"))
        await until(lambda: provider.calls)
    async with make_runtime(provider, two_steps, store=open_store()) as runtime:
        job = await runtime.submit_job(request(two_steps, "other"))
        assert (job.error.code, provider.calls) == ("CALL_OUTCOME_UNKNOWN", ["shared"])
        assert (await runtime.resume_job(job.id)).status == "done"
        assert (await runtime.poll_job(dead.id)).status == "running"
        await runtime.recover()
        assert (await runtime.wait_job(dead.id)).output == ["shared!2", "dead!1"]


async def test_jobs_never_share_a_meta_in_flight():
    @recipe("meta_ask")
    async def asking(ctx, text):
        return [await said(ctx, "draft"), await ctx.ask_user.confirm("Go?")]

    @recipe()
    async def outer(ctx, text):
        return await ctx.step(asking, {})

    provider = Provider()
    async with make_runtime(provider, asking, outer, ask_user="park") as runtime:
        jobs = await parallel(runtime.submit_job(request(outer, text)) for text in "ab")
        for job, answer in zip(jobs, (True, False), strict=True):
            await runtime.answer(job.waiting[0].id, {"confirmed": answer})
            assert (await runtime.wait_job(job.id)).output == ["draft!1", answer]


async def test_a_cancel_is_no_model_failure(open_store):
    async def fails_when_cancelled(ctx):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise RuntimeError(f"aborted: {ctx.signal.reason}") from None

    first, second = Provider("acme:one", {"x": [fails_when_cancelled]}), Provider("acme:two")
    async with make_runtime(first, second, store=open_store()) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: first.calls)
        await runtime.cancel_job(job.id, "enough")
        ended = await runtime.wait_job(job.id)
        assert (ended.status, ended.error, ended.cancel_reason, second.calls) == ("cancelled", None, "enough", [])
        assert [event.type async for event in runtime.events(job.id)] == ["job:started", "job:cancelled"]
        assert await statuses(runtime, job) == ["uncertain"]


@pytest.mark.parametrize("call_ends_first", [False, True])
async def test_a_cancel_from_another_runtime_stops_the_spending(open_store, call_ends_first):
    gate, heard = asyncio.Event(), []
    provider = Provider(script={"shared": [gate]})
    async with (
        make_runtime(provider, two_steps, store=open_store()) as owner,
        make_runtime(store=open_store()) as other,
    ):
        job = await owner.start_job(request(two_steps))
        owner.subscribe(job.id, lambda event: heard.append(event.type))
        await until(lambda: provider.calls)
        assert await other.abandon_orphaned_jobs() == await other.recover() == []
        await other.cancel_job(job.id)
        if call_ends_first:
            gate.set()
        assert (await owner.wait_job(job.id)).status == "cancelled"
        await until(lambda: provider.in_flight == 0)
    assert provider.calls == ["shared"]
    assert (heard[-1], heard.count("job:cancelled")) == ("job:cancelled", 1)


async def test_closing_lets_a_call_finish_starts_nothing_and_leaves_the_job_recoverable(open_store):
    gate = asyncio.Event()
    provider = Provider(script={"shared": [gate]})
    async with make_runtime(provider, two_steps, store=open_store(), drain_timeout=60) as runtime:
        job = await runtime.start_job(request(two_steps))
        waiter = asyncio.create_task(runtime.wait_job(job.id))
        await until(lambda: provider.calls)
        asyncio.get_running_loop().call_later(0.05, gate.set)
    assert provider.calls == ["shared"]
    for refused in (waiter, runtime.start_job(request())):
        with pytest.raises(OrchestralError, match="RUNTIME_CLOSED"):
            await refused
    async with make_runtime(provider, two_steps, store=open_store()) as runtime:
        taken = await runtime.submit_job(request(two_steps))
        assert (taken.id, taken.output) == (job.id, ["shared!1", "x!1"])


async def test_an_engines_newer_token_fences_the_older_owner(open_store):
    class Engine:
        async def wake(self, job_id):
            woken.append(job_id)

        async def aclose(self):
            pass

    woken, gate = [], asyncio.Event()
    frozen, awake = Provider(script={"shared": [gate]}, billed=False), Provider(billed=False)
    async with (
        make_runtime(frozen, two_steps, store=open_store(), engine=Engine()) as old,
        make_runtime(awake, two_steps, store=open_store(), engine=Engine()) as new,
    ):
        job = await old.start_job(request(two_steps))
        assert (woken, job.status) == ([job.id], "queued")
        zombie = asyncio.create_task(old.drive(job.id, token=10))
        await until(lambda: frozen.calls)
        assert (await new.drive(job.id, token=9)).status == "running"
        assert (await new.drive(job.id, token=11)).status == "done"
        gate.set()
        await zombie
    assert (frozen.calls, awake.calls) == (["shared"], ["shared", "x"])


def test_a_runtime_that_is_never_closed_survives_its_loop(tmp_path):
    provider = Provider(script={"shared": [asyncio.Event()]}, billed=False)
    runtime = make_runtime(provider, two_steps)

    async def leave_midway():
        await runtime.start_job(request(two_steps))
        await until(lambda: provider.calls)

    asyncio.run(leave_midway())
    assert asyncio.run(runtime.run(two_steps, {"text": "x"})) == ["shared!2", "x!1"]


async def test_a_job_runs_although_its_caller_was_cancelled_while_it_was_being_admitted(tmp_path):
    class Cancelling(SqliteJobStore):
        def apply(self, writes, lease, sync):
            caller.cancel()
            return super().apply(writes, lease, sync)

    provider = Provider()
    async with make_runtime(provider, two_steps, store=Cancelling(tmp_path / "jobs.db")) as runtime:
        caller = asyncio.create_task(runtime.start_job(request(two_steps)))
        await until(lambda: len(provider.calls) == 2)
        assert caller.cancelled()
        assert ((await runtime.submit_job(request(two_steps))).status, len(provider.calls)) == ("done", 2)


def test_a_loop_that_shuts_down_during_an_admission_starts_no_call(tmp_path):
    provider = Provider()

    async def submit_and_leave():
        runtime = make_runtime(provider, two_steps, store=store)
        await runtime.submit_job(request(text="first"))
        asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.2)  # the loop runs on until this ends
        callers.append(asyncio.create_task(runtime.start_job(request(two_steps))))
        await asyncio.sleep(0)

    store, callers = SqliteJobStore(tmp_path / "jobs.db"), []
    asyncio.run(submit_and_leave())
    asyncio.run(store.aclose())
    assert (callers[0].cancelled(), provider.calls) == (True, ["first"])


async def test_a_runtime_closes_although_a_jobs_task_was_cancelled_before_it_began():
    provider, store, before = Provider(), InMemoryJobStore(), asyncio.all_tasks()
    async with make_runtime(provider, store=store) as runtime:
        job = await runtime.start_job(request(text="once"))
        for task in asyncio.all_tasks() - before:
            task.cancel()
    assert provider.calls == []
    async with make_runtime(provider, store=store) as runtime:
        assert ((await runtime.wait_job(job.id)).status, provider.calls) == ("done", ["once"])
