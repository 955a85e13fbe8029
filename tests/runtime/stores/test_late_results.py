"""A process that has lost its job still keeps what it paid for."""

import asyncio
from unittest.mock import patch

import pytest

from orchestral_core import StoreError
from orchestral_core.record import Release
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import Provider, make_runtime, request, statuses, until


@pytest.mark.parametrize("is_taken_over", [True, False])
async def test_a_reply_that_arrived_during_an_outage_is_not_paid_for_again(tmp_path, is_taken_over):
    reply = asyncio.Event()
    provider, path = Provider(script={"x": [reply]}), tmp_path / "jobs.db"
    async with make_runtime(provider, store=SqliteJobStore(path)) as cut_off:
        job = await cut_off.start_job(request())
        await until(lambda: provider.in_flight)
        async with make_runtime(provider, store=SqliteJobStore(path)) as other:
            with patch.object(cut_off.store, "apply", side_effect=StoreError("away")):
                reply.set()
                await until(lambda: cut_off.store.apply.called)
                if is_taken_over:
                    assert (await other.drive(job.id, token=9)).error.code == "CALL_OUTCOME_UNKNOWN"
                else:
                    await other.cancel_job(job.id)
                    await other.store.commit([Release(job.id)])

            async def is_recorded():
                return await statuses(other, job) == ["billed"]

            await until(is_recorded)
            assert (await other.resume_job(job.id)).output["text"] == "x!1"
    assert provider.bill == {"x": 1}


async def test_a_call_that_is_in_flight_when_the_job_is_lost_is_left_to_finish(tmp_path):
    reply = asyncio.Event()

    async def learn_of_the_loss(ctx):
        await reply.wait()
        ctx.progress(0.5)  # a write, which the store refuses
        await asyncio.sleep(0.2)

    provider, path = Provider(script={"x": [learn_of_the_loss]}), tmp_path / "jobs.db"
    async with make_runtime(provider, store=SqliteJobStore(path)) as evicted:
        job = await evicted.start_job(request())
        await until(lambda: provider.in_flight)
        async with make_runtime(provider, store=SqliteJobStore(path)) as other:
            assert (await other.drive(job.id, token=9)).error.code == "CALL_OUTCOME_UNKNOWN"
            reply.set()

            async def is_recorded():
                return await statuses(other, job) == ["billed"]

            await until(is_recorded)
            assert (await other.resume_job(job.id)).output["text"] == "x!1"
