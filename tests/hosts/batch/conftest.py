import asyncio
import csv
from contextlib import AsyncExitStack

import pytest
from pydantic import BaseModel

from orchestral_adapters.fake import fake_model, fake_models
from orchestral_core import ExecutionContext, Policy, meta
from orchestral_core.quote import ExpectedCalls
from orchestral_hosts.batch import Batch
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore


class Brief(BaseModel):
    prompt: str
    size: int = 1


@meta("meta_gated", expected_calls=lambda input: [ExpectedCalls("text-to-image", {"prompt": input.prompt}, 1, 2)])
async def gated(input: Brief, ctx: ExecutionContext) -> dict:
    """Draw a draft, ask, and draw the picture."""
    await text_to_image(ctx, {"prompt": f"a draft of {input.prompt}"})
    await ctx.ask_user.confirm(title="Go on?", body=input.prompt)
    return (await text_to_image(ctx, {"prompt": input.prompt})).model_dump(mode="json", by_alias=True)


class Shop:
    """A folder with a sheet, and a batch on fakes that cost $0.25 a call."""

    def __init__(self, folder, stack):
        self.folder, self.out, self._stack = folder, folder / "out", stack

    async def open(self, models=None, state="state", **scripts):
        self.models = models or fake_models(cost=0.25, scripts={"text-to-image": scripts.get("script", ())})
        self.runtime = await self._stack.enter_async_context(
            InlineRuntime(
                store=SqliteJobStore(self.folder / state / "jobs.db"),
                media=DirectoryMediaStore(self.folder / state / "media"),
                models=self.models,
                patterns=[*atomic_patterns(), gated],
                policy=Policy(prices={"fake": 0.25, "acme": 0.25}),
                ask_user="park",
            )
        )
        self.batch = Batch(self.runtime, self.out)

    async def open_real(self, state="state", script=()):
        await self.open([fake_model("text-to-image", id="acme:draw", cost=0.25, script=script, fake=False)], state)

    @property
    def prompts(self):
        return [call.input.get("prompt") for model in self.models for call in model.calls]

    def write(self, rows, header=("SKU", "Name")):
        with (self.folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])

    async def prepare(self, pattern="text-to-image", templates=None, sheet="rows.csv", key="SKU", **options):
        templates = {"prompt": "{Name}"} if templates is None else templates
        return await self.batch.prepare(pattern, self.folder / sheet, templates, key=key, **options)

    async def run(self, *arguments, concurrency=8, **options):
        return await self.batch.run(await self.prepare(*arguments, **options), concurrency=concurrency)

    async def prune(self):
        await asyncio.sleep(0.01)
        await self.runtime.prune(0)

    def files(self):
        return {path.name: path.read_bytes() for path in (self.out / "files").iterdir()}

    def results(self):
        with (self.out / "results.csv").open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))


@pytest.fixture
async def shop(tmp_path):
    async with AsyncExitStack() as stack:
        shop = Shop(tmp_path, stack)
        await shop.open()
        yield shop
