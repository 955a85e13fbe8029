"""The recipe's `compose`: check the inputs, write a script, draw drafts, ask, film, speak and edit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from orchestral_core import (
    Asset,
    AssetNeed,
    ExecutionContext,
    InputError,
    MetaPattern,
    OrchestralError,
    Pattern,
    PatternFn,
    PatternRegistry,
    WireModel,
    meta,
    parallel,
    sum_costs,
)
from orchestral_core.quote import ExpectedCalls
from orchestral_patterns import atomics
from orchestral_patterns._expected import calls, plans, speech
from orchestral_patterns.atomics import (
    image_to_image,
    image_to_text,
    image_to_video,
    text_generation,
    text_to_audio,
    text_to_speech,
)
from orchestral_patterns.moves import (
    MediaOps,
    Order,
    Production,
    checked_ops,
    paragraphs,
    prompts_version,
    resolve_prompts,
)

from ._edit import Editor, FinalCut
from ._generating import as_notes, generate, is_final
from ._orders import Orders
from ._picking import DraftPicker
from ._schemas import MadeAsset, ProductVideoInput, ProductVideoOutput
from ._voice_over import VOICE_OVER_PATTERN_ID, VoiceOverInput, VoiceOverOutput, create_voice_over_meta
from ._writing import PRODUCT_VIDEO_DEFAULT_PROMPTS, Direction, Scene, describe, direct, write_script

PRODUCT_VIDEO_PATTERN_ID = "meta_product-video"

_OPS = ("probe", "find_faults", "concat_audio", "render", "create_subtitle_asset")
_STEPS = (image_to_text, text_generation, image_to_image, image_to_video, text_to_speech, text_to_audio)
_NAMES: dict[str, PatternFn[Any, Any]] = {
    "describe": image_to_text,
    "script": text_generation,
    "scenes": text_generation,
    "draft-*": image_to_image,
    "video": image_to_video,
    "music": text_to_audio,
}
_PHOTO = AssetNeed(slot="photo", modality="image", required=True, description="A photo of the product.")
_LOGO = AssetNeed(slot="logo", modality="image", description="A logo, for a corner and the end card.")
_LOSS = "The camera moves slowly over the still draft; the product and its scene do not move."


class _OptionalModels(WireModel):
    """Which of the optional models are both wanted and there."""

    films: bool
    has_music: bool


def create_product_video_meta(
    ops: MediaOps, *, prompts: Mapping[str, str] | None = None
) -> MetaPattern[ProductVideoInput, ProductVideoOutput]:
    """Create `meta_product-video`, which makes a narrated video from a product photo.

    Most code should call `register_product_video` instead, which also registers the patterns that the recipe runs.
    """
    ops = checked_ops(PRODUCT_VIDEO_PATTERN_ID, ops, *_OPS)
    say = resolve_prompts(PRODUCT_VIDEO_DEFAULT_PROMPTS, prompts)

    @meta(
        PRODUCT_VIDEO_PATTERN_ID,
        asset_needs=[_PHOTO, _LOGO],
        checks_slots_itself=True,
        version=prompts_version(PRODUCT_VIDEO_DEFAULT_PROMPTS, say),
        namespace="meta-pipelines",
        search_hint="an ad, commercial or promo from my own product picture, with voiceover, music and captions",
        planned_dispatches=lambda _: [VOICE_OVER_PATTERN_ID, *(step.pattern_id for step in _STEPS)],
        named_steps={"voice": VOICE_OVER_PATTERN_ID, **{name: step.pattern_id for name, step in _NAMES.items()}},
        expected_calls=_expected,
    )
    async def product_video(input: ProductVideoInput, ctx: ExecutionContext) -> ProductVideoOutput:
        """Make a narrated, subtitled video from a photo of a product. Asks which draft to film, with the price."""
        return await _compose(input, ctx, ops, say)

    return product_video


def register_product_video(
    registry: PatternRegistry, ops: MediaOps, *, prompts: Mapping[str, str] | None = None
) -> MetaPattern[ProductVideoInput, ProductVideoOutput]:
    """Register `meta_product-video` and the patterns that it runs, and return the recipe.

    Any of those patterns that is already registered is left as it is.

    Args:
        registry: The registry to add the patterns to.
        ops: The media operations, usually `FfmpegOps`.
        prompts: Overrides for entries of `PRODUCT_VIDEO_DEFAULT_PROMPTS`.
    """
    recipe = create_product_video_meta(ops, prompts=prompts)
    registry.register(recipe)
    needed: list[Pattern] = [
        atomics.create_image_to_text_pattern(),
        atomics.create_text_generation_pattern(),
        atomics.create_image_to_image_pattern(alternatives=[]),  # redrawing from a caption would lose the product
        atomics.create_image_to_video_pattern(),
        atomics.create_text_to_speech_pattern(),
        atomics.create_text_to_audio_pattern(),
        create_voice_over_meta(ops),
    ]
    for pattern in needed:
        if pattern.id not in registry:
            registry.register(pattern)
    return recipe


def _expected(input: ProductVideoInput) -> list[ExpectedCalls]:
    """The clip and the music are optional, because the video is made without them if they have no model."""
    direction = Direction(scenes=[Scene(setting="A setting.", motion="A motion.")], music="Music.")
    orders = Orders(input, direction, PRODUCT_VIDEO_DEFAULT_PROMPTS)
    words = round(2.2 * input.seconds)
    voice = [speech(9, max(1, words // 14), words // 5)]
    if input.narration is not None:
        voice = VoiceOverInput(sentences=input.narration, speech_options=input.speech_options).expected_calls()
    return [
        calls(image_to_text, int(not input.brief.strip()), mode="describe"),
        plans(1 if input.narration else 2),
        calls(image_to_image, input.drafts, input.drafts * input.rounds, **orders.drafts(1)[1].input),
        replace(calls(image_to_video, int(input.motion == "model"), **orders.video(1).input), is_optional=True),
        replace(calls(text_to_audio, int(input.music), **orders.music().input), is_optional=True),
        *voice,
    ]


async def _compose(
    input: ProductVideoInput, ctx: ExecutionContext, ops: MediaOps, say: Mapping[str, str]
) -> ProductVideoOutput:
    photo, degraded = _photo_of(ctx), list[str]()
    editor = partial(Editor, ops, input, _logo_of(ctx))
    available = await ctx.compute("check", lambda: _check(input, ctx, editor(), photo), returns=_OptionalModels)
    await ctx.require(VOICE_OVER_PATTERN_ID)
    work = await Production.begin(ctx, *_needs(input, available), asks=True)

    if not available.films:
        if input.motion == "model" and not await _offer_pan_and_zoom(ctx, "No video model is set up."):
            declined = {"skipped": ["video: there is no video model, and pan and zoom was declined."], "degraded": []}
            return ProductVideoOutput.model_validate({**declined, "cost": 0, "latencyMs": 0})
        degraded.append(f"video: pan and zoom stands in for a video model. {_LOSS}")
    if input.music and not available.has_music:
        work.skipped.append("music: no model serves text-to-audio.")

    ctx.progress(0.05, "Writing")
    brief = input.brief.strip() or await describe(work, say, photo)
    script, script_model = await write_script(work, say, input, brief)
    orders = Orders(input, await direct(work, say, input, brief), say)
    speech = VoiceOverInput(sentences=script, speech_options=input.speech_options)

    def rest(draft: int) -> list[Order]:
        return [*speech.orders, *[orders.video(draft)] * available.films, *[orders.music()] * available.has_music]

    ctx.progress(0.15, "Drawing drafts")
    picker = DraftPicker(work, ops, orders, photo, script, degraded, rest)
    number = await picker.pick()
    draft = picker.drafts[number]

    # Filming may ask a question, and a redo discards the answers that follow its step, so speak afterwards.
    ctx.progress(0.4, "Filming")
    clip = await _film(work, ops, orders.video(number), draft, degraded) if available.films else None
    ctx.progress(0.75, "Speaking")
    voice, music = await parallel(
        ctx.step(VOICE_OVER_PATTERN_ID, speech, returns=VoiceOverOutput, step_id="voice", identity="id"),
        _music(work, ops, orders.music() if available.has_music else None),
    )
    ctx.progress(0.9, "Editing")
    cut = await ctx.compute("edit", lambda: editor().cut(clip or draft, voice, music), returns=FinalCut)

    return await work.deliver(
        ProductVideoOutput,
        assets=[asset for asset in (*cut.assets, clip, *voice.assets, music, *picker.drafts.values()) if asset],
        picked=draft.label,
        script=script,
        seconds=cut.seconds,
        degraded=as_notes([*degraded, *voice.degraded, *cut.degraded]),
        cost=sum_costs([work.cost, voice.cost]),
        **({"script_model": script_model} if script_model else {}),
    )


def _photo_of(ctx: ExecutionContext) -> Asset:
    given = ctx.assets_in(_PHOTO.slot)
    if len(given) != 1 or given[0].modality != "image":
        message = 'the slot "photo" takes one image. Store it with media.put, and pass assets={"photo": stored}.'
        raise InputError(message, code="PHOTO_REQUIRED")
    return Asset(asset_id=given[0].asset_id, modality="image")


def _logo_of(ctx: ExecutionContext) -> str | None:
    given = ctx.assets_in(_LOGO.slot)
    if [asset.modality for asset in given] not in ([], ["image"]):
        code = "CARDINALITY_VIOLATION" if given[1:] else "MODALITY_MISMATCH"
        raise InputError('the slot "logo" takes one image, such as a PNG with a clear background.', code=code)
    return given[0].asset_id if given else None


async def _check(input: ProductVideoInput, ctx: ExecutionContext, editor: Editor, photo: Asset) -> _OptionalModels:
    await editor.check(photo.asset_id)
    return _OptionalModels(
        films=input.motion == "model" and await ctx.can_run(image_to_video.pattern_id),
        has_music=input.music and await ctx.can_run(text_to_audio.pattern_id),
    )


def _needs(input: ProductVideoInput, available: _OptionalModels) -> list[PatternFn[Any, Any]]:
    needs: list[PatternFn[Any, Any]] = [text_generation, image_to_image, text_to_speech]
    if not input.brief.strip():
        needs.append(image_to_text)
    if available.films:
        needs.append(image_to_video)
    if available.has_music:
        needs.append(text_to_audio)
    return needs


async def _offer_pan_and_zoom(ctx: ExecutionContext, cause: str) -> bool:
    body = paragraphs(cause, f"Pan and zoom is free, at this loss: {_LOSS}")
    return await ctx.ask_user.confirm("Use pan and zoom in place of a filmed clip?", body, id="pan-and-zoom")


async def _film(
    work: Production, ops: MediaOps, order: Order, draft: MadeAsset, degraded: list[str]
) -> MadeAsset | None:
    try:
        return await generate(work, ops, order, {"startFrame": draft})
    except OrchestralError as error:
        if not is_final(error) or not await _offer_pan_and_zoom(work.ctx, f"Filming failed: {error.message}"):
            raise
        degraded.append(f"video: pan and zoom stands in for the clip. {_LOSS} Filming failed: {error.message}")
        return None


async def _music(work: Production, ops: MediaOps, order: Order | None) -> MadeAsset | None:
    if order is None:
        return None
    try:
        return await generate(work, ops, order)
    except OrchestralError as error:
        if not is_final(error):
            raise
        await work.skip(order, error)
        return None
