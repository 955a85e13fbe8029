import asyncio
import random
from contextlib import suppress

import pytest

from tests.runtime.helpers import until
from tests.runtime.processes.disk_faults import submit_all
from tests.runtime.processes.user_app import captions, chain, deadly, fan_out, nested, order
from tests.runtime.processes.worker import Died

CHAIN = order(chain, "fox")
CHAIN_PROMPTS = ["fox-0-queued", "fox-1", "fox-2-queued"]
PAID_ONCE = [f"{prompt}!1" for prompt in CHAIN_PROMPTS]


async def test_eight_processes_that_submit_the_same_200_jobs_pay_for_each_once(new_worker, provider):
    specs = [order("text-to-image", f"fox{n}") if n % 4 else order(fan_out, f"fox{n}", count=2) for n in range(200)]
    workers = [await new_worker() for _ in range(8)]
    # Half go in one order, so that they race for each job, and half in orders of their own.
    orders = [specs if n % 2 else random.Random(n).sample(specs, len(specs)) for n in range(8)]
    results = await asyncio.gather(*(each.do(submit_all, some) for each, some in zip(workers, orders, strict=True)))
    seen = [{job.input["prompt"]: (job.id, job.status, job.output) for job in jobs} for jobs in results]
    assert all(each == seen[0] for each in seen)
    assert [status for _, status, _ in seen[0].values()] == ["done"] * 200
    assert list(provider.bill.values()) == [1] * 250


@pytest.fixture
async def owner_and_job(new_worker, provider):
    """A process that has paid for three steps, and polls for the last."""
    provider.held.add("fox-2-queued")
    owner = await new_worker()
    job = await owner.start_job(CHAIN)
    await until(lambda: provider.requests["status", "fox-2-queued"])
    return owner, job


async def test_of_several_processes_that_recover_one_takes_over(owner_and_job, new_worker, provider):
    owner, job = owner_and_job
    heirs = [await new_worker() for _ in range(3)]
    assert await heirs[0].recover() == []
    await owner.kill()
    taken = await asyncio.gather(*(heir.recover() for heir in heirs))
    assert [each.id for jobs in taken for each in jobs] == [job.id]
    provider.release()
    assert await heirs[0].do(captions, await heirs[0].wait_job(job.id)) == PAID_ONCE
    assert provider.bill == dict.fromkeys(CHAIN_PROMPTS, 1)


async def test_an_identical_submit_that_is_already_waiting_takes_over(owner_and_job, new_worker, provider):
    owner, job = owner_and_job
    heir = await new_worker()
    waiting = asyncio.create_task(heir.submit_job(CHAIN))
    for _ in range(2):
        assert (await heir.start_job(CHAIN)).id == job.id  # the submit was sent first, so it is waiting by now
    await owner.kill()
    provider.release()
    done = await waiting
    assert (done.id, await heir.do(captions, done)) == (job.id, PAID_ONCE)
    assert provider.bill == dict.fromkeys(CHAIN_PROMPTS, 1)


async def test_a_frozen_owner_keeps_its_job(owner_and_job, new_worker, provider):
    owner, job = owner_and_job
    owner.freeze()
    provider.release()
    other = await new_worker()
    waiting = asyncio.create_task(other.submit_job(CHAIN))
    for _ in range(12):  # for longer than a take-over may take
        assert (await other.recover(), await other.abandon_orphaned_jobs()) == ([], [])
        await asyncio.sleep(0.2)
    assert (waiting.done(), provider.requests["files", "fox-2-queued"]) == (False, 0)
    owner.thaw()
    done = await waiting
    assert (done.id, await other.do(captions, done)) == (job.id, PAID_ONCE)


async def test_a_cancel_from_another_process_stops_the_owner(owner_and_job, new_worker):
    owner, job = owner_and_job
    await (await new_worker()).cancel_job(job.id, "no longer wanted")
    ended = await owner.wait_job(job.id)
    assert (ended.status, ended.cancel_reason) == ("cancelled", "no longer wanted")


async def test_a_call_cut_off_by_a_kill_is_listed_and_paid_again_only_by_a_resume(new_worker, provider):
    provider.held.add("fox-1")
    owner = await new_worker()
    job = await owner.start_job(CHAIN)
    await until(lambda: provider.bill["fox-1"])
    await owner.kill()
    provider.release()

    heir = await new_worker()
    assert [(call.step, call.model) for call in await heir.uncertain_calls()] == [("fox-1", "acme:first")]
    assert (await heir.wait_job(job.id)).error.code == "CALL_OUTCOME_UNKNOWN"
    assert provider.bill == {"fox-0-queued": 1, "fox-1": 1}
    assert await heir.do(captions, await heir.resume_job(job.id)) == ["fox-0-queued!1", "fox-1!2", "fox-2-queued!1"]
    spend = await heir.spend(job.id)
    assert ([entry.status for entry in spend.entries], spend.total) == (["billed", "uncertain", *["billed"] * 2], None)


@pytest.mark.parametrize("first", ["recover", "abandon_orphaned_jobs"])
async def test_one_resume_is_enough_however_many_calls_were_cut_off(new_worker, provider, first):
    cut_off = {"fox-fan-0", "fox-fan-1", "fox-fan-2", "fox-chain-1", "fox-pick-draft"}
    provider.held |= cut_off
    owner = await new_worker()
    job = await owner.start_job(order(nested, "fox"))
    await until(lambda: provider.in_flight == 5 and provider.requests["status", "fox-pick-draft-queued"])
    await owner.kill()
    provider.release()

    heir = await new_worker()
    await heir.do(first)
    assert (await heir.wait_job(job.id)).outcome == "error"
    resumed = await heir.resume_job(job.id)
    assert (resumed.outcome, resumed.error) == ("paused", None)
    assert {prompt for prompt, payments in provider.bill.items() if payments > 1} == cut_off
    assert {call.step.rpartition("/")[2] for call in await heir.uncertain_calls()} == cut_off


async def deaths_until_it_ends(new_worker, spec):
    for deaths in range(20):
        with suppress(Died):
            worker = await new_worker()
            return deaths, worker, await worker.submit_job(spec)
    raise AssertionError("the job goes on killing its process")


async def test_a_job_that_keeps_killing_its_process_fails_and_can_be_resumed(new_worker, provider, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.write_text("always")
    deaths, worker, job = await deaths_until_it_ends(new_worker, order(deadly, str(fuse), count=2))
    assert (deaths, job.error.code, provider.bill) == (10, "JOB_CRASH_LOOP", {"deadly-0": 1})
    fuse.write_text("-1")
    assert await worker.do(captions, await worker.resume_job(job.id)) == ["deadly-0!1", "deadly-1!1"]


async def test_a_job_that_gets_further_with_each_process_does_not_fail(new_worker, provider, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.write_text("0")
    deaths, _, job = await deaths_until_it_ends(new_worker, order(deadly, str(fuse), count=12))
    assert (deaths, job.status, list(provider.bill.values())) == (12, "done", [1] * 12)
