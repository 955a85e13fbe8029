import asyncio
import json

import pytest

from orchestral_adapters.fake import fake_model, fake_models
from orchestral_core import BudgetExceeded, InputError, JobSpec, NewAsset, Policy, WireModel, meta
from orchestral_patterns import atomic_patterns
from orchestral_patterns.plan import (
    PlanOutput,
    compile_plan,
    create_plan_meta,
    load_plan,
    plan_to_meta,
    preflight_plan,
    run_plan,
    validate_plan,
)
from orchestral_runtime import InlineRuntime
from orchestral_runtime.testing import check_crashes
from tests.conformance.fixtures import Empty, MockModel
from tests.patterns.plan.plans import EXAMPLE, animate, draw, harness, plan, step, write

CHAIN = plan(write("a"), draw("b", "$a.text"), animate("c", "$b.assets[0]"), assets=["$c.assets[0]"])
ONCE_MORE = {"kind": "fixed", "maxAttempts": 2, "delayMs": 0}


def saved(plan, id="meta_saved", **more):
    return {"id": id, "kind": "plan", "plan": plan, **more}


class HeldModel(MockModel):
    """Holds the calls with some tags until they are let go."""

    def __init__(self, *held, script=None):
        super().__init__({"script": script})
        self.go = {tag: asyncio.Event() for tag in held}
        self.arrivals = asyncio.Queue()
        self.running = self.most_at_once = 0

    async def call(self, input, ctx):
        self.running += 1
        self.most_at_once = max(self.most_at_once, self.running)
        self.arrivals.put_nowait(input.tag)
        try:
            await (self.go[input.tag].wait() if input.tag in self.go else asyncio.sleep(0.001))
            return await super().call(input, ctx)
        finally:
            self.running -= 1

    async def until(self, tag):
        while await self.arrivals.get() != tag:
            pass


async def test_a_step_does_not_wait_for_the_rest_of_its_level():
    model = HeldModel("slow")
    uneven = plan(write("slow"), write("a"), write("b", "$a.text"), slow="$slow.text", b="$b.text")
    async with harness(model=model) as s:
        job = asyncio.create_task(s.submit(uneven))
        await model.until("b")
        model.go["slow"].set()
        assert (await job).output["values"] == {"slow": "text:slow", "b": "text:b"}


async def test_concurrency_bounds_the_steps_in_flight():
    model = HeldModel("a", "b")
    wide = plan(*(write(id) for id in "abcde"), **{id: f"${id}.text" for id in "abcde"})
    async with harness([saved(wide, concurrency=2)], model=model) as s:
        job = asyncio.create_task(s.submit({}, "meta_saved"))
        await model.until("b")
        model.go["a"].set()
        await model.until("e")
        model.go["b"].set()
        assert ((await job).status, model.most_at_once) == ("done", 2)
    with pytest.raises(InputError, match="concurrency"):
        plan_to_meta(wide, id="meta_saved", lookup={}, concurrency=0)


async def test_a_step_gets_its_defaults_and_its_escaped_dollar():
    async with harness() as s:
        await s.submit(plan(write("a", "$$AAPL costs $$5"), text="$a.text"))
        (call,) = s.model.take_calls()
    assert (call["input"]["prompt"], call["input"]["maxOutputTokens"]) == ("$AAPL costs $$5", 2048)


async def test_retrying_a_nested_plan_repeats_only_what_failed():
    async with harness([saved(CHAIN)], script={"c": {"failTimes": 1}}) as s:
        job = await s.submit(plan(step("n", "meta_saved", retry=ONCE_MORE), assets=["$n.assets[0]"]))
        assert (job.status, s.called()) == ("done", ["a", "b", "c", "c"])


async def test_the_outermost_plan_names_the_failed_step():
    async with harness([saved(CHAIN)], script={"c": {"failTimes": 1, "httpStatus": 418}}) as s:
        error = (await s.submit(plan(step("n", "meta_saved"), assets=["$n.assets[0]"]))).error
    assert (error.code, error.produced_assets) == ("BOOM", ["id-b-0"])
    assert error.details.items() >= {"planStepId": "n", "planPatternId": "meta_plan", "httpStatus": 418}.items()


