"""An app as a user writes one, with its state in the current folder. The file `bill` has a line for each paid call."""

import asyncio
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from orchestral_adapters.fake import fake_model
from orchestral_core import ExecutionContext, Policy, ProviderError, meta, model, parallel, silent_diagnostics_logger
from orchestral_patterns import atomic_patterns, text_generation, text_to_image
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

PRICE = 0.25
_REPOSITORY = Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(map(str, [_REPOSITORY, _REPOSITORY / "src"]))}
"""With this, another process can import the app."""


class Brief(BaseModel):
    topic: str = "fox"


class Size(BaseModel):
    width: int


@meta("meta_logo")
async def logo(input: Brief, ctx: ExecutionContext) -> Any:
    """Draw two logos, and ask which."""
    drafts = await parallel(text_to_image(ctx, {"prompt": f"{input.topic} {n}"}, step_id=f"draft-{n}") for n in (1, 2))
    chosen = await ctx.ask_user.pick(f"Which {input.topic}?", [draft.assets[0] for draft in drafts])
    return {"assets": [chosen]}


@meta("meta_interview")
async def interview(input: Brief, ctx: ExecutionContext) -> Any:
    """Ask one question of each standard kind."""
    fields = [
        {"key": "name", "label": "Name", "type": "text", "value": "Ada"},
        {"key": "copies", "label": "Copies", "type": "number"},
    ]
    return {
        "sure": await ctx.ask_user.confirm("Sure?"),
        "count": await ctx.ask_user.choose("How many?", ["2", "1"]),
        "form": await ctx.ask_user.form("Details", fields),
    }


@meta("meta_approvals")
async def approvals(input: Brief, ctx: ExecutionContext) -> Any:
    """Ask two questions that take the same answer."""
    return {"slogan": await ctx.ask_user.confirm("Use this slogan?"), "film": await ctx.ask_user.confirm("Film it?")}


@meta("meta_gated")
async def gated(input: Brief, ctx: ExecutionContext) -> Any:
    """Ask, and then write in a nested meta."""
    await ctx.ask_user.confirm("Write it?")
    return await ctx.step(story, input)


@meta("meta_custom")
async def custom(input: Brief, ctx: ExecutionContext) -> Any:
    """Ask a question of its own, under a standard name."""
    return {"size": await ctx.ask_user.custom("form", ["width"], answer_schema=Size)}


@meta("meta_story")
async def story(input: Brief, ctx: ExecutionContext) -> Any:
    """Write twice."""
    await text_generation(ctx, {"prompt": "opening"}, step_id="opening")
    ctx.progress(0.5, f"Writing of {input.topic}")
    return {"text": (await text_generation(ctx, {"prompt": input.topic}, step_id="ending")).text}


@meta("meta_linked")
async def linked(input: Brief, ctx: ExecutionContext) -> Any:
    """Give an asset that the media store does not hold."""
    return {"assets": [{"assetId": "theirs", "modality": "image", "url": f"https://cdn.example/{input.topic}.png"}]}


def bill():
    return Path("bill").read_text().splitlines() if Path("bill").exists() else []


async def _provider(input, ctx):
    """`slow` is a queued job that ends once the file `go` exists. `refuse ...` and `lost` fail."""
    prompt = getattr(input, "prompt", "")
    if prompt.startswith("refuse"):
        raise ProviderError(f"will not {prompt}", kind="refused", cost=0)
    if ctx.checkpoint is None:
        if prompt == "slow":
            await ctx.save_checkpoint({"remote": 1})
        with Path("bill").open("a") as file:
            print(" ".join(prompt.split()), file=file)
    if prompt == "lost":
        raise ProviderError("the line broke", kind="uncertain")
    while prompt == "slow" and not Path("go").exists():
        await asyncio.sleep(0.01)
    return f"Of {prompt}" if ctx.pattern_id == "text-generation" else None


def runtime(**options):
    capabilities = ["text-to-image", "image-to-image", "text-generation"]
    defaults = {
        "store": SqliteJobStore("state/jobs.db"),
        "media": DirectoryMediaStore("state/media"),
        "models": [fake_model(name, id=f"acme:{name}", reply=_provider, cost=PRICE) for name in capabilities],
        "patterns": [*atomic_patterns(), logo, interview, approvals, gated, custom, story, linked],
        "policy": Policy(prices={"acme": PRICE}),
        "ask_user": "park",
        "drain_timeout": 0.1,
        "logger": silent_diagnostics_logger,
    }
    return InlineRuntime(**defaults | options)


def chatty():
    print("loading")
    return runtime(on_job_created=lambda id, spec: print("created"))


@model("acme:direct", "text-generation")
async def _direct(input, ctx):
    """It has no checkpoint, and replies once the file `go` exists."""
    with Path("bill").open("a") as file:
        print(input.prompt, file=file)
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return f"Of {input.prompt}"


def with_direct_calls(**options):
    """With the default wait for calls in flight."""
    patterns = [*atomic_patterns(), story]
    return InlineRuntime(store=SqliteJobStore("state/jobs.db"), models=[_direct], patterns=patterns, **options)


async def leave_unfinished():
    """A job with no owner, which would finish at once if a runtime took it over."""
    async with runtime() as stopped:
        job = await stopped.start_job({"pattern_id": "meta_story", "input": {"topic": "slow"}, "session_id": "mcp"})
        while "slow" not in bill():
            await asyncio.sleep(0.01)
    Path("go").touch()
    return job


def forgetful():
    return runtime(store=None)


def with_handler():
    return runtime(ask_user=lambda question: {"chosen": question.payload["options"][1]["value"]})


class _Engine:
    """Drives each job on a runtime of its own, as a worker elsewhere would."""

    def __init__(self):
        self._worker, self._drives = runtime(), []

    async def wake(self, job_id):
        async def drive(earlier):
            await asyncio.gather(*earlier)
            await self._worker.drive(job_id, token=(await self._worker.store.pulses([job_id]))[job_id].token + 1)

        self._drives.append(asyncio.create_task(drive(list(self._drives))))

    async def aclose(self):
        await self._worker.aclose()
        await asyncio.gather(*self._drives, return_exceptions=True)


def with_engine():
    return runtime(engine=_Engine(), models=[])
