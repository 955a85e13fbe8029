"""Changing a named step of a meta, judged by what each provider is paid for."""

import random
from dataclasses import replace

import pytest

from orchestral_adapters.fake import fake_chat
from orchestral_core import InputError, Policy, ProviderError, model, parallel
from orchestral_core.quote import PlannedStep
from orchestral_patterns.plan import plan_to_meta
from orchestral_runtime import StepOverride, override_steps
from tests.runtime.agents.helpers import agent, finish, task
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, say

TWO = StepOverride(model="acme:two")


def make_metas(**options):
    @recipe("meta_inner", **({"named_steps": {"line-*": say.id}} if options else {}))
    async def inner(ctx, text):
        lines = [said(ctx, f"line {n}", step_id=f"line-{n}", model="acme:one") for n in (1, 2)]
        return await parallel(lines)

    @recipe("meta_outer", **options)
    async def outer(ctx, text):
        title = await said(ctx, "title", step_id="title")
        lines = await ctx.step("meta_inner", {}, step_id="voice")
        return [title, *lines, *([await said(ctx, "music", step_id="music")] if text != "quiet" else [])]

    return outer, inner


DECLARED = {"named_steps": {"title": say.id, "voice": "meta_inner", "music": say.id}}


@recipe("meta_shout")
async def shout(ctx, text):
    return {"text": (await said(ctx, text.upper()))}


def track(name):
    def play(input, ctx):
        return {"text": f"{name} for {input.text}"}

    return StepOverride(function=play)


class Studio:
    def __init__(self, open_store=None, **options):
        self.one, self.two = Provider(), Provider("acme:two")
        self.outer, self.inner = make_metas(**options)
        self.open_store = open_store or (lambda: None)

    def runtime(self, overrides, **options):
        pattern = override_steps(self.outer, overrides)
        return make_runtime(self.one, self.two, pattern, self.inner, shout, store=self.open_store(), **options)

    async def run(self, overrides, text="x"):
        """The job, and what each provider was paid for it."""
        paid = len(self.one.calls), len(self.two.calls)
        async with self.runtime(overrides) as runtime:
            job = await runtime.submit_job(request(self.outer, text))
        return job, sorted(self.one.calls[paid[0] :]), sorted(self.two.calls[paid[1] :])


@pytest.mark.parametrize("options", [{}, DECLARED], ids=["undeclared", "declared"])
@pytest.mark.parametrize(
    ("overrides", "by_one", "by_two"),
    [
        ({"music": TWO}, [], ["music"]),
        ({"voice": TWO}, [], ["line 1", "line 2"]),
        ({"voice/line-2": TWO}, [], ["line 2"]),
        ({"voice/line-*": TWO, "title": TWO}, [], ["line 1", "line 2", "title"]),
        ({"voice": StepOverride(provider_options={"speed": 2})}, ["line 1", "line 2"], []),
        ({"music": StepOverride(pattern="meta_shout")}, ["MUSIC"], []),
        ({"music": StepOverride(pattern="meta_shout", model="acme:two")}, [], ["MUSIC"]),
        ({"music": track("jazz"), "voice/line-1": track("hum")}, [], []),
    ],
)
async def test_only_the_overridden_steps_are_paid_for(open_store, options, overrides, by_one, by_two):
    studio = Studio(open_store, **options)
    first, *_ = await studio.run({})
    changed, *paid = await studio.run(overrides)
    assert (changed.status, paid) == ("done", [by_one, by_two])
    assert changed.id != first.id
    again, *paid = await studio.run(overrides)
    assert (again.id, paid) == (changed.id, [[], []])
    original, *paid = await studio.run({})
    assert (original.output, paid) == (first.output, [[], []])


async def test_a_function_is_known_by_its_code_and_its_captured_values(open_store):
    studio = Studio(open_store)
    played = [(await studio.run({"music": track(name)}))[0].output[-1] for name in ("jazz", "folk")]
    assert played == ["jazz for music", "folk for music"]