async def test_media_of_the_wrong_kind_is_not_paid_for():
    voice = plan(step("v", "text-to-speech", text="hello"), assets=["$v.assets[0]"])
    async with harness([saved(voice)]) as s:
        job = await s.submit(plan(step("n", "meta_saved"), animate("c", "$n.assets[0]"), assets=["$c.assets[0]"]))
        assert (job.error.code, job.error.details["got"], s.called()) == ("PLAN_SLOT_MODALITY", "audio", ["v"])


async def test_two_plans_share_a_step_in_flight():
    model = HeldModel("a")
    async with harness(model=model) as s:
        first = asyncio.create_task(s.submit(plan(write("a"), one="$a.text")))
        await model.until("a")
        second = asyncio.create_task(s.submit(plan(write("a"), write("b"), two="$a.text", b="$b.text")))
        await model.until("b")
        model.go["a"].set()
        assert ((await first).status, (await second).status, s.called()) == ("done", "done", ["a", "b"])


async def test_a_step_that_reports_no_cost_makes_the_total_unknown():
    class Note(WireModel):
        text: str

    @meta("meta_note")
    async def note(input: Empty, ctx) -> Note:
        return Note(text="free?")

    async with harness() as s:
        s.registry.register(note)
        output = (await s.submit(plan(write("a"), step("n", "meta_note"), a="$a.text", n="$n.text"))).output
    assert ([line["cost"] for line in output["steps"]], output["cost"]) == ([1, None], None)


HERO = [{"slot": "hero", "modality": "image", "required": True}]
SOUND = [{"slot": "hero", "assetId": "x", "modality": "audio"}]
TWO = [{"slot": "hero", "assetId": id, "modality": "image"} for id in "xy"]
FROM_HERO = animate("b", "$input.assets[slot=hero]", prompt="$a.text")


@pytest.mark.parametrize(
    ("late", "input", "assets", "code"),
    [
        (draw("b", "$a.text", seed="$input.seed"), {}, None, "PLAN_REF_UNRESOLVED"),
        (draw("b", "$input.seed"), {"seed": 4}, None, "PLAN_STEP_INPUT_INVALID"),
        (FROM_HERO, {}, None, "PLAN_INPUT_ASSET_MISSING"),
        (FROM_HERO, {}, SOUND, "PLAN_SLOT_MODALITY"),
        (FROM_HERO, {}, TWO, "PLAN_SLOT_CARDINALITY"),
        (draw("b", "$a.text", references={"control": "image_9"}), {}, None, "HANDLE_NOT_FOUND"),
    ],
)
async def test_what_the_request_itself_dooms_fails_before_any_call(late, input, assets, code):
    doomed = plan(write("a"), late, assets=["$b.assets[0]"], text="$a.text")
    async with harness([saved(doomed, params=["seed"], assetNeeds=HERO)]) as s:
        error = (await s.submit(input, "meta_saved", assets=assets, session_id="s")).error
        assert (error.code, error.details["planStepId"], s.called()) == (code, "b", [])


async def test_a_handle_reaches_its_step():
    async with harness() as s:
        await s.runtime.assets.record("s", NewAsset(asset_id="photo", modality="image", origin="upload"))
        edit = draw("b", "$a.text", references={"control": "image_1"})
        await s.submit(plan(write("a"), edit, assets=["$b.assets[0]"]), session_id="s")
        assert [asset["assetId"] for asset in s.model.take_calls()[1]["assets"]] == ["photo"]


async def test_null_is_a_value():
    async with harness([saved(plan(write("a", seed="$input.seed"), text="$a.text"), params=["seed"])]) as s:
        await s.submit({"seed": None}, "meta_saved")
        assert s.model.take_calls()[0]["input"]["seed"] is None


async def test_a_cancel_stops_the_plan():
    async with harness(script={"b": {"cancel": True}}) as s:
        assert ((await s.submit(CHAIN)).status, s.called()) == ("cancelled", ["a", "b"])


