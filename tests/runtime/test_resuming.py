"""Resume, redo, fresh takes and versions."""

import asyncio

import pytest

from orchestral_core import OrchestralError, ProviderError, RetryPolicy, parallel
from orchestral_runtime.sqlite import SqliteJobStore
from orchestral_runtime.testing import ScriptedAnswers
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said


def named(id):
    return {"step_id": id, "identity": "id"}


@recipe("meta_sound")
async def sound(ctx, text):
    return [await said(ctx, "voice", **named("voice")), await said(ctx, "music", **named("music"))]


@recipe()
async def film(ctx, text):
    picture = await said(ctx, "picture", **named("picture"))
    await ctx.ask_user.confirm("Like the picture?")
    tracks = await ctx.step(sound, {}, **named("sound"))
    mix = await ctx.compute("mix", lambda: "+".join(tracks))
    await ctx.ask_user.confirm("Like the sound?")
    return await said(ctx, f"{picture} {mix}", **named("final"))


@pytest.fixture
async def harness(open_store):
    provider, answers = Provider(), ScriptedAnswers(*[True] * 9)
    async with make_runtime(provider, sound, film, store=open_store(), ask_user=answers) as runtime:
        job = await runtime.submit_job(request(film))
        answers.asked.clear()
        yield runtime, job, provider, answers


async def test_redo_takes_one_inner_step_again_and_what_follows_from_it(harness):
    runtime, job, provider, answers = harness
    redone = await runtime.resume_job(job.id, redo=["sound/voice"])
    assert (redone.output, redone.resumed_from) == ("picture!1 voice!2+music!1!1", job.id)
    assert provider.calls[4:] == ["voice", "picture!1 voice!2+music!1"]
    assert [ask.payload["title"] for ask in answers.asked] == ["Like the sound?"]
    assert await runtime.poll_job(job.id) == job
    assert await runtime.run(film, {"text": "x"}) == redone.output
    assert await runtime.resume_job(job.id, redo=["sound/voice"]) == redone
    assert (await runtime.resume_job(redone.id, redo=["sound/voice"])).output == "picture!1 voice!3+music!1!1"


async def test_a_second_redo_keeps_an_answer_that_the_first_one_gave(harness):
    runtime, job, _, answers = harness
    job = await runtime.resume_job(job.id, redo=["picture"])
    answers.asked.clear()
    await runtime.resume_job(job.id, redo=["sound/voice"])
    assert [ask.payload["title"] for ask in answers.asked] == ["Like the sound?"]


async def test_a_redo_waits_for_a_job_that_is_still_at_work():
    async with make_runtime(Provider(), sound) as runtime:
        job = await runtime.start_job(request(sound))
        assert (await runtime.resume_job(job.id, redo=["voice"])).output == ["voice!2", "music!1"]


async def test_redo_of_a_meta_takes_all_its_steps_again(harness):
    runtime, job, _, _ = harness
    assert (await runtime.resume_job(job.id, redo=["sound"])).output == "picture!1 voice!2+music!2!1"


async def test_redo_refuses_an_unknown_step_and_changes_nothing(harness):
    runtime, job, provider, _ = harness
    with pytest.raises(OrchestralError, match="sound/voice") as refused:
        await runtime.resume_job(job.id, redo=["picture", "sound/vice"])
    assert refused.value.code == "REDO_STEP_UNKNOWN"
    assert await runtime.run(film, {"text": "x"}) == job.output
    assert len(provider.calls) == 4


async def test_a_double_click_on_redo_pays_once(harness):
    runtime, job, provider, _ = harness
    first, second = await asyncio.gather(*(runtime.resume_job(job.id, redo=["picture"]) for _ in range(2)))
    assert (first.id, provider.bill["picture"]) == (second.id, 2)


async def test_a_redo_that_was_cancelled_in_the_queue_is_carried_out_by_its_resume(open_store):
    class EngineWithoutWorkers:
        async def wake(self, job_id):
            pass

        async def aclose(self):
            pass

    provider = Provider()
    async with make_runtime(provider, sound, store=open_store()) as runtime:
        job = await runtime.submit_job(request(sound))
    async with make_runtime(provider, sound, store=open_store(), engine=EngineWithoutWorkers()) as client:
        queued = await client.start_resume(job.id, redo=["voice"])
        await client.cancel_job(queued.id)
    async with make_runtime(provider, sound, store=open_store()) as runtime:
        assert (await runtime.resume_job(queued.id)).output == ["voice!2", "music!1"]


