import asyncio
import time

import httpx
import pytest

from orchestral_core import Policy, ProviderError, RetryPolicy, format_routing_explanation
from orchestral_core._models import circuit_breaker
from orchestral_runtime._base import slow_start
from tests.runtime.helpers import QUICK_RETRY, Provider, make_runtime, request, say, until


class Failing(Provider):
    """Raises `error()` until that is `None`. `calls` has only the calls that it served."""

    def __init__(self, error, id="dead:one"):
        super().__init__(id)
        self.error, self.failures = error, 0

    async def call(self, input, ctx):
        if self.error is None:
            return await super().call(input, ctx)
        self.failures += 1
        error = self.error()  # the test may end the outage during the sleep
        await asyncio.sleep(0.001)
        raise error


def busy():
    return ProviderError(kind="transient")


def status(code):
    post = httpx.Request("POST", "https://provider.invalid")
    return lambda: httpx.HTTPStatusError("no", request=post, response=httpx.Response(code, request=post))


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(circuit_breaker, "_PAUSES_IF_FREE", (0.05, 0.2))
    monkeypatch.setattr("orchestral_runtime._atomic.runner._OUTAGE_POLL_SECONDS", 0.02)


async def types(runtime, job):
    return [event.type async for event in runtime.events(job.id)]


@pytest.mark.parametrize("how", ["in turn", "queued", "in a burst"])
@pytest.mark.parametrize(("kind", "most"), [("transient", 25), ("unusable", 25), ("uncertain", 10)])
async def test_a_dead_model_is_skipped(kind, most, how, open_store, monkeypatch):
    monkeypatch.setattr(slow_start, "HOLD_SECONDS", 60)  # so that a slow machine fails in time
    monkeypatch.setattr(circuit_breaker, "_PAUSES_IF_FREE", (60, 60))
    dead, spare = Failing(lambda: ProviderError(kind=kind)), Provider()
    policy = Policy(retry=QUICK_RETRY, concurrency={"dead": 4} if how == "queued" else {})
    async with make_runtime(dead, spare, policy=policy, store=open_store()) as runtime:
        submits = [runtime.submit_job(request(text=str(n))) for n in range(40)]
        jobs = [await each for each in submits] if how == "in turn" else await asyncio.gather(*submits)
        assert "job:model-skipped" in await types(runtime, jobs[-1])
    assert dead.failures <= most
    assert len(spare.calls) == sum(job.status == "done" for job in jobs) == 40 - dead.failures * (kind == "uncertain")


@pytest.mark.parametrize("sign", ["a result", "a checkpoint", "time", "no fallback"])
async def test_a_burst_reaches_a_model_that_is_only_slow(sign, monkeypatch):
    monkeypatch.setattr(slow_start, "HOLD_SECONDS", 0.05 if sign == "time" else 600)
    release = asyncio.Event()

    class Slow(Provider):
        entered = 0

        async def call(self, input, ctx):
            self.entered += 1
            is_last_of_the_first = self.entered == slow_start.FIRST_CALLS
            if is_last_of_the_first and sign == "a checkpoint":
                await ctx.save_checkpoint({"id": 1})
            if not (is_last_of_the_first and sign == "a result"):
                await release.wait()
            return await super().call(input, ctx)

    slow, spare = Slow("slow:one"), Provider()
    async with make_runtime(slow, *[spare] * (sign != "no fallback")) as runtime:
        jobs = asyncio.gather(*(runtime.submit_job(request(text=str(n))) for n in range(40)))
        await until(lambda: slow.entered == 40)
        release.set()
        assert {job.status for job in await jobs} == {"done"}
    assert spare.calls == []


async def test_a_burst_is_not_held_again_after_failures_that_are_no_outage(monkeypatch):
    monkeypatch.setattr(slow_start, "HOLD_SECONDS", 600)

    class Picky(Provider):
        async def call(self, input, ctx):
            self.calls.append(input.text)
            wave = slow_start.FIRST_CALLS if len(self.calls) <= slow_start.FIRST_CALLS else 40
            await until(lambda: len(self.calls) >= wave)
            raise ProviderError(kind="refused")

    async with make_runtime(Picky("picky:one"), Provider()) as runtime:
        jobs = await asyncio.gather(*(runtime.submit_job(request(text=str(n))) for n in range(40)))
    assert {job.error.code for job in jobs} == {"PROVIDER_REFUSED"}


async def test_explain_shows_the_outage_in_any_process(open_store):
    parts = Failing(lambda: ProviderError(kind="uncertain")), Provider()
    async with make_runtime(*parts, store=open_store()) as runtime, make_runtime(*parts, store=open_store()) as other:
        for n in range(5):
            await runtime.submit_job(request(text=str(n)))
        for explanation in runtime.router.explain(say.id), await other.explain(say.id):
            assert explanation.outcome.model == "acme:one"
            assert "1. dead:one outage: its last 5 calls" in format_routing_explanation(explanation)


