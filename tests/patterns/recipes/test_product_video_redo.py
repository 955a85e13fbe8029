"""What a product video pays for when a step is taken again, or its process dies."""

import pytest

from orchestral_core import JobSpec, ProviderError
from orchestral_patterns.recipes.product_video import MORE_DRAFTS, PRODUCT_VIDEO_PATTERN_ID, register_product_video
from orchestral_runtime.testing import ScriptedAnswers, check_crashes
from tests.adapters.mocks.media import picture
from tests.patterns.recipes.harness import INPUT, OPS, PHOTO, POLICY, SCRIPT, Harness, brief_models, tone
from tests.patterns.recipes.video import watch

REFUSED = ProviderError(kind="refused")


async def test_a_longer_voice_pays_for_the_voice_alone():
    harness = Harness(MORE_DRAFTS, 0, scripts={"text-to-speech": [None, None, tone(2.5), tone(2.5)]})
    first = await harness.make()
    spent = (await harness.runtime.spend(first.id)).total

    assert await harness.redo("voice") == ["text-to-speech"] * 2
    assert (await harness.runtime.spend(harness.job.id)).total - spent == pytest.approx(0.02)
    assert len(harness.asked) == 2
    video = watch(await harness.read())
    assert video.picture_seconds == pytest.approx(first.output["seconds"] + 4.2, abs=0.05)
    assert video.cues[-1][1] == pytest.approx(5.8, abs=0.01)


async def test_a_redo_does_not_order_again_what_was_skipped():
    harness = Harness(0, scripts={"image-to-image": [None, REFUSED], "text-to-audio": [REFUSED]})
    skipped = (await harness.make()).output["skipped"]
    assert [note.partition(":")[0] for note in skipped] == ["draft-2", "music"]

    for _ in range(2):
        assert await harness.redo("voice") == ["text-to-speech"] * 2
        assert harness.job.output["skipped"] == skipped
    assert await harness.redo("music") == ["text-to-audio"]
    assert "music" in harness.assets and len(harness.asked) == 1


@pytest.mark.parametrize(
    ("step", "calls", "questions"),
    [
        ("voice/line-2", ["text-to-speech"], 1),
        ("video", ["image-to-video"], 1),
        ("music", ["text-to-audio"], 1),
        ("edit", [], 1),
        ("pick", [], 2),
        ("draft-3", ["image-to-image"], 2),
        ("scenes", ["text-generation"], 2),
    ],
)
async def test_each_step_is_redone_by_its_name(step, calls, questions):
    harness = Harness(0, 0)
    await harness.make()

    assert await harness.redo(step) == calls
    assert len(harness.asked) == questions


async def test_a_new_script_is_shown_and_spoken_over_the_same_clip():
    script = [SCRIPT[0], "Try it."]
    harness = Harness(0, 0, scripts={"text-generation": [None, None, {"sentences": script}]})
    await harness.make()

    assert await harness.redo("script") == ["text-generation", "text-to-speech"]
    assert "Try it." in harness.asked[1]["body"]
    assert watch(await harness.read()).script == script


async def test_another_pick_pays_for_the_clip_alone_and_finds_the_later_drafts():
    harness = Harness(MORE_DRAFTS, 0, MORE_DRAFTS, 4, 0)
    await harness.make()

    assert await harness.redo("pick") == ["image-to-video"]
    assert harness.job.output["picked"] == "draft-5"
    assert await harness.redo("pick-2") == []
    assert harness.job.output["picked"] == "draft-1"


@pytest.mark.parametrize("earlier", ["pick", "script", "draft-3"])
async def test_the_voice_is_still_redone_alone_after_the_pick_was_asked_again(earlier):
    harness = Harness(0, 1, scripts={"text-generation": [None, None, {"sentences": ["New.", "Words."]}]})
    await harness.make()
    await harness.redo(earlier)

    assert await harness.redo("voice") == ["text-to-speech"] * 2
    assert await harness.redo("video") == ["image-to-video"]
    assert len(harness.asked) == 2


async def test_a_spent_budget_is_raised_without_asking_or_drawing_again():
    harness = Harness(0, scripts={"image-to-image": [None, REFUSED]})
    assert (await harness.make(budget=0.3)).error.code == "BUDGET_EXCEEDED"
    assert await harness.redo(budget=1) == ["image-to-video", "text-to-audio", "text-to-speech", "text-to-speech"]


def refuse(*_):
    raise REFUSED


def refuse_the_second(input, ctx):
    return refuse() if "Place 2" in input.prompt else picture(colour="red" if "Place 1" in input.prompt else "blue")


CASES = {
    "all-goes-well": ({}, [0]),
    "much-is-refused": (
        {"image-to-image": [refuse_the_second] * 20, "image-to-video": [refuse] * 9, "text-to-audio": [refuse] * 9},
        [MORE_DRAFTS, 1, True],
    ),
}


@pytest.mark.parametrize("case", CASES)
async def test_a_crash_anywhere_changes_nothing(case):
    scripts, answers = CASES[case]
    assets = {"photo": await OPS.media.put(PHOTO)}
    report = await check_crashes(
        JobSpec(pattern_id=PRODUCT_VIDEO_PATTERN_ID, input=INPUT | {"drafts": 2}, assets=assets),
        models=lambda: brief_models(scripts),
        ask_user=ScriptedAnswers(*answers),
        media=OPS.media,
        policy=POLICY,
        setup=lambda runtime: register_product_video(runtime.registry, OPS),
    )

    assert report.problems == []
    calm, *crashed = ({**trial.job.output, "latencyMs": None} for trial in report.trials)
    assert calm["assets"][0]["label"] == "final-video"
    assert len(crashed) >= 20
    assert all(output == calm for output in crashed)
