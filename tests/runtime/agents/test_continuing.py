"""What an agent keeps, and what it decides again, when its job is resubmitted, redone or continued after a deploy."""

import asyncio
import itertools
from dataclasses import dataclass
from datetime import UTC, datetime
from types import ModuleType

import pytest
from pydantic import BaseModel

from orchestral_adapters.fake import HANG, fake_model, tool_call
from orchestral_core import (
    AgentLimits,
    ExecutionContext,
    NewAsset,
    Policy,
    ProviderError,
    RetryPolicy,
    Verdict,
    meta,
    tool,
)
from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_patterns.plan import plan_to_meta
from orchestral_runtime.agents import AgentRunResult, Conversation, cost_gate, permission_gate
from tests.runtime.agents.helpers import PICTURES, Harness, agent, dispatch, draw, edit, finish, plan, task
from tests.runtime.helpers import Line, recipe, request

PRICED = Policy(prices={"fake": 0.1, "fake:chat": 0.01})
YES, NO = {"confirmed": True}, {"confirmed": False}


def after_an_outage(entry):
    outages = [ProviderError("down", kind="unusable")]
    return lambda input, ctx: outages.pop() if outages else entry


def deployed(old, *patterns, **options):
    """Another process with the same stores and chat model, and other patterns."""
    return Harness((), *patterns, chat=old.chat, store=old.runtime.store, media=old.runtime.media, **options)


def sources(harness):
    return [call.assets[0].asset_id for call in harness.fakes.calls if call.capability == "image-to-image"]


@pytest.mark.parametrize(
    "loop",
    [
        {"system": lambda input, ctx: f"{input.description}. It is {datetime.now(UTC).isoformat()}."},
        {"gates": [cost_gate(0.25, then="deny")]},
    ],
    ids=["a clock in the prompt", "a running cost in a denial"],
)
async def test_a_resubmit_pays_only_for_the_missing_turn(loop):
    script = [draw(), edit("image_1"), draw("a cat"), draw("a dog"), after_an_outage(finish("image_2"))]
    h = Harness(script, agent(**loop), policy=PRICED)
    assert (await h.run()).error.code == "PROVIDER_UNUSABLE"
    paid = h.paid
    job = await h.run()
    assert (job.status, len(h.chat.calls), h.paid) == ("done", 6, paid)
    assert (await h.runtime.get_agent_envelope(job.id)).run_id == job.id


@pytest.mark.parametrize(("style", "text"), [("Be bold", "A fox"), ("Be calm", "A cat")])
async def test_a_resubmit_uses_a_prompt_or_an_input_that_was_edited(style, text):
    prompts = ModuleType("prompts")
    artist = agent(system=lambda input, ctx: f"{prompts.STYLE}: {input.prompt}, {datetime.now(UTC)}")
    h, prompts.STYLE = Harness([draw(), after_an_outage(finish())], artist), "Be calm"
    await h.run("A fox", idempotency_key="order")
    prompts.STYLE = style
    assert (await h.run(text, idempotency_key="order")).status == "done"
    assert h.chat.calls[-1].input["system"].startswith(f"{style}: {text}")


async def test_a_resubmit_runs_a_prompt_that_reads_its_context_as_well_as_the_clock():
    artist = agent(system=lambda input, ctx: f"${ctx.policy.prices['fake']} each in {datetime.now(UTC):%Y}")
    old = Harness([draw(), after_an_outage(finish())], artist, policy=PRICED)
    await old.run()
    await deployed(old, artist, policy=Policy(prices={"fake": 5})).run()
    assert old.chat.calls[-1].input["system"].startswith("$5")


@dataclass
class Shared:
    _style = "calm"


class Private(BaseModel):
    _style: str = "calm"