async def test_fresh_takes_everything_again_and_later_submits_get_the_new_take(harness):
    runtime, _, _, _ = harness
    assert await runtime.run(film, {"text": "x"}, fresh=True) == "picture!2 voice!2+music!2!1"
    assert await runtime.run(film, {"text": "x"}) == "picture!2 voice!2+music!2!1"
    takes = [(await runtime.submit_job(request(fresh=fresh))).output["text"] for fresh in (None, True, None)]
    assert takes == ["x!1", "x!2", "x!2"]


async def test_resume_keeps_computes_answers_and_handled_failures_and_retries_the_rest(open_store):
    seeds = iter(range(9))

    @recipe()
    async def chain(ctx, text):
        seed = await ctx.compute("seed", lambda: next(seeds))
        try:
            first = await said(ctx, "optional")
        except RuntimeError:
            first = await said(ctx, f"instead {seed}")
        await ctx.ask_user.confirm("Go?")
        try:
            return [first, await said(ctx, "last")]
        finally:
            await ctx.compute("clean up", lambda: None)

    provider = Provider(script={"optional": [RuntimeError()], "last": [RuntimeError(), RuntimeError()]})
    async with make_runtime(provider, chain, store=open_store(), ask_user=ScriptedAnswers(True)) as runtime:
        job = await runtime.submit_job(request(chain))
        job = await runtime.resume_job(job.id)
        job = await runtime.resume_job(job.id)
        assert job.output == ["instead 0!1", "last!3"]
        assert await runtime.resume_job(job.id) == job
    assert provider.bill == {"optional": 1, "instead 0": 1, "last": 3}


async def test_a_compute_is_not_kept_once_a_step_before_it_turns_out_differently():
    @recipe()
    async def collage(ctx, text):
        drafts = await parallel.all_settled(said(ctx, name) for name in "ab")
        joined = await ctx.compute("join", lambda: [draft.value for draft in drafts if draft.status == "fulfilled"])
        await said(ctx, "last")
        return joined

    async with make_runtime(Provider(script={"b": [RuntimeError()], "last": [RuntimeError()]}), collage) as runtime:
        job = await runtime.submit_job(request(collage))
        assert (await runtime.resume_job(job.id)).output == ["a!1", "b!2"]


async def test_a_new_version_runs_again_and_its_unchanged_steps_stay_free(open_store):
    @recipe(version=1)
    async def old(ctx, text):
        return await said(ctx, "kept")

    @recipe(version=2)
    async def new(ctx, text):
        return [await said(ctx, "added"), await said(ctx, "kept")]

    provider = Provider()
    for pattern, output in ((old, "kept!1"), (new, ["added!1", "kept!1"]), (old, "kept!1")):
        async with make_runtime(provider, pattern, store=open_store()) as runtime:
            assert await runtime.run(pattern, {}) == output


async def test_media_lasts_as_long_as_its_rows_by_default(tmp_path):
    async with make_runtime(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
        asset = await runtime.media.put(b"paid for")
    async with make_runtime(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
        assert await runtime.media.read(asset.asset_id) == b"paid for"


async def test_resuming_the_first_id_again_goes_on_from_its_last_resume(open_store):
    seeds = iter(range(9))

    @recipe()
    async def seeded(ctx, text):
        await said(ctx, "first")
        await said(ctx, f"seed {await ctx.compute('seed', lambda: next(seeds))}")
        await ctx.ask_user.confirm("Go on?")
        return await said(ctx, "last")

    provider = Provider(script={text: [RuntimeError("once")] for text in ("first", "last")})
    async with make_runtime(provider, seeded, store=open_store(), ask_user=lambda _: {"confirmed": True}) as runtime:
        job = await runtime.submit_job(request(seeded))
        failed, done, same = [await runtime.resume_job(job.id) for _ in range(3)]
    assert (failed.status, done.resumed_from, same.id) == ("error", failed.id, done.id)
    assert provider.bill == {"first": 2, "seed 0": 1, "last": 2}


async def test_a_resume_does_not_reuse_what_todays_check_rejects():
    rejected = set()

    @recipe()
    async def checked(ctx, text):
        first = await said(ctx, "a", check=lambda output: output.text not in rejected, retry=RetryPolicy.fixed(2))
        return [first, await said(ctx, "b")]

    async with make_runtime(Provider(script={"b": [ProviderError(kind="refused")]}), checked) as runtime:
        job = await runtime.submit_job(request(checked))
        rejected.add("a!1")
        assert (await runtime.resume_job(job.id)).output == ["a!2", "b!2"]
