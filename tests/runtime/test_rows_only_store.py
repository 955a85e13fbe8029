"""A host's own store, which has the seven methods of `JobStore` and nothing else."""

import asyncio

import pytest

from orchestral_core import InputError, StoreError
from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime import InlineRuntime
from tests.conformance.compare import each_case
from tests.conformance.scenario import check_scenario
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until

METHODS = {"insert", "insert_if_absent", "update", "conditional_update", "get", "find_by_idempotency_key", "query"}


class RowsOnly:
    def __init__(self, rows=None):
        self.rows = rows or InMemoryJobStore()
        self.refuses = lambda name, args: False

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)

        async def call(*args):
            await asyncio.sleep(0)
            if self.refuses(name, args):
                raise OSError("the database is away")
            return await getattr(self.rows, name)(*args)

        return call


@each_case("runtime-atomic")
async def test_atomic_vectors(given, expect):
    await check_scenario(given, expect, RowsOnly())


@each_case("runtime-meta")
async def test_meta_vectors(given, expect):
    await check_scenario(given, expect, RowsOnly())


def test_parking_is_refused():
    with pytest.raises(InputError, match="STORE_KEEPS_ROWS_ONLY"):
        make_runtime(store=RowsOnly(), ask_user="park")


@pytest.mark.parametrize("status", ["running", "done"])
async def test_a_failed_write_is_reported_and_loses_nothing(status):
    store, provider = RowsOnly(), Provider()
    store.refuses = lambda name, args: name == "conditional_update" and args[1]["status"] == status
    async with make_runtime(provider, store=store) as runtime:
        with pytest.raises(StoreError, match="the database is away"):
            await runtime.submit_job(request())
        assert len(provider.calls) == (status == "done")
        store.refuses = lambda name, args: False
        job = await runtime.submit_job(request())
    assert (job.output["text"], (await store.rows.get(job.id)).status) == ("x!1", "done")


async def test_another_process_is_joined_and_can_cancel():
    @recipe()
    async def two(ctx, text):
        return [await said(ctx, text), await said(ctx, "second")]

    rows, gate = InMemoryJobStore(), asyncio.Event()
    provider = Provider(script={"x": [gate], "hangs": [asyncio.Event()]})
    async with (
        make_runtime(provider, two, store=RowsOnly(rows)) as one,
        make_runtime(provider, two, store=RowsOnly(rows)) as other,
    ):
        job = await one.start_job(request(two))
        assert (await other.start_job(request(two))).id == job.id
        gate.set()
        assert (await other.wait_job(job.id)).output == ["x!1", "second!1"]
        job = await one.start_job(request(two, "hangs"))
        await until(lambda: provider.in_flight)
        await other.cancel_job(job.id)
        await until(lambda: not provider.in_flight)
        assert (await one.submit_job(request(two, fresh=True))).output == ["x!2", "second!2"]
        assert (await other.submit_job(request(two))).output == ["x!2", "second!2"]


async def test_media_outlives_the_process_in_the_state_folder_which_is_logged_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    rows = InMemoryJobStore()
    async with InlineRuntime(store=RowsOnly(rows)) as runtime:
        ids = [(await runtime.media.put(data)).asset_id for data in (b"paid", b"for")]
    assert [str(tmp_path / "orchestral" / "media") in message for message in caplog.messages] == [True]
    assert await make_runtime(store=RowsOnly(rows)).media.read(ids[0]) == b"paid"
