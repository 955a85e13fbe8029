"""The contract of `MediaStore`, as tests."""

import asyncio
import hashlib
import random
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from orchestral_core import OrchestralError
from orchestral_core.media import CHUNK_BYTES, MediaStore

from ._contract_checks import expect, refused

_PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


async def _put_before(store: MediaStore, moment: float) -> list[str]:
    return sorted([asset_id async for asset_id in store.ids(put_before=moment)])


async def _streamed(store: MediaStore, asset_id: str, start: int = 0, end: int | None = None) -> bytes:
    return b"".join([chunk async for chunk in store.stream(asset_id, start, end)])


class MediaStoreContract:
    """The pytest tests that every `MediaStore` must pass.

    Subclass it under a name that starts with `Test`, and add a `store` fixture that returns an empty store.
    """

    async def test_an_asset_is_named_and_typed_by_its_bytes(self, store: MediaStore) -> None:
        await store.check()
        asset = await store.put(_PNG)
        expect(asset.asset_id, f"sha256-{hashlib.sha256(_PNG).hexdigest()}")
        expect((asset.modality, asset.mime, asset.size), ("image", "image/png", len(_PNG)))
        expect(await store.stat(asset.asset_id), asset)
        expect(await store.read(asset.asset_id), _PNG)
        async with store.local_path(asset.asset_id) as path:
            expect(path.read_bytes(), _PNG)

    async def test_a_local_path_cannot_change_the_asset(self, store: MediaStore, tmp_path: Path) -> None:
        asset = await store.put(_PNG)
        async with store.local_path(asset.asset_id) as path:
            with suppress(OSError):
                path.write_bytes(b"edited in place")
                path.rename(tmp_path / "taken")
        expect(await store.read(asset.asset_id), _PNG)

    async def test_bytes_files_and_streams_give_one_asset(self, store: MediaStore, tmp_path: Path) -> None:
        async def trickle() -> AsyncIterator[bytes]:
            for chunk in (_PNG[:3], b"", _PNG[3:]):
                yield chunk

        file = tmp_path / "misnamed.mp3"
        file.write_bytes(_PNG)
        assets = await asyncio.gather(store.put(_PNG), store.put(file), store.put(str(file)), store.put(trickle()))
        expect(list(assets), [assets[0]] * 4)
        file.write_bytes(b"changed afterwards")
        expect(await store.read(assets[0].asset_id), _PNG)
        expect(await _put_before(store, time.time() + 3600), [assets[0].asset_id])

    async def test_no_bytes_are_an_asset_too(self, store: MediaStore) -> None:
        asset = await store.put(b"")
        expect(await store.stat(asset.asset_id), asset)
        expect([await store.read(asset.asset_id), await _streamed(store, asset.asset_id)], [b"", b""])

    async def test_any_range_is_streamed_in_chunks(self, store: MediaStore) -> None:
        size = 2 * CHUNK_BYTES + 5
        data = random.Random(0).randbytes(size)
        asset_id = (await store.put(data)).asset_id
        for start, end in ((0, None), (3, 10), (5, 5), (9, 2), (CHUNK_BYTES - 1, size + 99), (size, None)):
            expect((start, end, await _streamed(store, asset_id, start, end)), (start, end, data[start:end]))
        expect([len(chunk) async for chunk in store.stream(asset_id) if len(chunk) == size], [])

    async def test_an_unknown_id_is_not_found_whatever_it_looks_like(self, store: MediaStore) -> None:
        known = (await store.put(_PNG)).asset_id
        for asset_id in (
            f"sha256-{'0' * 64}",
            "",
            "..",
            "a\0b",
            "x" * 5000,
            f"../{known}",
            f"{known}\n",
            known.upper(),
        ):
            for read in (store.stat, store.read, lambda asset_id: _streamed(store, asset_id)):
                with refused("ASSET_NOT_FOUND"):
                    await read(asset_id)
            with refused("ASSET_NOT_FOUND"):
                async with store.local_path(asset_id):
                    pass
            await store.delete(asset_id)
        expect(await store.read(known), _PNG)

    async def test_a_source_that_fails_leaves_nothing(self, store: MediaStore, tmp_path: Path) -> None:
        async def broken() -> AsyncIterator[bytes]:
            for _ in range(3):
                yield bytes(CHUNK_BYTES)
            raise OrchestralError("the download broke", code="BROKEN")

        with refused("BROKEN"):
            await store.put(broken())
        with refused("MEDIA_UNREADABLE"):
            await store.put(tmp_path / "missing.png")
        expect(await _put_before(store, time.time() + 3600), [])

    async def test_a_deleted_asset_is_gone_until_it_is_put_again(self, store: MediaStore) -> None:
        asset = await store.put(_PNG)
        await store.delete(asset.asset_id)
        with refused("ASSET_NOT_FOUND"):
            await store.stat(asset.asset_id)
        expect(await store.put(_PNG), asset)
        expect(await store.read(asset.asset_id), _PNG)

    async def test_putting_again_renews_the_age(self, store: MediaStore) -> None:
        old, renewed = (await store.put(b"old")).asset_id, (await store.put(_PNG)).asset_id
        expect(await _put_before(store, time.time() - 3600), [])
        async with asyncio.timeout(60):  # a store's clock may be coarse
            while await _put_before(store, moment := time.time()) != sorted([old, renewed]):
                await asyncio.sleep(0.05)
        await store.put(_PNG)
        expect(await _put_before(store, moment), [old])
