"""The types that users must get with no annotation of their own. `test_typing.py` gives this file to both checkers."""

from typing import Any, assert_type

from pydantic import BaseModel

from orchestral_core import (
    Asset,
    DispatchContext,
    ExecutionContext,
    Fulfilled,
    ImageAsset,
    Job,
    JobSpec,
    MetaPattern,
    ModelCapability,
    PatternRegistry,
    Rejected,
    StepResult,
    meta,
    model,
    parallel,
)
from orchestral_patterns import (
    TextGenerationOutput,
    TextToImageInput,
    TextToImageOutput,
    atomic_patterns,
    create_text_to_image_pattern,
    text_generation,
    text_to_image,
)
from orchestral_runtime import InlineRuntime


class Brief(BaseModel):
    brand: str


class Logo(BaseModel):
    assets: list[Asset]


@model("acme:draw-1", "text-to-image")
async def draw(input: TextToImageInput, ctx: DispatchContext) -> bytes:
    return input.prompt.encode()


@meta("meta_logo")
async def logo(input: Brief, ctx: ExecutionContext) -> Logo:
    drawn = await text_to_image(ctx, {"prompt": input.brand}, step_id="draft")
    assert_type(drawn, TextToImageOutput)
    assert_type(await text_to_image(ctx, TextToImageInput(prompt="a fox")), TextToImageOutput)
    assert_type(await text_to_image.with_meta(ctx, {"prompt": "a fox"}), StepResult[TextToImageOutput])
    return Logo(assets=[*drawn.assets])


async def steps(ctx: ExecutionContext) -> None:
    assert_type(await ctx.step(logo, Brief(brand="Fox Tea")), Logo)
    assert_type(await ctx.step(logo, {"brand": "Fox Tea"}, timeout=60), Logo)
    assert_type(await ctx.step(text_to_image, {"prompt": "a fox"}), TextToImageOutput)
    assert_type(await ctx.step(create_text_to_image_pattern(), {"prompt": "a fox"}), TextToImageOutput)
    assert_type(await ctx.step("meta_logo", {"brand": "Fox Tea"}, returns=Logo), Logo)
    assert_type(await ctx.step("meta_logo", {"brand": "Fox Tea"}), Any)
    assert_type(await ctx.step.with_meta(logo, Brief(brand="Fox Tea")), StepResult[Logo])
    assert_type(await ctx.step.with_meta("meta_logo", {}, returns=Logo), StepResult[Logo])
    assert_type(await ctx.compute("sizes", lambda: [1, 2], returns=list[int]), list[int])


async def fan_outs(ctx: ExecutionContext) -> None:
    drafts = await parallel((text_to_image(ctx, {"prompt": f"take {n}"}) for n in range(3)), limit=2)
    assert_type(drafts, list[TextToImageOutput])
    assert_type(await parallel([lambda: ctx.step(logo, {})]), list[Logo])
    pair = await parallel(text_to_image(ctx, {}), text_generation(ctx, {}))
    assert_type(pair, tuple[TextToImageOutput, TextGenerationOutput])
    three = await parallel(text_to_image(ctx, {}), ctx.step(logo, {}), ctx.ask_user.confirm("Go on?"))
    assert_type(three, tuple[TextToImageOutput, Logo, bool])
    assert_type(await parallel(text_to_image(ctx, {}), ctx.step("meta_logo", {})), tuple[TextToImageOutput, Any])
    assert_type(await parallel(*[ctx.step(logo, {}) for _ in range(9)]), tuple[Logo, ...])
    settled = await parallel.all_settled(ctx.step(logo, {}) for _ in range(3))
    assert_type(settled, list[Fulfilled[Logo] | Rejected])
    assert_type([each.value for each in settled if each.status == "fulfilled"], list[Logo])


async def questions(ctx: ExecutionContext, drafts: list[TextToImageOutput]) -> None:
    assets = [draft.assets[0] for draft in drafts]
    assert_type(await ctx.ask_user.pick(title="Which one?", assets=assets), ImageAsset)
    assert_type(await ctx.ask_user.pick("Which one?", assets, others=["none"]), ImageAsset | str)
    assert_type(await ctx.ask_user.choose("Which tone?", ["warm", "dry"]), str)


async def runs() -> None:
    assert_type(draw, ModelCapability)
    assert_type(logo, MetaPattern[Brief, Logo])
    patterns = [*atomic_patterns(), logo]
    for pattern in patterns:
        PatternRegistry().register(pattern)
    runtime = InlineRuntime(models=[draw], patterns=patterns)
    assert_type(await runtime.run(logo, Brief(brand="Fox Tea")), Logo)
    assert_type(await runtime.run(logo, {"brand": "Fox Tea"}, budget=1.0), Logo)
    assert_type(await runtime.run(text_to_image, {"prompt": "a fox"}), TextToImageOutput)
    assert_type(await runtime.run("meta_logo", {"brand": "Fox Tea"}), Any)
    photo = await runtime.media.put(b"")
    assert_type(await runtime.submit_job(JobSpec(pattern_id="image-to-image", assets={"source": photo})), Job)
