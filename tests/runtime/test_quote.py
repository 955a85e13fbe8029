import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_adapters.fake import fake_models
from orchestral_core import (
    InputError,
    ModelCapability,
    NewAsset,
    Policy,
    ProviderError,
    RetryPolicy,
    SpendLimit,
    to_json,
)
from orchestral_patterns import TextToAudioInput, atomic_patterns
from orchestral_patterns.plan import PlanInvalid, plan_to_meta
from orchestral_runtime import InlineRuntime
from tests.conformance.fixtures import MockModel, parameters
from tests.patterns.plan.plans import animate, draw, harness, plan, step, write

FLAT = Policy(prices={"mock:m": 1})
CHAIN = plan(write("a"), draw("b", "$a.text"), animate("c", "$b.assets[0]"), assets=["$c.assets[0]"])
INNER = plan(draw("x", "$input.topic"), write("y"), assets=["$x.assets[0]"], note="$y.text")
SAVED = [{"id": "meta_saved", "kind": "plan", "plan": INNER, "params": ["topic"]}]
OUTER = plan(
    write("a"),
    step("n", "meta_saved", topic="$a.text"),
    animate("z", "$n.assets[label=out0]", prompt="$n.values.note"),
    assets=["$z.assets[0]"],
)


def statuses(quote):
    return {line.step_id: line.status for line in quote.lines}


async def test_an_atomic_is_quoted_with_no_call_and_no_row_and_is_free_once_paid():
    async with harness(policy=Policy(prices={"mock": lambda input: len(input.prompt) / 4})) as s:
        request = ({"prompt": "a fox"}, "text-to-image")
        assert to_json(await s.quote(*request)) == {
            "lines": [{"patternId": "text-to-image", "status": "priced", "cost": 1.25, "model": "mock:m"}],
            "total": 1.25,
            "known": 1.25,
            "models": ["mock:m"],
            "runnable": True,
        }
        assert (s.called(), await s.runtime.store.query(), await s.runtime.store.calls()) == ([], [], [])
        await s.submit(*request)
        totals = [(await s.quote(*request, **spec)).total for spec in ({}, {"fresh": True}, {"session_id": "other"})]
        assert totals == [0, 1.25, 1.25]


async def test_finished_steps_are_free_even_if_their_inputs_came_from_steps():
    async with harness(policy=FLAT, script={"c": {"failTimes": 1}}) as s:
        assert (await s.quote(CHAIN)).total == 3
        await s.submit(CHAIN)
        quote = await s.quote(CHAIN)
        assert (statuses(quote), quote.total) == ({"a": "reused", "b": "reused", "c": "priced"}, 1)
        assert (await s.quote(CHAIN, fresh=True)).total == 3


async def test_a_nested_plan_is_quoted_step_by_step():
    async with harness(SAVED, policy=FLAT) as s:
        assert statuses(await s.quote(OUTER)) == dict.fromkeys(["a", "n/x", "n/y", "z"], "priced")
        await s.submit(OUTER)
        reworded = {**OUTER, "steps": [write("a", "other words"), *OUTER["steps"][1:]]}
        assert statuses(await s.quote(reworded)) == {"a": "priced", "n/x": "priced", "n/y": "reused", "z": "priced"}
        s.registry.unregister("meta_saved")
        longer = plan(*INNER["steps"], write("w"), assets=["$x.assets[0]"], note="$y.text", more="$w.text")
        s.registry.register(plan_to_meta(longer, id="meta_saved", lookup=s.registry, inputs=parameters(["topic"])))
        quote = await s.quote(OUTER | {"description": "Again."})
        assert (statuses(quote)["z"], quote.total) == ("reused", 1)


