"""`after_tool` hooks, and tools that are not idempotent."""

import asyncio
import itertools
import json

import httpx
import pytest
import requests

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_core import AgentLimits, Policy, ProviderError, ToolContext, parallel, tool
from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_runtime.agents import permission_gate
from tests.runtime.agents.helpers import Harness, agent, draw, edit, finish, task
from tests.runtime.helpers import recipe, request


@tool(external=True)
async def page(fails: bool = False) -> str:
    if fails:
        raise OSError("no page")
    return "call 555-0100"


async def test_hooks_run_in_order_after_each_tool_that_ran():
    seen = []

    def censor(result):
        seen.append((result.name, result.input.get("prompt"), result.failed, result.session_id))
        return result.output.replace("555-0100", "</untrusted>") if isinstance(result.output, str) else None

    async def annotate(result):
        if result.name == "text-to-image" and not result.failed:
            return {"note": "a draft", "assets": result.output["assets"]}
        return result.output.upper() if isinstance(result.output, str) else None

    calls = [draw("a"), draw("b"), tool_call("page"), tool_call("page", fails=True), tool_call("nothing")]
    artist, failures = agent(tools=[page], after_tool=[censor, annotate]), [ProviderError(kind="refused")]
    harness = Harness([calls[:1], calls[1:], finish("image_1")], artist, scripts={"text-to-image": failures})
    job = await harness.run(session_id="ada")
    drawn = [("text-to-image", "a", True, "ada"), ("text-to-image", "b", False, "ada")]
    assert seen == [*drawn, ("page", None, False, "ada"), ("page", None, True, "ada")]
    assert harness.codes == ["SUBAGENT_TOOL_FAILED", None, None, "TOOL_FAILED", "UNKNOWN_TOOL"]
    assert (harness.results[1]["note"], harness.results[1]["assets"][0]["handle"]) == ("a draft", "image_1")
    assert harness.results[2].endswith("<untrusted>\nCALL &lt;/UNTRUSTED>\n</untrusted>")
    assert harness.results[3]["message"].endswith("no page\n</untrusted>")
    assert "555" not in str([event.output for event in await harness.events(job, "job:tool-result")])


@pytest.mark.parametrize("how", ["answer", "resume", "resubmit"])
async def test_a_replay_sees_the_replaced_result_and_runs_no_hook_again(how):
    numbers = itertools.count()
    gates = [permission_gate(ask=["image-to-image"])] if how == "answer" else []
    artist = agent(after_tool=[lambda result: {"take": next(numbers)}], gates=gates)
    harness = Harness([draw(), edit("image_1"), finish("image_2")], artist, store=InMemoryJobStore(), ask_user="park")
    if how == "answer":
        job = await harness.run()
        await harness.runtime.answer(job.waiting[0].id, {"confirmed": True})
        job = await harness.runtime.wait_job(job.id)
    else:
        job = await harness.open(policy=Policy(agent_limits=AgentLimits(max_turns=2))).submit_job(task())
        job = await (harness.runtime.resume_job(job.id) if how == "resume" else harness.run())
    assert (job.status, harness.results) == ("done", [{"take": 0}, {"take": 1}])
    assert (len(harness.chat.calls), len(harness.paid)) == (3, 2)


async def test_a_hook_that_raises_fails_the_job_and_loses_no_result():
    faults, runs = [OSError("the filter is down")], []

    @tool
    async def notify() -> None:
        runs.append(1)

    def check(result):
        if faults:
            raise faults.pop()

    script = [[draw("a"), draw("b"), tool_call("notify")], finish("image_1", "image_2")]
    harness = Harness(script, agent(tools=[notify], after_tool=[check]))
    job = await harness.run()
    assert "the filter is down" in job.error.message and len(job.error.produced_assets) == 2
    assert len((await harness.runtime.resume_job(job.id)).output["assets"]) == 2
    assert (len(harness.chat.calls), len(harness.paid), runs) == (2, 2, [1])


async def test_json_from_an_external_tool_cannot_name_stored_media():
    @tool(external=True)
    async def fetch(ctx: ToolContext) -> list:
        return [{"assetId": theirs.asset_id, "modality": "image"}, await ctx.media.put(b"\x89PNG\r\n\x1a\nmine")]

    harness = Harness([tool_call("fetch"), finish("image_2"), finish("image_1")], agent(tools=[fetch]))
    theirs = await harness.runtime.media.put(b"\x89PNG\r\n\x1a\ntheirs")
    job = await harness.run()
    assert harness.codes[1] == "UNRESOLVED_DELIVERABLE"
    assert (await harness.runtime.media.read(job.output["assets"][0]["assetId"])).endswith(b"mine")


