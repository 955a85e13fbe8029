"""The atomic patterns that generate or edit images."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestral_core import (
    Alternative,
    AtomicPattern,
    DispatchEnvelope,
    ImageAsset,
    Omittable,
    Via,
    create_pattern_fn,
    when_capability_unavailable,
)

from ._base import REFERENCES, AtomicInput, Handle, Handles, NonEmpty, Slot, SlotModel, atomic

TEXT_TO_IMAGE_PATTERN_ID = "text-to-image"
IMAGE_TO_IMAGE_PATTERN_ID = "image-to-image"
IMAGE_TO_IMAGE_VIA_CAPTION_PATTERN_ID = "meta_image-to-image-via-caption"


class ImageOutput(DispatchEnvelope):
    """The pictures that a model made."""

    modality: Literal["image"]
    assets: list[ImageAsset]


class TextToImageReferences(SlotModel):
    """The slots of `text-to-image`."""

    reference: Annotated[Handles, Slot("image", "Pictures whose subject or style to follow.", "array")] = None
    control: Annotated[Handle, Slot("image", "A pose, depth or edge map that fixes the layout.")] = None


class TextToImageInput(AtomicInput):
    """What to draw. Many models also read `size` ("WxH"), `n`, `aspectRatio` and `seed`."""

    prompt: Annotated[NonEmpty, Field(description="The subject, setting, composition, light and style.")]
    references: Annotated[Omittable[TextToImageReferences], Field(description=REFERENCES)] = None


class TextToImageOutput(ImageOutput):
    """The new pictures."""


def create_text_to_image_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[TextToImageInput, TextToImageOutput]:
    """Create the `text-to-image` pattern, which generates images from a prompt."""
    return atomic(
        TEXT_TO_IMAGE_PATTERN_ID,
        TextToImageInput,
        TextToImageOutput,
        description="Generate a new image from a written description.",
        search_hint="draw, paint, sketch, illustrate, render, design, visualize or create a new picture, photo, "
        "illustration, art, artwork, concept art, logo, icon, avatar, mascot, sticker, poster, banner, flyer, cover, "
        "postcard, portrait, landscape, graphic, thumbnail or wallpaper; cartoon, watercolor, pixel art, "
        "photorealistic, 3D; meme, emoji, tattoo, greeting card, mockup or texture; show or imagine "
        "what it would look like; IP-Adapter, InstantID",
        namespace="image-gen",
        slots=TextToImageReferences,
        canvas=True,
        exposure_mode="always-load",
        alternatives=alternatives,
    )


class ImageToImageReferences(SlotModel):
    """The slots of `image-to-image`."""

    source: Annotated[Handles, Slot("image", "The pictures to edit or combine.", "array", required=True)] = None
    mask: Annotated[Handle, Slot("image", "Where to edit: white is changed and black is kept.")] = None


class ImageToImageInput(AtomicInput):
    """How to change the `source` pictures."""

    prompt: Annotated[NonEmpty, Field(description="The change to make, and what must stay as it is.")]
    references: Annotated[Omittable[ImageToImageReferences], Field(description=REFERENCES)] = None


class ImageToImageOutput(ImageOutput):
    """The edited pictures."""


def _as_edit(output: dict[str, Any]) -> dict[str, Any]:
    return {key: output[key] for key in ("modality", "assets", "cost", "latencyMs", "model", "provider")}


VIA_CAPTION = Alternative(
    id="via-caption",
    description="Describe the source in words, then draw that with the edit. The result only resembles the source.",
    applies_when=when_capability_unavailable(),
    via=Via(
        pattern_id=IMAGE_TO_IMAGE_VIA_CAPTION_PATTERN_ID,
        map_input=lambda input: {"editPrompt": input["prompt"], "tier": "preview"},
        map_output=_as_edit,
    ),
    preserves=("style",),
    losses=("subject-identity", "composition", "mask-guidance"),
)
"""The default alternative for `image-to-image` when no model can edit: caption the source, then draw it again."""


def create_image_to_image_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[ImageToImageInput, ImageToImageOutput]:
    """Create the `image-to-image` pattern, which edits or combines images.

    Its default alternative is `VIA_CAPTION`. Pass `alternatives` to replace that, or an empty list to remove it.
    """
    return atomic(
        IMAGE_TO_IMAGE_PATTERN_ID,
        ImageToImageInput,
        ImageToImageOutput,
        description="Edit an existing image by instruction, as a whole or inside a mask, or combine several.",
        search_hint="change, modify, tweak, retouch, photoshop, fix, repair, restore, clean, enhance, sharpen, "
        "upscale, brighten, darken, blur, crop, recolor, colorize, inpaint or outpaint my photo or picture; remove, "
        "erase, get rid of, take out, put, add, swap or replace a person, object, watermark, sky or background; "
        "different color, lighting, hair or outfit; merge or blend; restyle, turn it into or make it look like a "
        "painting or cartoon; style transfer, filter; unblur, deblur, denoise, uncrop, relight, cut out, transparent",
        namespace="image-gen",
        slots=ImageToImageReferences,
        canvas=True,
        exposure_mode="always-load",
        alternatives=[VIA_CAPTION] if alternatives is None else alternatives,
    )


text_to_image = create_pattern_fn(TEXT_TO_IMAGE_PATTERN_ID, TextToImageInput, TextToImageOutput)
"""Generate images from a prompt, as a step of a meta.

The optional `reference` slot takes images whose subject or style to follow, and `control` takes a layout guide.

```python
async def draw(ctx: ExecutionContext) -> Asset:
    output = await text_to_image(ctx, {"prompt": "a fox in the snow"})
    return output.assets[0]
```
"""
image_to_image = create_pattern_fn(IMAGE_TO_IMAGE_PATTERN_ID, ImageToImageInput, ImageToImageOutput)
"""Edit or combine the images in the `source` slot, as a step of a meta. An optional `mask` limits the edit.

```python
async def add_hat(ctx: ExecutionContext, photo: Asset) -> Asset:
    output = await image_to_image(ctx, {"prompt": "Add a red hat."}, assets={"source": photo})
    return output.assets[0]
```
"""
