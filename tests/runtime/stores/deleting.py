"""Deleting beside live work, on any job store. Subclasses give `connect`, which opens the same data each time."""

import asyncio
import os
import random
import time
from contextlib import suppress
from unittest.mock import patch

import pytest

from orchestral_core import (
    Asset,
    ExecutionContext,
    JobSpec,
    OrchestralError,
    Policy,
    ProviderError,
    meta,
    model,
    parallel,
)
from orchestral_core.media import MEDIA_ID
from orchestral_core.record import RowFilter
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import InlineRuntime
from tests.runtime.helpers import Line, until

PNG = b"\x89PNG\r\n\x1a\n"
SESSIONS = ["ada", "bob", "eve"]


@meta("meta_sheet")
async def sheet(input: Line, ctx: ExecutionContext) -> list[Asset]:
    """Two pictures at once, then a third."""
    pair = await parallel(text_to_image(ctx, {"prompt": f"{input.text} {n}"}) for n in range(2))
    last = await text_to_image(ctx, {"prompt": f"{input.text} last"})
    return [asset for output in (*pair, last) for asset in output.assets]


@meta("meta_book")
async def book(input: Line, ctx: ExecutionContext) -> list[Asset]:
    """A job whose paid work is all in a nested meta."""
    return await ctx.step(sheet, input)


