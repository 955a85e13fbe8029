"""Images, by `/images/generations` and `/images/edits`."""

import asyncio
import io
from typing import Any

from orchestral_core import StoredAsset, needs_extra
from orchestral_patterns.atomics import ImageToImageInput, TextToImageInput

from .._providers.fields import edges_of, extra, extras, request_body
from ..http import Call, InputFile, from_base64
from ._faults import result_of
from ._form import form_of

_OPTIONS = ("n", "quality", "background", "outputFormat", "outputCompression", "moderation", "inputFidelity")
_LONG_EDGE = 1536


async def draw(input: TextToImageInput | ImageToImageInput, call: Call) -> list[StoredAsset]:
    if call.checkpoint is not None:
        return await call.download_all(call.checkpoint["urls"])
    images = await _order(input, call)
    if inline := [image["b64_json"] for image in images if image.get("b64_json")]:
        return [await call.keep(from_base64(data)) for data in inline]
    if not (urls := [image["url"] for image in images if image.get("url")]):
        raise call.no_result("the reply holds no image")
    # Some compatible servers give links. With those saved, a failed download is not a second order.
    if not any(url.startswith("data:") for url in urls):
        await call.save_checkpoint({"urls": urls})
    return await call.download_all(urls)


async def _order(input: TextToImageInput | ImageToImageInput, call: Call) -> list[dict[str, Any]]:
    fields = {"prompt": input.prompt, "size": _size(input, call), **extras(input, *_OPTIONS)}
    body = request_body(input, call, fields) | {"model": call.model_id}
    sources = [await call.file(ref) for ref in call.ctx.assets if ref.slot != "mask"]
    if sources:
        files = [("image" if len(sources) == 1 else "image[]", source) for source in sources]
        for ref in call.ctx.assets_in("mask"):
            files.append(("mask", await _mask(call, await call.file(ref))))
        response = await call.order("images/edits", data=form_of(body), files=files)
    elif isinstance(input, ImageToImageInput):
        raise call.error("invalid_input", "there is no picture in the slot 'source'")
    else:
        response = await call.order("images/generations", json=body)
    return result_of(call, response)["data"] or []


def _size(input: TextToImageInput | ImageToImageInput, call: Call) -> Any:
    size, ratio = extra(input, "size"), extra(input, "aspectRatio")
    if size is not None or ratio is None:
        return size
    edges = edges_of(input, call, "aspectRatio")
    if edges[0] == edges[1]:
        return "1024x1024"
    return "x".join(str(round(_LONG_EDGE * edge / max(edges) / 16) * 16) for edge in edges)


async def _mask(call: Call, mask: InputFile) -> InputFile:
    try:
        return InputFile("mask.png", await asyncio.to_thread(_white_to_transparent, mask.data), "image/png")
    except OSError as error:
        raise call.error("invalid_input", "the mask is not a picture that can be read") from error


def _white_to_transparent(data: bytes) -> bytes:
    """The pattern's mask is white where the picture changes, and OpenAI's is transparent there."""
    with needs_extra("ffmpeg"):
        from PIL import Image, ImageOps

    with Image.open(io.BytesIO(data)) as given:
        mask = Image.new("RGBA", given.size, "black")
        mask_on_black = Image.alpha_composite(mask, given.convert("RGBA"))
    mask.putalpha(ImageOps.invert(mask_on_black.convert("L")))
    file = io.BytesIO()
    mask.save(file, "PNG")
    return file.getvalue()
