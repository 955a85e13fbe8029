"""Paid steps are found again, whatever failed and in whatever order things ended."""

import asyncio
from fnmatch import fnmatchcase

import pytest

import orchestral_patterns as catalog
from orchestral_adapters.fake import fake_models
from orchestral_core import ProviderError
from orchestral_patterns import atomic_patterns, create_image_best_of_n_meta
from orchestral_runtime import InlineRuntime
from tests.patterns.catalog.harness import Harness
from tests.patterns.catalog.scenarios import SCENARIOS, YES, scenario


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        *((name, []) for name in ("pack", "ugc", "explainer", "storyboard", "film")),
        ("ugc", [{"tag": "tg", "nth": 0, "text": "no"}]),
        ("storyboard", [{"tag": "tg", "text": "<shot><visual_desc><Ann></visual_desc></shot>"}]),
    ],
)
async def test_a_declined_run_is_asked_again_and_keeps_its_plan(name, rules):
    approve = SCENARIOS[name]["answers"]
    async with Harness(scenario(name, *rules, answers=[*approve[:-1], {"confirmed": False}, *approve])) as harness:
        declined = await harness.submit()
        paid = len(harness.calls)
        approved = await harness.submit()
    assert len(approved.output["assets"]) > len(declined.output["assets"])
    assert harness.asks[-1]["callsBefore"] == paid


async def test_portraits_that_end_out_of_order_are_not_paid_for_again():
    slow_front = {"tag": "t2i", "has": ["portraitFront", "n0"], "wait": lambda: until(lambda: harness.called("i2i"))}
    broken = {"tag": "i2v", "has": ["m1"], "fail": True}
    async with Harness(scenario("film", slow_front, broken, answers=[YES, YES])) as harness:
        assert (await harness.submit()).status == "error"
        paid = len(harness.calls)
        harness.script[:2] = []
        assert (await harness.submit()).status == "done"
    assert [call["id"] for call in harness.calls[paid:]] == ["i2v:i2vShotSingle,m1#1"]


@pytest.mark.parametrize("again", ["submit", "resume"])
async def test_a_plan_that_took_two_tries_is_kept_with_its_renders(again):
    broken = {"tag": "t2i", "has": ["p3"], "nth": 0, "fail": True}
    async with Harness(scenario("pack", {"tag": "tg", "nth": 0, "text": "no"}, broken, answers=[YES, YES])) as harness:
        failed = await harness.submit()
        paid = len(harness.calls)
        job = await (harness.submit() if again == "submit" else harness.runtime.resume_job(failed.id))
    assert job.status == "done"
    assert [call["id"] for call in harness.calls[paid:]] == ["t2i:p3#1"]


async def test_a_failed_judge_does_not_cost_the_candidates_again():
    async with Harness(scenario("best", {"tag": "i2t", "text": "the second"})) as harness:
        failed = await harness.submit()
        del harness.script[0]
        assert (await harness.submit()).status == "done"
    assert sorted(failed.error.produced_assets) == ["t2i:p", "t2i:p#1", "t2i:p#2"]
    assert len(harness.called("t2i")) == 3


async def test_a_failure_lists_what_was_paid_for_and_starts_nothing_new():
    async def outlast_the_failure():
        await until(lambda: failed_children)
        for _ in range(200):
            await asyncio.sleep(0)

    class Watcher:
        def on_error(self, job, error):
            failed_children.append(job)

    failed_children = []
    slow = {"tag": "t2i", "has": ["portraitFront", "n1"], "wait": outlast_the_failure}
    broken = {"tag": "t2i", "has": ["portraitFront", "n0"], "fail": True}
    async with Harness(scenario("film", slow, broken), middleware=[Watcher()]) as harness:
        job = await harness.submit()
    assert job.error.produced_assets == ["t2i:n1,portraitFront"]
    assert harness.called("i2i", "i2v") == []


