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
