"""The registry and the mock model that the plan, dispatch-target and agent-loop vectors share."""

import json
from collections import Counter
from dataclasses import replace
from typing import Annotated, Any

from pydantic import ConfigDict, Field, create_model
from pydantic.alias_generators import to_snake

import orchestral_patterns
from orchestral_core import (
    AgentLoop,
    AgentPattern,
    DispatchResult,
    MetaPattern,
    ModelCapability,
    Omittable,
    OrchestralError,
    PatternRegistry,
    Primary,
    Tool,
    WireModel,
    define_atomic_pattern,
    silent_diagnostics_logger,
    to_json,
)
from orchestral_core.routing import create_default_capability_router
from orchestral_patterns.plan import plan_to_meta

NonEmpty = Annotated[str, Field(min_length=1)]


class Empty(WireModel):
    model_config = ConfigDict(extra="allow")


class Prompt(Empty):
    prompt: NonEmpty


class AgentInput(Empty):
    description: NonEmpty
    prompt: NonEmpty
    references: Omittable[dict[str, str | list[str]]] = None


class Cost(WireModel):
    cost: float | None


class Score(WireModel):
    score: int


class HostOperations:
    """Has every operation that the catalog asks for. No vector may call one."""

    def __init__(self, registry):
        self.get_pattern = self.getPattern = registry.get

    def __getattr__(self, name):
        def never(*args, **options):
            raise AssertionError(f"the host operation {name} was called")

        return never


def fixture_registry(entries=()):
    """The first-party patterns, then one for each entry of `given.patterns`."""
    registry = PatternRegistry(logger=silent_diagnostics_logger)
    registry.add_from_manifest(orchestral_patterns.MANIFEST, orchestral_patterns, HostOperations(registry))
    for entry in entries:
        build = {"atomic": _atomic, "plan": _plan, "meta": _meta, "agent": _agent}[entry["kind"]]
        shared = {
            to_snake(key): entry[key] for key in ("exposure", "exposureMode", "defaultExecutionMode") if key in entry
        }
        registry.register(replace(build(entry, registry), **shared))
    return registry


def parameters(names):
    """A schema of optional parameters of any type, or `None` for no list."""
    if names is None:
        return None
    fields = {f"parameter {name}": (Any, Field(None, alias=name)) for name in names}
    return create_model("Parameters", __base__=Empty, **fields)


def _atomic(entry, registry):
    return define_atomic_pattern(
        id=entry["id"],
        description=entry["id"],
        primary=Primary(tool=Tool(description=entry["id"], inputs=Prompt)),
        outputs=orchestral_patterns.TextToImageOutput,
        asset_needs=entry.get("assetNeeds"),
    )


def _plan(entry, registry):
    return plan_to_meta(
        entry["plan"],
        id=entry["id"],
        lookup=registry,
        inputs=parameters(entry.get("params")),
        asset_needs=entry.get("assetNeeds"),
        concurrency=entry.get("concurrency"),
    )


def _meta(entry, registry):
    async def compose(input, ctx):
        for step in entry.get("steps", ()):
            await ctx.step(step["patternId"], step["input"])
        return {"cost": None}

    return MetaPattern(
        id=entry["id"],
        description=entry["id"],
        tool=Tool(description=entry["id"], inputs=Empty),
        outputs=Cost,
        compose=compose,
        planned_dispatches=(lambda input: entry["declares"]) if "declares" in entry else None,
    )


def _agent(entry, registry):
    return AgentPattern(
        id=entry["id"],
        description=entry["id"],
        primary=None if entry.get("hostOnly") else Primary(tool=Tool(description=entry["id"], inputs=AgentInput)),
        outputs=Score if entry.get("extractor") else None,
        loop=AgentLoop(
            system=entry["id"],
            tool_pattern_ids=entry.get("toolPatternIds", ()),
            async_tool_pattern_ids=entry.get("asyncToolPatternIds", ()),
            output_extractor=json.loads if entry.get("extractor") else None,
        ),
    )


MODALITIES = {
    "text-generation": "text",
    "image-to-text": "text",
    "automatic-speech-recognition": "text",
    "text-to-video": "video",
    "image-to-video": "video",
    "video-to-video": "video",
    "text-to-speech": "audio",
    "text-to-audio": "audio",
}


class MockModel:
    """`mock:m`, which follows `given.script`. Set `runtime` to the runtime that uses its `router`."""

    def __init__(self, given):
        self.runtime = None
        self.router = create_default_capability_router(get_models=self._models)
        self._script = given.get("script") or {}
        self._unserved = given.get("noModel") or ()
        self._log = []
        self._counts = Counter()

    def take_calls(self):
        """The calls since this was last asked, sorted by tag."""
        calls, self._log = self._log, []
        return sorted(calls, key=lambda call: call["input"].get("tag", ""))

    def _models(self, capability):
        if capability in self._unserved:
            return []
        return [ModelCapability(provider="mock", model_id="m", capabilities=[capability], call=self.call)]

    async def call(self, input, ctx):
        written = to_json(input)
        tag = written.get("tag")
        line = self._script.get(tag, {})
        self._log.append({"patternId": ctx.pattern_id, "input": written, "assets": to_json(list(ctx.assets))})
        self._counts[tag] += 1
        if line.get("cancel"):
            await self.runtime.cancel_job(ctx.root_job_id)
        if self._counts[tag] <= line.get("failTimes", 0):
            error = OrchestralError(f"the call tagged {tag} failed", code=line.get("code", "BOOM"))
            error.http_status = line.get("httpStatus")
            raise error
        if line.get("malformed"):
            return DispatchResult(output={})
        modality = MODALITIES.get(ctx.pattern_id, "image")
        output = {
            "modality": modality,
            "cost": line.get("cost", 1),
            "latencyMs": 0,
            "model": "mock:m",
            "provider": "mock",
        }
        if modality == "text":
            return DispatchResult(output={**output, "text": line.get("text", f"text:{tag}")})
        assets = [
            {"assetId": f"id-{tag}-{index}", "modality": modality, "url": f"https://cdn.example/{tag}/{index}"}
            for index in range(line.get("count", 1))
        ]
        return DispatchResult(output={**output, "assets": assets})
