"""What each way that a call can end means for retries, fallback and the ledger."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import httpx
import pytest

from orchestral_core import (
    DispatchResult,
    Middleware,
    OrchestralError,
    Policy,
    ProviderError,
    RetryPolicy,
    model,
    parallel,
)
from orchestral_patterns import create_text_generation_pattern
from tests.runtime.helpers import QUICK_RETRY, Provider, make_runtime, recipe, request, said, statuses, until

PRICED = Policy(retry=QUICK_RETRY, prices={"acme": 0.25})
UNKNOWN = "CALL_OUTCOME_UNKNOWN"


def wrapped(cause):
    error = RuntimeError("the SDK failed")
    error.__cause__ = cause
    return error


def costing(cost):
    error = RuntimeError("charged")
    error.cost = cost
    return error


@pytest.mark.parametrize(
    ("error", "calls", "code", "ledger", "total"),
    [
        (ProviderError(kind="transient"), (2, 0), None, ["failed", "billed"], 0.25),
        (ProviderError(kind="transient", retry_after=3600), (1, 1), None, ["failed", "billed"], 0.25),
        (ProviderError(kind="unusable"), (1, 1), None, ["failed", "billed"], 0.25),
        (ProviderError(kind="failed"), (1, 1), None, ["failed", "billed"], None),
        (ProviderError(kind="failed", cost=0.5), (1, 1), None, ["failed", "billed"], 0.75),
        (ProviderError(kind="refused", cost=0.5), (1, 0), "PROVIDER_REFUSED", ["failed"], 0.5),
        (ProviderError(kind="invalid_input"), (1, 0), "PROVIDER_INVALID_INPUT", ["failed"], 0),
        (ProviderError(kind="uncertain"), (1, 0), UNKNOWN, ["uncertain"], None),
        (httpx.ReadTimeout("slow"), (1, 0), UNKNOWN, ["uncertain"], None),
        (wrapped(httpx.RemoteProtocolError("cut")), (1, 0), UNKNOWN, ["uncertain"], None),
        (ExceptionGroup("", [ConnectionResetError()]), (1, 0), UNKNOWN, ["uncertain"], None),
        (TimeoutError(), (1, 0), UNKNOWN, ["uncertain"], None),
        (wrapped(httpx.ConnectTimeout("down")), (1, 1), None, ["failed", "billed"], 0.25),
        (ValueError("bug"), (1, 0), UNKNOWN, ["uncertain"], None),
        (RuntimeError("bug"), (1, 1), None, ["failed", "billed"], None),
        (costing(0.5), (1, 1), None, ["failed", "billed"], 0.75),
    ],
    ids=repr,
)
async def test_the_payment_table(error, calls, code, ledger, total):
    first, second = Provider("acme:one", {"x": [error]}), Provider("acme:two")
    async with make_runtime(first, second, policy=PRICED) as runtime:
        job = await runtime.submit_job(request())
        assert (len(first.calls), len(second.calls)) == calls
        assert (job.error and job.error.code) == code
        assert await statuses(runtime, job) == ledger
        assert (await runtime.spend(job.id)).total == total


async def test_transient_errors_end_at_the_next_model_and_wait_as_long_as_asked():
    times = []

    async def busy(ctx):
        times.append(asyncio.get_running_loop().time())
        raise ProviderError(kind="transient", retry_after=0.02)

    first, second = Provider("acme:one", {"x": [busy] * 9}), Provider("acme:two")
    async with make_runtime(first, second) as runtime:
        assert (await runtime.submit_job(request())).status == "done"
    assert (len(first.calls), len(second.calls)) == (5, 1)
    assert times[-1] - times[0] >= 0.075


async def test_a_refusal_falls_back_only_by_policy():
    first, second = Provider("acme:one", {"x": [ProviderError(kind="refused")]}), Provider("acme:two")
    async with make_runtime(first, second, policy=Policy(fallback_on=["refused"])) as runtime:
        assert (await runtime.submit_job(request())).status == "done"


async def test_an_uncertain_call_is_paid_again_only_when_somebody_says_so(open_store):
    @recipe("meta_inner")
    async def inner(ctx, text):
        return await said(ctx, text, retry={"kind": "fixed", "maxAttempts": 3})

    @recipe()
    async def outer(ctx, text):
        return await ctx.step(inner, {"text": text}, retry={"kind": "fixed", "maxAttempts": 3})

    provider = Provider(script={"x": [ProviderError(kind="uncertain", request_id="req-7")]})
    async with make_runtime(provider, inner, outer, store=open_store()) as runtime:
        job = await runtime.submit_job(request(outer))
        (doubt,) = await runtime.uncertain_calls()
        assert (job.error.code, provider.calls) == (UNKNOWN, ["x"])
        assert (doubt.model, doubt.request_id, doubt.root_job_id) == ("acme:one", "req-7", job.id)
        assert ((await runtime.submit_job(request(outer))).error, provider.calls) == (job.error, ["x"])
        assert (await runtime.resume_job(job.id)).output == "x!2"


async def test_a_retry_of_a_meta_does_not_repeat_an_uncertain_call_inside_it():
    @recipe("meta_inner")
    async def inner(ctx, text):
        results = await asyncio.gather(said(ctx, "breaks"), said(ctx, "doubtful"), return_exceptions=True)
        raise results[1] if isinstance(results[0], str) else RuntimeError("try again")

    @recipe()
    async def outer(ctx, text):
        return await ctx.step(inner, {}, retry={"kind": "fixed", "maxAttempts": 3})

    provider = Provider(script={"breaks": [RuntimeError()], "doubtful": [TimeoutError()]})
    async with make_runtime(provider, inner, outer) as runtime:
        assert (await runtime.submit_job(request(outer))).error.code == UNKNOWN
    assert provider.bill == {"breaks": 2, "doubtful": 1}


@pytest.mark.parametrize(("fields", "policy"), [({"billed": False}, "fail"), ({}, "repeat")])
async def test_a_free_model_or_the_policy_repeats_an_interrupted_call(open_store, fields, policy):
    provider = Provider(script={"x": [asyncio.Event(), TimeoutError()]}, **fields)
    policy = Policy(retry=QUICK_RETRY, uncertain_calls=policy)
    async with make_runtime(provider, store=open_store(), policy=policy) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: provider.calls)
    async with make_runtime(provider, store=open_store(), policy=policy) as runtime:
        assert (await runtime.wait_job(job.id)).output["text"] == "x!3"
        assert len(await runtime.uncertain_calls()) == (0 if fields else 2)


class Queue:
    """A provider with remote jobs. Each item of `polls` is raised or waited for by one poll."""

    def __init__(self, *polls):
        self.submits, self.signals, self.polls = 0, [], list(polls)
        self.polling = asyncio.Event()
        self.model = replace(Provider("queue:video").model, call=self.call)

    async def call(self, input, ctx):
        if ctx.checkpoint is None:
            self.submits += 1
            await ctx.save_checkpoint({"id": f"remote-{self.submits}"})
        poll = self.polls.pop(0) if self.polls else None
        if isinstance(poll, Exception):
            raise poll
        if poll is not None:
            self.polling.set()
            try:
                await poll.wait()
            finally:
                self.signals.append(ctx.signal.cancelled)
        return DispatchResult({"text": ctx.checkpoint["id"], "cost": 2})


async def test_errors_after_a_checkpoint_only_attach_again():
    queue, other = Queue(ProviderError(kind="transient"), RuntimeError("503"), httpx.ReadError("reset")), Provider()
    async with make_runtime(queue.model, other) as runtime:
        job = await runtime.submit_job(request())
        assert (job.output["text"], queue.submits, other.calls) == ("remote-1", 1, [])
        assert await statuses(runtime, job) == ["billed"]


@pytest.mark.parametrize("go_on", ["resume", "resubmit"])
async def test_a_deadline_keeps_the_remote_job(open_store, go_on):
    queue, other = Queue(asyncio.Event()), Provider()
    async with make_runtime(queue.model, other, store=open_store(), policy=Policy(call_deadline=0.3)) as runtime:
        job = await runtime.submit_job(request())
        assert (job.error.code, job.error.details["requestId"]) == ("CALL_DEADLINE_EXCEEDED", "remote-1")
        assert await statuses(runtime, job) == ["uncertain"]
    async with make_runtime(other, queue.model, store=open_store()) as runtime:
        again = await (runtime.resume_job(job.id) if go_on == "resume" else runtime.submit_job(request()))
        assert (again.output["text"], queue.submits, other.calls) == ("remote-1", 1, [])
        assert (await runtime.spend(job.id)).total == 2
        assert await runtime.uncertain_calls() == []
    assert True not in queue.signals


async def test_a_stopping_process_leaves_the_remote_job_for_the_next(open_store):
    queue = Queue(asyncio.Event())
    async with make_runtime(queue.model, store=open_store(), drain_timeout=600) as runtime:
        job = await runtime.start_job(request())
        await queue.polling.wait()
    async with make_runtime(queue.model, store=open_store()) as runtime:
        assert [taken.id for taken in await runtime.recover()] == [job.id]
        assert (await runtime.wait_job(job.id)).output["text"] == "remote-1"
    assert (queue.submits, queue.signals) == (1, [False])


async def test_a_cancelled_remote_job_is_submitted_afresh():
    queue = Queue(asyncio.Event(), ProviderError("cancelled", kind="failed"))
    async with make_runtime(queue.model) as runtime:
        job = await runtime.start_job(request())
        await queue.polling.wait()
        await runtime.cancel_job(job.id)
        assert (await runtime.submit_job(request())).output["text"] == "remote-2"
    assert queue.signals == [True]


async def test_a_cancel_between_two_attachments_still_reaches_the_adapter():
    queue = Queue(RuntimeError("503"), asyncio.Event())
    async with make_runtime(queue.model, policy=Policy(retry=RetryPolicy.fixed(2, 600_000))) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: len(queue.polls) == 1)
        await runtime.cancel_job(job.id)
        await until(lambda: queue.signals)
    assert (queue.submits, queue.signals) == (1, [True])


async def test_a_checkpoint_whose_model_is_gone_is_not_paid_for_elsewhere(open_store):
    queue, other = Queue(ProviderError(kind="unusable")), Provider()
    async with make_runtime(queue.model, other, store=open_store()) as runtime:
        job = await runtime.submit_job(request())
    async with make_runtime(other, store=open_store()) as runtime:
        assert (await runtime.resume_job(job.id)).error.code == "CHECKPOINT_MODEL_MISSING"
    assert other.calls == []


@pytest.mark.parametrize(
    ("found", "text", "submits", "total"),
    [
        ({"checkpoint": {"id": "from-dashboard"}}, "from-dashboard", 0, 2),
        ({"output": {"text": "downloaded"}, "cost": 3}, "downloaded", 0, 3),
        ({"billed": False}, "remote-1", 1, 2),
    ],
)
async def test_settling_an_uncertain_call(open_store, found, text, submits, total):
    hung, queue = Provider("queue:video", {"x": [asyncio.Event()]}), Queue()
    async with make_runtime(hung, store=open_store()) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: hung.calls)
        assert await runtime.uncertain_calls() == []
    async with make_runtime(queue.model, store=open_store()) as runtime:
        assert (await runtime.submit_job(request())).error.code == UNKNOWN
        (doubt,) = await runtime.uncertain_calls()
        await runtime.settle(doubt.id, **found)
        resumed = await runtime.resume_job(job.id)
        assert (resumed.output["text"], queue.submits, (await runtime.spend(resumed.id)).total) == (
            text,
            submits,
            total,
        )
        with pytest.raises(OrchestralError, match="CALL_NOT_UNCERTAIN"):
            await runtime.settle(doubt.id, billed=False)


async def test_an_output_that_arrives_after_a_cancel_is_kept(open_store):
    arrives = asyncio.Event()

    async def stubborn(ctx):
        while not arrives.is_set():
            try:
                await arrives.wait()
            except asyncio.CancelledError:
                continue

    provider = Provider(script={"x": [stubborn]})
    async with make_runtime(provider, store=open_store()) as runtime:
        job = await runtime.start_job(request())
        await until(lambda: provider.calls)
        await runtime.cancel_job(job.id)
        again = await runtime.start_job(request())
        arrives.set()
        assert (await runtime.wait_job(again.id)).output["text"] == "x!1"
        assert (await runtime.poll_job(job.id)).status == "cancelled"
        assert (await statuses(runtime, job), await statuses(runtime, again)) == (["billed"], ["reused"])


async def test_a_thread_that_outlasts_the_deadline_still_delivers():
    release, calls = threading.Event(), []

    def slow(input, ctx):
        calls.append(threading.current_thread())
        ctx.progress(0.5)
        release.wait(60)
        return DispatchResult({"text": "late"})

    async with make_runtime(replace(Provider().model, call=slow), policy=Policy(call_deadline=0.1)) as runtime:
        job = await runtime.submit_job(request())
        release.set()
        assert job.error.code == UNKNOWN

        async def is_billed():
            return await statuses(runtime, job) == ["billed"]

        await until(is_billed)
        assert (await runtime.resume_job(job.id)).output == {"text": "late"}
    assert len(calls) == 1
    assert calls[0] is not threading.current_thread()


async def test_a_sync_adapter_saves_its_checkpoint_from_its_thread():
    submits = []

    def call(input, ctx):
        if ctx.checkpoint is None:
            submits.append(1)
            ctx.save_checkpoint({"id": "remote"})
            raise ConnectionResetError
        return {"text": ctx.checkpoint["id"]}

    async with make_runtime(replace(Provider().model, call=call)) as runtime:
        assert ((await runtime.submit_job(request())).output, submits) == ({"text": "remote"}, [1])


async def test_an_output_outlives_a_failing_hook_but_one_off_schema_is_never_reused(open_store):
    failures = [RuntimeError("hook")]

    def after(job, output):
        if failures:
            raise failures.pop()

    async def off_schema(ctx):
        return {"text": 7, "cost": 1}

    provider = Provider(script={"bad": [off_schema]})
    async with make_runtime(provider, store=open_store(), middleware=[Middleware(after_dispatch=after)]) as runtime:
        assert (await runtime.submit_job(request())).error.code == "MIDDLEWARE_AFTER_FAILED"
        assert (await runtime.submit_job(request())).output["text"] == "x!1"
        bad = await runtime.submit_job(request(text="bad"))
        assert (bad.error.details["rawOutput"]["text"], (await runtime.spend(bad.id)).total) == (7, 1)
        assert (await runtime.submit_job(request(text="bad"))).output["text"] == "bad!2"


async def test_a_cost_that_is_a_decimal_is_accepted_and_booked():
    @model("acme:writer", "text-generation")
    async def write(input, ctx):
        return {"text": "paid", "cost": Decimal("0.01")}

    async with make_runtime(write, create_text_generation_pattern(), policy=PRICED) as runtime:
        job = await runtime.submit_job({"pattern_id": "text-generation", "input": {"prompt": "x"}})
        assert job.output["cost"] == (await runtime.spend(job.id)).total == 0.01


async def test_an_error_of_the_meta_does_not_hide_a_later_uncertain_call():
    async def time_out(ctx):
        await has_crashed.wait()
        await asyncio.sleep(0.02)
        raise TimeoutError

    provider, has_crashed = Provider(script={"slow": [time_out]}), asyncio.Event()

    @recipe()
    async def buggy(ctx, text):
        async def crash():
            await until(lambda: provider.in_flight)
            has_crashed.set()
            raise RuntimeError("a bug of my own")

        await parallel(said(ctx, "slow"), crash())

    async with make_runtime(provider, buggy) as runtime:
        job = await runtime.submit_job(request(buggy))
        assert job.error.code == UNKNOWN
        assert job.error.message.endswith("a bug of my own")


async def test_a_deploy_repeats_neither_a_compute_nor_the_step_that_it_fed(open_store):
    """The optional step is tried again, so its error arrives later than it did. The submit is then retried."""
    uploads, refusal, has_uploaded = [], ProviderError(kind="refused", cost=0), asyncio.Event()

    async def refuse_late(ctx):
        await has_uploaded.wait()
        raise refusal

    async def upload():
        uploads.append(f"url{len(uploads)}")
        return uploads[-1]

    async def body(ctx, text):
        async def optional():
            with suppress(ProviderError):
                await said(ctx, "music")

        async def main():
            await said(ctx, "image")
            url = await ctx.compute("upload", upload)
            if len(provider.calls) > 3:
                has_uploaded.set()
            await said(ctx, url)

        await parallel(optional(), main())
        return await said(ctx, "last")

    provider = Provider(script={"music": [refusal, refuse_late], "last": [refusal]})
    async with make_runtime(provider, old := recipe(version=1)(body), store=open_store()) as runtime:
        failed = await runtime.submit_job(request(old))
    async with make_runtime(provider, new := recipe(version=2)(body), store=open_store()) as runtime:
        resumed = await runtime.resume_job(failed.id)
        assert (await runtime.submit_job(request(new))).id == resumed.id
    assert (resumed.status, uploads) == ("done", ["url0"])
