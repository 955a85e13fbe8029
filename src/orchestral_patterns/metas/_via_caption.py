"""Approximates an edit without an editing model, by describing the image and drawing it again with the change."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestral_core import ExecutionContext, MetaPattern, Omittable, ResolvedAssetRef, WireModel, to_json

from .._expected import calls
from ..atomics import (
    IMAGE_TO_IMAGE_VIA_CAPTION_PATTERN_ID,
    ImageOutput,
    ImageToTextOutput,
    TextToImageOutput,
    image_to_text,
    text_to_image,
)
from ..atomics._base import REFERENCES, Handles, NonEmpty, Slot, SlotModel
from ..moves import Order, Production, UnusableReply, first_asset, paragraphs, without_reasoning
from ._base import pipeline

_SIZES = {"preview": "1024x1024", "final": "2048x2048"}

_DESCRIBE = (
    "Describe this for an artist who must redraw it unseen. In one dense paragraph give the medium and style; each "
    "subject's appearance, pose and place in the frame; the setting; the viewpoint; the light and colours; and any "
    "lettering, quoted exactly. State only what is visible, with no introduction."
)


class ImageToImageViaCaptionReferences(SlotModel):
    """The slot of `meta_image-to-image-via-caption`."""

    source: Annotated[Handles, Slot("image", "The pictures to redraw.", "array", required=True)] = None


class ImageToImageViaCaptionInput(WireModel):
    """How the redrawn picture should differ from `source`."""

    edit_prompt: Annotated[NonEmpty, Field(description="The change to make.")]
    tier: Annotated[Literal["preview", "final"], Field(description="1024 or 2048 pixels square.")] = "preview"
    provider_options: Annotated[Omittable[dict[str, Any]], Field(description="Passed to the drawing model.")] = None
    references: Annotated[Omittable[ImageToImageViaCaptionReferences], Field(description=REFERENCES)] = None


class ImageToImageViaCaptionOutput(ImageOutput):
    """The redrawn pictures. They only resemble the source, so `degraded` is always true."""

    requested_size: Omittable[Annotated[str, Field(max_length=32)]] = None
    degraded: Literal[True]


def _caption(reply: ImageToTextOutput) -> str:
    caption = without_reasoning(reply.text)
    if not caption.strip():
        raise UnusableReply("the caption is empty, so there is nothing to redraw. Run it again, or use another model.")
    return caption


def _pictures(render: TextToImageOutput) -> TextToImageOutput:
    first_asset(render, "redraw")
    return render


async def _compose(input: ImageToImageViaCaptionInput, ctx: ExecutionContext) -> ImageToImageViaCaptionOutput:
    async def named_sources() -> list[ResolvedAssetRef]:
        needs = ImageToImageViaCaptionReferences.asset_needs()
        return await ctx.resolve_references(to_json(input.references or {}), needs)

    work = await Production.begin(ctx, image_to_text, text_to_image)
    sources = ctx.assets_in("source") or await ctx.compute("sources", named_sources, returns=list[ResolvedAssetRef])

    describe = Order("caption", image_to_text, {"mode": "describe", "maxLength": 512, "prompt": _DESCRIBE})
    caption = await work.run(describe, _caption, sources)

    prompt = paragraphs(caption, f"Draw that with this change, which overrides the description: {input.edit_prompt}")
    request: dict[str, Any] = {"prompt": prompt, "size": _SIZES[input.tier], "n": 1}
    if input.provider_options is not None:
        request["providerOptions"] = input.provider_options
    render = await work.run(Order("redraw", text_to_image, request), _pictures)

    return await work.deliver(
        ImageToImageViaCaptionOutput,
        modality="image",
        assets=render.assets,
        model=render.model,
        provider=render.provider,
        latency_ms=work.latency_ms("caption") + render.latency_ms,
        requested_size=request["size"],
        degraded=True,
    )


def create_image_to_image_via_caption_pattern() -> MetaPattern[
    ImageToImageViaCaptionInput, ImageToImageViaCaptionOutput
]:
    """Create `meta_image-to-image-via-caption`, which approximates an edit by captioning and redrawing an image.

    The `VIA_CAPTION` alternative of `image-to-image` runs this pattern.
    """
    pattern = pipeline(
        IMAGE_TO_IMAGE_VIA_CAPTION_PATTERN_ID,
        _compose,
        description="Approximate an edit when no editing model is available: caption the source, then redraw it with "
        "the change. Faces and layout are not kept.",
        search_hint="fallback: recreate or reimagine something similar from its description, loosely",
        steps=(image_to_text, text_to_image),
        names={"caption": image_to_text, "redraw": text_to_image},
        expected_calls=lambda input: [
            calls(image_to_text, mode="describe"),
            calls(text_to_image, size=_SIZES[input.tier]),
        ],
    )
    # Set afterwards, because `@meta` would replace the input's own `references` field with a derived one.
    return replace(pattern, asset_needs=ImageToImageViaCaptionReferences.asset_needs())
