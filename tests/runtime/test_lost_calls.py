"""Call tokens, and the three ways to recover a call whose reply was lost."""

import asyncio
import time
import uuid

import pytest

from orchestral_core import LookUp, Policy, ProviderError, Resend, Search, model
from orchestral_core.memory import InMemoryJobStore
from tests.runtime.helpers import make_runtime, recipe, request, said, say, until

LOST = ProviderError("no reply", kind="uncertain")
BUSY = ProviderError("busy", kind="transient")


class Remote:
    """A provider whose `jobs` are its bill. Each order meets the next of `before`, and once accepted, of `after`."""

    def __init__(self, way=None, *, before=(), after=()):
        self.jobs, self.tokens, self.is_listing = [], [], True
        self.before, self.after, self.way = list(before), list(after), way
        self.model = self.declaring(way)

    def declaring(self, way):
        ways = {"resend": Resend(60), "look up": LookUp(self.look_up), "search": Search(self.search)}
        return model("acme:one", say.id, recovery=ways.get(way, way))(self.call)

    async def call(self, input, ctx):
        if ctx.checkpoint:
            return {"text": ctx.checkpoint["id"]}
        self.tokens.append(ctx.call_token)
        await self.meet(self.before)
        known = [job for job in self.jobs if self.way == "resend" and job["token"] == ctx.call_token]
        job = known[0] if known else {"id": f"job-{len(self.jobs)}", "token": ctx.call_token, "text": input.text}
        self.jobs += [] if known else [job]
        await self.meet(self.after)
        ctx.request_id = job["id"]
        return {"text": job["id"]}

    async def meet(self, faults):
        if isinstance(fault := faults.pop(0) if faults else None, Exception):
            raise fault
        if fault is not None:
            await fault.wait()

    def look_up(self, input, ctx):
        return next(({"id": it["id"]} for it in self.jobs if self.is_listing and it["token"] == ctx.call_token), None)

    async def search(self, input, ctx):
        return [{"id": job["id"]} for job in self.jobs if self.is_listing and job["text"] == input.text]


@recipe()
async def outer(ctx, text):
    return await said(ctx, text)


def runtime_of(remote, declared=None, **options):
    return make_runtime(declared or remote.model, outer, **options)


async def cut_off(remote, store):
    """The id of a job whose process stopped while the provider had its order."""
    remote.after.append(asyncio.Event())
    runtime = runtime_of(remote, store=store, drain_timeout=0)
    job = await runtime.start_job(request())
    await until(lambda: remote.jobs)
    await runtime.aclose()
    return job.id


WAYS = pytest.mark.parametrize("way", ["resend", "look up", "search"])


async def test_a_token_lasts_through_retries_and_is_new_for_a_repeat():
    remote = Remote(before=[BUSY, BUSY], after=[LOST])
    runtime = runtime_of(remote)
    job = await runtime.resume_job((await runtime.submit_job(request())).id)
    first, second, third, repeat = remote.tokens
    assert (job.status, str(uuid.UUID(first)), uuid.UUID(first).version) == ("done", first, 4)
    assert first == second == third != repeat


@WAYS
async def test_a_live_call_that_loses_its_reply_is_recovered(way):
    remote = Remote(way, after=[LOST])
    runtime = runtime_of(remote)
    job = await runtime.submit_job(request())
    assert (job.output["text"], len(remote.jobs)) == ("job-0", 1)
    assert [entry.status for entry in (await runtime.spend(job.id)).entries] == ["billed"]


@WAYS
async def test_the_next_owner_recovers_an_abandoned_call(way):
    remote, store = Remote(way), InMemoryJobStore()
    id = await cut_off(remote, store)
    runtime = runtime_of(remote, store=store)
    await runtime.recover()
    assert ((await runtime.wait_job(id)).output["text"], len(remote.jobs)) == ("job-0", 1)


@pytest.mark.parametrize("way", ["resend", "look up", "search", Resend(0)], ids=str)
async def test_a_call_is_recovered_only_in_the_way_that_it_was_made_for_and_in_time(way):
    remote, store = Remote(None if isinstance(way, str) else way), InMemoryJobStore()
    id = await cut_off(remote, store)
    runtime = runtime_of(remote, store=store, declared=remote.declaring(way))
    await runtime.recover()
    assert ((await runtime.wait_job(id)).error.code, len(remote.tokens)) == ("CALL_OUTCOME_UNKNOWN", 1)


@pytest.mark.parametrize("again", ["resume", "resubmit"])
@pytest.mark.parametrize("pattern", [say, outer], ids=["atomic", "meta"])
async def test_a_call_that_is_listed_late_is_found_before_anything_is_paid_again(pattern, again):
    remote = Remote("search", after=[LOST])
    remote.is_listing, runtime = False, runtime_of(remote)
    for _ in range(2):
        failed = await runtime.submit_job(request(pattern))
        assert failed.error.code == "CALL_OUTCOME_UNKNOWN"
    assert (await runtime.quote(request(pattern))).lines[0].status == "unservable"
    remote.is_listing = True
    job = await (runtime.resume_job(failed.id) if again == "resume" else runtime.submit_job(request(pattern)))
    assert (job.status, len(remote.jobs), await runtime.uncertain_calls()) == ("done", 1, [])


