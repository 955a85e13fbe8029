"""Images, by `/images/generations` and `/images/edits`."""

import asyncio
import re
from typing import Any

from orchestral_core import ResolvedAssetRef
from orchestral_patterns.atomics import ImageToImageInput, TextToImageInput

from .._providers.fields import edges_of, extra, extras, request_body
from .._providers.inputs import PICTURE_FORMATS, converting, input_file, named
from .._providers.outputs import media_output
from ..http import Call, InputFile
from ._faults import result_of
from ._form import form_of
from ._usage import read_usage

_OPTIONS = ("n", "quality", "background", "outputFormat", "outputCompression", "moderation", "inputFidelity")
_LONG_EDGE = 1536
_SIZE = re.compile(r"auto|[1-9]\d*[x*][1-9]\d*|\d(\.\d)?[kK]", re.ASCII)  # compatible servers take 2K or 1024*1024
_MAX_BYTES = 50_000_000


async def draw(input: TextToImageInput | ImageToImageInput, call: Call) -> dict[str, Any]:
    if (result := call.checkpoint) is None:
        reply = await _order(input, call)
        usage = read_usage(call, reply.get("usage"))
        if inline := [image for image in reply["data"] or () if image.get("b64_json")]:
            assets = await call.keep_all(image.pop("b64_json") for image in inline)  # popped, to free it once decoded
            return media_output(input, call, "image", assets) | usage
        if not (urls := [image["url"] for image in reply["data"] or () if image.get("url")]):
            raise call.no_result("the reply contains no image")
        result = {"urls": urls, "usage": usage, "cost": call.ctx.cost}
        # Some compatible servers give links. With those saved, a failed download is not a second order.
        if not any(url.startswith("data:") for url in urls):
            await call.save_checkpoint(result)
    call.state_cost(result.get("cost"))
    return media_output(input, call, "image", await call.download_all(result["urls"])) | dict(result.get("usage", {}))


async def _order(input: TextToImageInput | ImageToImageInput, call: Call) -> Any:
    fields = {"prompt": input.prompt, "size": _size(input, call), **extras(input, *_OPTIONS)}
    body = request_body(input, call, fields) | {"model": call.model_id}
    sources = [
        await input_file(call, ref, PICTURE_FORMATS, _MAX_BYTES) for ref in call.ctx.assets if ref.slot != "mask"
    ]
    if sources:
        files = [("image" if len(sources) == 1 else "image[]", source) for source in sources]
        for ref in call.ctx.assets_in("mask"):
            files.append(("mask", await _mask(call, ref, sources[0])))
        response = await call.order("images/edits", data=form_of(body), files=files)
    elif isinstance(input, ImageToImageInput):
        raise call.error("invalid_input", "there is no picture in the slot 'source'")
    else:
        response = await call.order("images/generations", json=body)
    return result_of(call, response)


def _size(input: TextToImageInput | ImageToImageInput, call: Call) -> Any:
    size, ratio = extra(input, "size"), extra(input, "aspectRatio")
    if size is not None and not _SIZE.fullmatch(str(size)):
        raise call.error("invalid_input", f"size cannot be {size!r:.80} (write it as 1024x1024, or auto)")
    if size is not None or ratio is None:
        return size
    edges = edges_of(input, call, "aspectRatio")
    if edges[0] == edges[1]:
        return "1024x1024"
    return "x".join(str(round(_LONG_EDGE * edge / max(edges) / 16) * 16) for edge in edges)


async def _mask(call: Call, ref: ResolvedAssetRef, source: InputFile) -> InputFile:
    mask = await call.file(ref)
    with converting(call, "the mask"):
        from .._providers.pictures import white_to_transparent

        return named("mask", await asyncio.to_thread(white_to_transparent, mask.data, source.data))
