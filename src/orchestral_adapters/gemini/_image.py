"""Images, new or edited."""

import math

from orchestral_core import StoredAsset
from orchestral_patterns.atomics import ImageToImageInput, TextToImageInput

from .._providers.fields import edges_of, extra, present
from ..http import Call
from ._content import generate

_RATIOS = ((1, 1), (2, 3), (3, 2), (3, 4), (4, 3), (4, 5), (5, 4), (9, 16), (16, 9), (21, 9))


async def draw(input: TextToImageInput | ImageToImageInput, call: Call) -> list[StoredAsset]:
    if extra(input, "n") not in (None, 1):
        raise call.error("unsupported", "it cannot draw more than one picture in a call")
    shape = present({"aspectRatio": _aspect_ratio(input, call), "imageSize": extra(input, "imageSize")})
    reply = await generate(input, call, input.prompt, {"responseModalities": ["IMAGE"], "imageConfig": shape or None})
    return [await call.keep(data) for data, _ in reply.media(call, "image")]


def _aspect_ratio(input: TextToImageInput | ImageToImageInput, call: Call) -> object:
    """Gemini takes no size in pixels, so a size stands for the nearest of its ratios."""
    ratio, size = extra(input, "aspectRatio"), extra(input, "size")
    if ratio is not None or size in (None, "auto"):
        return ratio
    width, height = edges_of(input, call, "size")
    return "{}:{}".format(*min(_RATIOS, key=lambda known: abs(math.log(known[0] * height / (known[1] * width)))))
