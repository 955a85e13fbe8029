import asyncio
import json
import shutil
from pathlib import Path

import pytest

from orchestral_core import JobSpec, StoreError, model
from orchestral_core.memory import InMemoryJobStore
from orchestral_patterns import atomic_patterns
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import until
from tests.runtime.stores.deleting import PNG, DeletingTests, all_released


class TestEachStore(DeletingTests):
    @pytest.fixture
    def connect(self, open_store):
        return open_store


@pytest.fixture
def media(tmp_path):
    return DirectoryMediaStore(tmp_path / "media")


class Script:
    """A model that draws its prompt. With `slow` it first waits for `go`, and with `lost` its reply never comes."""

    def __init__(self):
        self.go, self.is_waiting, self.warnings = asyncio.Event(), False, []

    async def draw(self, input, ctx):
        picture = await ctx.media.put(PNG + input.prompt.split()[0].encode())
        if "slow" in input.prompt:
            self.is_waiting = True
            await self.go.wait()
        if "lost" in input.prompt and not self.go.is_set():
            raise TimeoutError
        return picture

    def warn(self, message, *_):
        self.warnings.append(message)

    def runtime(self, store, media=None):
        painter = model("acme:draw", "text-to-image")(self.draw)
        return InlineRuntime(store=store, media=media, models=[painter], patterns=atomic_patterns(), logger=self)


@pytest.fixture
def script():
    return Script()


def picture(prompt, session=None):
    return JobSpec(pattern_id="text-to-image", input={"prompt": prompt}, session_id=session)


async def make(runtime, *prompts, session=None):
    jobs = [await runtime.submit_job(picture(prompt, session)) for prompt in prompts]
    await until(lambda: all_released(runtime))
    return jobs


async def stored(media):
    return sorted([(await media.read(id)).removeprefix(PNG).decode() async for id in media.ids(put_before=2**40)])


async def test_what_a_live_job_may_have_put_goes_once_that_job_has_ended(script, open_store, media):
    async with script.runtime(open_store(), media) as runtime:
        await make(runtime, "early", session="ada")
        await asyncio.sleep(0.002)
        live = await runtime.start_job(picture("fox slow", "bob"))
        await until(lambda: script.is_waiting)
        for prompt in ("fox", "private"):
            await runtime.submit_job(picture(prompt, "ada"))
        removed = await runtime.delete_session("ada")
        assert (removed.media, removed.media_deferred, await stored(media)) == (1, 2, ["fox", "private"])
        script.go.set()
        await runtime.wait_job(live.id)
    assert await stored(media) == ["fox"]


async def test_an_upload_that_awaits_its_job_is_spared(script, open_store, media):
    async with script.runtime(open_store(), media) as runtime:
        await make(runtime, "fox", "wolf", session="ada")
        await asyncio.sleep(0.002)
        await media.put(PNG + b"fox")
        await runtime.delete_session("ada")
    assert await stored(media) == ["fox"]


async def test_an_unsettled_call_keeps_its_job_until_that_is_finished_and_then_outlives_it(script, open_store, media):
    async with script.runtime(open_store(), media) as runtime:
        (job,) = await make(runtime, "fox lost", session="ada")
        assert (await runtime.prune(0)).jobs == 0
        script.go.set()
        assert (await runtime.resume_job(job.id)).status == "done"
        await until(lambda: all_released(runtime))
        assert (await runtime.prune(0)).jobs == 2
        await runtime.delete_session("ada")
        (call,) = await runtime.uncertain_calls()
        await runtime.settle(call.id, billed=False)
        assert [entry.status for entry in (await runtime.spend(job.id)).entries] == ["failed", "billed"]


@pytest.mark.parametrize("kind", ["closed file", "memory"])
async def test_two_job_stores_on_one_folder_delete_only_what_neither_names(script, tmp_path, media, kind):
    store = InMemoryJobStore() if kind == "memory" else SqliteJobStore(tmp_path / "other.db")
    async with script.runtime(store, DirectoryMediaStore(media.path)) as other:
        await make(other, "fox", "theirs")
    async with script.runtime(SqliteJobStore(tmp_path / "jobs.db"), media) as runtime:
        await make(runtime, "ours")
        await runtime.submit_job(picture("fox"))
        await until(lambda: all_released(runtime))
        await runtime.prune(0, unnamed_media=True)
    assert await stored(media) == ["fox", "theirs"]


async def test_a_job_store_that_cannot_be_asked_stops_the_deleting_until_it_is_declared_gone(script, tmp_path, media):
    await media.add_user("fleet.json", json.dumps({"id": "1", "postgres": "studio.orchestral", "host": "worker-1"}))
    async with script.runtime(SqliteJobStore(tmp_path / "jobs.db"), media) as runtime:
        await make(runtime, "fox")
        assert ((await runtime.prune(0)).media_deferred, await stored(media)) == (1, ["fox"])
        (warning,) = script.warnings
        Path(warning.rpartition("delete ")[2].removesuffix(".")).unlink()
        assert (await runtime.prune(0)).media == 1


@pytest.mark.parametrize("change", ["moved", "made anew"])
async def test_a_store_does_not_take_its_former_self_for_another(script, tmp_path, change):
    folder = tmp_path / "state"
    async with script.runtime(SqliteJobStore(folder / "jobs.db")) as runtime:
        await make(runtime, "old")
    if change == "moved":
        folder = shutil.move(folder, tmp_path / "elsewhere")
    else:
        (folder / "jobs.db").unlink()
    async with script.runtime(SqliteJobStore(folder / "jobs.db")) as runtime:
        await make(runtime, "new")
        await runtime.prune(0)
        assert "new" not in await stored(runtime.media)


async def test_a_media_store_with_only_the_methods_of_the_protocol_is_cleaned(script, open_store, media):
    class Plain:
        def __getattr__(self, name):
            if name not in ("put", "stat", "read", "stream", "local_path", "check", "ids", "delete"):
                raise AttributeError(name)
            return getattr(media, name)

    async with script.runtime(open_store(), Plain()) as runtime:
        await make(runtime, "fox", "private", session="ada")
        await make(runtime, "fox", session="bob")
        assert ((await runtime.delete_session("ada")).media, await stored(media)) == (1, ["fox"])


async def test_a_full_store_in_memory_serves_what_it_has_and_takes_new_jobs_after_a_prune(script):
    async with script.runtime(InMemoryJobStore(max_bytes=50_000)) as runtime:
        with pytest.raises(StoreError, match=r"STORE_FULL.*prune"):
            await make(runtime, *map(str, range(100)))
        assert (await runtime.submit_job(picture("0"))).status == "done"
        await until(lambda: all_released(runtime))
        await runtime.prune(0)
        assert (await runtime.submit_job(picture("new"))).status == "done"