async def test_one_call_probes_and_a_success_restores_the_model(short_pauses):
    dead, spare, release = Failing(status(503)), Provider(), asyncio.Event()
    async with make_runtime(dead, spare) as runtime:
        for n in range(5):
            await runtime.submit_job(request(text=str(n)))
        dead.error, dead.script = None, {"probe": [release]}
        await asyncio.sleep(0.06)
        probe = await runtime.start_job(request(text="probe"))
        await until(lambda: dead.calls)
        await runtime.submit_job(request(text="meanwhile"))
        release.set()
        await runtime.wait_job(probe.id)
        await runtime.submit_job(request(text="after"))
    assert (dead.calls, spare.calls[-1]) == (["probe", "after"], "meanwhile")


@pytest.mark.parametrize("kind", ["refused", "invalid_input"])
async def test_bad_requests_do_not_open_the_breaker(kind):
    picky = Failing(lambda: ProviderError(kind=kind))
    async with make_runtime(picky, Provider(), policy=Policy(fallback_on=["refused"])) as runtime:
        for n in range(8):
            await runtime.submit_job(request(text=str(n)))
    assert picky.failures == 8


@pytest.mark.parametrize("options", [{}, {"fallback_depth": 0}])
async def test_without_outage_wait_the_last_candidate_is_always_tried(options):
    dead, spare = Failing(status(503)), Provider()
    async with make_runtime(dead, *[spare] * len(options), **options) as runtime:
        jobs = [await runtime.submit_job(request(text=str(n))) for n in range(8)]
    assert ({job.status for job in jobs}, dead.failures, spare.calls) == ({"error"}, 8, [])


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("error", [busy, status(429), status(503), lambda: httpx.ConnectError("refused")])
async def test_jobs_ride_out_an_outage(error, count, short_pauses):
    only = Failing(error)
    async with make_runtime(only, policy=Policy(retry=RetryPolicy.fixed(2), outage_wait=60)) as runtime:
        jobs = [await runtime.start_job(request(text=str(n))) for n in range(count)]
        await until(lambda: only.failures >= min(count, 10) + 2)
        await asyncio.sleep(0.1)
        assert {(await runtime.poll_job(job.id)).status for job in jobs} == {"running"}
        only.error = None
        assert {(await runtime.wait_job(job.id)).status for job in jobs} == {"done"}
        assert (await types(runtime, jobs[0])).count("job:outage-wait") == 1
    assert len(only.calls) == count


async def test_the_wait_ends_with_the_providers_error_or_with_a_cancel(short_pauses):
    async with make_runtime(Failing(busy), policy=Policy(retry=QUICK_RETRY, outage_wait=0.3)) as runtime:
        began = time.monotonic()
        jobs = [await runtime.start_job(request(text=str(n))) for n in range(6)]
        await runtime.cancel_job(jobs.pop().id)
        assert {(await runtime.wait_job(job.id)).error.code for job in jobs} == {"PROVIDER_TRANSIENT"}
        assert time.monotonic() - began >= 0.3


@pytest.mark.parametrize("error", [lambda: ProviderError(kind="failed"), status(500), status(401), RuntimeError])
async def test_waiting_never_repeats_a_call_that_may_have_been_billed_or_cannot_succeed(error, short_pauses):
    broken, down = Failing(error), Failing(busy, "down:one")
    async with make_runtime(broken, down, policy=Policy(retry=RetryPolicy.fixed(1), outage_wait=0.1)) as runtime:
        assert (await runtime.submit_job(request())).status == "error"
    assert broken.failures == 1


async def test_a_waiting_job_continues_in_the_next_process(open_store, short_pauses):
    only, policy = Failing(status(503)), Policy(outage_wait=60)
    async with make_runtime(only, store=open_store(), policy=policy, drain_timeout=None) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: only.failures > 1)
    only.error = None
    async with make_runtime(only, store=open_store(), policy=policy) as runtime:
        assert (await runtime.wait_job(job.id)).output["text"] == "x!1"


async def test_a_call_with_a_checkpoint_is_fetched_through_an_outage(short_pauses):
    async def order(ctx):
        await ctx.save_checkpoint({"id": 1})
        raise busy()

    async def fetch(ctx):
        assert ctx.checkpoint == {"id": 1}

    provider = Provider(script={"x": [order, *(busy() for _ in range(2)), fetch]})
    async with make_runtime(provider, policy=Policy(retry=RetryPolicy.fixed(2), outage_wait=60)) as runtime:
        job = await runtime.submit_job(request())
        assert (job.status, len((await runtime.spend(job.id)).entries)) == ("done", 1)
