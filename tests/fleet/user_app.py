"""A user's application: its models, its patterns and its runtime. `app.py` builds it for a worker process."""

import asyncio
import os
import time

import httpx
from pydantic import BaseModel

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_adapters.s3 import S3MediaStore
from orchestral_core import Asset, ExecutionContext, Policy, SpendLimit, meta, model, parallel
from orchestral_hosts.temporal import TemporalEngine
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import InlineRuntime

PRICE = 0.25


class Brief(BaseModel):
    name: str
    asks: bool = False
    patience: float | None = None


class Poster(BaseModel):
    assets: list[Asset]
    approved: bool = True


class Count(BaseModel):
    n: int


@meta("meta_poster")
async def poster(input: Brief, ctx: ExecutionContext) -> Poster:
    """Two sketches, a proof, perhaps a question, and the print."""

    def draw(part):
        return text_to_image(ctx, {"prompt": f"{input.name} {part}"}, step_id=part)

    await parallel(draw("left"), draw("right"))
    proof = await draw("proof")
    patience = {"timeout": input.patience, "default": False} if input.patience else {}
    if input.asks and not await ctx.ask_user.confirm(f"Print {input.name}?", **patience):
        return Poster(assets=proof.assets, approved=False)
    return Poster(assets=(await draw("print")).assets)


@meta("meta_survey")
async def survey(input: Count, ctx: ExecutionContext) -> Count:
    """Ask for some numbers, one at a time, and add them up."""
    return Count(n=sum([(await ctx.ask_user.custom("number", n, answer_schema=Count)).n for n in range(input.n)]))


@meta("meta_hog")
async def hog(input: Count, ctx: ExecutionContext) -> Count:
    """Block the loop for some seconds."""
    time.sleep(input.n)
    return input


def painter(url):
    http = httpx.AsyncClient(
        base_url=url,
        headers={"worker": str(os.getpid())},
        timeout=None,
        limits=httpx.Limits(max_connections=None),
        trust_env=False,
    )

    @model("acme:draw", "text-to-image", aclose=http.aclose)
    async def draw(input, ctx):
        """A proof is one request, which a crash leaves uncertain. All else is ordered, then fetched."""
        if input.prompt.endswith("proof"):
            return (await http.post(f"/draw/{input.prompt}")).content
        if ctx.checkpoint is None:
            await ctx.save_checkpoint({"order": (await http.post(f"/orders/{input.prompt}")).text})
        try:
            return (await http.get(f"/orders/{ctx.checkpoint['order']}")).content
        except asyncio.CancelledError:
            if ctx.signal.cancelled:
                await http.delete(f"/orders/{ctx.checkpoint['order']}")
            raise

    return draw


class InsistentEngine(TemporalEngine):
    """For tests that run with no sweep, on a machine so loaded that a wake can time out."""

    async def wake(self, job_id):
        while not await self.try_wake(job_id):
            await asyncio.sleep(0.5)


def connect(settings, engine=InsistentEngine, **options):
    """A runtime on the fleet's servers. With no options it has no models and no patterns."""
    return InlineRuntime(
        store=PostgresJobStore(settings["conninfo"], timeout=60, reconnect_grace=settings["reconnect_grace"]),
        media=S3MediaStore(settings["bucket"], **settings["s3"]),
        engine=engine(settings["temporal"], queue=settings["queue"], heartbeat_timeout=settings["heartbeat_timeout"]),
        ask_user="park",
        **options,
    )


def patterns():
    return [*atomic_patterns(), poster, survey, hog]


def build(settings):
    limits = [SpendLimit(settings["credits"].get, per="session", period="month")] if "credits" in settings else []
    return connect(
        settings,
        models=[painter(settings["provider"])],
        patterns=patterns(),
        policy=Policy(prices={"acme": PRICE}, concurrency=settings["concurrency"], spend_limits=limits),
        drain_timeout=settings["drain_timeout"],
    )
