"""Builds orders, with no mapping given, for the image, edit, video and speech endpoints that fal publishes types for.

`python -m benchmarks.fal_orders [VERSION] [--list]` fetches `@fal-ai/client` with npm. No request leaves the process.
The orders are judged here, by jsonschema and by looking for each input in them, with none of the adapter's rules.
"""

import argparse
import asyncio
import base64
import json
import logging
import re
import sys
from collections import Counter

import httpx
import jsonschema

from benchmarks.fal_types import download, read_types
from orchestral_adapters.fal import fal_model
from orchestral_core import DispatchContext, ProviderError, ResolvedAssetRef, input_schema
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.atomics import atomic_patterns

PROMPT = "A red fox at dawn."
SIGNATURES = {"image": b"\x89PNG\r\n\x1a\n", "video": b"\0\0\0\x10ftypisom\0\0\0\0", "audio": b"RIFF\0\0\0\0WAVE"}
PATTERNS = {pattern.id: pattern for pattern in atomic_patterns()}
# Loosely, the names of fields that could hold each input. They decide which endpoints ought to be served.
COULD_HOLD = {
    "prompt": r"^(?!negative|enable|expand|enhance|multi).*(prompt|instruction|text_input)$",
    "text": r"(^|_)(text|prompt|script)(_input)?$",
    "seed": r"^seed$",
    "n": r"^num(ber)?_(of_)?(images|samples|results|outputs)$",
    "aspectRatio": r"^(aspect_ratio|image_size|video_size)$",
    "size": r"^(image_size|width)$",
    "durationSeconds": r"^duration",
    "voice": r"^(voice|voice_id|voice_setting|speaker)$",
    "mask": r"^mask(_image)?_url$",
    "endFrame": r"^(end|last|tail)_.*url$",
    "reference": r"ref.*image.*urls?$",
    "voiceClone": r"audio_url$",
    "image": r"^(?!mask|end|last|tail).*(image|frame)s?(_urls?)?$",
    "video": r"^(?!mask).*video(_urls?)?$",
}
EXTRAS = {
    "text-to-image": [{"seed": 4711}, {"n": 3}, {"aspectRatio": "9:16"}, {"size": "1536x1024"}, {"reference": 1}],
    "image-to-image": [{"seed": 4711}, {"n": 3}, {"aspectRatio": "9:16"}, {"mask": 1}, {"source": 2}],
    "text-to-video": [{"seed": 4711}, {"aspectRatio": "9:16"}, {"durationSeconds": 6}, {"durationSeconds": 5}],
    "image-to-video": [{"aspectRatio": "9:16"}, {"durationSeconds": 6}, {"endFrame": 1}, {"reference": 2}],
    "video-to-video": [{"seed": 4711}, {"aspectRatio": "9:16"}, {"reference": 1}],
    "text-to-speech": [{"voice": None}, {"voiceClone": 1}],
}


def capability_of(id, inputs, outputs):
    def takes(kind):
        return any(re.search(COULD_HOLD[kind], name) and is_file(inputs, name) for name in inputs["required"])

    if "train" in id:
        return None
    if outputs.keys() & {"video", "videos"}:
        has_frame = takes("image") or "image-to-video" in id
        return "video-to-video" if takes("video") else "image-to-video" if has_frame else "text-to-video"
    if outputs.keys() & {"image", "images"}:
        return "image-to-image" if takes("image") or re.search("edit|image-to-image", id) else "text-to-image"
    is_speech = re.search("tts|speech|voice|kokoro", id) and any("audio" in name for name in outputs)
    return "text-to-speech" if is_speech else None


def is_file(inputs, name):
    return inputs["properties"][name].get("type") not in ("boolean", "number") and not choices(inputs, name)


def choices(inputs, name):
    field = inputs["properties"].get(name, {})
    return [choice for branch in [field, *field.get("anyOf", ())] for choice in branch.get("enum", ())]


def has_room(inputs, given, needs):
    """Whether there is a field for each input, whose choices allow it, and nothing else is required."""
    free = sorted(inputs["properties"], key=lambda name: name not in inputs["required"])
    for key, value in sorted(given.items(), key=lambda item: item[0] in ("source", "startFrame")):
        names = [name for name in free if re.search(COULD_HOLD.get(key) or COULD_HOLD[needs[key].modality], name)]
        for name in names:
            field, listed = inputs["properties"][name], choices(inputs, name)
            if key in needs:
                fits = is_file(inputs, name) and (value == 1 or field.get("type") == "array")
            else:
                fits = not listed or "anyOf" in field or any(carries({name: each}, key, value) for each in listed)
            if fits:
                free.remove(name)
                break
        else:
            return False
    return not set(free) & set(inputs["required"])


