from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from orchestral_adapters.fake import HANG, fake_chat, fake_model, fake_models, tool_call
from orchestral_core import (
    AgentInput,
    AgentLoop,
    AgentPattern,
    Asset,
    ExecutionContext,
    Job,
    JobEvent,
    Primary,
    ProviderError,
    Tool,
    meta,
)
from orchestral_hosts.history import events_so_far
from orchestral_hosts.projection import Projection, project
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import InlineRuntime

RUNNING = Job(id="j", pattern_id="meta_x", idempotency_key="k", status="running", created_at=0, updated_at=0)


class Topic(BaseModel):
    topic: str = "foxes"


class Pictures(BaseModel):
    assets: list[Asset]


@meta("meta_draft")
async def draft(input: Topic, ctx: ExecutionContext) -> Pictures:
    made = [await text_to_image(ctx, {"prompt": f"{input.topic} {n}"}, step_id=f"take-{n}") for n in range(2)]
    return Pictures(assets=[await ctx.ask_user.pick("Which?", [each.assets[0] for each in made])])


@meta("meta_poster")
async def poster(input: Topic, ctx: ExecutionContext) -> Pictures:
    chosen = await ctx.step({"pattern_id": "meta_draft", "input": {"topic": input.topic}}, step_id="draft")
    await text_to_image(ctx, {"prompt": "border"}, step_id="border")
    return Pictures.model_validate(chosen)


def runtime_with(models):
    return InlineRuntime(models=models, patterns=[*atomic_patterns(), draft, poster], ask_user="park")


async def view_of(runtime, job):
    return project([event async for event in events_so_far(runtime, job.id)])


def numbered(*events):
    return [JobEvent(job=RUNNING, seq=seq, **fields) for seq, fields in enumerate(events, 1)]


async def test_a_nested_job_parked_then_finished_then_redone():
    async with runtime_with(fake_models(0.25)) as runtime:
        job = await runtime.submit_job({"patternId": "meta_poster"})
        parked = await view_of(runtime, job)
        (outer,) = parked.steps
        assert (parked.status, parked.questions, parked.cost) == ("running", job.waiting, 0.5)
        assert (outer.path, outer.status, outer.cost) == ("draft", "waiting", 0.5)
        assert [(step.path, step.step_id) for step in outer.steps] == [(f"draft/take-{n}", f"take-{n}") for n in (0, 1)]
        first = outer.steps[0]
        assert (first.status, first.model, first.cost) == ("done", "fake:text-to-image", 0.25)
        assert first.why

        await runtime.answer(job.waiting[0].id, {"chosen": first.assets[0].asset_id})
        done = await view_of(runtime, await runtime.wait_job(job.id))
        assert (done.status, done.questions, done.cost) == ("done", [], 0.75)
        assert [asset.asset_id for asset in done.assets] == [first.assets[0].asset_id]

        again = await view_of(runtime, await runtime.resume_job(job.id, redo=["border"]))
        assert {step.path: (step.reused, step.cost) for step in again.steps} == {
            "draft": (True, 0),
            "border": (False, 0.25),
        }


async def test_one_unknown_cost_makes_the_total_unknown():
    async with runtime_with(fake_models()) as runtime:
        view = await view_of(runtime, await runtime.submit_job({"patternId": "meta_poster"}))
    assert (view.cost, view.steps[0].cost) == (None, None)


async def test_a_single_call_shows_its_model_and_its_fallback():
    broken = fake_model("text-to-image", id="a:one", reply=ProviderError("no credit", kind="unusable"))
    async with runtime_with([broken, fake_model("text-to-image", id="b:two", cost=0.1)]) as runtime:
        view = await view_of(
            runtime, await runtime.submit_job({"patternId": "text-to-image", "input": {"prompt": "x"}})
        )
    assert (view.model, view.why, view.cost, view.steps) == ("b:two", "fallback after a:one", 0.1, [])
    assert view.assets[0].modality == "image"
    assert "a:one" in view.notes[0]
    assert "no credit" in view.notes[0]


async def test_failed_and_stopped_steps():
    painter = fake_model("text-to-image", script=[ProviderError("no", kind="refused"), HANG])
    async with runtime_with([painter]) as runtime:
        failed = await view_of(runtime, await runtime.submit_job({"patternId": "meta_draft"}))
        assert (failed.status, failed.error.code) == ("error", "PROVIDER_REFUSED")
        assert (failed.steps[0].status, failed.steps[0].error.code) == ("failed", "PROVIDER_REFUSED")

        job = await runtime.start_job({"patternId": "meta_draft", "input": {"topic": "owls"}})
        await painter.wait_for_calls(2)
        await runtime.cancel_job(job.id)
        assert [step.status for step in (await view_of(runtime, job)).steps] == ["stopped"]