class Painter:
    """Makes the same bytes for a prompt in every session, and stores them a while before it returns them."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.bill = []
        self.fault_rate = 0.0
        self.refusing = set()
        self.model = model("acme:draw", "text-to-image")(self.draw)

    async def draw(self, input, ctx):
        if input.prompt in self.refusing or self.random.random() < self.fault_rate:
            raise ProviderError("no credit", kind="refused")
        self.bill.append((ctx.session_id, input.prompt))
        if self.random.random() < self.fault_rate / 3:
            raise TimeoutError
        picture = await ctx.media.put(PNG + input.prompt.encode())
        await asyncio.sleep(self.random.random() * 0.03)
        return picture


def order(text, session):
    return JobSpec(pattern_id=book.id, input={"text": text}, session_id=session)


async def missing_media(runtime):
    named = {id async for text in runtime.store.texts() for id in MEDIA_ID.findall(text)}
    return named - {id async for id in runtime.media.ids(put_before=2**40)}


async def all_released(runtime):
    return await runtime.store.working_since() is None


class DeletingTests:
    @pytest.fixture
    def open_runtime(self, connect, media):
        def open_runtime(painter):
            parts = {"models": [painter.model], "patterns": [*atomic_patterns(), sheet, book]}
            return InlineRuntime(store=connect(), media=media, policy=Policy(prices={"acme": 1}), **parts)

        return open_runtime

    @pytest.mark.parametrize("seed", range(int(os.environ.get("ORCHESTRAL_TEST_SEEDS", 3))))
    async def test_random_clean_ups_lose_no_media_and_no_line_of_the_ledger(self, open_runtime, seed):
        painter, dice, ids = Painter(seed), random.Random(seed), []
        painter.fault_rate = 0.15

        async def use(runtime):
            for _ in range(8):
                try:
                    if ids and dice.random() < 0.4:
                        ids.append((await runtime.resume_job(dice.choice(ids[-4:]))).id)
                    else:
                        ids.append((await runtime.submit_job(order(dice.choice("abc"), dice.choice(SESSIONS)))).id)
                except OrchestralError as error:
                    assert error.code == "JOB_NOT_FOUND"
                else:
                    await check(runtime, ids[-1])

        async def check(runtime, id):
            """Reading the job again shows that it was still kept when its media was found missing."""
            with suppress(OrchestralError):
                job = await runtime.poll_job(id)
                assert job.error is None or not job.error.code.startswith("ASSET")
                for asset in job.output or ():
                    try:
                        await runtime.media.read(asset["assetId"])
                    except OrchestralError:
                        assert await runtime.store.get(id) is None

        async def clean(runtime, users):
            while not users.done():
                await asyncio.sleep(dice.random() * 0.03)
                await (runtime.prune(0) if dice.random() < 0.8 else runtime.delete_session("eve"))

        async with open_runtime(painter) as one, open_runtime(painter) as other:
            users = asyncio.gather(use(one), use(one), use(other))
            await asyncio.gather(users, clean(one, users), clean(other, users))
            await until(lambda: all_released(one))
            assert await missing_media(one) == set()
            calls = await one.store.calls()
            billed, unsettled = sum(call.status == "billed" for call in calls), len(await one.uncertain_calls())
            assert billed + unsettled == len(painter.bill)
            for row in await one.store.rows(RowFilter(roots_only=True)):
                if resumed := (await one.poll_job(row.id)).resumed_from:
                    assert await one.store.get(resumed)
            for session in SESSIONS:
                await one.delete_session(session)
            assert (await one.store.rows(RowFilter()), len(await one.store.calls())) == ([], len(calls))

    async def test_a_resume_that_races_a_prune_is_refused_or_pays_only_for_what_is_missing(self, open_runtime):
        painter = Painter(0)
        async with open_runtime(painter) as one, open_runtime(painter) as other:
            painter.refusing = {"fox last", "owl last"}
            erase, resumes = other.store.erase, []

            async def resume_and_erase(*arguments):
                resumes.append(await one.resume_job(fox.id))
                return await erase(*arguments)

            fox = await one.submit_job(order("fox", "ada"))
            await until(lambda: all_released(one))
            with patch.object(other.store, "erase", resume_and_erase):
                assert (await other.prune(0)).jobs == 0
            painter.refusing = {"owl last"}
            assert (await one.resume_job(resumes[0].id)).status == "done"

            commit = one.store.commit

            async def prune_and_commit(*arguments):
                await other.prune(0)
                return await commit(*arguments)

            owl = await one.submit_job(order("owl", "ada"))
            await until(lambda: all_released(one))
            with (
                patch.object(one.store, "commit", prune_and_commit),
                pytest.raises(OrchestralError, match="JOB_NOT_FOUND"),
            ):
                await one.resume_job(owl.id)
            assert sorted(prompt for _, prompt in painter.bill) == ["fox 0", "fox 1", "fox last", "owl 0", "owl 1"]

    async def test_pruned_work_is_new_work_and_the_ledger_has_both_payments(self, open_runtime):
        painter = Painter(0)
        async with open_runtime(painter) as runtime:
            first = await runtime.submit_job(order("fox", "ada"))
            await until(lambda: all_released(runtime))
            removed = await runtime.prune(0)
            second = await runtime.submit_job(order("fox", "ada"))
            assert (removed.jobs, removed.media, second.status, len(painter.bill)) == (1, 3, "done", 6)
            assert [(await runtime.spend(job.id)).total for job in (first, second)] == [3, 3]

    async def test_an_old_job_stays_while_a_recent_one_continues_it(self, open_runtime):
        painter = Painter(0)
        painter.refusing = {"resumed last", "resubmitted last", "abandoned last"}
        async with open_runtime(painter) as runtime:
            names = "redone", "resumed", "resubmitted", "abandoned"
            old = {name: await runtime.submit_job(order(name, "ada")) for name in names}
            await asyncio.sleep(0.005)
            cutoff = time.time()
            await asyncio.sleep(0.005)
            await runtime.resume_job(old["redone"].id, redo=[(await runtime.spend(old["redone"].id)).entries[0].step])
            await runtime.resume_job(old["resumed"].id)
            await runtime.submit_job(order("resubmitted", "ada"))
            await until(lambda: all_released(runtime))
            with patch("time.time", return_value=cutoff):
                await runtime.prune(0)
            assert [name for name, job in old.items() if await runtime.store.row(job.id) is None] == ["abandoned"]

    @pytest.mark.parametrize("sessions", [("ada", "bob"), ("bob", "ada")])
    async def test_equal_bytes_go_with_the_last_session_that_names_them(self, open_runtime, sessions):
        async with open_runtime(Painter(0)) as runtime:
            for session in ("ada", "bob"):
                await runtime.submit_job(order("fox", session))
            await until(lambda: all_released(runtime))
            assert [(await runtime.delete_session(session)).media for session in sessions] == [0, 3]
