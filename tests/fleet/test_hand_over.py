"""What becomes of a job when something happens to its worker."""

import asyncio

from temporalio.api.enums.v1 import PendingActivityState

from orchestral_hosts.temporal import TemporalEngine
from tests.fleet.cluster import NEVER, paid_once, poster, until, workflow_of
from tests.fleet.user_app import PRICE


async def test_a_killed_workers_orders_are_fetched_by_another_and_its_lost_call_is_reported(cluster):
    client, provider = await cluster.client(), cluster.provider
    (first,) = await cluster.start_workers()
    provider.hold("fox", "proof")
    ordered, direct = await client.start_job(poster("fox")), await client.start_job(poster("owl"))
    await until(lambda: {"fox left", "fox right", "owl proof"} == {call.prompt for call in provider.in_flight})
    first.kill()
    provider.hold()
    await cluster.start_workers()

    assert (await client.wait_job(ordered.id)).status == "done"
    assert (await client.spend(ordered.id)).total == 4 * PRICE
    assert (await client.wait_job(direct.id)).error.code == "CALL_OUTCOME_UNKNOWN"
    assert [call.step for call in await client.uncertain_calls()] == ["proof"]
    assert provider.bill == paid_once("fox") | paid_once("owl", ["left", "right", "proof"])

    assert (await client.resume_job(direct.id)).status == "done"
    assert provider.bill == paid_once("fox") | paid_once("owl") | {"owl proof": 2}


async def test_a_frozen_worker_that_wakes_pays_for_nothing(cluster):
    cluster.settings |= {"heartbeat_timeout": 5, "drain_timeout": 1}
    client, provider = await cluster.client(), cluster.provider
    (frozen,) = await cluster.start_workers()
    provider.hold("fox")
    job = await client.start_job(poster("fox"))
    await cluster.calls_in_flight(2)
    frozen.freeze()
    (other,) = await cluster.start_workers()
    provider.hold("print")
    await until(lambda: ("fox print", other.pid) in provider.in_flight)
    frozen.wake()  # to the two sketches, and to the attempts that its open polls took
    await asyncio.sleep(2)  # time enough to go on to the proof
    workflow = await workflow_of(client, job)

    async def the_newest_attempt_owns_the_job():
        attempts = (await workflow.describe()).raw_description.pending_activities
        token = (await client.store.pulses([job.id]))[job.id].token
        return token in [attempt.last_started_time.ToMicroseconds() for attempt in attempts]

    await until(the_newest_attempt_owns_the_job)
    provider.hold()
    assert (await client.wait_job(job.id)).status == "done"
    assert provider.bill == paid_once("fox")
    assert {call.prompt for call in provider.charges if call.worker == frozen.pid} == {"fox left", "fox right"}


async def test_a_worker_that_is_told_to_stop_records_its_calls_and_hands_over_with_no_timeout(cluster):
    client, provider = await cluster.client(), cluster.provider
    (leaving,) = await cluster.start_workers()
    provider.hold("fox", "proof")
    jobs = [await client.start_job(poster(name)) for name in ("fox", "owl")]
    await until(lambda: {"fox left", "fox right", "owl proof"} == {call.prompt for call in provider.in_flight})
    (staying,) = await cluster.start_workers(sweep_interval=NEVER)
    stopping = asyncio.create_task(leaving.stop())
    await until(lambda: ("fox left", staying.pid) in provider.in_flight)
    assert not stopping.done()
    provider.hold()

    assert await stopping == 0
    assert [(await client.wait_job(job.id)).status for job in jobs] == ["done", "done"]
    assert (provider.bill, provider.cancelled) == (paid_once("fox") | paid_once("owl"), [])
    assert ("owl print", staying.pid) in provider.charges


async def test_an_outage_of_temporal_loses_no_call_in_flight(cluster, temporal):
    client, provider = await cluster.client(engine=TemporalEngine), cluster.provider
    await cluster.start_workers(2)
    provider.hold("proof")
    job = await client.start_job(poster("fox"))
    await until(lambda: "fox proof" in provider.bill)
    temporal.stop()
    submitted_meanwhile = await client.start_job(poster("owl"))
    await asyncio.to_thread(temporal.start)
    # After a long outage a late heartbeat races the attempt's timeout. This makes sure that the attempt is replaced.
    workflow = await workflow_of(client, job)
    await workflow.terminate()
    await until(lambda: client.engine.try_wake(job.id))

    async def has_new_attempt():
        attempts = (await workflow.describe()).raw_description.pending_activities
        return any(attempt.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED for attempt in attempts)

    await until(has_new_attempt, every=0.25)
    await asyncio.sleep(9)  # time enough to take the job by force, were no paid call in flight
    provider.hold()
    assert [(await client.wait_job(each.id)).status for each in (job, submitted_meanwhile)] == ["done", "done"]
    assert provider.bill == paid_once("fox") | paid_once("owl")


async def test_no_job_is_lost_with_temporals_data(cluster, temporal):
    client, provider = await cluster.client(), cluster.provider
    await cluster.start_workers()
    parked = await client.submit_job(poster("owl", asks=True))
    provider.hold("fox")
    running = await client.start_job(poster("fox"))
    await cluster.calls_in_flight(2)
    temporal.stop()
    for file in temporal.folder.glob("temporal.db*"):
        file.unlink()
    await asyncio.to_thread(temporal.start)
    await cluster.calls_in_flight(4)  # each order is being fetched anew
    provider.hold()
    await client.answer(parked.waiting[0].id, {"confirmed": True})
    assert [(await client.wait_job(job.id)).status for job in (parked, running)] == ["done", "done"]
    assert provider.bill == paid_once("fox") | paid_once("owl")


async def test_code_that_blocks_the_loop_stops_no_heartbeat(cluster):
    cluster.settings["heartbeat_timeout"] = 8
    client = await cluster.client()
    await cluster.start_workers()
    job = await client.submit_job({"pattern_id": "meta_hog", "input": {"n": 11}})
    assert job.status == "done"
    workflow = await workflow_of(client, job)
    await workflow.result()
    events = (await workflow.fetch_history()).events
    assert {event.activity_task_started_event_attributes.attempt for event in events} == {0, 1}


async def test_a_provider_limit_holds_across_workers_and_a_dead_workers_slots_come_back(cluster):
    cluster.settings |= {"concurrency": {"acme": 3}, "heartbeat_timeout": 12}
    client, provider = await cluster.client(), cluster.provider
    await cluster.start_workers(3, jobs=3)
    provider.allow(0)
    jobs = [await client.start_job(poster(f"job{n}")) for n in range(9)]

    async def all_are_running():
        return all(pulse.owned for pulse in (await client.store.pulses([job.id for job in jobs])).values())

    await until(all_are_running)
    cluster.worker((await cluster.calls_in_flight(3))[0].worker).kill()
    await cluster.calls_in_flight(3)  # no image has left, so these include the dead worker's slots
    while [job for job in jobs if (await client.poll_job(job.id)).outcome is None]:
        provider.allow(1)
        await asyncio.sleep(0.1)

    assert {(await client.poll_job(job.id)).status for job in jobs} == {"done"}
    assert provider.peak == 3
    assert len({call.worker for call in provider.charges}) > 1
    assert set(provider.bill.values()) == {1}
