"""Free stand-ins for a writer and an image model. Neither is a model: one repeats the brief, one frames the photo."""

import asyncio
import io
import json
import re
import textwrap

from PIL import Image, ImageDraw, ImageFilter, ImageOps

from orchestral_core import DispatchContext, model
from orchestral_patterns.atomics import ImageToImageInput, TextGenerationInput

BACKDROPS = ["teal", "tomato", "midnightblue", "goldenrod", "darkolivegreen", "orchid", "sienna", "skyblue", "gray"]
SIZES = {"16:9": (1280, 720), "9:16": (720, 1280), "1:1": (960, 960)}


@model("stand-in:writer", "text-generation", billed=False)
def write(input: TextGenerationInput, ctx: DispatchContext) -> str:
    if "scenes" in (input.json_schema or {}).get("properties", {}):
        scenes = [{"setting": f"A backdrop in {colour}.", "motion": "A slow push in."} for colour in BACKDROPS]
        return json.dumps({"scenes": scenes, "music": "Calm keys."})
    brief = input.prompt.partition("<BRIEF>")[2].rpartition("</BRIEF>")[0]
    sentences = [part for whole in re.split(r"(?<=[.!?])\s+", brief) for part in textwrap.wrap(whole.strip(), 300)]
    return json.dumps({"sentences": sentences})


@model("stand-in:framer", "image-to-image", billed=False)
async def frame(input: ImageToImageInput, ctx: DispatchContext) -> bytes:
    photo = await ctx.media.read(ctx.assets_in("source")[0].asset_id)
    # A real writer names other settings than these backdrops.
    other = BACKDROPS[sum(input.prompt.encode()) % len(BACKDROPS)]
    colour = next((colour for colour in BACKDROPS if f"backdrop in {colour}." in input.prompt), other)
    return await asyncio.to_thread(_framed, photo, colour, SIZES[(input.model_extra or {})["aspectRatio"]])


def _framed(photo: bytes, colour: str, size: tuple[int, int]) -> bytes:
    width, height = size
    with Image.open(io.BytesIO(photo)) as given:
        card = ImageOps.contain(ImageOps.exif_transpose(given).convert("RGBA"), (width * 3 // 4, height * 5 // 8))
    glow = Image.radial_gradient("L").resize(size).point([level // 2 for level in range(256)])
    sheet = ImageOps.colorize(glow, black=colour, white="black")
    left, top = (width - card.width) // 2, height * 44 // 100 - card.height // 2
    shadow = Image.new("L", size)
    ImageDraw.Draw(shadow).rectangle((left, top + 12, left + card.width, top + card.height + 12), fill=150)
    sheet.paste("black", mask=shadow.filter(ImageFilter.GaussianBlur(16)))
    sheet.paste(Image.alpha_composite(Image.new("RGBA", card.size, "white"), card), (left, top))
    file = io.BytesIO()
    sheet.save(file, "JPEG", quality=92)
    return file.getvalue()
