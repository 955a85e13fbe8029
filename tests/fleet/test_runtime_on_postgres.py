import asyncio
import itertools

import pytest
from pydantic import BaseModel

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_adapters.s3 import S3MediaStore
from orchestral_core import Asset, ExecutionContext, JobSpec, Policy, meta, model, parallel
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import InlineRuntime
from orchestral_runtime.testing import check_crashes

PNG = b"\x89PNG\r\n\x1a\n"


class Brief(BaseModel):
    brand: str


class Logo(BaseModel):
    assets: list[Asset]


@meta("meta_pick-a-logo")
async def pick_a_logo(input: Brief, ctx: ExecutionContext) -> Logo:
    """Draw three logos, let the customer choose, and draw the final one."""
    drafts = await parallel(text_to_image(ctx, {"prompt": f"{input.brand} {n}"}) for n in range(3))
    chosen = await ctx.ask_user.pick(title="Which one?", assets=[draft.assets[0] for draft in drafts])
    return Logo(assets=(await text_to_image(ctx, {"prompt": f"final {chosen.asset_id}"})).assets)


class InProcessApp:
    def __init__(self):
        self.bill, self.in_flight, self.peak = [], 0, 0

        @model("acme:draw", "text-to-image")
        async def draw(input, ctx) -> bytes:
            self.bill.append(input.prompt)
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
            await asyncio.sleep(0.02)
            self.in_flight -= 1
            return PNG + input.prompt.encode()

        self.options = {"models": [draw], "patterns": [*atomic_patterns(), pick_a_logo]}


def spec(brand):
    return JobSpec(pattern_id="meta_pick-a-logo", input={"brand": brand}, session_id="ada")


@pytest.fixture
async def media(s3, bucket):
    media = S3MediaStore(bucket, **s3.options)
    yield media
    await media.aclose()


async def test_the_crash_checker_passes(conninfo, media):
    schemas = (f"trial_{n}" for n in itertools.count())
    report = await check_crashes(
        spec("fox"),
        store=lambda: PostgresJobStore(conninfo, schema=next(schemas)),
        media=media,
        **InProcessApp().options,
    )
    assert report.problems == []
    assert len(report.trials) > 8
    assert {trial.job.status for trial in report.trials} == {"done"}


async def test_runtimes_share_jobs_limits_and_media(conninfo, media):
    app = InProcessApp()

    def runtime():
        policy = Policy(concurrency={"acme": 2})
        store = PostgresJobStore(conninfo, timeout=60)
        return InlineRuntime(store=store, media=media, ask_user="park", policy=policy, **app.options)

    async with runtime() as one, runtime() as other:
        jobs = await asyncio.gather(*(each.submit_job(spec(f"fox {n}")) for n in range(5) for each in (one, other)))
    assert (len({job.id for job in jobs}), len(app.bill)) == (5, 15)
    assert app.peak <= 2

    async with runtime() as later:
        (question,) = jobs[0].waiting
        await later.answer(question.id, {"chosen": question.payload["options"][1]["value"]})
        done = await later.wait_job(jobs[0].id)
        assert (await media.read(done.output["assets"][0]["assetId"])).startswith(PNG + b"final")
        assert len(app.bill) == 16
        assert (await later.delete_session("ada")).jobs == 5
        assert [text async for text in later.store.texts()] == []