async def test_the_options_of_an_override_win_and_reach_its_retries():
    seen = []

    async def look(ctx):
        seen.append(ctx.provider_options)

    @recipe()
    async def meta(ctx, text):
        for name in ("draft", "draft-try-2", "drafty"):
            await said(ctx, name, step_id=name, provider_options={"acme": {"steps": 4, "seed": 1}})

    changed = override_steps(meta, {"draft": StepOverride(provider_options={"acme": {"steps": 50}})})
    provider = Provider(script={name: [look] for name in ("draft", "draft-try-2", "drafty")})
    async with make_runtime(provider, changed) as runtime:
        await runtime.run(changed, {})
    assert seen == [{"acme": {"steps": steps, "seed": 1}} for steps in (50, 50, 4)]


async def test_a_failed_job_resumes_with_an_override_that_was_deployed_since(open_store):
    studio = Studio(open_store)
    studio.one.script["music"] = [ProviderError(kind="refused")]
    failed, *_ = await studio.run({})
    async with studio.runtime({"music": TWO, "voice/line-1": TWO}) as runtime:
        assert (await runtime.resume_job(failed.id)).status == "done"
    assert (len(studio.one.calls), studio.two.calls) == (4, ["line 1", "music"])


@pytest.mark.parametrize(
    ("overrides", "code"),
    [
        ({"voice/lime-1": TWO}, "OVERRIDE_STEP_UNKNOWN"),
        ({"music/part": TWO}, "OVERRIDE_STEP_UNKNOWN"),
        ({"music": StepOverride(model="acme:three")}, "MODEL_EXCLUDED"),
        ({"music": StepOverride(pattern="meta_absent")}, "PATTERN_NOT_REGISTERED"),
        ({"voice": track("hum")}, "OVERRIDE_INVALID"),
    ],
)
async def test_a_mistake_is_found_before_anything_is_paid_for(overrides, code):
    job, *paid = await Studio(**DECLARED).run(overrides)
    assert (job.error.code, paid) == (code, [[], []])


def test_a_declared_meta_refuses_an_unknown_name_at_once():
    with pytest.raises(InputError, match=r"OVERRIDE_STEP_UNKNOWN.*'musik'.*title, voice, music"):
        override_steps(make_metas(**DECLARED)[0], {"musik": TWO})


@pytest.mark.parametrize("name", ["musik", "voice/lime-1"])
async def test_an_undeclared_meta_fails_on_an_unknown_name_and_loses_nothing(open_store, name):
    studio = Studio(open_store)
    assert (await studio.run({name: TWO}))[0].error.code == "OVERRIDE_STEP_UNKNOWN"
    assert (await studio.run({}))[0].status == "done"
    assert max(studio.one.bill.values()) == 1


async def test_a_step_that_only_some_inputs_have_may_be_overridden():
    assert (await Studio(**DECLARED).run({"music": TWO}, "quiet"))[0].status == "done"
    assert (await Studio().run({"music": StepOverride(model="acme:two", optional=True)}, "quiet"))[0].status == "done"


@pytest.mark.parametrize(
    "fields",
    [{}, {"function": "play"}, {"function": print, "model": "a:b"}, {"pattern": shout}, {"provider_options": 1}],
)
def test_a_malformed_override_is_refused(fields):
    with pytest.raises(InputError, match="OVERRIDE_INVALID"):
        StepOverride(**fields)


async def test_a_quote_agrees_with_the_run():
    steps = [PlannedStep(step_id=name, pattern_id=say.id, input={"text": name}) for name in "abc"]

    @recipe(planned_steps=lambda _: steps)
    async def planned(ctx, text):
        return [await said(ctx, name, step_id=name, identity="id") for name in "abc"]

    policy = Policy(prices={"acme:one": 1, "acme:two": 10})
    async with make_runtime(Provider(), Provider("acme:two"), planned, policy=policy) as runtime:
        await runtime.run(planned, {"text": "x"})
        for overrides, total in ({"a": TWO}, 10), ({"a": TWO, "b": track("hum")}, 0), ({"d": TWO}, None):
            runtime.registry.unregister(planned.id)
            runtime.registry.register(override_steps(planned, overrides))
            quote, job = await runtime.quote(request(planned)), await runtime.submit_job(request(planned))
            assert quote.runnable == (job.status == "done") == (total is not None)
            assert (await runtime.spend(job.id)).total == (total or 0) == (quote.total or 0)


