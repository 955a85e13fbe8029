"""What a newcomer gets wrong is refused with a message that says what to write."""

import asyncio
import functools

import pytest
from pydantic import BaseModel

from orchestral_adapters.fake import fake_models
from orchestral_core import (
    Asset,
    ExecutionContext,
    JobFailed,
    OrchestralError,
    Policy,
    SpendLimit,
    meta,
    model,
    parallel,
)
from orchestral_core.timeline import Clip
from orchestral_hosts.batch import run_batch
from orchestral_patterns import TextToImageOutput, atomic_patterns, text_generation, text_to_image
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.testing import accept_first

FOX = {"prompt": "a fox"}


class Brief(BaseModel):
    pass


async def run(body, **options):
    @meta("meta_mine")
    async def mine(input: Brief, ctx: ExecutionContext) -> list[Asset]:
        return await body(ctx) or []

    defaults = {"models": fake_models(), "patterns": [*atomic_patterns(), mine], "ask_user": accept_first}
    return await InlineRuntime(**defaults | options).run(mine, {})


async def test_a_confirmation_that_is_not_awaited_is_no_yes():
    async def body(ctx):
        if ctx.ask_user.confirm("Spend it?"):
            await text_to_image(ctx, FOX)

    with pytest.raises(JobFailed, match=r"await ctx\.ask_user"):
        await run(body, models=(models := fake_models()))
    assert list(models.calls) == []


async def test_a_question_still_works_wherever_a_coroutine_does():
    async def body(ctx):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(ctx.ask_user.confirm("a"))
        gathered = await asyncio.gather(ctx.ask_user.confirm("b"), asyncio.wait_for(ctx.ask_user.confirm("c"), None))
        assert [task.result(), *gathered, *await parallel([ctx.ask_user.confirm("d")])] == [True] * 4

    await run(body)


async def test_a_step_that_is_not_awaited_is_named_as_the_cause():
    async def body(ctx):
        words = text_generation(ctx, FOX)
        words.close()
        await text_to_image(ctx, {"prompt": words})

    with pytest.raises(JobFailed, match="an `await` is missing"):
        await run(body)


async def test_ctx_step_takes_a_step_function():
    async def body(ctx):
        assert isinstance(await ctx.step(text_to_image, FOX), TextToImageOutput)

    await run(body)


async def test_pick_says_how_to_get_from_an_output_to_its_asset():
    async def body(ctx):
        await ctx.ask_user.pick("Which?", [await text_to_image(ctx, FOX)])

    with pytest.raises(JobFailed, match=r"output\.assets\[0\]"):
        await run(body)


async def test_a_bare_answer_is_shown_its_shape():
    with pytest.raises(JobFailed, match='"confirmed"'):
        await run(lambda ctx: ctx.ask_user.confirm("Go on?"), ask_user=lambda question: True)


async def test_an_atomic_that_is_not_registered_is_pointed_to_the_catalog():
    with pytest.raises(OrchestralError, match=r"atomic_patterns\(\)"):
        await InlineRuntime(models=fake_models()).run(text_to_image, FOX)


async def test_a_model_that_returns_a_url_is_told_to_download_it():
    linker = model("acme:draw-1", "text-to-image")(lambda input, ctx: "https://acme.example/fox.png")
    with pytest.raises(JobFailed, match="Download it"):
        await InlineRuntime(models=[linker], patterns=atomic_patterns()).run(text_to_image, FOX)


async def test_a_model_may_return_its_call_without_awaiting_it():
    @model("acme:write-1", "text-generation")
    async def write(input, ctx):
        return asyncio.sleep(0, "Brew bold")

    reply = await InlineRuntime(models=[write], patterns=atomic_patterns()).run(text_generation, FOX)
    assert reply.text == "Brew bold"


async def test_a_model_may_be_wrapped_in_a_function_that_supplies_more_arguments():
    def write(client, input, ctx):
        return client

    wrapped = model("acme:write-1", "text-generation")(functools.wraps(write)(lambda *both: write("Brew", *both)))
    assert (await InlineRuntime(models=[wrapped], patterns=atomic_patterns()).run(text_generation, FOX)).text == "Brew"


@pytest.mark.parametrize("reply", [b'{"url": "/fox.png"}', b'[\n {"b64": "AAAA"}]', b"\n<!DOCTYPE html><p>Sign in"])
async def test_a_reply_is_not_taken_for_the_picture_and_is_kept(reply):
    painter = model("acme:draw-1", "text-to-image")(lambda input, ctx: reply)
    runtime = InlineRuntime(models=[painter], patterns=atomic_patterns())
    with pytest.raises(JobFailed, match="JSON or HTML instead of image") as failed:
        await runtime.run(text_to_image, FOX)
    assert await runtime.media.read(failed.value.job.error.details["assetId"]) == reply