async def test_handles_and_the_callers_assets_are_part_of_a_steps_key():
    steps = [animate("a", "$input.assets[slot=hero]"), draw("b", references={"control": "image_1"}), write("c")]
    three = plan(*steps, assets=["$a.assets[0]", "$b.assets[0]"], text="$c.text")
    needs = [{"slot": "hero", "modality": "image", "required": True}]
    entry = {"id": "meta_saved", "kind": "plan", "plan": three, "assetNeeds": needs}

    def request(asset_id):
        return {"assets": [{"slot": "hero", "assetId": asset_id, "modality": "image"}], "session_id": "s"}

    async with harness([entry], policy=FLAT, script={"c": {"failTimes": 1}}) as s:
        await s.runtime.assets.record("s", NewAsset(asset_id="photo", modality="image", origin="upload"))
        await s.submit({}, "meta_saved", **request("one"))
        assert statuses(await s.quote({}, "meta_saved", **request("one"))) == {
            "a": "reused",
            "b": "reused",
            "c": "priced",
        }
        assert statuses(await s.quote({}, "meta_saved", **request("two")))["a"] == "priced"


def swallowing(input):
    try:
        return len(input.prompt)
    except LookupError:
        return 0


@pytest.mark.parametrize(
    ("price", "cost"),
    [
        (lambda input: input.duration_seconds * input.n / 10, 3),
        (lambda input: getattr(input, "steps", 2) * input.model_extra["rate"], 14),
        (lambda input: 5 if isinstance(input, TextToAudioInput) else 6, 5),
        (lambda input: len(input.prompt), None),
        (lambda input: len(input.model_dump_json()), None),
        (lambda input: len(dict(input)), None),
        (swallowing, None),
    ],
)
async def test_a_price_is_unknown_only_if_it_needs_a_value_that_does_not_exist_yet(price, cost):
    music = step("b", "text-to-audio", prompt="$a.text", durationSeconds=30, rate=7)
    policy = Policy(prices={"mock": lambda input: 1 if input.tag == "a" else price(input)})
    async with harness(policy=policy) as s:
        quote = await s.quote(plan(write("a"), music, assets=["$b.assets[0]"]))
    assert (quote.lines[1].cost, quote.total, quote.known) == (cost, cost and cost + 1, 1 + (cost or 0))


async def test_where_code_decides_the_cost_is_unknown():
    pack = step("p", "meta_product-photo-pack", brief="$a.text")
    async with harness(policy=FLAT) as s:
        quote = await s.quote(plan(write("a"), pack, assets=["$p.assets[0]"]))
    assert (statuses(quote), quote.total, quote.known) == ({"a": "priced", "p": "unknown"}, None, 1)
    assert "text-to-image on mock:m" in quote.lines[1].reason


async def test_a_model_without_a_price_is_unknown_and_under_a_budget_unservable():
    async with harness() as s:
        free, bounded = await s.quote(CHAIN), await s.quote(CHAIN, budget=5)
    assert (free.total, free.runnable, free.models, bounded.runnable) == (None, True, ["mock:m"], False)


@pytest.mark.parametrize(("alternatives", "status"), [("off", "unservable"), ("auto", "unknown")])
async def test_a_step_without_a_model_says_what_would_happen(alternatives, status):
    edit = step("b", "image-to-image", {"source": "$a.assets[0]"}, prompt="bluer")
    async with harness(policy=FLAT, no_model=["image-to-image", "image-to-video"], alternatives=alternatives) as s:
        quote = await s.quote(plan(draw("a"), edit, animate("c", "$b.assets[0]"), assets=["$c.assets[0]"]))
    assert (statuses(quote), quote.runnable) == ({"a": "priced", "b": status, "c": "unservable"}, False)
    assert "via-caption" in (quote.lines[1].alternative.id if alternatives == "auto" else quote.lines[1].reason)
    assert "NO_MODEL_FOR_CAPABILITY" in quote.lines[2].reason


async def test_plans_that_name_each_other_are_unservable():
    entries = [
        {"id": id, "kind": "plan", "plan": plan(step("s", other), assets=["$s.assets[0]"])}
        for id, other in (("meta_a", "meta_b"), ("meta_b", "meta_a"))
    ]
    async with harness(entries) as s:
        assert statuses(await s.quote({}, "meta_a")) == {"s/s": "unservable"}


