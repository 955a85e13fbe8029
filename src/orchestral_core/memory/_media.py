"""An in-memory store of media bytes."""

import asyncio
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .._assets.types import AssetKind
from .._base.errors import StoreError
from ..media import CHUNK_BYTES, MAX_MEDIA_BYTES, Intake, MediaSource, StoredAsset, asset_not_found


class _Kept(NamedTuple):
    modality: AssetKind
    mime: str
    size: int
    content: bytes | Path
    put_at: float


class InMemoryMediaStore:
    """A `MediaStore` whose contents are lost when the process exits.

    Args:
        max_bytes: The maximum size of one asset.
        max_memory: How many bytes to keep in memory. Further assets are written to a temporary folder.
    """

    def __init__(self, *, max_bytes: int = MAX_MEDIA_BYTES, max_memory: int = 256 * 2**20) -> None:
        self._max_bytes = max_bytes
        self._free_memory = max_memory
        self._kept: dict[str, _Kept] = {}

    async def put(self, source: MediaSource) -> StoredAsset:
        intake = Intake(source, self._max_bytes)
        data = b"".join([chunk async for chunk in intake])
        asset = intake.asset
        content = data if len(data) <= self._free_memory else await self._spill(data)
        self._remove(asset.asset_id)
        self._kept[asset.asset_id] = _Kept(asset.modality, asset.mime, asset.size, content, time.time())
        self._free_memory -= len(content) if isinstance(content, bytes) else 0
        return asset

    async def stat(self, asset_id: str) -> StoredAsset:
        kept = self._find(asset_id)
        return StoredAsset(asset_id=asset_id, modality=kept.modality, mime=kept.mime, size=kept.size)

    async def read(self, asset_id: str) -> bytes:
        while isinstance(content := self._find(asset_id).content, Path):
            try:
                return await asyncio.to_thread(content.read_bytes)
            except FileNotFoundError:
                if self._find(asset_id).content == content:  # otherwise it was stored again in the meantime
                    raise asset_not_found(asset_id) from None
        return content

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
        if self._free_memory < CHUNK_BYTES:
            (await self._spill(b"\0")).unlink()

    async def verify(self, asset_id: str) -> None:
        """Raise `ASSET_NOT_FOUND` if the asset is missing."""
        if isinstance(content := self._find(asset_id).content, Path) and not content.exists():
            raise asset_not_found(asset_id)

    async def ids(self, *, put_before: float) -> AsyncIterator[str]:
        for asset_id, kept in list(self._kept.items()):
            if kept.put_at < put_before:
                yield asset_id

    async def delete(self, asset_id: str) -> None:
        self._remove(asset_id)

    async def delete_if_older(self, asset_id: str, put_before: float) -> bool | None:
        """Delete an asset if it was last stored before `put_before`.

        Returns whether it was deleted, or `None` if there is no such asset.
        """
        if (kept := self._kept.get(asset_id)) is None:
            return None
        if is_older := kept.put_at < put_before:
            self._remove(asset_id)
        return is_older

    def _find(self, asset_id: str) -> _Kept:
        if not isinstance(asset_id, str) or asset_id not in self._kept:
            raise asset_not_found(asset_id)
        return self._kept[asset_id]

    def _remove(self, asset_id: str) -> None:
        match self._kept.pop(asset_id, None):
            case _Kept(content=Path() as file):
                file.unlink(missing_ok=True)
            case _Kept(size=size):
                self._free_memory += size

    @cached_property
    def _folder(self) -> str:
        folder = tempfile.mkdtemp(prefix="orchestral-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    async def _spill(self, data: bytes) -> Path:
        try:
            file = Path(self._folder, uuid.uuid4().hex)
            await asyncio.to_thread(file.write_bytes, data)
        except OSError as error:
            message = f"the temporary folder cannot hold more media: {error}. Prune, or use a DirectoryMediaStore."
            raise StoreError(message, code="STORE_FULL") from error
        return file
