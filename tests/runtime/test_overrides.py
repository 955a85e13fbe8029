"""Changing a named step of a meta, judged by what each provider is paid for."""

import pytest

from orchestral_core import InputError, Policy, ProviderError, parallel
from orchestral_core.quote import PlannedStep
from orchestral_runtime import StepOverride, override_steps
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