async def test_resume_repeats_each_failed_step_and_redo_follows_the_change():
    forked = plan(write("a"), write("b"), write("c", "$a.text"), b="$b.text", c="$c.text")
    script = {"a": {"failTimes": 1}, "b": {"failTimes": 1}}
    async with harness(script=script) as s:
        failed = await s.submit(forked)
        assert s.called() == ["a", "b"]
        done = await s.runtime.resume_job(failed.id)
        assert (done.status, s.called()) == ("done", ["a", "b", "c"])
        script["a"]["text"] = "another"
        assert ((await s.runtime.resume_job(done.id, redo=["a"])).status, s.called()) == ("done", ["a", "c"])


async def test_a_parked_plan_goes_on_where_it_was():
    class Reply(WireModel):
        text: str

    @meta("meta_gate")
    async def gate(input: Empty, ctx) -> Reply:
        return Reply(text=str(await ctx.ask_user.confirm(title="Go on?", body="")))

    gated = plan(
        write("a"), step("g", "meta_gate", of="$a.text"), write("b", "$g.text"), write("c"), b="$b.text", c="$c.text"
    )
    async with harness(ask_user="park") as s:
        s.registry.register(gate)
        job = await s.submit(gated)
        assert (job.outcome, s.called()) == ("paused", ["a", "c"])
        await s.runtime.answer(job.waiting[0].id, {"confirmed": True})
        assert ((await s.runtime.wait_job(job.id)).outcome, s.called()) == ("ok", ["b"])


async def test_a_meta_can_run_a_plan_and_catch_its_error_by_class():
    @meta("meta_thrifty")
    async def thrifty(input: Empty, ctx) -> PlanOutput:
        try:
            return await run_plan(CHAIN, s.registry, input, ctx, self_id="meta_thrifty")
        except BudgetExceeded as error:
            values = {"stopped": error.details["planStepId"]}
            return PlanOutput(assets=[], values=values, steps=[], cost=None, latency_ms=0)

    async with harness(policy=Policy(prices={"mock": 1})) as s:
        s.registry.register(thrifty)
        assert (await s.submit({}, "meta_thrifty", budget=2)).output["values"] == {"stopped": "c"}


async def test_a_steps_own_key_belongs_to_its_session_and_its_pattern():
    async with harness() as s:
        one = plan(write("a"), text="$a.text")
        s.registry.register(plan_to_meta(one, id="meta_a", lookup=s.registry, idempotency_key_for=lambda *_: "k"))
        s.registry.register(plan_to_meta(CHAIN, id="meta_b", lookup=s.registry, idempotency_key_for=lambda *_: "k"))
        await s.submit({}, "meta_a", session_id="one")
        assert ((await s.submit({}, "meta_a", session_id="two")).status, s.called()) == ("done", ["a", "a"])
        assert (await s.submit({}, "meta_b", session_id="one")).error.code == "IDEMPOTENCY_KEY_CROSS_PATTERN"


@pytest.mark.parametrize("submitted", ["meta_saved", "meta_outer"])
async def test_an_edited_plan_runs_again_but_pays_only_for_the_change(submitted):
    outer = plan(step("n", "meta_saved"), assets=["$n.assets[0]"])
    async with harness([saved(outer, "meta_outer"), saved(CHAIN)]) as s:
        await s.submit({}, submitted)
        s.called()
        s.registry.unregister("meta_saved")
        edited = {**CHAIN, "steps": [*CHAIN["steps"][:2], animate("c", "$b.assets[0]", prompt="faster")]}
        s.registry.register(plan_to_meta(edited, id="meta_saved", lookup=s.registry))
        assert ((await s.submit({}, submitted)).status, s.called()) == ("done", ["c"])


async def test_the_example_runs_and_its_compiled_form_is_the_same_job(tmp_path):
    async with harness() as s:
        compiled = tmp_path / "postcard.json"
        compiled.write_text(compile_plan(EXAMPLE, s.registry).text, encoding="utf-8")
        jobs = []
        for path in (EXAMPLE, compiled):
            with s.registry.scope() as scope:
                scope.add(load_plan(path, s.registry))
                jobs.append(
                    await s.runtime.submit_job(JobSpec(pattern_id="meta_plan-postcard", input={"place": "Oslo"}))
                )
        (still,) = [call for call in s.model.take_calls() if call["patternId"] == "text-to-image"]
    assert ([asset["label"] for asset in jobs[0].output["assets"]], jobs[1].id) == (["clip", "voice"], jobs[0].id)
    assert still["input"]["aspectRatio"] == "16:9"