@pytest.mark.parametrize("settings", [Shared(), Private()])
async def test_a_resubmit_notices_a_change_to_an_attribute_that_is_not_a_field(settings, monkeypatch):
    artist = agent(system=lambda input, ctx: f"{settings._style} {datetime.now(UTC)}")
    h = Harness([draw(), after_an_outage(finish())], artist)
    await h.run()
    monkeypatch.setattr(Shared if isinstance(settings, Shared) else settings, "_style", "bold")
    await h.run()
    assert h.chat.calls[-1].input["system"].startswith("bold")


async def test_a_prompt_may_read_a_proxy_that_needs_a_context():
    class Proxy:
        def __getattribute__(self, name):
            if name != "config":
                raise RuntimeError("outside of a context")
            return {"prompt": "Be bold."}

    app = Proxy()
    assert (await Harness([finish()], agent(system=lambda input, ctx: app.config["prompt"])).run()).status == "done"


async def test_a_resubmit_on_other_models_has_no_handle_for_a_fakes_picture():
    old = Harness([draw(), after_an_outage(finish("image_1"))])
    await old.run()
    picture = b"\x89PNG\r\n\x1a\nreal"
    real = fake_model("text-to-image", id="acme:draw", script=[picture], fake=False)
    job = await deployed(old, agent(), models=[old.chat, real, fake_model("image-to-image")]).run()
    assert await old.runtime.media.read(job.output["assets"][0]["assetId"]) == picture


async def test_a_resubmitted_message_does_not_edit_its_own_edit():
    h = Harness([draw(), finish(), edit(), after_an_outage(finish())])
    first = await h.run(session_id="ada")
    jobs = [await h.run("Warmer.", session_id="ada", resume_from_run_id=first.id) for _ in range(2)]
    assert ([job.status for job in jobs], h.paid) == (["error", "done"], list(PICTURES))


async def test_a_resubmitted_message_sees_the_messages_that_came_since():
    h = Harness([finish(), after_an_outage(finish()), finish(), finish()])
    later = {"session_id": "ada", "resume_from_run_id": (await h.run(session_id="ada")).id}
    jobs = [await h.run(text, **later) for text in ("Warmer.", "Make it a cat.", "Warmer.")]
    assert [job.status for job in jobs] == ["error", "done", "done"]
    assert "Make it a cat." in [message["content"] for message in h.chat.calls[-1].input["messages"]]


async def test_a_resubmit_puts_each_call_through_its_gates_again():
    denied = {"a fox"}
    artist = agent(gates=[lambda request: "deny" if request.input["prompt"] in denied else "allow"])
    h = Harness([draw(), draw("a cat"), finish()], artist, policy=PRICED)
    assert (await h.run(budget=0.05)).error.code == "BUDGET_EXCEEDED"
    denied = {"a cat"}
    assert ((await h.run(budget=5)).status, h.codes, len(h.paid)) == ("done", [None, "TOOL_DENIED"], 1)


async def test_after_a_redo_the_latest_picture_may_be_one_that_a_hook_made():
    @tool
    def logo() -> str:
        return "logo.png"

    def load(result):
        return {"assets": [{"assetId": stamped.asset_id, "modality": "image"}]} if result.name == "logo" else None

    words = iter(["warmer", "cooler"])
    script = [draw(), tool_call("logo"), lambda input, ctx: edit(prompt=next(words)), finish()]
    h = Harness(script, agent(tools=[logo], after_tool=[load]))
    stamped = await h.runtime.media.put(b"\x89PNG\r\n\x1a\nstamped")
    await h.runtime.resume_job((await h.run()).id, redo=["chat#2"])
    assert sources(h) == [stamped.asset_id] * 2


async def test_after_a_redo_the_latest_picture_is_not_one_of_the_discarded_take():
    words = iter(["warmer", "cooler"])
    h = Harness([draw(), lambda input, ctx: edit(prompt=next(words)), draw("a cat"), finish()])
    assert (await h.runtime.resume_job((await h.run()).id, redo=["chat#1"])).status == "done"
    first, second = sources(h)
    assert first == second


async def test_redoing_an_earlier_picture_does_not_make_it_the_latest():
    h = Harness([draw(), draw("a cat"), edit(), finish()])
    job = await h.runtime.resume_job((await h.run()).id, redo=["text-to-image#0"])
    assert (job.status, h.paid.count("text-to-image"), len(sources(h))) == ("done", 3, 1)


