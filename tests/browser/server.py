"""The jobs page on the fakes, with its state in a folder: python -m tests.browser.server FOLDER PORT [APP...]"""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

import httpx
from pydantic import BaseModel

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_adapters.replicate import replicate_model
from orchestral_core import (
    AgentInput,
    AgentLoop,
    AgentPattern,
    ExecutionContext,
    OrchestralError,
    Policy,
    Primary,
    Tool,
    meta,
)
from orchestral_hosts.cli._fakes import fake_runtime
from orchestral_hosts.web import serve
from orchestral_patterns import atomic_patterns, text_generation
from orchestral_patterns.recipes.product_video import register_product_video
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.mocks.server import KEY

PRICES = {"fake": 0.01, "fake:image-to-image": 0.04, "fake:text-to-image": 0.04, "fake:image-to-video": 0.5}


class Survey(BaseModel):
    words: str
    tone: Literal["calm", "loud"] = "calm"
    count: int | None = None
    polite: bool = True
    tags: list[str] = []
    extra: dict[str, int] = {}


@meta("meta_survey")
async def survey(input: Survey, ctx: ExecutionContext) -> Survey:
    """Ask each kind of question in the caller's own words, and then fail with the answers."""
    words = input.words
    await text_generation(ctx, {"prompt": words}, step_id="write")
    fields = [{"key": "text", "label": words, "type": "text", "value": words}]
    fields += [{"key": "n", "label": "How many", "type": "number", "value": 2}]
    answers = [
        await ctx.ask_user.confirm(words, words),
        await ctx.ask_user.choose("Choose", ["other", words]),
        await ctx.ask_user.form("Fill in", fields),
        await ctx.ask_user.custom("rating", {"of": words}, answer_schema=int),
    ]
    raise OrchestralError(f"answered {answers}", code="SURVEY_OVER")


painter = AgentPattern(
    id="agent_painter",
    description="Draw a picture.",
    primary=Primary(tool=Tool(description="Draw a picture.", inputs=AgentInput)),
    loop=AgentLoop(system="Draw.", tool_pattern_ids=["text-to-image"]),
)


async def think_aloud(input, ctx):
    while True:
        ctx.delta("Thinking. ")
        await asyncio.sleep(0.2)


def build(folder):
    draw = tool_call("dispatch_pattern", pattern_id="text-to-image", input={"prompt": "a fox"})
    runtime = InlineRuntime(
        store=SqliteJobStore(folder / "jobs.db"),
        media=DirectoryMediaStore(folder / "media"),
        models=[*fake_models(), fake_chat([["I will draw a fox.", draw], think_aloud])],
        patterns=[*atomic_patterns(), survey, painter],
        policy=Policy(prices=PRICES),
        ask_user="park",
    )
    register_product_video(runtime.registry, FfmpegOps(runtime.media))
    return runtime


def on_replicate(folder, url):
    """The real adapter on a mock. It passes on no progress itself, so this reads that from the mock too."""
    model = replicate_model("acme/draw", "text-to-image", api_key=KEY, base_url=f"{url}/v1", poll_interval=0.05)

    async def report(ctx):
        async with httpx.AsyncClient(trust_env=False) as client:
            while True:
                ctx.progress(*(await client.get(f"{url}/progress")).json())
                await asyncio.sleep(0.1)

    async def call(input, ctx):
        reporting = asyncio.create_task(report(ctx))
        try:
            return await model.call(input, ctx)
        finally:
            reporting.cancel()

    return InlineRuntime(
        store=SqliteJobStore(folder / "jobs.db"),
        media=DirectoryMediaStore(folder / "media"),
        models=[replace(model, call=call)],
        patterns=atomic_patterns(),
        policy=Policy(prices={"replicate": 0.04}),
    )


if __name__ == "__main__":
    name, *arguments = sys.argv[3:] or ["default"]
    runtime = {"default": build, "catalog": fake_runtime, "replicate": on_replicate}[name](
        Path(sys.argv[1]), *arguments
    )
    asyncio.run(serve(runtime, port=int(sys.argv[2]), on_ready=lambda url: print(url, flush=True)))
