"""A user's program: adapters for the mock provider, and metas over them. Each step's id is its prompt."""

import asyncio
import os
import signal
from pathlib import Path

import httpx
from pydantic import BaseModel

from orchestral_core import (
    ExecutionContext,
    JobSpec,
    Policy,
    ProviderError,
    RetryPolicy,
    meta,
    model,
    parallel,
    silent_diagnostics_logger,
)
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.processes.provider import caption

PRICE = 0.04


def models_of(url):
    """A prompt that ends in "queued" is a remote job with a checkpoint. The second model is there to fall back on."""
    client = httpx.AsyncClient(base_url=url, verify=False, trust_env=False, timeout=None)

    async def send(method, path):
        response = await client.request(method, path)
        if response.status_code in (429, 503):
            raise ProviderError("busy", kind="transient", http_status=response.status_code)
        return response.raise_for_status().content

    async def draw(input, ctx):
        if not input.prompt.endswith("queued"):
            return await send("POST", f"/draw/{input.prompt}")
        if ctx.checkpoint is None:
            await ctx.save_checkpoint({"id": (await send("POST", f"/queue/{input.prompt}")).decode()})
        while await send("GET", f"/status/{ctx.checkpoint['id']}") != b"done":
            await asyncio.sleep(0.02)
        return await send("GET", f"/files/{ctx.checkpoint['id']}")

    return [model(id, "text-to-image", aclose=client.aclose)(draw) for id in ("acme:first", "acme:second")]


class Brief(BaseModel):
    prompt: str
    count: int = 3


class Pictures(BaseModel):
    assets: list[dict[str, str]]


def pictures(*assets):
    return Pictures(assets=[{"assetId": asset.asset_id, "modality": "image"} for asset in assets])


def joined(parts):
    return Pictures(assets=[asset for part in parts for asset in part.assets])


async def draw(ctx, prompt):
    return (await text_to_image(ctx, {"prompt": prompt}, step_id=prompt)).assets[0]


@meta("meta_fan-out")
async def fan_out(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Draw several pictures at once."""
    return pictures(*await parallel(draw(ctx, f"{input.prompt}-{n}") for n in range(input.count)))


@meta("meta_chain")
async def chain(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Draw pictures in a row, every other one in the provider's queue."""
    return pictures(*[await draw(ctx, f"{input.prompt}-{n}{'' if n % 2 else '-queued'}") for n in range(input.count)])


@meta("meta_pick")
async def pick(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Draw two drafts, ask for a pick, and draw again from its bytes."""
    drafts = await parallel(draw(ctx, f"{input.prompt}-{name}") for name in ("draft", "draft-queued"))
    chosen = await ctx.ask_user.pick(title=input.prompt, assets=drafts)

    async def look():
        return caption(await ctx.media.read(chosen.asset_id)).partition("!")[0]

    return pictures(*drafts, await draw(ctx, f"{await ctx.compute('look', look)}-final"))


@meta("meta_branches")
async def branches(input: Brief, ctx: ExecutionContext) -> Pictures:
    """In two branches at once, draw a draft and ask what to do with it."""

    async def branch(prompt):
        draft = await draw(ctx, prompt)
        wish = await ctx.ask_user.choose(title=prompt, options=["warmer", "colder"])
        return pictures(draft, await draw(ctx, f"{prompt}-{wish}"))

    return joined(await asyncio.gather(branch(f"{input.prompt}-left"), branch(f"{input.prompt}-right")))


@meta("meta_nested")
async def nested(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Run three metas at once."""
    parts = {"fan": fan_out, "chain": chain, "pick": pick}
    return joined(await parallel(ctx.step(part, {"prompt": f"{input.prompt}-{name}"}) for name, part in parts.items()))


@meta("meta_deadly")
async def deadly(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Draw pictures in a row. After each, kill the process if the file named by the prompt allows one more kill."""
    fuse = Path(input.prompt)

    def explode(n):
        if fuse.read_text() == "always" or int(fuse.read_text()) == n:
            fuse.write_text("always" if fuse.read_text() == "always" else str(n + 1))
            os.kill(os.getpid(), signal.SIGKILL)

    drawn = []
    for n in range(input.count):
        drawn.append(await draw(ctx, f"deadly-{n}"))
        await ctx.compute(f"explode-{n}", lambda n=n: explode(n))
    return pictures(*drawn)


def order(pattern, prompt, **input):
    return JobSpec(pattern_id=getattr(pattern, "id", pattern), input={"prompt": prompt, **input})


def open_runtime(folder, url, *, lock_timeout=60, **policy):
    return InlineRuntime(
        store=SqliteJobStore(Path(folder, "db", "jobs.db"), lock_timeout=lock_timeout),
        media=DirectoryMediaStore(Path(folder, "media")),
        models=models_of(url),
        patterns=[*atomic_patterns(), fan_out, chain, pick, branches, nested, deadly],
        ask_user="park",
        policy=Policy(prices={"acme": PRICE}, retry=RetryPolicy.fixed(5, 10), **policy),
        logger=silent_diagnostics_logger,
    )


async def captions(runtime, job):
    """What the stored bytes of a finished job's pictures show: each one's prompt, and which payment made it."""
    assert job.status == "done", job.error
    return [caption(await runtime.media.read(asset["assetId"])) for asset in job.output["assets"]]
