"""Media bytes in a dict."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from ..media import CHUNK_BYTES, MAX_MEDIA_BYTES, Intake, MediaSource, StoredAsset, asset_not_found, describe_media


class _Kept(NamedTuple):
    data: bytes
    put_at: float


class InMemoryMediaStore:
    """A `MediaStore` that lasts as long as the process."""

    def __init__(self, *, max_bytes: int = MAX_MEDIA_BYTES) -> None:
        self._max_bytes = max_bytes
        self._kept: dict[str, _Kept] = {}

    async def put(self, source: MediaSource) -> StoredAsset:
        intake = Intake(source, self._max_bytes)
        data = b"".join([chunk async for chunk in intake])
        asset = intake.asset
        self._kept[asset.asset_id] = _Kept(data, time.time())
        return asset

    async def stat(self, asset_id: str) -> StoredAsset:
        data = await self.read(asset_id)
        return describe_media(asset_id, data, len(data))

    async def read(self, asset_id: str) -> bytes:
        if asset_id not in self._kept:
            raise asset_not_found(asset_id)
        return self._kept[asset_id].data

    async def stream(self, asset_id: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        view = memoryview(await self.read(asset_id))[start:end]
        for offset in range(0, len(view), CHUNK_BYTES):
            yield bytes(view[offset : offset + CHUNK_BYTES])

    @asynccontextmanager
    async def local_path(self, asset_id: str) -> AsyncIterator[Path]:
        data = await self.read(asset_id)
        with tempfile.TemporaryDirectory(prefix="orchestral-") as folder:
            path = Path(folder, asset_id)
            await asyncio.to_thread(path.write_bytes, data)
            yield path

    async def check(self) -> None:
        """Memory is always ready."""

    async def ids(self, *, put_before: float) -> AsyncIterator[str]:
        for asset_id, kept in list(self._kept.items()):
            if kept.put_at < put_before:
                yield asset_id

    async def delete(self, asset_id: str) -> None:
        self._kept.pop(asset_id, None)
