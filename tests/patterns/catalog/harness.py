"""A runtime with scripted models, host operations and answers, in the format of the meta-flows vectors."""

import asyncio
import json
import re
from collections import Counter

import orchestral_patterns as catalog
from orchestral_core import (
    AssetEvent,
    DispatchResult,
    JobSpec,
    ModelCapability,
    build_asset_index,
    resolve_asset_references,
    to_json,
)
from orchestral_core._internal import resolution_failure
from orchestral_runtime import InlineRuntime

MODELS = {
    "tg": ("text-generation", "text", 1),
    "i2t": ("image-to-text", "text", 2),
    "asr": ("automatic-speech-recognition", "text", 4),
    "tts": ("text-to-speech", "audio", 8),
    "t2a": ("text-to-audio", "audio", 16),
    "t2i": ("text-to-image", "image", 32),
    "i2i": ("image-to-image", "image", 128),
    "i2v": ("image-to-video", "video", 1024),
}


def marked(defaults):
    return {key: f"~{key}~" for key in defaults}


class Harness:
    """Beyond the vectors' format, a rule may have `raises` (an exception) and `wait` (an async function)."""

    def __init__(self, given, **options):
        self.given = given
        self.script = list(given.get("script", ()))
        self.answers = list(given.get("answers", ()))
        self.calls, self.ops, self.asks, self.requests = [], [], [], []
        self.encoding = self.most_encoding = 0
        self._seen = Counter()
        self._gathered = asyncio.Event()
        events = [
            AssetEvent(annotation={"assetId": asset_id, "modality": "image"}, order_hint=order)
            for order, asset_id in enumerate(given.get("ledger", ()))
        ]
        self._index = build_asset_index(events)
        self.options = {
            "models": [self._model(tag) for tag in MODELS if tag not in given.get("without", ())],
            "patterns": [*catalog.atomic_patterns(), *self._metas()],
            "ask_user": self._answer if "answers" in given else None,
            "alternatives": given.get("alternatives", "off"),
            "asset_bridge": self if "ledger" in given else None,
            **options,
        }

    async def __aenter__(self):
        self.runtime = InlineRuntime(**self.options)
        await self.runtime.__aenter__()
        return self

    async def __aexit__(self, *exc_info):
        await self.runtime.__aexit__(*exc_info)

    def spec(self, input=None):
        given = self.given
        return JobSpec(
            pattern_id=given["pattern"],
            input=given["input"] if input is None else input,
            session_id=given.get("sessionId"),
            assets=given.get("assets"),
        )

    async def submit(self, input=None):
        return await self.runtime.submit_job(self.spec(input))

    def called(self, *tags):
        return [call for call in self.calls if call["id"].partition(":")[0] in tags]

    def resolve_for_dispatch(self, context_id, input, asset_needs):
        resolution = resolve_asset_references(input, asset_needs, self._index)
        if not resolution.ok:
            raise resolution_failure(resolution.error)
        return resolution.assets

    def _metas(self):
        concat, mux = self._op("concatVideos"), self._op("addBackgroundAudio")
        burn, store_srt = self._op("addSubtitles"), self._op("createSubtitleAsset")
        return [
            catalog.create_image_to_image_via_caption_pattern(),
            catalog.create_image_best_of_n_meta(marked(catalog.IMAGE_BEST_OF_N_DEFAULT_PROMPTS)),
            catalog.create_product_photo_pack_meta(marked(catalog.PRODUCT_PHOTO_PACK_DEFAULT_PROMPTS)),
            catalog.create_product_ad_short_meta(mux, self._record, marked(catalog.PRODUCT_AD_SHORT_DEFAULT_PROMPTS)),
            catalog.create_ugc_testimonial_meta(
                concat, mux, burn, store_srt, marked(catalog.UGC_TESTIMONIAL_DEFAULT_PROMPTS)
            ),
            catalog.create_explainer_short_meta(concat, self._still, marked(catalog.EXPLAINER_SHORT_DEFAULT_PROMPTS)),
            catalog.create_storyboard_meta(marked(catalog.STORYBOARD_DEFAULT_PROMPTS)),
            catalog.create_script2video_meta(concat, marked(catalog.SCRIPT2VIDEO_DEFAULT_PROMPTS)),
        ]

    def _note(self, op, *args):
        self.ops.append({"op": op, "args": list(args)})
        if self.given.get("failOp") == op:
            raise RuntimeError(f"{op} failed")

    def _op(self, name):
        async def op(*args, mode=None, extend=False):
            self._note(name, *args, *([] if mode is None else [mode]))
            return {"assetId": name}

        return op

    async def _still(self, image, audio):
        self._note("stillToVideo", image, audio)
        self.encoding += 1
        self.most_encoding = max(self.most_encoding, self.encoding)
        await asyncio.sleep(0.005)
        self.encoding -= 1
        return {"assetId": f"seg:{image}"}

    async def _record(self, session_id, asset_id, modality):
        self._note("recordSessionAsset", session_id, asset_id, modality)
        return {"handle": f"h:{asset_id}"}

    async def _answer(self, request):
        payload = request.payload
        ask = {"kind": request.kind, "callsBefore": len(self.calls)}
        if request.kind == "confirm":
            ask["counts"] = [int(digits) for digits in re.findall(r"\d+", payload["title"])]
        elif request.kind == "form":
            ask["fields"] = payload["fields"]
        else:
            ask |= {"optionCount": len(payload["options"]), "options": payload["options"]}
        self.asks.append(ask)
        self.requests.append(request)
        answer = self.answers.pop(0)
        return {"mode": "single", "chosen": payload["options"][answer["pick"]]["value"]} if "pick" in answer else answer

    def _model(self, tag):
        capability, modality, _ = MODELS[tag]

        async def call(input, ctx):
            return DispatchResult(output=await self._call(tag, to_json(input), ctx))

        return ModelCapability(
            provider="mock", model_id=tag, capabilities=[capability], inputs=["text"], outputs=[modality], call=call
        )

    async def _call(self, tag, params, ctx):
        text = " ".join(params.get(field, "") for field in ("system", "prompt", "text"))
        marks = sorted(set(re.findall(r"~([A-Za-z0-9]+)~", text)))
        name = f"{tag}:{','.join(marks)}"
        nth = self._seen[name]
        self._seen[name] += 1
        call_id = f"{name}#{nth}" if nth else name
        self.calls.append(
            {
                "id": call_id,
                "assets": [f"{ref.slot}={ref.asset_id}" for ref in ctx.assets],
                "params": params,
                "schema": sorted(params["jsonSchema"]["properties"]) if "jsonSchema" in params else None,
            }
        )
        matching = (
            rule
            for rule in self.script
            if rule["tag"] == tag
            and set(rule.get("has", ())) <= set(marks)
            and rule.get("format") in (None, params.get("responseFormat"))
            and rule.get("nth", nth) == nth
        )
        rule = next(matching, {})
        await self._gather(tag)
        if "wait" in rule:
            await rule["wait"]()
        if rule.get("fail") or "raises" in rule:
            raise rule.get("raises", RuntimeError("scripted failure"))
        return _output(tag, call_id, rule)

    async def _gather(self, tag):
        together = self.given.get("together")
        if together and tag in together["tags"]:
            if len(self.called(*together["tags"])) >= together["count"]:
                self._gathered.set()
            await asyncio.wait_for(self._gathered.wait(), 10)


def _output(tag, call_id, rule):
    _, modality, cost = MODELS[tag]
    output = {"modality": modality, "cost": rule.get("cost", cost), "latencyMs": 10}
    output |= {"model": f"mock:{tag}", "provider": "mock"}
    if modality == "text":
        output["text"] = json.dumps(rule["json"]) if "json" in rule else rule.get("text", "")
        return output | ({"segments": rule["segments"]} if "segments" in rule else {})
    ids = [f"{call_id}/{further}" if further else call_id for further in range(rule.get("count", 1))]
    return output | {"assets": [{"assetId": id, "modality": modality, **rule.get("extra", {})} for id in ids]}
