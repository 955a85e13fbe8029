"""A short product ad: draft several stills, let a person choose one, and animate it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from orchestral_core import AssetKind, ExecutionContext, MetaPattern, WireModel, parallel

from .._expected import calls, plans
from ..atomics import image_to_video, text_generation, text_to_audio, text_to_image
from ..atomics._base import NonEmpty
from ..moves import (
    AddBackgroundAudio,
    LabelledAsset,
    Order,
    Production,
    ProductionOutput,
    RecordSessionAsset,
    Words,
    final_video,
    paragraphs,
    preview,
    prompts_version,
    require_ops,
    resolve_prompts,
    tagged,
)
from ._base import Style, pipeline

PRODUCT_AD_SHORT_PATTERN_ID = "meta_product-ad-short"

PRODUCT_AD_SHORT_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "heroPrompts": """\
You are the art director of a short product commercial. Write exactly COUNT image prompts for its opening frame. The \
client will choose one, and a slow camera move will be made from it.

Each prompt goes alone to an image model, so each describes the product in full, as the BRIEF gives it. Make each one \
clear shot in 30 to 60 words: the product whole, sharp and dominant, with room around it and depth behind it for the \
camera to move through. Give the client a real choice: no two prompts share a camera angle, a light or a mood. Invent \
no brand or feature. Ask for no slogans, split screens or motion blur. If a STYLE is given, work it into every prompt.

Reply with JSON alone: {"prompts": ["...", "..."]}"""
    }
)

_ANIMATE = (
    "One slow, smooth camera move around the product in the opening frame, as in a premium commercial. The product "
    "keeps its exact shape, colours and markings. No cuts, no new objects and no added lettering."
)
_MUSIC = (
    "Instrumental backing music for a short commercial: polished, with no vocals, an instant start and a clean end."
)


class ProductAdShortInput(WireModel):
    """The product to advertise."""

    brief: Annotated[NonEmpty, Field(description="What the product is, how it looks and who it is for.")]
    style: Style = None
    variant_count: Annotated[int, Field(ge=1, le=6, description="How many drafts to choose from.")] = 4
    with_music: Annotated[bool, Field(description="Add backing music.")] = False


class _VideoOrAudio(LabelledAsset):
    modality: Literal["video", "audio"]


class ProductAdShortOutput(ProductionOutput):
    """The `final-video`, then the `music` if there is any."""

    assets: list[_VideoOrAudio]


class _HeroPrompts(BaseModel):
    prompts: Annotated[list[Words], Field(min_length=1)]


class _Recorded(WireModel, from_attributes=True):
    handle: str


@dataclass(frozen=True)
class _Option:
    """A draft as it is offered in the question. In a session, it is identified by its handle instead of its id."""

    asset_id: str
    label: str
    draft: LabelledAsset
    modality: AssetKind = "image"


def create_product_ad_short_meta(
    add_background_audio: AddBackgroundAudio,
    record_session_asset: RecordSessionAsset,
    prompts: Mapping[str, str] | None = None,
) -> MetaPattern[ProductAdShortInput, ProductAdShortOutput]:
    """Create `meta_product-ad-short`, which drafts stills of a product, asks which to use, and animates it.

    Args:
        add_background_audio: The operation that adds the optional music to the clip.
        record_session_asset: The operation that gives each draft a handle in the job's session.
        prompts: Overrides for entries of `PRODUCT_AD_SHORT_DEFAULT_PROMPTS`.
    """
    require_ops(
        PRODUCT_AD_SHORT_PATTERN_ID,
        add_background_audio=add_background_audio,
        record_session_asset=record_session_asset,
    )
    say = resolve_prompts(PRODUCT_AD_SHORT_DEFAULT_PROMPTS, prompts)

    async def handle_of(session_id: str, draft: LabelledAsset) -> str:
        return _Recorded.model_validate(await record_session_asset(session_id, draft.asset_id, "image")).handle

    async def offer(ctx: ExecutionContext, draft: LabelledAsset, label: str) -> _Option:
        if ctx.session_id is None:
            return _Option(draft.asset_id, label, draft)
        return _Option(
            await ctx.compute(f"show-{draft.label}", partial(handle_of, ctx.session_id, draft)), label, draft
        )

    async def compose(input: ProductAdShortInput, ctx: ExecutionContext) -> ProductAdShortOutput:
        needs = [text_to_audio] if input.with_music else []
        work = await Production.begin(ctx, text_generation, text_to_image, image_to_video, *needs, asks=True)

        brief = tagged(brief=input.brief, style=input.style, count=input.variant_count)
        plan = await work.plan("plan", _HeroPrompts, system=say["heroPrompts"], prompt=brief)
        ideas = plan.prompts[: input.variant_count]
        drafts = await work.drafts(
            [Order(f"draft-{i}", text_to_image, {"prompt": idea}) for i, idea in enumerate(ideas)]
        )

        options = await parallel(
            offer(ctx, draft, f"Draft {i + 1}: {preview(ideas[i])}") for i, draft in drafts.items()
        )
        skipped = "\n".join(f"Skipped {note}" for note in work.skipped) or None
        chosen = await ctx.ask_user.pick("Which draft should become the ad?", options, body=skipped, id="pick")

        animate = Order("clip", image_to_video, {"prompt": paragraphs(_ANIMATE, tagged(product=input.brief))})
        filming = work.render(animate, {"startFrame": chosen.draft}, label="final-video")
        if not input.with_music:
            return await work.deliver(ProductAdShortOutput, assets=[await filming])

        score = {"prompt": paragraphs(_MUSIC, tagged(product=input.brief)), "mode": "music", "durationSeconds": 10}
        clip, music = await parallel(filming, work.optional(Order("music", text_to_audio, score), work.render))
        if music is None:
            return await work.deliver(ProductAdShortOutput, assets=[clip])
        video = await work.edit(
            "mux-music", add_background_audio, clip.asset_id, music.asset_id, mode="replace", extend=False
        )
        return await work.deliver(ProductAdShortOutput, assets=[final_video(video), music])

    return pipeline(
        PRODUCT_AD_SHORT_PATTERN_ID,
        compose,
        description="Make a short product ad video: draft hero stills, ask which to use, animate it, and add music "
        "if wanted.",
        search_hint="commercial, advert, advertisement, advertising, promo, promotional teaser, campaign or marketing "
        "spot to advertise, promote, sell, showcase or launch a product, app, business or brand, for Instagram, "
        "YouTube or TV",
        steps=(text_generation, text_to_image, image_to_video, text_to_audio),
        names={"plan": text_generation, "draft-*": text_to_image, "clip": image_to_video, "music": text_to_audio},
        expected_calls=lambda input: [
            plans(),
            calls(text_to_image, 1, input.variant_count),
            calls(image_to_video),
            calls(text_to_audio, int(input.with_music), mode="music", durationSeconds=10),
        ],
        version=prompts_version(PRODUCT_AD_SHORT_DEFAULT_PROMPTS, say),
    )