async def test_an_invalid_request_raises():
    async with harness() as s:
        with pytest.raises(InputError, match="INPUT_VALIDATION_FAILED"):
            await s.quote({"prompt": 5}, "text-to-image")
        with pytest.raises(PlanInvalid):
            await s.quote(plan(write("a")))


async def test_a_job_that_the_provider_holds_is_free_and_so_is_an_unbilled_model():
    async def queued(input, ctx):
        await ctx.save_checkpoint({"id": "remote"})
        raise ProviderError("busy", kind="transient")

    models = [
        ModelCapability(provider="acme", model_id="q", capabilities=["text-to-video"], call=queued),
        ModelCapability(provider="own", model_id="m", capabilities=["text-to-image"], call=queued, billed=False),
    ]
    policy = Policy(prices={"acme": 2}, retry=RetryPolicy())
    video = {"patternId": "text-to-video", "input": {"prompt": "surf"}}
    async with InlineRuntime(models=models, patterns=atomic_patterns(), policy=policy) as runtime:
        assert (await runtime.quote(video | {"patternId": "text-to-image"})).total == 0
        assert (await runtime.quote(video)).total == 2
        assert (await runtime.submit_job(video)).status == "error"
        assert (await runtime.quote(video)).total == 0


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.booleans()), min_size=1, max_size=6))
def test_a_quote_is_what_the_next_submit_spends(choices):
    inner = plan(write("i", "$input.topic"), text="$i.text")
    steps, texts, script = [], ["hi"], {}
    for index, (source, nested, fails) in enumerate(choices):
        id, text = f"s{index}", texts[source % len(texts)]
        steps.append(step(id, "meta_saved", topic=text) if nested else write(id, text))
        texts.append(f"${id}.values.text" if nested else f"${id}.text")
        script[id] = {"failTimes": int(fails)}
    whole = plan(*steps, **{f"v{index}": text for index, text in enumerate(texts[1:])})

    async def main():
        entry = {"id": "meta_saved", "kind": "plan", "plan": inner, "params": ["topic"]}
        async with harness([entry], model=MockModel({"script": script}), policy=FLAT) as s:
            await s.submit(whole)
            s.called()
            for line in script.values():
                line.clear()
            quote = await s.quote(whole)
            assert ((await s.submit(whole)).status, len(s.called())) == ("done", quote.total)

    asyncio.run(main())


async def test_a_result_whose_media_is_gone_is_not_quoted_as_reused():
    async with InlineRuntime(models=fake_models(), patterns=atomic_patterns()) as runtime:
        spec = {"pattern_id": "text-to-image", "input": {"prompt": "a fox"}}
        await runtime.media.delete((await runtime.submit_job(spec)).output["assets"][0]["assetId"])
        (line,) = (await runtime.quote(spec)).lines
        assert (line.status, line.reason) == ("unservable", (await runtime.submit_job(spec)).error.message)


@pytest.mark.parametrize("period", [None, "day", "month"])
@pytest.mark.parametrize("per", [None, "session", "metadata.team"])
async def test_a_quote_names_the_call_that_a_spend_limit_will_refuse(per, period):
    ada, bob = ({"session_id": name, "metadata": {"team": name}} for name in ("ada", "bob"))
    async with harness(policy=Policy(prices={"mock": 1}, spend_limits=[SpendLimit(3, per=per, period=period)])) as s:
        assert (await s.quote(CHAIN, **ada)).runnable
        await s.submit({"prompt": "a fox"}, "text-to-image", **ada)
        assert (await s.quote(CHAIN, **bob)).runnable == (per is not None)
        quote, job = await s.quote(CHAIN, **ada), await s.submit(CHAIN, **ada)
    assert (quote.runnable, quote.total, job.error.code) == (False, 3, "SPEND_LIMIT_EXCEEDED")
    assert [line.reason for line in quote.lines] == [None, None, job.error.message]


async def test_a_model_without_a_price_is_unservable_under_a_spend_limit():
    async with harness() as s:
        quote, job = await s.quote(CHAIN, daily_budget=5), await s.submit(CHAIN, daily_budget=5)
    assert (quote.runnable, quote.lines[0].status, quote.lines[0].reason) == (False, "unservable", job.error.message)
