"""A host changes steps of the product video, which it did not write."""

import pytest

from orchestral_core import JobSpec, Policy, model
from orchestral_patterns.recipes import PRODUCT_VIDEO_PATTERN_ID
from orchestral_runtime import StepOverride, override_steps
from tests.patterns.recipes.harness import INPUT, POLICY, SCRIPT, Harness, strength, tone
from tests.patterns.recipes.video import watch

HOUSE_HZ = 1200


def house_track(input, ctx):
    return tone(4, HOUSE_HZ)


def override(harness, overrides):
    registry = harness.runtime.registry
    changed = override_steps(registry.get(PRODUCT_VIDEO_PATTERN_ID), overrides)
    registry.unregister(changed.id)
    registry.register(changed)


async def test_another_voice_and_other_music_pay_only_for_those():
    spoken = []

    @model("acme:voice-2", "text-to-speech")
    async def second_voice(input, ctx):
        spoken.append(input.text)
        return tone(0.5)

    harness = Harness(0, 0, further=[second_voice], policy=Policy(prices={**POLICY.prices, "acme:voice-2": 3}))
    await harness.make()
    calls, spec = len(harness.models.calls), JobSpec(pattern_id=PRODUCT_VIDEO_PATTERN_ID, input=INPUT)
    before = watch(await harness.read())

    override(harness, {"voice": StepOverride(model="acme:voice-2"), "music": StepOverride(function=house_track)})
    assert (await harness.runtime.quote(spec)).bounds[0] > 3
    job = await harness.make()

    assert (harness.models.calls[calls:], sorted(spoken)) == ([], sorted(SCRIPT))
    assert (await harness.runtime.spend(job.id)).total == pytest.approx(6)
    assert "$6.50" in harness.asked[1]["body"]  # the clip, two sentences, and no music
    assert harness.assets["voice"]["model"] == "acme:voice-2"
    assert strength(watch(await harness.read()), HOUSE_HZ, 0.1, 0.4) > 10 * strength(before, HOUSE_HZ, 0.1, 0.4)


async def test_a_function_supplies_music_where_no_model_does():
    harness = Harness(0, without=["text-to-audio"])
    override(harness, {"music": StepOverride(function=house_track)})
    assert (await harness.make()).output["skipped"] == []
    assert harness.assets["music"]["model"].startswith("function:house_track")


async def test_the_recipe_declares_every_step_that_it_runs():
    harness = Harness(0)
    job = await harness.make(brief="")
    steps = {event.path: event.pattern_id async for event in harness.runtime.events(job.id) if event.type == "job:step"}
    assert {"describe", "voice/line-1", "music", "video"} <= steps.keys()
    atomics = {path: id for path, id in steps.items() if not id.startswith("meta_")}
    override(harness, {path: StepOverride(model=f"fake:{id}") for path, id in atomics.items()})
    assert (await harness.runtime.quote(JobSpec(pattern_id=PRODUCT_VIDEO_PATTERN_ID, input=INPUT))).runnable
