import asyncio
import os
import shutil
import time
from pathlib import Path

import pytest

from orchestral_core import InputError, StoreError
from orchestral_runtime import DirectoryMediaStore
from tests.runtime.stores.processes import outcome, until


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


async def test_the_layout_of_version_1(tmp_path):
    asset = await DirectoryMediaStore(tmp_path).put(b"hello")
    assert files(tmp_path) == [tmp_path / "v1" / "2c" / asset.asset_id]
    assert await DirectoryMediaStore(tmp_path).read(asset.asset_id) == b"hello"


async def test_a_newer_layout_is_refused_untouched(tmp_path):
    (tmp_path / "v2" / "incoming").mkdir(parents=True)
    store = DirectoryMediaStore(tmp_path)
    uses = store.check(), store.put(b"x"), store.read(f"sha256-{'0' * 64}")
    assert [await outcome(use) for use in uses] == ["STORE_TOO_NEW"] * 3
    assert os.listdir(tmp_path) == ["v2"]


async def test_an_endless_stream_is_refused_at_the_limit(tmp_path):
    async def endless():
        while True:
            yield bytes(2**19)

    with pytest.raises(InputError, match="MEDIA_TOO_LARGE"):
        await DirectoryMediaStore(tmp_path, max_bytes=3 * 2**20).put(endless())
    assert files(tmp_path) == []


async def test_a_put_in_progress_is_unseen_and_a_cancelled_one_leaves_nothing(tmp_path):
    store, stalled = DirectoryMediaStore(tmp_path), asyncio.Event()

    async def stalling():
        for _ in range(3):
            yield bytes(2**20)
        stalled.set()
        await asyncio.Future()

    put = asyncio.create_task(store.put(stalling()))
    await stalled.wait()
    assert len(files(tmp_path)) == 1
    assert [id async for id in store.ids(put_before=time.time() + 60)] == []
    put.cancel()
    await asyncio.wait([put])
    assert files(tmp_path) == []


async def test_a_draft_that_vanishes_halfway_is_not_published(tmp_path):
    async def interrupted():
        for n in range(5):
            yield bytes(2**20)
            if n == 2:
                files(tmp_path)[0].unlink()

    with pytest.raises(StoreError):
        await DirectoryMediaStore(tmp_path).put(interrupted())
    assert files(tmp_path) == []


async def test_only_abandoned_drafts_are_cleaned(tmp_path):
    old, recent = (tmp_path / "v1" / "incoming" / name for name in ("old", "recent"))
    old.parent.mkdir(parents=True)
    old.touch()
    recent.touch()
    os.utime(old, (0, time.time() - 2 * 86_400))
    await DirectoryMediaStore(tmp_path).check()
    assert files(tmp_path) == [recent]


async def test_putting_again_mends_a_damaged_file(tmp_path):
    store = DirectoryMediaStore(tmp_path)
    asset = await store.put(b"hello")
    files(tmp_path)[0].write_bytes(b"jello")
    await store.put(b"hello")
    assert await store.read(asset.asset_id) == b"hello"


async def test_check_notices_a_disk_that_fills_up_and_empties(tmp_path, monkeypatch):
    store, usage = DirectoryMediaStore(tmp_path), shutil.disk_usage(tmp_path)
    await asyncio.gather(*(store.check() for _ in range(1000)))

    async def is_full():
        return await outcome(store.check()) == "STORE_FULL"

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
        await until(is_full)
    await store.check()


async def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "media").touch()
    with pytest.raises(StoreError, match="media cannot be used"):
        await DirectoryMediaStore(tmp_path / "media").check()


@pytest.mark.parametrize("damage", [b"jello", b"hell", b""])
async def test_damaged_bytes_are_never_returned(tmp_path, damage):
    store = DirectoryMediaStore(tmp_path)
    id = (await store.put(b"hello")).asset_id
    await store.verify(id)
    files(tmp_path)[0].write_bytes(damage)
    for each in (store, DirectoryMediaStore(tmp_path)):
        for use in (each.verify(id), each.read(id), anext(each.stream(id)), each.local_path(id).__aenter__()):
            with pytest.raises(InputError, match=f"ASSET_DAMAGED.*{id}"):
                await use


async def test_a_put_during_a_conditional_delete_survives(tmp_path, monkeypatch):
    store, rename = DirectoryMediaStore(tmp_path), Path.rename
    id, cutoff = (await store.put(b"hello")).asset_id, time.time()

    def put_again_and_rename(file, target):
        asyncio.run(DirectoryMediaStore(tmp_path).put(b"hello"))
        return rename(file, target)

    monkeypatch.setattr(Path, "rename", put_again_and_rename)
    assert await store.delete_if_older(id, cutoff) is False
    assert await store.read(id) == b"hello"
