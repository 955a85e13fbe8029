"""A matching set of photos of one product, for a shop listing."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated

from pydantic import BaseModel, Field

from orchestral_core import ExecutionContext, MetaPattern, WireModel

from .._expected import calls, plans
from ..atomics import text_generation, text_to_image
from ..atomics._base import NonEmpty
from ..moves import (
    LabelledImage,
    Order,
    Production,
    ProductionOutput,
    Words,
    preview,
    prompts_version,
    resolve_prompts,
    tagged,
)
from ._base import Style, pipeline

PRODUCT_PHOTO_PACK_PATTERN_ID = "meta_product-photo-pack"

PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS: Mapping[str, str] = MappingProxyType(
    {
        "productPhotoPack": """\
You are an art director planning the photos for one product's shop listing. Plan at most MAX_PHOTOS photos, most \
important first, each of a different kind. Open with the whole product on a plain white background. Then choose what \
best answers a buyer's questions: in use, a close-up of the material, beside something that shows its size, another \
angle, what is in the box.

Each prompt goes alone to an image model that sees neither the brief nor the other prompts. So first settle one \
sentence that fixes the product's shape, colours, materials and markings, and open every prompt with that sentence, \
word for word. Follow it with the setting, framing, lens and light, in 40 to 80 words in all. Keep every fact in the \
BRIEF, and invent no brand, feature or claim. Ask for no captions, badges or collages. If a STYLE is given, work it \
into every prompt.

Reply with JSON alone: {"slots": [{"name": "two or three words for the kind of photo", "prompt": "..."}]}"""
    }
)


class ProductPhotoPackInput(WireModel):
    """The product to photograph."""

    brief: Annotated[NonEmpty, Field(description="What the product is, how it looks and who buys it.")]
    style: Style = None
    max_slots: Annotated[int, Field(ge=1, le=6, description="The most photos to make.")] = 4


class ProductPhotoPackOutput(ProductionOutput):
    """The photos, labelled `shot-0`, `shot-1` and so on, less any that were refused. None if it was declined."""

    assets: list[LabelledImage]


class _Photo(BaseModel):
    name: NonEmpty
    prompt: Words


class _PhotoPlan(BaseModel):
    slots: Annotated[list[_Photo], Field(min_length=1)]


def create_product_photo_pack_meta(
    prompts: Mapping[str, str] | None = None,
) -> MetaPattern[ProductPhotoPackInput, ProductPhotoPackOutput]:
    """Create `meta_product-photo-pack`, which plans a set of product photos and asks before rendering them.

    `prompts` overrides entries of `PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS`.
    """
    say = resolve_prompts(PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS, prompts)

    async def compose(input: ProductPhotoPackInput, ctx: ExecutionContext) -> ProductPhotoPackOutput:
        work = await Production.begin(ctx, text_generation, text_to_image, asks=True)

        brief = tagged(brief=input.brief, style=input.style, max_photos=input.max_slots)
        plan = await work.plan("plan", _PhotoPlan, system=say["productPhotoPack"], prompt=brief)
        photos = plan.slots[: input.max_slots]

        orders = [Order(f"shot-{index}", text_to_image, {"prompt": photo.prompt}) for index, photo in enumerate(photos)]
        names = [preview(photo.name) for photo in photos]
        if not await work.gate(f"Render the pack? Photos: {len(orders)}", names, orders):
            return await work.deliver(ProductPhotoPackOutput, assets=[])

        return await work.deliver(ProductPhotoPackOutput, assets=list((await work.drafts(orders)).values()))

    return pipeline(
        PRODUCT_PHOTO_PACK_PATTERN_ID,
        compose,
        description="Plan and render a matching set of product photos for a shop listing. Asks before rendering.",
        search_hint="e-commerce photoshoot or photography for an online store, web shop, marketplace or catalog, such "
        "as Amazon, Etsy, eBay or Shopify: a bundle or gallery of studio packshots on white, lifestyle, close-up, "
        "detail and different angle shots of an item to sell",
        steps=(text_generation, text_to_image),
        names={"plan": text_generation, "shot-*": text_to_image},
        expected_calls=lambda input: [plans(), calls(text_to_image, 1, input.max_slots)],
        version=prompts_version(PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS, say),
    )