@pytest.mark.parametrize("kind", ["transient", "unusable", "invalid_input"])
async def test_a_copy_that_is_turned_away_leaves_the_call_in_doubt(kind):
    remote = Remote("resend", before=[None, *[ProviderError("no", kind=kind)] * 4], after=[LOST])
    runtime = runtime_of(remote)
    assert (await runtime.submit_job(request())).error.code == "CALL_OUTCOME_UNKNOWN"
    assert (await runtime.quote(request())).lines[0].status == "reused"
    assert ((await runtime.submit_job(request())).status, len(set(remote.tokens))) == ("done", 1)


async def test_a_resume_makes_a_new_call_if_resending_does_not_help():
    tokens = []

    @model("acme:one", say.id, recovery=Resend(60))
    async def replays_its_error(input, ctx):
        tokens.append(ctx.call_token)
        if ctx.call_token == tokens[0]:
            raise LOST
        return {"text": "new"}

    runtime = make_runtime(replays_its_error)
    jobs = [await runtime.submit_job(request()) for _ in range(2)]
    assert ([job.error.code for job in jobs], len(set(tokens))) == (["CALL_OUTCOME_UNKNOWN"] * 2, 1)
    assert ((await runtime.resume_job(jobs[1].id)).output["text"], len(set(tokens))) == ("new", 2)


async def test_a_call_is_not_resent_if_its_time_passes_while_it_waits_for_a_slot(monkeypatch):
    remote, store, busy = Remote("resend"), InMemoryJobStore(), asyncio.Event()
    id = await cut_off(remote, store)
    remote.after.append(busy)
    runtime = runtime_of(remote, store=store, policy=Policy(concurrency={"acme": 1}))
    await runtime.start_job(request(text="other"))
    await until(lambda: len(remote.jobs) == 2)
    await runtime.recover()
    await asyncio.sleep(0.05)
    later = time.time_ns() + 61 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    busy.set()
    assert ((await runtime.wait_job(id)).error.code, len(remote.tokens)) == ("CALL_OUTCOME_UNKNOWN", 2)


async def test_a_job_that_another_call_holds_is_not_adopted():
    remote = Remote("search", before=[None, LOST], after=[None, LOST])
    runtime = runtime_of(remote)
    held, never_arrived = [await runtime.submit_job(request(session_id=name)) for name in "ab"]
    assert (held.status, never_arrived.error.code) == ("done", "CALL_OUTCOME_UNKNOWN")
    await runtime.settle(never_arrived.error.details["callId"], billed=False)
    assert (await runtime.submit_job(request(session_id="c"))).output["text"] == "job-1"


async def test_the_job_of_an_equal_call_that_gave_no_request_id_is_not_adopted():
    remote = Remote("search", before=[None, LOST])

    async def unnamed(input, ctx):
        reply = await remote.call(input, ctx)
        ctx.request_id = None
        return reply

    runtime = runtime_of(remote, model("acme:one", say.id, recovery=Search(remote.search))(unnamed))
    jobs = [await runtime.submit_job(request(session_id=name)) for name in "ab"]
    assert [job.error and job.error.code for job in jobs] == [None, "CALL_OUTCOME_UNKNOWN"]


async def test_nothing_is_adopted_while_an_equal_order_is_in_flight():
    remote = Remote("search", before=[None, LOST], after=[reply := asyncio.Event(), LOST])
    runtime = runtime_of(remote)
    flying = await runtime.start_job(request(session_id="a"))
    await until(lambda: remote.jobs)
    assert (await runtime.submit_job(request(session_id="b"))).error.code == "CALL_OUTCOME_UNKNOWN"
    assert (await runtime.submit_job(request(text="unequal"))).output["text"] == "job-1"
    reply.set()
    assert (await runtime.wait_job(flying.id)).output["text"] == "job-0"


async def test_two_matches_or_a_failing_search_leave_the_call_in_doubt():
    remote = Remote("search", after=[LOST, LOST])
    remote.jobs.append({"id": "foreign", "text": "x"})
    assert (await runtime_of(remote).submit_job(request())).error.code == "CALL_OUTCOME_UNKNOWN"
    broken = runtime_of(remote, declared=remote.declaring(Search(lambda input, ctx: 1 / 0)))
    assert (await broken.submit_job(request())).error.code == "CALL_OUTCOME_UNKNOWN"


async def test_a_call_that_is_settled_during_the_search_is_not_paid_for_again():
    unsettled = []

    async def search(input, ctx):
        if unsettled:
            await runtime.settle(unsettled.pop().id, output={"text": "found by hand"})
        return []

    remote = Remote(Search(search), after=[LOST])
    runtime = runtime_of(remote)
    failed = await runtime.submit_job(request())
    unsettled += await runtime.uncertain_calls()
    assert ((await runtime.resume_job(failed.id)).output["text"], len(remote.jobs)) == ("found by hand", 1)