@pytest.mark.parametrize("is_attached", [False, True])
async def test_the_next_message_edits_a_picture_that_a_redo_discarded_only_if_it_is_attached(is_attached):
    takes = iter([[draw(), draw("a cat")], draw()])
    h = Harness([lambda input, ctx: next(takes), finish("image_1"), edit(), finish()])
    conversation = Conversation(h.runtime, "agent_artist")
    await h.runtime.resume_job((await conversation.send("Draw.")).id, redo=["chat#0"])
    made = {call.input["prompt"]: call.output["assets"][0] for call in h.fakes.calls}
    await conversation.send("Warmer.", assets={"source": made["a cat"]} if is_attached else None)
    assert sources(h) == [made["a cat" if is_attached else "a fox"]["assetId"]]


async def test_a_picture_that_a_hosts_loop_records_is_the_latest():
    class Loop:
        async def run(self, run):
            await run.on_tool_call("text-to-image", {"prompt": "a fox"})
            asset = NewAsset(asset_id=mine.asset_id, modality="image", origin="generated")
            await h.runtime.assets.record(run.run_context_id, asset)
            await run.on_tool_call("image-to-image", {"prompt": "warmer"})
            await run.on_tool_call(run.finish_tool_name, {"summary": "Done."})
            return AgentRunResult(text="")

    h = Harness(agent_run_impl=Loop())
    mine = await h.runtime.media.put(b"\x89PNG\r\n\x1a\nmine")
    assert ((await h.run()).status, sources(h)) == ("done", [mine.asset_id])


def posters(count):
    steps = [{"id": f"s{n}", "pattern": "text-to-image", "input": {"prompt": str(n)}} for n in range(count)]
    assets = [{"from": f"$s{n}.assets[0]", "label": f"s{n}"} for n in range(count)]
    written = {"description": "Posters", "steps": steps, "output": {"assets": assets}}
    lookup = {pattern.id: pattern for pattern in atomic_patterns()}.get
    return plan_to_meta(written, id="meta_posters", lookup=lookup, exposure="tool")


async def test_a_resubmit_shows_a_denials_new_reason():
    reason = "Stay under 1024 pixels."
    h = Harness([draw(), after_an_outage(finish())], agent(gates=[lambda request: Verdict("deny", reason)]))
    await h.run()
    reason = "Stay under 512 pixels."
    assert ((await h.run()).status, reason in h.results[0]["message"]) == ("done", True)


async def test_a_refusal_holds_although_a_deploy_has_removed_its_gate():
    old = Harness([draw(), finish()], agent(gates=[cost_gate(0.05)]), policy=PRICED, ask_user="park")
    job = await old.run()
    new = deployed(old, agent(), policy=PRICED, ask_user="park")
    await new.runtime.answer(job.waiting[0].id, NO)
    assert ((await new.runtime.wait_job(job.id)).status, new.codes, new.paid) == ("done", ["TOOL_DENIED"], [])


@pytest.mark.parametrize(("answer", "pictures"), [(YES, 8), (NO, 0)])
async def test_an_approval_does_not_pass_to_a_plan_that_a_deploy_made_dearer(answer, pictures):
    artist = agent(allow=["meta_posters", "text-to-image"], gates=[cost_gate(0.05)])
    old = Harness([dispatch("meta_posters"), finish()], artist, posters(1), policy=PRICED, ask_user="park")
    job = await old.run()
    new = deployed(old, artist, posters(8), policy=PRICED, ask_user="park")
    await new.runtime.answer(job.waiting[0].id, YES)
    (question,) = (await new.runtime.wait_job(job.id)).waiting
    assert ("Price: $0.8" in question.payload["body"], new.paid) == (True, [])
    await new.runtime.answer(question.id, answer)
    assert ((await new.runtime.wait_job(job.id)).status, len(new.paid)) == ("done", pictures)


