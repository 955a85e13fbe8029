import itertools

import pytest

from orchestral_runtime._replay import divergence
from orchestral_runtime._worker import worker
from orchestral_runtime.testing import ScriptedAnswers, check_crashes
from tests.runtime.helpers import Provider, recipe, request, said, say


async def problems_of(body, **options):
    pattern = recipe()(body)
    report = await check_crashes(request(pattern), models=[Provider().model], patterns=[say, pattern], **options)
    assert len(report.trials) > 3
    return " ".join(report.problems)


async def test_sound_code_passes_even_with_randomness_inside_compute():
    dice = itertools.count()

    async def sound(ctx, text):
        draft = await said(ctx, str(await ctx.compute("seed", lambda: next(dice))))
        colour = await ctx.ask_user.choose(draft, ["red", "blue"])
        assert colour == "blue"
        return await said(ctx, colour)

    assert await problems_of(sound, ask_user=ScriptedAnswers(1)) == ""


async def test_randomness_outside_compute_is_paid_for_twice(monkeypatch):
    monkeypatch.setattr(divergence, "PATIENCE_SECONDS", 0.05)
    dice = itertools.count()

    async def unsound(ctx, text):
        await said(ctx, str(next(dice)), step_id="draft")
        return await said(ctx, "last")

    problems = await problems_of(unsound)
    assert "draft is paid for twice" in problems
    assert "draft does not replay" in problems


@pytest.mark.parametrize("linger", [0, 60], ids=["writes alone", "writes in batches"])
async def test_an_output_that_reads_a_clock_does_not_replay(monkeypatch, linger):
    monkeypatch.setattr(worker, "WRITE_DELAY_SECONDS", linger)
    clock = itertools.count()

    async def unsound(ctx, text):
        return [await said(ctx, "only"), next(clock)]

    assert "its output came out differently" in await problems_of(unsound)


async def test_a_question_that_changes_each_time_is_reported():
    dice = itertools.count()

    @recipe()
    async def pattern(ctx, text):
        return await ctx.ask_user.confirm(f"Lucky {next(dice)}?")

    report = await check_crashes(request(pattern), models=[], patterns=[pattern])
    assert "keeps asking new questions" in report.problems[0]
