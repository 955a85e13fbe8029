"""What is on disk when something outside the process happens. A power cut keeps only what was synced."""

import asyncio

import pytest

from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import Call, Intent
from orchestral_runtime._worker import worker
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until
from tests.runtime.promise.clock import SimulatedLoop


class Disk(InMemoryJobStore):
    def __init__(self):
        super().__init__()
        self.committed, self.synced, self.syncs = [], [], 0

    def apply(self, writes, lease, sync):
        for write in writes:
            if isinstance(write, Intent | Call):
                self.committed.append("intent" if isinstance(write, Intent) else "reply")
        if sync:
            self.synced, self.syncs = list(self.committed), self.syncs + 1
        return super().apply(writes, lease, sync)


@pytest.fixture
def no_timer(monkeypatch):
    monkeypatch.setattr(worker, "WRITE_DELAY_SECONDS", 600)


async def test_a_reply_shares_the_sync_of_the_next_intent(no_timer):
    disk, at_call, in_compose = Disk(), [], []

    async def look(ctx):
        at_call.append(disk.synced)

    @recipe()
    async def chain(ctx, text):
        for text in "abc":
            await said(ctx, text)
            in_compose.append(disk.committed[-1])

    async with make_runtime(Provider(script={text: [look] for text in "abc"}), chain, store=disk) as runtime:
        assert (await runtime.submit_job(request(chain))).status == "done"
        assert (disk.synced, disk.syncs) == (["intent", "reply"] * 3, 4)
    assert at_call == [["intent", "reply"] * count + ["intent"] for count in range(3)]
    assert in_compose == ["reply"] * 3


@pytest.mark.parametrize("follower", ["compute", "question", "unbilled call"])
async def test_a_reply_is_synced_before_anything_follows_from_it(follower, no_timer):
    disk, seen = Disk(), []

    async def look(*_):
        seen.append(disk.synced[:2])
        return True if follower == "question" else None

    @recipe()
    async def meta(ctx, text):
        await said(ctx, "a")
        if follower == "compute":
            await ctx.compute("publish", look)
        elif follower == "question":
            await ctx.ask_user.confirm("Publish?")
        else:
            await said(ctx, "b", model="free:one")

    async def answer(question):
        return {"confirmed": await look()}

    free = Provider("free:one", {"b": [look]}, billed=False)
    async with make_runtime(Provider(), free, meta, store=disk, ask_user=answer) as runtime:
        assert (await runtime.submit_job(request(meta))).status == "done"
    assert seen == [["intent", "reply"]]


async def test_a_reply_is_synced_soon_if_nothing_follows():
    disk, release = Disk(), asyncio.Event()

    @recipe()
    async def meta(ctx, text):
        await said(ctx, "a")
        await release.wait()

    async with make_runtime(Provider(), meta, store=disk) as runtime:
        job = await runtime.start_job(request(meta))
        await until(lambda: disk.synced == ["intent", "reply"])
        release.set()
        assert (await runtime.wait_job(job.id)).status == "done"


def test_a_store_that_is_slower_than_the_timer_is_sent_no_commit_just_to_sync():
    sizes = []

    class SlowDisk(Disk):
        async def apply(self, writes, lease, sync):
            sizes.append(len(writes))
            await asyncio.sleep(2 * worker.WRITE_DELAY_SECONDS)
            return await super().apply(writes, lease, sync)

    @recipe()
    async def chain(ctx, text):
        return [await said(ctx, text) for text in "abc"]

    async def run():
        async with make_runtime(Provider(), chain, store=disk) as runtime:
            await runtime.run(chain, {})

    disk = SlowDisk()
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        runner.run(run())
    assert (disk.synced, min(sizes) > 0) == (["intent", "reply"] * 3, True)