LOUD = StepOverride(provider_options={"volume": 11})


@pytest.mark.parametrize(
    "layers",
    [
        [{"voice": TWO, "voice/*": LOUD}],
        [{"*": TWO, "voice/line-*": TWO, "v*/line-*": LOUD}],
        [{"voice": TWO}, {"voice": LOUD}],
        [{"voice/line-*": StepOverride(model="acme:one"), "voice": TWO}],
    ],
)
async def test_overrides_of_one_step_combine_and_the_later_one_wins(layers):
    studio = Studio(**DECLARED)
    for layer in layers[:-1]:
        studio.outer = override_steps(studio.outer, layer)
    assert {"line 1", "line 2"} <= set((await studio.run(layers[-1]))[2])


async def test_an_override_from_outside_keeps_the_nested_metas_own():
    studio = Studio()
    studio.inner = override_steps(studio.inner, {"line-1": TWO})
    assert (await studio.run({"voice/line-1": LOUD}))[2] == ["line 1"]


async def test_the_model_of_a_nested_meta_reaches_every_step_inside_it():
    @recipe("meta_inner")
    async def inner(ctx, text):
        await ctx.submit_job(request(say, "c"))
        return [await said(ctx, "a", step_id="scene-1/draw"), await said(ctx, "b")]

    studio = Studio()
    studio.inner = inner
    assert (await studio.run({"voice": TWO}))[2] == ["a", "b", "c"]


@pytest.mark.parametrize("override", [TWO, LOUD, track("hum"), StepOverride(pattern="meta_shout")])
async def test_a_step_with_a_key_of_its_own_is_overridden_too(open_store, override):
    step = PlannedStep(step_id="a", pattern_id=say.id, input={"text": "a"}, idempotency_key="order-7")

    @recipe("meta_outer", planned_steps=lambda _: [step])
    async def keyed(ctx, text):
        return (await ctx.step.with_meta(say.id, step.input, step_id="a", idempotency_key="order-7")).value["text"]

    studio = Studio(open_store)
    studio.outer = keyed
    first, *_ = await studio.run({})
    async with studio.runtime({"a": override}) as runtime:
        assert "reused" not in [line.status for line in (await runtime.quote(request(keyed))).lines]
    changed, *paid = await studio.run({"a": override})
    assert changed.status == "done" and (changed.output != first.output or paid == [[], ["a"]])
    again, *paid = await studio.run({"a": override}, "y")
    assert (again.output, paid) == (changed.output, [[], []])


class Library:
    def __init__(self, volume):
        self._volume = volume

    def play(self, input, ctx):
        return {"text": f"at {self._volume}"}

    def __call__(self, input, ctx):
        return {"text": f"at {self._volume}"}


def through(library):
    return lambda input, ctx: library.play(input, ctx)


@pytest.mark.parametrize(
    "make",
    [
        lambda volume: StepOverride(function=Library(volume).play),
        lambda volume: StepOverride(function=Library(volume)),
        lambda volume: StepOverride(function=through(Library(volume))),
        lambda volume: replace(track("hum"), function=through(Library(volume))),
    ],
    ids=["method", "callable object", "captured object", "copied override"],
)
async def test_a_function_is_also_known_by_its_object(open_store, make):
    studio = Studio(open_store)
    jobs = [(await studio.run({"music": make(volume)}))[0] for volume in (1, 2, 2)]
    assert [job.output[-1] for job in jobs] == ["at 1", "at 2", "at 2"] and jobs[1].id == jobs[2].id