async def test_a_missing_key_is_named_as_one():
    with pytest.raises(JobFailed, match="KeyError: 'price'"):
        await run(lambda ctx: {}["price"])
    painter = model("acme:draw-1", "text-to-image")(lambda input, ctx: {}["url"])
    with pytest.raises(JobFailed, match=r"may have been billed \(KeyError: 'url'\)"):
        await run(lambda ctx: text_to_image(ctx, FOX), models=[painter])


async def test_a_customer_that_a_spend_limit_does_not_know_is_named():
    models, limit = fake_models(), SpendLimit(lambda customer: {"ada": 5}[customer], per="session")
    policy = Policy(prices={"fake": 0.04}, spend_limits=[limit])
    with pytest.raises(JobFailed, match=r"SpendLimit has no amount for session 'zed'.*return 0"):
        await InlineRuntime(models=models, patterns=atomic_patterns(), policy=policy).run(
            text_to_image, FOX, session_id="zed"
        )
    assert list(models.calls) == []


@pytest.mark.parametrize("limit", [{"budget": 1}, {"spend_limits": [SpendLimit(1)]}])
async def test_a_missing_price_is_pointed_to_the_settings_file_too(limit):
    painter = model("acme:draw-1", "text-to-image")(lambda input, ctx: b"")
    with pytest.raises(JobFailed, match=r"\[prices\] in orchestral\.toml"):
        await run(lambda ctx: text_to_image(ctx, FOX), models=[painter], policy=Policy(**limit))


async def test_a_template_without_braces_does_not_give_every_row_the_same_picture(tmp_path):
    (sheet := tmp_path / "rows.csv").write_text("id,Name\n1,Jam\n2,Tea\n")
    runtime = InlineRuntime(
        models=(models := fake_models()), patterns=atomic_patterns(), policy=Policy(prices={"fake": 1})
    )
    with pytest.raises(OrchestralError, match=r"'prompt=\{Name\}'"):
        await run_batch(
            runtime, "text-to-image", sheet, {"prompt": "Name"}, key="id", budget=5, output=tmp_path / "out"
        )
    assert list(models.calls) == []


async def context_first(ctx: ExecutionContext, input: Brief) -> int:
    return 0


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: InlineRuntime(patterns=atomic_patterns), "patterns must be a list"),
        (lambda: InlineRuntime(patterns=[atomic_patterns()]), "Unpack it"),
        (lambda: InlineRuntime(patterns=[text_to_image]), "Register its pattern"),
        (lambda: InlineRuntime(models=fake_models()["text-to-image"]), "models must be a list"),
        (lambda: InlineRuntime(models=[print]), "@model"),
        (lambda: InlineRuntime(store="jobs.db"), "SqliteJobStore"),
        (lambda: InlineRuntime(media="media"), "DirectoryMediaStore"),
        (lambda: InlineRuntime(policy={"budget": 1}), r"Policy\(budget"),
        (lambda: asyncio.run(InlineRuntime().run(print, {})), "@meta"),
        (lambda: meta(print), "@meta needs an id"),
        (lambda: meta("meta_mine")(context_first), "input: In, ctx: ExecutionContext"),
        (lambda: model(print), "@model needs a full id"),
        (lambda: model("acme:draw-1", text_to_image), "and a capability"),
        (lambda: model("acme:draw-1", "text-to-image")(lambda input: b""), "two arguments"),
        (lambda: model("acme:draw-1", "text-to-image")(lambda self, input, ctx: b""), "two arguments"),
    ],
)
def test_a_mistake_in_the_wiring_is_refused_at_once(mistake, remedy):
    with pytest.raises(OrchestralError, match=remedy):
        mistake()


@pytest.mark.parametrize("is_durable", [False, True])
async def test_an_asset_in_place_of_its_id(is_durable, tmp_path):
    media = DirectoryMediaStore(tmp_path) if is_durable else InlineRuntime().media
    asset = await media.put(b'<svg xmlns="http://www.w3.org/2000/svg"/>')
    assert Clip(source=asset).source == asset.asset_id
    with pytest.raises(OrchestralError, match=r"Pass asset\.asset_id"):
        await media.read(asset)


async def test_paused_is_no_status():
    with pytest.raises(OrchestralError, match="is running, and has `parked` set"):
        await InlineRuntime().list_jobs(status=["paused"])
