import asyncio
import math
from collections import Counter

import pytest

from tests.fleet.crew import poster, until


@pytest.mark.timeout(600)
async def test_a_hundred_jobs_outlive_every_fault_and_nothing_is_silently_paid_twice(crew, postgres, temporal):
    crew.settings |= {"heartbeat_timeout": 8, "drain_timeout": 2}
    client, provider = await crew.client(), crew.provider
    await crew.hire(3)
    provider.allow(0)
    jobs = {f"job{n}": await client.start_job(poster(f"job{n}", asks=n % 10 == 0)) for n in range(100)}

    async def busiest_worker():
        """Let 35 of the 400 images out, so that each fault finds calls in flight and results being recorded."""
        provider.allow(35)
        await until(lambda: provider.credit == 0 and provider.in_flight, every=0.005)
        return crew.worker(Counter(call.worker for call in provider.in_flight).most_common(1)[0][0])

    async def kill():
        (await busiest_worker()).kill()
        await crew.hire()

    async def freeze():
        worker = await busiest_worker()
        worker.freeze()
        its_own = {jobs[call.prompt.split()[0]].id for call in provider.in_flight if call.worker == worker.pid}
        before = await client.store.pulses(its_own)

        async def has_lost_some():
            return any(pulse.token != before[id].token for id, pulse in (await client.store.pulses(its_own)).items())

        await until(has_lost_some)
        await busiest_worker()
        worker.wake()

    async def restart(server, stop):
        await busiest_worker()
        await asyncio.to_thread(stop)
        provider.allow(20)  # these are paid for while the server is away
        await asyncio.sleep(2)
        await asyncio.to_thread(server.start)

    await kill()
    await freeze()
    await restart(postgres, postgres.crash)
    await kill()
    await restart(temporal, temporal.stop)
    provider.allow(math.inf)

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
