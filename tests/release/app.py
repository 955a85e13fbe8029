"""A user's application, which runs unchanged on the release that wrote the fixtures and on today's code."""

import asyncio
import json
import random
from contextlib import suppress

from pydantic import BaseModel

from orchestral_core import (
    AgentInput,
    AgentLoop,
    AgentPattern,
    Asset,
    ExecutionContext,
    OrchestralError,
    Policy,
    Primary,
    ProviderError,
    Tool,
    meta,
    model,
    parallel,
    silent_diagnostics_logger,
)
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_patterns.plan import load_plan
from orchestral_runtime import InlineRuntime

PRICE = 0.25
PNG = b"\x89PNG\r\n\x1a\n"
PLAN = """
id: meta_poster
parameters:
  front: {description: The prompt for the front.}
  back: {description: The prompt for the back.}
steps:
  - {id: front, pattern: text-to-image, input: {prompt: $input.front}}
  - {id: back, pattern: text-to-image, input: {prompt: $input.back}}
output:
  assets: [{from: "$front.assets[0]", label: front}, {from: "$back.assets[0]", label: back}]
"""


class OutOfInk(OrchestralError):
    code = "OUT_OF_INK"


class Provider:
    """Bills each prompt that it accepts. A picture holds its prompt and `era`, which shows who paid for it.

    `faults` gives the fate of a prompt: "refused", "timeout", "hangs", or "queued" to hang after a checkpoint.
    """

    def __init__(self, era, faults=None):
        self.era, self.faults = era, faults or {}
        self.bill, self.hanging = [], []
        self.models = [model("acme:draw", "text-to-image")(self.draw), model("acme:talk", "chat")(self.talk)]

    async def draw(self, input, ctx):
        if ctx.checkpoint:
            return PNG + ctx.checkpoint["order"].encode()
        fault = self.faults.get(input.prompt.partition(" #")[0])
        if fault == "refused":
            raise ProviderError("that is against our rules", kind="refused")
        self.bill.append(input.prompt)
        picture = f"{self.era}: {input.prompt}"
        if fault == "timeout":
            raise TimeoutError
        if fault == "queued":
            await ctx.save_checkpoint({"order": picture})
        if fault:
            self.hanging.append(input.prompt)
            await asyncio.Event().wait()
        return PNG + picture.encode()

    async def talk(self, input, ctx):
        """Draws what the user last said, then delivers every picture that the conversation has so far."""
        said = [message.content for message in input.messages if message.role == "user"][-1].splitlines()[0]
        drawn = sum(message.name == "text-to-image" for message in input.messages)
        if input.messages[-1].role == "user":
            name, arguments = "text-to-image", {"prompt": said}
        else:
            pictures = [{"handle": f"image_{n + 1}"} for n in range(drawn)]
            name, arguments = "complete_task", {"summary": f"{drawn} in all.", "deliverables": pictures}
        self.bill.append(f"{said} -> {name}")
        return {"toolCalls": [{"name": name, "arguments": json.dumps(arguments)}]}


class Brief(BaseModel):
    name: str
    count: int = 3


class Pictures(BaseModel):
    assets: list[Asset]
    notes: list[str] = []


async def draw(ctx, prompt, **options):
    return (await text_to_image(ctx, {"prompt": prompt}, **options)).assets[0]


@meta("meta_chain")
async def chain(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Steps in a row, with no ids."""
    return Pictures(assets=[await draw(ctx, f"{input.name} {n}") for n in range(input.count)])


@meta("meta_named", version=2)
async def named(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Steps at once, which other jobs know by their ids."""
    steps = (draw(ctx, f"{input.name} {n}", step_id=f"part-{n}", identity="id") for n in range(input.count))
    return Pictures(assets=await parallel(steps))


@meta("meta_nested")
async def nested(input: Brief, ctx: ExecutionContext) -> Pictures:
    """A step, a meta and another step."""
    cover = await draw(ctx, f"{input.name} cover")
    inner = await ctx.step(chain, input, step_id="inner")
    return Pictures(assets=[cover, *inner.assets, await draw(ctx, f"{input.name} end")])


@meta("meta_seeded")
async def seeded(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Steps that depend on a random number."""
    seed = await ctx.compute("seed", lambda: random.randrange(10**9))
    return Pictures(assets=[await draw(ctx, f"{input.name} {n} #{seed}") for n in range(input.count)])


@meta("meta_approved")
async def approved(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Two questions, each after a step."""
    drafts = await parallel(draw(ctx, f"{input.name} draft {n}") for n in range(2))
    chosen = await ctx.ask_user.pick("Which one?", drafts)
    proof = await draw(ctx, f"{input.name} proof")
    assert await ctx.ask_user.confirm("Print it?")
    return Pictures(assets=[chosen, proof, await draw(ctx, f"{input.name} print")])


@meta("meta_forgiving")
async def forgiving(input: Brief, ctx: ExecutionContext) -> Pictures:
    """Catches our exception, its own and Python's, and parks, so that a replay must rebuild each."""
    notes = []

    def run_dry():
        raise OutOfInk("no cyan", details={"colour": "cyan"})

    try:
        await draw(ctx, f"{input.name} refused")
    except ProviderError as error:
        notes.append(error.kind)
    try:
        await ctx.compute("ink", run_dry)
    except OutOfInk as error:
        notes.append(error.details["colour"])
    try:
        await ctx.compute("paper", lambda: {}["A4"])
    except KeyError as error:
        notes.append(error.args[0])
    with suppress(OrchestralError):
        await draw(ctx, f"{input.name} ugly", check=lambda output: False)
    plain = await draw(ctx, f"{input.name} plain")
    await ctx.ask_user.confirm("Is that enough?")
    return Pictures(assets=[plain], notes=notes)


artist = AgentPattern(
    id="agent_artist",
    primary=Primary(tool=Tool(description="Make pictures.", inputs=AgentInput)),
    loop=AgentLoop(system="You make pictures.", tool_pattern_ids=["text-to-image"]),
)


def build(store, media, provider, plan_file):
    runtime = InlineRuntime(
        models=provider.models,
        patterns=[*atomic_patterns(), chain, named, nested, seeded, approved, forgiving, artist],
        store=store,
        media=media,
        policy=Policy(prices={"acme": PRICE}),
        ask_user="park",
        logger=silent_diagnostics_logger,
    )
    runtime.registry.register(load_plan(plan_file, runtime.registry))
    return runtime


async def read_everything(runtime):
    """All that the public calls show of a store, as JSON."""

    def dump(models):
        return [each.model_dump(mode="json") for each in models]

    seen = {"jobs": {}, "events": {}, "spend": {}, "transcripts": {}, "handles": {}, "envelopes": {}}
    for job in await runtime.store.query():
        (seen["jobs"][job.id],) = dump([await runtime.poll_job(job.id)])
        if job.status not in ("queued", "running"):
            events = dump([event async for event in runtime.events(job.id)])
            seen["events"][job.id] = [{k: v for k, v in event.items() if k != "job"} for event in events]
        if job.parent_id is None:
            (seen["spend"][job.id],) = dump([await runtime.spend(job.id)])
            seen["transcripts"][job.id] = dump(await runtime.transcripts.read_all(job.id))
            for context in (job.id, job.session_id):
                seen["handles"][context] = dump(await runtime.assets.list_context(context))
            if job.pattern_id == artist.id and job.status == "done":
                (seen["envelopes"][job.id],) = dump([await runtime.get_agent_envelope(job.id)])
    return seen