def carries(order, key, value):
    text = json.dumps(order)
    if key == "durationSeconds":
        return any(order[name] in (value, str(value), f"{value}s") for name in order if "duration" in name)
    if key == "n":
        return any(order[name] == value for name in order if name.startswith("num"))
    if key in ("size", "aspectRatio"):
        wanted = [int(edge) for edge in re.split("[x:]", value)]
        pairs = re.findall(r'(\d+)(?:[x:*_]|, "height": )(\d+)', text.replace("portrait_16_9", "9:16"))
        is_right = (lambda w, h: [w, h] == wanted) if key == "size" else (lambda w, h: w * wanted[1] == h * wanted[0])
        return any(is_right(int(width), int(height)) for width, height in pairs)
    return str(value) in text


async def order_for(id, capability, document, given, needs):
    """The order that the adapter sends, or its reason for sending none; and what has to be in the order."""
    orders, media, refs, values = [], InMemoryMediaStore(), [], {}

    def fal(request):
        if request.method == "GET":
            return httpx.Response(200, json=document)
        orders.append(json.loads(request.content))
        return httpx.Response(402)

    for key, value in given.items():
        for number in range(value) if key in needs else ():
            data = SIGNATURES[needs[key].modality] + f"{key} {number}".encode()
            asset = await media.put(data)
            refs.append(ResolvedAssetRef(slot=key, asset_id=asset.asset_id, modality=asset.modality))
            values[f"{key} {number}"] = base64.b64encode(data).decode()
    input = {key: value for key, value in given.items() if key not in needs}
    async with httpx.AsyncClient(transport=httpx.MockTransport(fal)) as client:
        model = fal_model(id, capability, api_key="", base_url="http://127.0.0.1", client=client)
        try:
            parsed = input_schema(PATTERNS[capability]).model_validate(input)
            await model.call(parsed, DispatchContext(media=media, assets=refs))
        except ProviderError as error:
            return orders[0] if orders else error.message, values | input


def document_of(id, name, schemas):
    used, pending = {}, [name]
    for each in pending:
        if each not in used:
            used[each] = schemas[each]
            pending += re.findall(r'#/components/schemas/(\w+)"', json.dumps(used[each]))
    body = {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}
    return {"paths": {f"/{id}": {"post": {"requestBody": body}}}, "components": {"schemas": used}}


async def main(source, is_listing):
    schemas, endpoints = read_types(source)
    counts = Counter()
    for id, (input_name, output_name) in endpoints.items():
        inputs = {"properties": {}, "required": []} | schemas[input_name]
        if not (capability := capability_of(id, inputs, schemas[output_name].get("properties", {}))):
            continue
        counts["endpoints"] += 1
        document, needs = document_of(id, input_name, schemas), {it.slot: it for it in PATTERNS[capability].asset_needs}
        closed = jsonschema.Draft202012Validator(inputs | document | {"additionalProperties": False})
        base = {"text" if capability == "text-to-speech" else "prompt": PROMPT}
        base |= {slot: 1 for slot, need in needs.items() if need.required}
        for extra in [{}, *EXTRAS[capability]]:
            given = base | extra | ({"voice": [*choices(inputs, "voice"), "Ada"][0]} if "voice" in extra else {})
            order, expected = await order_for(id, capability, document, given, needs)
            is_sent, faults = isinstance(order, dict), {}
            if is_sent:
                faults["invalid"] = [error.message[:100] for error in closed.iter_errors(order)]
                faults["lose an input"] = [key for key, value in expected.items() if not carries(order, key, value)]
            if has_room(inputs, given, needs):
                counts.update({"with room": 1, "with room, served": is_sent})
                counts.update({"plain, with room": not extra, "plain, with room, served": is_sent and not extra})
                faults["with room, not served"] = None if is_sent else order
            counts.update({"tried": 1, "sent": is_sent} | {name: bool(found) for name, found in faults.items()})
            for name, found in faults.items():
                if found and is_listing:
                    print(name, id, capability, extra, found)
    print(*(f"{name}: {count}" for name, count in counts.items()), sep="\n")
    return counts["invalid"] or counts["lose an input"] or counts["with room, served"] < 0.95 * counts["with room"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", default="1.10.1")
    parser.add_argument("--list", action="store_true", help="print each order that is wrong or missing")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    sys.exit(bool(asyncio.run(main(download(arguments.version), arguments.list))))
