"""Processes that run no job: they submit, answer, cancel and read."""

import asyncio

import httpx
import pytest
from fastapi import FastAPI
from temporalio.client import WorkflowExecutionStatus

from orchestral_core import InputError
from orchestral_hosts.web import create_router
from tests.fleet.cluster import NEVER, paid_once, poster, until, workflow_of
from tests.fleet.provider import PNG
from tests.fleet.user_app import PRICE

YES = {"confirmed": True}


async def ended(client, job):
    """The job once it has ended. `wait_job` would also return while it is parked."""
    return [event async for event in client.events(job.id)][-1].job


async def test_a_client_with_no_models_has_the_runtimes_calls(cluster):
    client = await cluster.client()
    await cluster.start_workers(sweep_interval=NEVER)
    job, twin = await asyncio.gather(client.submit_job(poster("fox")), client.submit_job(poster("fox")))
    assert (job.status, twin.id) == ("done", job.id)
    assert await client.media.read(job.output["assets"][0]["assetId"]) == PNG + b"fox print"
    assert [event.type async for event in client.events(job.id)].count("job:step") == 4

    again = await client.resume_job(job.id, redo=["proof"])
    assert (again.status, (await client.spend(again.id)).total) == ("done", 5 * PRICE)
    assert cluster.provider.bill == paid_once("fox") | {"fox proof": 2}

    await client.aclose()
    async with client:
        assert (await client.submit_job(poster("owl"))).status == "done"


async def test_parked_jobs_hold_no_slot_and_an_answer_from_elsewhere_continues_one(cluster):
    client = await cluster.client()
    await cluster.start_workers(jobs=1, sweep_interval=NEVER)
    parked = [await client.submit_job(poster(name, asks=True)) for name in ("fox", "owl", "elk")]
    assert {job.outcome for job in parked} == {"paused"}

    await client.engine.wake(parked[0].id)  # a repeat is harmless
    await cluster.from_elsewhere("answer", parked[0].waiting[0].id, YES)
    assert (await client.wait_job(parked[0].id)).output["approved"] is True
    assert [event.type async for event in client.events(parked[0].id)].count("job:paused") == 1
    assert (cluster.provider.bill.total(), (await client.poll_job(parked[1].id)).outcome) == (10, "paused")


async def test_a_cancel_from_elsewhere_reaches_the_provider_and_ends_the_workflow(cluster):
    client, provider = await cluster.client(), cluster.provider
    await cluster.start_workers(sweep_interval=NEVER)
    parked = await client.submit_job(poster("owl", asks=True))
    provider.hold("fox")
    running = await client.start_job(poster("fox"))
    await cluster.calls_in_flight(2)

    for job in (running, parked):
        await cluster.from_elsewhere("cancel_job", job.id)
        assert (await client.wait_job(job.id)).status == "cancelled"
        await (await workflow_of(client, job)).result()
    assert sorted(provider.cancelled) == ["fox left", "fox right"]
    assert provider.bill.total() == 5


async def test_a_deadline_fires_with_no_process_waiting_for_it(cluster):
    client = await cluster.client()
    (first,) = await cluster.start_workers(sweep_interval=NEVER)
    job = await client.submit_job(poster("fox", asks=True, patience=6))
    assert await first.stop() == 0
    await cluster.start_workers(sweep_interval=NEVER)
    assert (await ended(client, job)).output["approved"] is False


async def test_a_crash_between_the_commit_and_the_wake_loses_no_job_and_no_answer(cluster):
    client = await cluster.client()
    spec = {"patternId": "meta_poster", "input": {"name": "fox", "asks": True}}
    await cluster.from_elsewhere("start_job", spec, crash=True)
    (job,) = (await client.list_jobs()).jobs
    await cluster.start_workers()
    job = await client.wait_job(job.id)
    await cluster.from_elsewhere("answer", job.waiting[0].id, YES, crash=True)
    assert (await client.wait_job(job.id)).status == "done"
    assert cluster.provider.bill == paid_once("fox")


async def test_a_workflow_that_an_operator_ends_takes_no_job_with_it(cluster):
    client, provider = await cluster.client(), cluster.provider
    await cluster.start_workers()
    provider.hold("fox", "owl")
    jobs = [await client.start_job(poster(name)) for name in ("fox", "owl")]
    await cluster.calls_in_flight(4)
    await (await workflow_of(client, jobs[0])).cancel()
    await (await workflow_of(client, jobs[1])).terminate()
    await cluster.calls_in_flight(8)  # each order is being fetched anew
    provider.hold()
    assert [(await client.wait_job(job.id)).status for job in jobs] == ["done", "done"]
    assert (provider.bill, provider.cancelled) == (paid_once("fox") | paid_once("owl"), [])


async def test_a_worker_checks_custom_answers_and_many_of_them_keep_the_history_short(cluster):
    client = await cluster.client()
    await cluster.start_workers()
    job = await client.submit_job({"pattern_id": "meta_survey", "input": {"n": 15}})
    first_run = (await (await workflow_of(client, job)).describe()).run_id
    with pytest.raises(InputError, match="ASK_ANSWER_INVALID"):
        await client.answer(job.waiting[0].id, {"n": "many"})
    while (job := await client.wait_job(job.id)).waiting:
        await client.answer(job.waiting[0].id, {"n": 2})
    assert job.output == {"n": 30}
    first = (await client.engine.connect()).get_workflow_handle(f"orchestral/{job.id}", run_id=first_run)
    assert (await first.describe()).status == WorkflowExecutionStatus.CONTINUED_AS_NEW


async def test_only_ids_pass_through_temporal(cluster):
    client = await cluster.client()
    await cluster.start_workers()
    job = await client.submit_job(poster("unannounced", asks=True))
    await client.answer(job.waiting[0].id, YES)
    workflow = await workflow_of(client, job)
    await workflow.result()
    history = b"".join(event.SerializeToString() for event in (await workflow.fetch_history()).events)
    asset_id = (await client.wait_job(job.id)).output["assets"][0]["assetId"]
    assert job.id.encode() in history
    assert [word for word in ("unannounced", "confirmed", "poster", asset_id) if word.encode() in history] == []


async def test_a_job_waits_for_a_worker_that_has_its_pattern(cluster):
    client = await cluster.client()
    (old,) = await cluster.start_workers(app="tests.fleet.app:bare")
    job = await client.start_job(poster("fox"))
    await until(lambda: "PATTERN_NOT_REGISTERED" in old.log.read_text())
    assert await old.stop() == 0
    await cluster.start_workers()
    assert (await client.wait_job(job.id)).status == "done"


async def test_the_web_router_takes_the_client_as_it_is(cluster):
    client = await cluster.client()
    await cluster.start_workers()
    app = FastAPI()
    app.include_router(create_router(client, session=lambda: "ada", patterns=["meta_poster"]))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
        spec = {"patternId": "meta_poster", "input": {"name": "fox", "asks": True}}
        job = await client.wait_job((await http.post("/jobs", json=spec)).raise_for_status().json()["id"])
        (
            await http.post(f"/jobs/{job.id}/answers", json={"askId": job.waiting[0].id, "answer": YES})
        ).raise_for_status()
        assert "job:completed" in (await http.get(f"/jobs/{job.id}/events")).text
        assert (await http.get(f"/jobs/{job.id}")).json()["spend"]["total"] == 4 * PRICE