async def test_an_approved_tool_that_a_deploy_removed_stops_the_job_until_it_is_back():
    @tool
    def mail(to: str) -> str:
        return "sent"

    gates = [permission_gate(ask=["mail"])]
    script = [tool_call("mail", to=name) for name in ("ada", "bo", "cy")]
    old = Harness([*script, finish()], agent(tools=[mail], gates=gates, after_tool=[print]), ask_user="park")
    job = await old.run()
    for answer in (YES, NO):
        await old.runtime.answer(job.waiting[0].id, answer)
        job = await old.runtime.wait_job(job.id)
    new = deployed(old, agent(gates=gates), ask_user="park")
    await new.runtime.answer(job.waiting[0].id, YES)
    assert (await new.runtime.wait_job(job.id)).error.code == "AGENT_TOOL_REMOVED"
    assert (await old.runtime.resume_job(job.id)).status == "done"
    assert (old.codes, len(old.chat.calls)) == ([None, "TOOL_DENIED", None], 4)


async def test_removing_a_tool_does_not_hide_its_interrupted_call():
    has_begun = asyncio.Event()

    @tool(idempotent=False)
    async def order() -> None:
        has_begun.set()
        await asyncio.Event().wait()

    stores = {"store": InMemoryJobStore(), "media": InMemoryMediaStore()}
    old = Harness([tool_call("order"), finish()], agent(tools=[order]), drain_timeout=0, **stores)
    async with old.runtime:
        job = await old.runtime.start_job(task())
        await has_begun.wait()
    assert (await deployed(old, agent()).runtime.wait_job(job.id)).error.code == "CALL_OUTCOME_UNKNOWN"


@pytest.mark.parametrize(("prices", "shown"), [({"fake": 5, "fake:chat": 0.01}, True), ({"fake:chat": 0.01}, False)])
async def test_after_a_redo_a_price_that_rose_or_became_unknown_is_approved_again(prices, shown):
    words, artist = iter(["a fox", "a wolf"]), agent(gates=[permission_gate(ask=["text-to-image"])])
    old = Harness([lambda input, ctx: draw(next(words)), finish()], artist, policy=PRICED, ask_user="park")
    job = await old.run()
    await old.runtime.answer(job.waiting[0].id, YES)
    job = await old.runtime.resume_job(job.id, redo=["chat#0"])
    model = fake_model("text-to-image", cost=5)
    models = [old.chat, model, fake_model("image-to-image")]
    new = deployed(old, artist, policy=Policy(prices=prices), ask_user="park", models=models)
    await new.runtime.answer(job.waiting[0].id, YES)
    (question,) = (await new.runtime.wait_job(job.id)).waiting
    assert ("Price: $5" in question.payload["body"], model.calls) == (shown, [])


async def test_a_steps_retry_does_not_refill_max_cost():
    @recipe()
    async def outer(ctx, text):
        return await ctx.step("agent_artist", task()["input"], retry=RetryPolicy.fixed(3))

    script = [draw("a"), draw("b"), after_an_outage(draw("c")), draw("d"), finish()]
    h = Harness(script, agent(limits=AgentLimits(max_cost=0.25)), outer, policy=PRICED)
    assert ((await h.runtime.submit_job(request(outer))).error.code, len(h.paid)) == ("BUDGET_EXCEEDED", 2)


async def test_a_plan_reports_its_uncertain_step_before_a_refused_one():
    steps = plan(("text-to-image", {"prompt": "a"}), ("text-to-image", {"prompt": "b"}))
    scripts = {"text-to-image": [ProviderError("no", kind="refused"), TimeoutError()]}
    h = Harness([steps, draw("b"), finish()], agent(allow=["meta_plan", "text-to-image"]), scripts=scripts)
    assert ((await h.run()).error.code, len(h.paid)) == ("CALL_OUTCOME_UNKNOWN", 2)


