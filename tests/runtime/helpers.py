"""Small patterns and a mock provider that keeps its own bill."""

import asyncio
from collections import Counter
from typing import Any

from pydantic import BaseModel

from orchestral_core import (
    DispatchResult,
    ExecutionContext,
    JobSpec,
    ModelCapability,
    Policy,
    Primary,
    RetryPolicy,
    Tool,
    define_atomic_pattern,
    meta,
    silent_diagnostics_logger,
)
from orchestral_runtime import InlineRuntime

QUICK_RETRY = RetryPolicy.fixed(5)


class Line(BaseModel):
    text: str = ""


class Said(BaseModel):
    text: str


say = define_atomic_pattern(
    id="test__say", primary=Primary(tool=Tool(description="Say it.", inputs=Line)), outputs=Said
)


class Provider:
    """Answers `text` with `text!n`, where n counts the calls for that text. A script acts before each answer.

    A script's item is an exception to raise, an event to wait for, an async function of `ctx`, or `None`.
    """

    def __init__(self, id="acme:one", script=None, **fields):
        self.calls = []
        self.script = {text: list(items) for text, items in (script or {}).items()}
        self.in_flight = self.peak = 0
        provider, _, model_id = id.partition(":")
        self.model = ModelCapability(
            provider=provider, model_id=model_id, capabilities=[say.id], call=self.call, **fields
        )

    @property
    def bill(self):
        return Counter(self.calls)

    async def call(self, input, ctx):
        self.calls.append(input.text)
        take = self.bill[input.text]
        item = self.script[input.text].pop(0) if self.script.get(input.text) else None
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(0)
            if isinstance(item, Exception):
                raise item
            if isinstance(item, asyncio.Event):
                await item.wait()
            elif item is not None and (output := await item(ctx)) is not None:
                return DispatchResult(output)
        finally:
            self.in_flight -= 1
        said = f"{input.text}!{take}"
        return DispatchResult({"text": said, "assets": [{"assetId": said, "modality": "image"}]})


def recipe(id="meta_test", **options):
    """A meta from `async def body(ctx, text)`."""

    def decorate(body):
        async def compose(input: Line, ctx: ExecutionContext) -> Any:
            return await body(ctx, input.text)

        return meta(id, **options)(compose)

    return decorate


async def said(ctx, text, **options):
    return (await ctx.step(say, {"text": text}, **options)).text


def make_runtime(*parts, **options):
    """A runtime over these providers and patterns."""
    models = [getattr(part, "model", part) for part in parts if isinstance(part, Provider | ModelCapability)]
    patterns = [part for part in parts if not isinstance(part, Provider | ModelCapability)]
    if all(pattern.id != say.id for pattern in patterns):
        patterns.append(say)
    defaults = {"policy": Policy(retry=QUICK_RETRY), "logger": silent_diagnostics_logger, "drain_timeout": 0}
    return InlineRuntime(models=models, patterns=patterns, **defaults | options)


def request(pattern=say, text="x", **fields):
    return JobSpec(pattern_id=pattern.id, input={"text": text}, **fields)


async def until(condition):
    """Wait for a condition, sync or async."""
    async with asyncio.timeout(60):
        while True:
            holds = condition()
            if await holds if asyncio.iscoroutine(holds) else holds:
                return
            await asyncio.sleep(0.002)


async def statuses(runtime, job):
    return [entry.status for entry in (await runtime.spend(job.id)).entries]
