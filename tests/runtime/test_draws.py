"""Which computes keep their value through a redo, judged by the provider's bill."""

import enum
import random
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pydantic import BaseModel

from orchestral_core import parallel
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said


class Style(enum.Enum):
    INK = "ink"
    OIL = "oil"


@dataclass
class Post:
    text: str
    sent: list = field(default_factory=list)


class Shop(BaseModel):
    url: str

    def stock_at(self, time):
        return random.random()


SETTINGS, STYLES, LETTERS, CACHE = Post("ink"), list(Style), list("abcdefghijklmnop"), {}
SHOP, FOLDER = Shop(url="shop"), Path(__file__).parent


def shuffled():
    random.shuffle(LETTERS)
    return LETTERS


def cached():
    CACHE["url"] = random.random()
    return CACHE["url"]


def logged():
    SETTINGS.sent.append(1)
    return random.random()


@pytest.mark.parametrize(
    ("function", "keep", "calls"),
    [
        (lambda: random.randrange(sys.maxsize), False, 1),
        (lambda: f"{SETTINGS.text} {random.random()}", False, 1),
        (lambda: f"{random.choice(list(Style)).value} {random.random()}", False, 1),
        (lambda: f"{random.choice(STYLES).value} {random.random()}", False, 1),
        (shuffled, False, 1),
        (cached, True, 1),
        (logged, True, 1),
        (lambda: SHOP.stock_at(datetime.now(UTC)), False, 2),
        (lambda: f"{FOLDER.exists()} {random.random()}", False, 2),
    ],
    ids=["constant", "settings", "enum", "members", "shuffle", "cache", "log", "method", "path"],
)
async def test_a_redo_keeps_a_draw_and_runs_any_other_compute_again(function, keep, calls):
    @recipe()
    async def two_steps(ctx, text):
        await said(ctx, text, step_id="first")
        await said(ctx, str(await ctx.compute("value", function, keep=keep)))

    provider = Provider()
    async with make_runtime(provider, two_steps) as runtime:
        job = await runtime.submit_job(request(two_steps, "x"))
        await runtime.resume_job(job.id, redo=["first"])
    assert len(provider.calls) == 2 + calls


@pytest.mark.parametrize("through", ["helper", "dataclass", "path"])
async def test_a_kept_compute_runs_again_for_a_changed_capture(through):
    @recipe()
    async def publishing(ctx, text):
        draft = await said(ctx, text, step_id="draft")
        post, path = Post(draft), Path(draft)

        def publish(channel):
            return draft

        functions = {
            "helper": lambda: publish("web"),
            "dataclass": lambda: vars(post)["text"],
            "path": lambda: str(path),
        }
        return [draft, await ctx.compute("publish", functions[through], keep=True)]

    async with make_runtime(Provider(), publishing) as runtime:
        first = await runtime.submit_job(request(publishing, "x"))
        draft, published = (await runtime.resume_job(first.id, redo=["draft"])).output
    assert published == draft != first.output[0]


@recipe("meta_card")
async def card(ctx, text):
    background = await said(ctx, f"background {await ctx.compute('seed', random.random)}")
    await said(ctx, text)
    return background


@pytest.mark.parametrize("step_ids", [["card"], [None], [None, None, None]])
async def test_a_nested_meta_keeps_its_draws_when_a_redo_changes_its_input(step_ids):
    @recipe()
    async def titled(ctx, text):
        title = await said(ctx, text, step_id="title")
        return await parallel(ctx.step(card, {"text": f"{title} {n}"}, step_id=id) for n, id in enumerate(step_ids))

    provider = Provider()
    async with make_runtime(provider, titled, card) as runtime:
        job = await runtime.submit_job(request(titled, "x"))
        assert (await runtime.resume_job(job.id, redo=["title"])).output == job.output
    assert len(provider.calls) == 2 + 3 * len(step_ids)


async def test_a_new_meta_does_not_take_the_draws_of_one_that_has_only_moved():
    @recipe()
    async def listed(ctx, text):
        names = "ab" if await said(ctx, text, step_id="list") == "x!1" else "cab"
        return [await ctx.step(card, {"text": name}) for name in names]

    async with make_runtime(Provider(), listed, card) as runtime:
        job = await runtime.submit_job(request(listed, "x"))
        new, *moved = (await runtime.resume_job(job.id, redo=["list"])).output
    assert moved == job.output and new.partition("!")[0] not in " ".join(moved)


def shared_parts():
    value = ["x" * 2**20] * 2**14
    for _ in range(60):
        value = [value, value]
    return value


def containing_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("make", [shared_parts, containing_itself, lambda: 10**5000])
async def test_a_meta_and_its_draw_may_capture_data_that_cannot_be_printed(make):
    data = make()

    @recipe()
    async def capturing(ctx, text):
        return await ctx.compute("draw", lambda: bool(data), keep=True)

    assert await make_runtime(capturing).run(capturing, {}) is True