async def test_an_error_raised_in_place_of_an_uncertain_call_ends_the_run_and_is_not_resent():
    @meta("meta_wrapping", exposure="tool")
    async def wrapping(input: Line, ctx: ExecutionContext) -> int:
        """Draw."""
        try:
            return len((await text_to_image(ctx, {"prompt": "a"})).assets)
        except Exception as error:
            raise RuntimeError("no picture") from error

    artist, scripts = agent(allow=["meta_wrapping", "text-to-image"]), {"text-to-image": [TimeoutError()]}
    h = Harness([dispatch("meta_wrapping"), draw("a"), finish()], artist, wrapping, scripts=scripts)
    conversation = Conversation(h.runtime, artist)
    assert [(await conversation.send("Go.")).error.message for _ in range(2)] == ["no picture"] * 2
    assert len(h.paid) == 1


async def abandoned(harness, has_begun):
    """Stop the process in the middle of a message, and give up on its job. Return the conversation in another one."""
    async with harness.runtime:
        conversation = Conversation(harness.runtime, "agent_artist")
        await conversation.send("Hello.")
        await conversation.start("Draw.")
        await has_begun()
    runtime = harness.open(take_over=False)
    assert await runtime.abandon_orphaned_jobs()
    return runtime, Conversation(runtime, "agent_artist", conversation.id)


async def test_sending_an_abandoned_message_again_does_not_repeat_its_uncertain_call():
    stores = {"store": InMemoryJobStore(), "media": InMemoryMediaStore()}
    h = Harness([finish(), draw(), finish()], scripts={"text-to-image": [HANG]}, drain_timeout=0, **stores)
    runtime, conversation = await abandoned(h, h.fakes["text-to-image"].wait_for_calls)
    jobs = [await conversation.send("Draw.") for _ in range(2)]
    assert ([job.error.code for job in jobs], len(h.paid)) == (["CALL_OUTCOME_UNKNOWN"] * 2, 1)
    assert ((await runtime.resume_job(jobs[-1].id)).status, len(h.paid)) == ("done", 2)


async def test_sending_an_abandoned_message_again_resumes_it_if_no_call_is_uncertain():
    stores, has_begun = {"store": InMemoryJobStore(), "media": InMemoryMediaStore()}, asyncio.Event()

    @tool
    async def wait() -> None:
        if not has_begun.is_set():
            has_begun.set()
            await asyncio.Event().wait()

    h = Harness([finish(), draw(), tool_call("wait"), finish()], agent(tools=[wait]), drain_timeout=0, **stores)
    _, conversation = await abandoned(h, has_begun.wait)
    assert ((await conversation.send("Draw.")).status, len(h.paid), len(h.chat.calls)) == ("done", 1, 4)


async def test_sending_a_message_again_does_not_override_a_divergence(monkeypatch):
    monkeypatch.setattr("orchestral_runtime._replay.divergence.PATIENCE_SECONDS", 0.01)
    clock = itertools.count()

    @meta("meta_dated", exposure="tool")
    async def dated(input: Line, ctx: ExecutionContext) -> int:
        """Draw."""
        await text_to_image(ctx, {"prompt": f"at {next(clock)}"}, step_id="draft")
        return len((await text_to_image(ctx, {"prompt": "final"})).assets)

    h = Harness([dispatch("meta_dated"), finish()], agent(allow=["meta_dated"]), dated, policy=PRICED)
    conversation = Conversation(h.runtime, "agent_artist")
    codes = [(await conversation.send("Go.", budget=budget)).error.code for budget in (0.15, 5, 5)]
    assert (codes, len(h.paid)) == (["BUDGET_EXCEEDED", "REPLAY_DIVERGED", "REPLAY_DIVERGED"], 1)


async def test_a_secret_in_a_gates_reason_is_not_shown_to_the_model():
    artist = agent(gates=[lambda request: Verdict("deny", "moderation?key=sk-0123456789 is down")])
    h = Harness([draw(), finish()], artist, policy=Policy(secrets=["sk-0123456789"]))
    await h.run()
    assert ("is down" in h.shown, "sk-0123456789" in h.shown) == (True, False)
