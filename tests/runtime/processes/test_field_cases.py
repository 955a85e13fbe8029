import asyncio

import pytest

from tests.runtime.helpers import until
from tests.runtime.processes.provider import RESET
from tests.runtime.processes.user_app import PRICE, branches, captions, fan_out, order, pick

QUEUED = order("text-to-image", "fox-queued")


async def ledger(worker, job):
    return [(entry.model, entry.status, entry.cost) for entry in (await worker.spend(job.id)).entries]


@pytest.mark.parametrize("how", ["recover", "resubmit", "resume"])
async def test_a_queued_job_is_fetched_by_its_id_after_a_kill(new_worker, provider, how):
    provider.held.add("fox-queued")
    first = await new_worker()
    job = await first.start_job(QUEUED)
    await until(lambda: provider.requests["status", "fox-queued"])
    await first.kill()
    provider.release()

    second = await new_worker()
    if how == "recover":
        assert [each.id for each in await second.recover()] == [job.id]
        done = await second.wait_job(job.id)
    else:
        done = await (second.submit_job(QUEUED) if how == "resubmit" else second.resume_job(job.id))
    assert (done.id, await second.do(captions, done)) == (job.id, ["fox-queued!1"])
    assert provider.bill == {"fox-queued": 1}
    assert await ledger(second, job) == [("acme:first", "billed", PRICE)]


async def test_a_queued_job_is_fetched_by_its_id_after_its_deadline_and_a_restart(new_worker, provider):
    provider.held.add("fox-queued")
    first = await new_worker()
    job = await first.start_job(QUEUED)
    await until(lambda: provider.requests["status", "fox-queued"])
    await first.kill()  # so that the short deadline cannot pass before the submit, on a slow machine
    hasty = await new_worker(call_deadline=0.1)
    assert (await hasty.wait_job(job.id)).error.code == "CALL_DEADLINE_EXCEEDED"
    await hasty.kill()
    provider.release()

    patient = await new_worker()
    assert await patient.do(captions, await patient.resume_job(job.id)) == ["fox-queued!1"]
    assert provider.bill == {"fox-queued": 1}
    assert await ledger(patient, job) == [("acme:first", "billed", PRICE)]


async def test_failed_polls_and_a_reset_download_cause_no_second_submit_and_no_fallback(new_worker, provider):
    provider.faults["status"] += [503, 503]
    provider.faults["files"] += [RESET]
    worker = await new_worker()
    job = await worker.submit_job(QUEUED)
    assert await worker.do(captions, job) == ["fox-queued!1"]
    assert (provider.requests["queue", "fox-queued"], provider.requests["files", "fox-queued"]) == (1, 2)
    assert await ledger(worker, job) == [("acme:first", "billed", PRICE)]


async def test_a_pick_outlives_the_drafts_urls_and_the_process(new_worker, provider):
    first = await new_worker()
    job = await first.submit_job(order(pick, "fox"))
    provider.files_expired = True
    await first.kill()

    second = await new_worker()
    (question,) = job.waiting
    await second.answer(question.id, {"chosen": question.payload["options"][1]["value"]})
    prompts = ["fox-draft", "fox-draft-queued", "fox-draft-queued-final"]
    assert await second.do(captions, await second.wait_job(job.id)) == [f"{prompt}!1" for prompt in prompts]
    assert provider.bill == dict.fromkeys(prompts, 1)


async def test_each_branch_gets_its_own_answer_across_kills_in_reverse_order(new_worker, provider):
    worker = await new_worker()
    job = await worker.submit_job(order(branches, "fox"))
    asked = {question.id: question.payload["title"] for question in job.waiting}
    assert sorted(asked.values()) == ["fox-left", "fox-right"]

    while asked:
        await worker.kill()
        worker = await new_worker()
        assert await worker.recover() == []
        assert {each.id: each.payload["title"] for each in (await worker.poll_job(job.id)).waiting} == asked
        id, title = asked.popitem()
        await worker.answer(id, {"chosen": "warmer" if title == "fox-left" else "colder"})
        job = await worker.wait_job(job.id)
    prompts = ["fox-left", "fox-left-warmer", "fox-right", "fox-right-colder"]
    assert await worker.do(captions, job) == [f"{prompt}!1" for prompt in prompts]
    assert provider.bill == dict.fromkeys(prompts, 1)


async def test_two_jobs_stay_within_the_providers_limit(new_worker, provider):
    provider.limit, provider.seconds = 2, 0.02
    provider.held |= {"fox-0", "owl-0"}
    worker = await new_worker(concurrency={"acme": 2})
    both = asyncio.gather(*(worker.submit_job(order(fan_out, prompt, count=6)) for prompt in ("fox", "owl")))
    await until(lambda: provider.in_flight == 2)
    provider.release()
    assert [job.status for job in await both] == ["done", "done"]
    assert (provider.peak, provider.turned_away, list(provider.bill.values())) == (2, 0, [1] * 12)