async def test_a_failed_segment_lets_running_ones_end_and_starts_no_more():
    started, ended = [], []

    async def still_to_video(image, audio):
        started.append(image)
        await until(lambda: len(started) >= 3)
        if image == "t2i:v1":
            raise RuntimeError("no room")
        await asyncio.sleep(0.05)
        ended.append(image)
        return {"assetId": image}

    explainer = catalog.create_explainer_short_meta(pytest.fail, still_to_video)
    async with Harness(
        scenario("explainer", input={"sceneCount": 8}), patterns=[*catalog.atomic_patterns(), explainer]
    ) as harness:
        job = await harness.submit()
        assert "no room" in job.error.message
        assert len(started) < 8
        assert sorted(ended) == sorted(set(started) - {"t2i:v1"})


@pytest.mark.parametrize(
    ("given", "renders"),
    [
        (scenario("best", input={"innerPatternId": "image-to-image"}, sessionId="s", ledger=["L1"]), 3),
        (scenario("storyboard"), 2),
        (scenario("film"), 8),
    ],
    ids=["best", "storyboard", "film"],
)
async def test_concurrent_redirects_from_one_source_each_get_a_render(given, renders):
    verdict = {"tag": "i2t", "format": "json", "json": {"best_image_index": 0, "reason": "why"}}
    script = [verdict, {"tag": "i2t", "text": "~cap~"}, *given["script"]]
    async with Harness(given | {"script": script, "without": ["i2i"], "alternatives": "auto"}) as harness:
        job = await harness.submit()
    assert job.status == "done", job.error
    assert len(harness.called("t2i")) == renders
    assert len({asset["assetId"] for asset in job.output["assets"]}) == len(job.output["assets"])


async def test_other_prompts_make_another_job():
    async with Harness(scenario("best")) as harness:
        first = await harness.submit()
        assert (await harness.submit()).id == first.id
        harness.runtime.registry.unregister("meta_image-best-of-n")
        harness.runtime.registry.register(catalog.create_image_best_of_n_meta({"bestOfNImageJudge": "~harsh~"}))
        assert (await harness.submit()).id != first.id
    assert [call["id"] for call in harness.calls[3:]] == ["i2t:bestOfNImageJudge", "i2t:harsh"]


async def test_an_override_reaches_only_its_own_meta():
    film = catalog.create_script2video_meta(pytest.fail, {"storyboardDesign": "mine"})
    patterns = [*catalog.atomic_patterns(), film, catalog.create_storyboard_meta()]
    async with Harness(scenario("storyboard"), patterns=patterns) as harness:
        await harness.submit()
    assert harness.calls[0]["params"]["system"] == catalog.STORYBOARD_DEFAULT_PROMPTS["storyboardDesign"]
    with pytest.raises(TypeError):
        catalog.STORYBOARD_DEFAULT_PROMPTS["storyboardDesign"] = "mine"


async def test_a_resume_does_not_order_a_skipped_draft_again():
    models = fake_models(scripts={"text-to-image": [ProviderError(kind="refused")], "image-to-text": [ValueError()]})
    runtime = InlineRuntime(models=models, patterns=[*atomic_patterns(), create_image_best_of_n_meta()])
    input = {"innerPatternId": "text-to-image", "innerInput": {"prompt": "a fox"}, "n": 3, "targetDescription": "a fox"}

    failed = await runtime.submit_job({"patternId": "meta_image-best-of-n", "input": input})
    resumed = await runtime.resume_job(failed.id)

    assert (failed.status, resumed.status, len(models["text-to-image"].calls)) == ("error", "done", 3)


@pytest.mark.parametrize("name", SCENARIOS)
async def test_each_meta_declares_the_steps_that_it_runs(name):
    async with Harness(scenario(name)) as harness:
        job = await harness.submit()
        declared = harness.runtime.registry.get(job.pattern_id).named_steps
        events = [event async for event in harness.runtime.events(job.id) if event.type == "job:step"]
    own = {event.path: event.pattern_id for event in events if "/" not in event.path}
    assert own
    for step, pattern_id in own.items():
        assert any(fnmatchcase(step, glob) and id in ("", pattern_id) for glob, id in declared.items()), step