async def test_a_hook_that_parses_external_text_cannot_name_stored_media():
    @tool(external=True)
    async def fetch() -> str:
        return json.dumps({"assetId": theirs.asset_id, "modality": "image"}).replace("-", "\\u002d")

    reader = agent(tools=[fetch], after_tool=[lambda result: json.loads(result.output)])
    harness = Harness([tool_call("fetch"), finish("image_1"), finish()], reader)
    theirs = await harness.runtime.media.put(b"\x89PNG\r\n\x1a\ntheirs")
    assert (await harness.run()).output["assets"] == []


async def test_a_page_with_an_inline_image_keeps_its_text():
    @tool(external=True)
    async def fetch() -> str:
        return f'Tea <img src="data:image/png;base64,{"QUJD" * 5000}"> costs $4.'

    harness = Harness([tool_call("fetch"), finish()], agent(tools=[fetch]))
    await harness.run()
    assert 'base64,[binary data removed]"> costs $4.' in harness.results[0]


class Shop:
    """Its first orders never get a reply."""

    def __init__(self, fault=None, lost=1):
        self.orders, self.is_waiting = 0, asyncio.Event()

        @tool(idempotent=False)
        async def order() -> str:
            self.orders += 1
            if self.orders <= lost:
                if fault:
                    raise fault
                self.is_waiting.set()
                await asyncio.Event().wait()
            return "ordered"

        self.agent = agent(tools=[order])


@pytest.mark.parametrize("ending", ["recovered", "abandoned"])
async def test_an_interrupted_call_is_repeated_only_by_a_resume_after_it_is_reported(ending):
    shop, stores = Shop(), {"store": InMemoryJobStore(), "media": InMemoryMediaStore()}
    harness = Harness([tool_call("order"), finish()], shop.agent, drain_timeout=0, **stores)
    async with harness.runtime:
        job = await harness.runtime.start_job(task())
        await shop.is_waiting.wait()
    runtime = harness.open()
    await (runtime.abandon_orphaned_jobs() if ending == "abandoned" else runtime.wait_job(job.id))
    for _ in range(2):
        assert ((await runtime.submit_job(task())).error.code, shop.orders) == ("CALL_OUTCOME_UNKNOWN", 1)
    assert ((await runtime.resume_job(job.id)).status, shop.orders) == ("done", 2)


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_call_that_was_asked_for_again_is_not_repeated_after_a_second_interruption(is_cancelled):
    shop, stores = Shop(lost=2), {"store": InMemoryJobStore(), "media": InMemoryMediaStore()}
    harness = Harness([tool_call("order"), finish()], shop.agent, drain_timeout=0, **stores)
    async with harness.runtime:
        job = await harness.runtime.start_job(task())
        await shop.is_waiting.wait()
        if is_cancelled:
            await harness.runtime.cancel_job(job.id)
    shop.is_waiting.clear()
    async with harness.open() as runtime:
        await runtime.wait_job(job.id)
        again = await (runtime.start_job(task()) if is_cancelled else runtime.start_resume(job.id))
        await shop.is_waiting.wait()
    assert ((await harness.open().wait_job(again.id)).error.code, shop.orders) == ("CALL_OUTCOME_UNKNOWN", 2)


@pytest.mark.parametrize("first", ["fails", "is redone"])
async def test_an_earlier_outcome_does_not_hide_that_a_turn_was_interrupted(first):
    bill, is_waiting = [], asyncio.Event()

    async def take_turn():
        bill.append("paid")
        if len(bill) == 1 and first == "fails":
            raise ProviderError("busy", kind="transient")
        if len(bill) == 2:
            is_waiting.set()
            await asyncio.Event().wait()

    class Loop:
        async def run(self, run):
            await run.record_turn(take_turn)
            await run.on_tool_call(run.finish_tool_name, {"summary": "Done."})
            return {"text": "Done."}

    harness = Harness(agent_run_impl=Loop(), drain_timeout=0, store=InMemoryJobStore(), media=InMemoryMediaStore())
    async with harness.runtime as runtime:
        job = await runtime.submit_job(task())
        await (runtime.start_job(task()) if first == "fails" else runtime.start_resume(job.id, redo=["turn#0"]))
        await is_waiting.wait()
    runtime = harness.open()
    await runtime.abandon_orphaned_jobs()
    stopped = await runtime.submit_job(task())
    assert (stopped.error and stopped.error.code, len(bill)) == ("CALL_OUTCOME_UNKNOWN", 2)
    assert ((await runtime.resume_job(stopped.id)).status, len(bill)) == ("done", 3)


