import asyncio
import math
from collections import Counter

import pytest

from orchestral_hosts.temporal import TemporalEngine
from tests.fleet.cluster import poster, until


@pytest.mark.timeout(600)
async def test_a_hundred_jobs_outlive_every_fault_and_nothing_is_silently_paid_twice(cluster, postgres, temporal):
    cluster.settings |= {"heartbeat_timeout": 8, "drain_timeout": 2}
    client, provider = await cluster.client(engine=TemporalEngine), cluster.provider
    await cluster.start_workers(3)
    jobs = {}

    async def kill(worker):
        worker.kill()
        await cluster.start_workers()

    async def freeze(worker):
        worker.freeze()
        its_own = {jobs[call.prompt.split()[0]].id for call in provider.in_flight if call.worker == worker.pid}
        before = await client.store.pulses(its_own)
        provider.allow(math.inf)

        async def has_lost_some():
            return any(pulse.token != before[id].token for id, pulse in (await client.store.pulses(its_own)).items())

        await until(has_lost_some)
        worker.wake()

    async def restart(server, stop):
        await asyncio.to_thread(stop)
        provider.allow(math.inf)  # these results arrive while the server is away
        await asyncio.sleep(2)
        await asyncio.to_thread(server.start)

    restarts = [lambda _: restart(postgres, postgres.crash), lambda _: restart(temporal, temporal.stop)]
    for fault in (kill, freeze, restarts[0], kill, restarts[1]):
        # Twenty more jobs get 45 of their 80 images, so each fault finds calls in flight and results being recorded.
        provider.allow(45)
        for n in range(len(jobs), len(jobs) + 20):
            jobs[f"job{n}"] = await client.start_job(poster(f"job{n}", asks=n % 10 == 0))
        in_flight = await until(lambda: provider.credit == 0 and provider.in_flight, every=0.005)
        await fault(cluster.worker(Counter(call.worker for call in in_flight).most_common(1)[0][0]))
        provider.allow(math.inf)
        await until(lambda: not provider.in_flight)

    async def finish(job):
        while (job := await client.wait_job(job.id)).waiting:
            await client.answer(job.waiting[0].id, {"confirmed": True})
        return job

    ended = await asyncio.gather(*map(finish, jobs.values()))
    failed = [job for job in ended if job.status != "done"]
    assert {job.error.code for job in failed} <= {"CALL_OUTCOME_UNKNOWN"}
    assert set(provider.bill.values()) == {1}
    assert set(provider.delivered) - set(provider.charges), "no order was fetched by another worker than its buyer"

    async def resume(job):
        return job if job.status == "done" else await finish(await client.start_resume(job.id))

    ended = await asyncio.gather(*map(resume, ended))
    assert {job.status for job in ended} == {"done"}
    ledger = Counter()
    for name, job in zip(jobs, ended, strict=True):
        ledger.update((f"{name} {entry.step}", entry.status) for entry in (await client.spend(job.id)).entries)
    assert len(provider.bill) == 400
    for prompt, charges in provider.bill.items():
        assert ledger[prompt, "billed"] == 1, prompt
        assert charges <= 1 + ledger[prompt, "uncertain"], prompt
    print(f"{len(failed)} jobs met an uncertain call, and their resumes paid {provider.bill.total() - 400} calls again")
