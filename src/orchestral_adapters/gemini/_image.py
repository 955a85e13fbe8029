"""Images, new or edited."""

import math
from typing import Any

from orchestral_core import ProviderError
from orchestral_patterns.atomics import ImageToImageInput, TextToImageInput

from .._providers.fields import edges_of, extra, present
from .._providers.outputs import media_output
from ..http import Call
from ._content import Candidate, generate

_RATIOS = ((1, 1), (2, 3), (3, 2), (3, 4), (4, 3), (4, 5), (5, 4), (9, 16), (16, 9), (21, 9))


async def draw(input: TextToImageInput | ImageToImageInput, call: Call) -> dict[str, Any]:
    if extra(input, "n") not in (None, 1):
        raise call.error("unsupported", "it cannot draw more than one picture in a call")
    reply = await _order(input, call)
    assets = await call.keep_all(blob.pop("data") for blob in reply.media(call, "image"))  # to free it once decoded
    return media_output(input, call, "image", assets) | reply.usage


async def _order(input: TextToImageInput | ImageToImageInput, call: Call) -> Candidate:
    async def order(ratio: object, size: object) -> Candidate:
        config = {"responseModalities": ["IMAGE"], "imageConfig": present({"aspectRatio": ratio, "imageSize": size})}
        return await generate(input, call, input.prompt, {name: value or None for name, value in config.items()})

    ratio, size = extra(input, "aspectRatio"), extra(input, "imageSize")
    if ratio is not None or extra(input, "size") in (None, "auto"):
        return await order(ratio, size)
    width, height = edges_of(input, call, "size")
    if size is None:
        try:
            return await order(None, f"{width}x{height}")
        except ProviderError as error:  # only some models take pixels, and a rejection is free
            if error.kind != "invalid_input":
                raise
    nearest = min(_RATIOS, key=lambda known: abs(math.log(known[0] * height / (known[1] * width))))
    reply = await order("{}:{}".format(*nearest), size)
    call.warn_once("it was sent the nearest aspect ratio in place of a size in pixels")
    return reply