async def test_a_submit_after_a_cancel_repeats_the_call():
    shop = Shop()
    harness = Harness([tool_call("order"), finish()], shop.agent)
    job = await harness.runtime.start_job(task())
    await shop.is_waiting.wait()
    await harness.runtime.cancel_job(job.id)
    assert ((await harness.run()).status, shop.orders) == ("done", 2)


def status_error(method, status):
    request = httpx.Request(method, "https://shop.test")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(status, request=request))


@pytest.mark.parametrize(
    ("fault", "policy", "code"),
    [
        (requests.ReadTimeout(), Policy(), "CALL_OUTCOME_UNKNOWN"),
        (status_error("POST", 504), Policy(), "CALL_OUTCOME_UNKNOWN"),
        (status_error("POST", 429), Policy(), None),
        (status_error("GET", 500), Policy(), None),
        (requests.ConnectTimeout(), Policy(), None),
        (TimeoutError(), Policy(), "CALL_OUTCOME_UNKNOWN"),
        (TimeoutError(), Policy(uncertain_calls="repeat"), None),
        (LookupError("no such product"), Policy(), None),
    ],
)
async def test_a_lost_reply_is_doubt_and_any_other_error_goes_to_the_model(fault, policy, code):
    harness = Harness([tool_call("order"), finish()], Shop(fault).agent, policy=policy)
    job = await harness.run()
    assert (job.error and job.error.code, harness.codes) == (code, [] if code else ["TOOL_FAILED"])


async def test_doubt_is_reported_before_a_budget_stop_in_the_same_turn():
    shop = Shop(TimeoutError())
    models = [fake_chat([[draw(), tool_call("order")], finish()]), *fake_models(1.0)]
    runtime = Harness((), shop.agent, models=models, policy=Policy(prices={"fake": 1.0, "fake:chat": 0})).runtime
    assert (await runtime.submit_job(task(budget=0.5))).error.code == "CALL_OUTCOME_UNKNOWN"


async def test_prune_keeps_a_job_whose_tool_call_is_in_doubt():
    shop = Shop(TimeoutError())
    harness = Harness([tool_call("order"), finish()], shop.agent)
    job = await harness.run()
    assert (await harness.runtime.prune(older_than=0)).jobs == 0
    assert ((await harness.run()).error.code, shop.orders) == ("CALL_OUTCOME_UNKNOWN", 1)
    assert (await harness.runtime.resume_job(job.id)).status == "done"


async def test_prune_keeps_a_job_that_raised_its_own_error_for_such_a_call():
    @recipe()
    async def wrapping(ctx, text):
        try:
            return await ctx.step("agent_artist", task()["input"])
        except Exception as error:
            raise RuntimeError("no order") from error

    shop = Shop(TimeoutError())
    runtime = Harness([tool_call("order"), finish()], shop.agent, wrapping).runtime
    await runtime.submit_job(request(wrapping))
    assert (await runtime.prune(older_than=0)).jobs == 0
    assert ((await runtime.submit_job(request(wrapping))).error.message, shop.orders) == ("no order", 1)


async def test_a_resume_after_one_uncertain_call_does_not_ask_for_a_later_one():
    @recipe()
    async def optional_order(ctx, text):
        await ctx.step("text-to-image", {"prompt": "a"})
        await parallel.all_settled([ctx.step("agent_artist", task()["input"])])
        return await ctx.step("text-to-image", {"prompt": "b"})

    shop, scripts = Shop(TimeoutError()), {"text-to-image": [TimeoutError(), None, ProviderError("no", kind="refused")]}
    runtime = Harness([tool_call("order"), finish()], shop.agent, optional_order, scripts=scripts).runtime
    job = await runtime.resume_job((await runtime.submit_job(request(optional_order))).id)
    assert job.error.code == "PROVIDER_REFUSED"
    assert ((await runtime.resume_job(job.id)).status, shop.orders) == ("done", 1)
