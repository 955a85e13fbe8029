"""Jobs that only wait do not each poll the store."""

import asyncio

from orchestral_runtime._state import notifier
from tests.runtime.helpers import Provider, make_runtime, request, until

JOBS = 400


async def test_waiting_jobs_are_rarely_read_and_still_notice_a_cancel(open_store, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(notifier, "_PULSES_IF_QUIET", 0.001)  # so that only the change can reveal the cancel
    store, never, counts = open_store(), asyncio.Event(), {"pulses": 0, "version": 0}
    for name in counts:

        def counted(*args, name=name, read=getattr(store, name)):  # noqa: B008
            counts[name] += 1
            return read(*args)

        monkeypatch.setattr(store, name, counted)
    provider = Provider(script={str(n): [never] for n in range(JOBS)})
    async with (
        make_runtime(provider, store=store) as runtime,
        make_runtime(store=open_store(), take_over=False) as other,
    ):
        jobs = await asyncio.gather(*(runtime.start_job(request(text=str(n))) for n in range(JOBS)))
        await until(lambda: provider.in_flight == JOBS)
        counts.update(pulses=0, version=0)
        await until(lambda: counts["version"] >= 30)
        assert counts["pulses"] <= 2
        await other.cancel_job(jobs[7].id)
        await until(lambda: provider.in_flight == JOBS - 1)