async def test_a_plan_file_pays_for_nothing_if_a_nested_step_has_no_model(tmp_path):
    path = tmp_path / "outer.json"
    path.write_text(json.dumps(plan(write("w"), step("n", "meta_saved", of="$w.text"), assets=["$n.assets[0]"])))
    async with harness([saved(CHAIN)], no_model=["image-to-video"]) as s:
        s.registry.register(load_plan(path, s.registry))
        error = (await s.submit({}, "meta_plan-outer")).error
        assert (error.code, error.details["planStepId"], s.called()) == ("NO_MODEL_FOR_CAPABILITY", "n", [])


async def test_a_plan_survives_a_crash_at_any_write():
    def register(runtime):
        inner = plan(write("x"), write("y", "$x.text"), text="$y.text")
        runtime.registry.register(plan_to_meta(inner, id="meta_saved", lookup=runtime.registry))
        runtime.registry.register(create_plan_meta(runtime.registry, concurrency=2))

    steps = [write("a"), step("n", "meta_saved"), write("b"), write("c", "$n.values.text", system="$a.text")]
    spec = JobSpec(pattern_id="meta_plan", input=plan(*steps, b="$b.text", c="$c.text"))
    report = await check_crashes(
        spec, models=lambda: fake_models(0.5, vary=False), patterns=atomic_patterns(), setup=register
    )
    assert (report.problems, report.trials[0].job.status) == ([], "done")
    assert len(report.trials) > 10


async def test_a_steps_text_cannot_pass_a_media_id_to_a_later_step():
    id = f"sha256-{'0' * 64}"
    models = fake_models(scripts={"text-generation": [id]})
    echo = {**CHAIN, "steps": [{**CHAIN["steps"][0], "input": {"prompt": id}}, *CHAIN["steps"][1:]]}
    runtime = InlineRuntime(models=models, patterns=atomic_patterns())
    runtime.registry.register(create_plan_meta(runtime.registry.get))

    job = await runtime.submit_job(JobSpec(pattern_id="meta_plan", input=echo))

    assert (job.error.code, len(models.calls)) == ("PLAN_REF_INTO_ASSETS", 1)


async def test_a_step_names_its_model_and_the_job_names_that_of_the_others():
    first, second, third = models = [fake_model("text-generation", id=f"fake:{name}") for name in "abc"]
    named = plan(write("a") | {"model": second.id}, write("b", "$a.text"), b="$b.text")
    async with InlineRuntime(models=models, patterns=atomic_patterns()) as runtime:
        runtime.registry.register(plan_to_meta(named, id="meta_named", lookup=runtime.registry.get))
        spec = JobSpec(pattern_id="meta_named", model=third.id)
        assert [line.model for line in (await runtime.quote(spec)).lines] == [second.id, third.id]
        assert (await runtime.submit_job(spec)).status == "done"
        other = await runtime.quote(JobSpec(pattern_id="meta_named"))
        assert [(line.status == "reused", line.model) for line in other.lines] == [(True, second.id), (False, first.id)]
        report = preflight_plan(named, registry=runtime.registry, router=runtime.router)
        assert [step.routing.model for step in report.steps] == [second.id, first.id]
        (problem,) = validate_plan(named, runtime.registry.get, audience="agent-loop")
    assert ([len(model.calls) for model in models], problem.path) == ([0, 1, 1], ["steps", 0, "model"])


async def test_an_unknown_model_of_a_late_step_is_refused_before_the_first_is_paid():
    writer = fake_model("text-generation")
    named = plan(write("a"), write("b", "$a.text") | {"model": "fake:typo"}, b="$b.text")
    async with InlineRuntime(models=[writer], patterns=atomic_patterns()) as runtime:
        runtime.registry.register(plan_to_meta(named, id="meta_named", lookup=runtime.registry.get))
        job = await runtime.submit_job(JobSpec(pattern_id="meta_named"))
    assert (job.error.code, job.error.details["planStepId"], writer.calls) == ("MODEL_EXCLUDED", "b", [])