async def test_an_agents_messages_and_tokens():
    loop = AgentLoop(system="Draw.", tool_pattern_ids=["text-to-image"])
    primary = Primary(tool=Tool(description="Draw.", inputs=AgentInput))
    painter = AgentPattern(id="agent_painter", description="Draw.", primary=primary, loop=loop)
    draw = tool_call("dispatch_pattern", pattern_id="text-to-image", input={"prompt": "a fox"})
    chat = fake_chat([["I will draw.", draw, tool_call("no-such-tool")], HANG], cost=0.5)
    async with InlineRuntime(models=[chat, *fake_models(0.25)], patterns=[*atomic_patterns(), painter]) as runtime:
        job = await runtime.start_job({"patternId": painter.id, "input": {"description": "Fox", "prompt": "Draw."}})
        await chat.wait_for_calls(2)
        await runtime.cancel_job(job.id)
        view = await view_of(runtime, job)
    said, drawn, refused = view.messages
    assert (said.kind, said.text) == ("text", "I will draw.")
    assert (drawn.tool, drawn.status, drawn.assets[0].modality) == ("dispatch_pattern", "done", "image")
    assert (refused.status, refused.output["code"]) == ("failed", refused.code)
    assert view.tokens > 0
    assert view.cost == 0.75


def test_a_sub_agents_words_and_calls_that_share_an_id():
    call = {"path": "helper", "call_id": "1"}
    events = numbered(
        {"type": "job:agent-started", "path": "helper"},
        {"type": "job:usage", "path": "helper", "text": "Two calls.", "total_tokens": 7},
        {"type": "job:tool-call", "tool": "first", **call},
        {"type": "job:tool-call", "tool": "second", **call},
        {"type": "job:tool-result", "output": 1, **call},
    )
    view = project([*events, JobEvent(type="job:cancelled", job=RUNNING.model_copy(update={"status": "cancelled"}))])
    assert (view.tokens, view.steps[0].tokens) == (None, 7)
    assert [(each.path, each.text or each.tool, each.status, each.output) for each in view.messages] == [
        ("helper", "Two calls.", "done", None),
        ("helper", "first", "done", 1),
        ("helper", "second", "stopped", None),
    ]


def test_progress_and_streamed_text_last_until_the_step_ends():
    step = {"path": "a/b", "step_id": "a/b"}
    events = numbered(
        {"type": "job:step-started", **step},
        {"type": "job:step-progress", "path": "a/b", "fraction": 0.5, "message": "half"},
        {"type": "job:step", **step},
    )
    deltas = [JobEvent(type="job:delta", job=RUNNING, path="a/b", text=text) for text in ("Hel", "lo")]
    (live,) = project([*events[:2], *deltas]).steps
    assert (live.fraction, live.message, live.text) == (0.5, "half", "Hello")
    (ended,) = project([*events[:2], *deltas, events[2], *deltas]).steps
    assert (ended.fraction, ended.message, ended.text) == (1, None, "")


def test_unknown_types_change_nothing_but_the_position():
    view = project(numbered({"type": "job:hologram", "path": "a"}, {"type": "other"}))
    assert view.model_dump() == project([]).model_dump() | {"seq": 2, "status": "running"}


TYPES = "started completed step-started step step-failed step-progress delta artifact question question-closed new"
TYPES += " usage tool-call tool-result agent-started"
EVENTS = st.fixed_dictionaries(
    {
        "type": st.sampled_from([f"job:{name}" for name in TYPES.split()]),
        "path": st.sampled_from([None, "", "a", "a/b", "a/b/c", "x/y", "/", "a/"]),
        "step_id": st.sampled_from([None, "b", "much-too-long"]),
        "cost": st.sampled_from([None, 1.0]),
    }
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(EVENTS, max_size=15), st.integers(0, 15))
def test_any_events_fold_and_a_repeated_stretch_is_harmless(fields, cut):
    events, projection = numbered(*fields), Projection()
    for event in [*events[:cut], *events]:
        projection.apply(event)
        projection.view()
    assert projection.view() == project(events)