whisper = replace(say, id="test__whisper")
WHISPERER = model("acme:whisper", whisper.id)(lambda input, ctx: {"text": "psst"})


@pytest.mark.parametrize(
    "overrides",
    [
        {"music": StepOverride(model="acme:whisper", optional=True)},
        {"voice": StepOverride(model="acme:whisper")},
        {"*": TWO},
    ],
    ids=["optional", "nested meta", "a later match"],
)
async def test_a_model_that_cannot_serve_its_step_is_refused_before_anything_is_paid_for(overrides):
    outer, inner = make_metas(named_steps={**DECLARED["named_steps"], "aside": whisper.id})
    one, two, changed = Provider(), Provider("acme:two"), override_steps(outer, overrides)
    async with make_runtime(one, two, WHISPERER, whisper, changed, inner) as runtime:
        job = await runtime.submit_job(request(outer))
    assert (job.error.code, one.calls + two.calls) == ("OVERRIDE_INVALID", [])


async def test_another_pattern_is_not_held_to_the_model_of_the_one_it_replaces():
    @recipe(named_steps={"a": say.id})
    async def pinned(ctx, text):
        await ctx.require(say.id, model="acme:one")
        return await said(ctx, "a", step_id="a", model="acme:one")

    changed = override_steps(pinned, {"a": StepOverride(pattern=whisper.id)})
    async with make_runtime(Provider(), WHISPERER, whisper, changed) as runtime:
        assert await runtime.run(changed, {}) == "psst"


async def test_a_plan_needs_no_model_for_a_step_that_a_function_serves():
    plan = {"steps": [{"id": "a", "pattern": say.id, "input": {"text": "a"}}], "output": {"values": {"a": "$a.text"}}}
    async with make_runtime() as runtime:
        planned = plan_to_meta(plan, id="meta_planned", lookup=runtime.registry, require_models=True)
        runtime.registry.register(planned)
        assert (await runtime.run(override_steps(planned, {"a": track("hum")}), {})).values == {"a": "hum for a"}


async def test_an_override_inside_a_nested_meta_keeps_its_draws(open_store):
    @recipe("meta_inner")
    async def inner(ctx, text):
        seed = await ctx.compute("seed", random.random)
        return [await said(ctx, f"{n} {seed}", step_id=f"line-{n}") for n in (1, 2)]

    studio = Studio(open_store)
    studio.inner = inner
    first, *_ = await studio.run({})
    changed, by_one, by_two = await studio.run({"voice/line-2": TWO})
    assert (changed.output, by_one, len(by_two)) == (first.output, [], 1)


async def test_copies_with_ids_of_their_own_run_side_by_side():
    studio = Studio(**DECLARED)
    copy = replace(override_steps(studio.outer, {"music": TWO}), id="meta_deluxe")
    async with make_runtime(studio.one, studio.two, studio.outer, studio.inner, copy) as runtime:
        for id in ("meta_deluxe", "meta_outer"):
            await runtime.run(id, {})
    assert (sorted(studio.one.calls), studio.two.calls) == (["line 1", "line 2", "music", "title"], ["music"])


@pytest.mark.parametrize(("override", "summary"), [(StepOverride(model="fake:second"), "second"), (LOUD, "loud")])
async def test_an_overridden_agent_takes_its_turns_again(override, summary):
    @recipe()
    async def delegate(ctx, text):
        return (await ctx.step("agent_artist", task()["input"], step_id="helper"))["summary"]

    first = fake_chat(reply=lambda _, ctx: finish(summary="loud" if ctx.provider_options else "first"))
    second = fake_chat(reply=finish(summary="second"), id="fake:second")
    async with make_runtime(first, second, agent(allow=[]), delegate) as runtime:
        assert await runtime.run(delegate, {}) == "first"
        assert await runtime.run(override_steps(delegate, {"helper": override}), {}) == summary
