"""Media bytes as files in a folder."""

import asyncio
import errno
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from orchestral_core.media import (
    CHUNK_BYTES,
    MAX_MEDIA_BYTES,
    MEDIA_ID,
    Intake,
    MediaSource,
    StoredAsset,
    asset_not_found,
    describe_media,
)

from ._disk import disk_error, is_writable, make_folder, store_error, sync_folder

T = TypeVar("T")

_LAYOUT = 1
_HEAD_BYTES = 4096
_CHECK_HOLDS_SECONDS = 0.05
_PROBE_HOLDS_SECONDS = 5.0
_MIN_FREE_BYTES = 8 * 2**20
_ABANDONED_AFTER_SECONDS = 24 * 3600


class DirectoryMediaStore:
    """A `MediaStore` in a folder, which several processes may share. A file appears whole or not at all."""

    def __init__(self, path: str | os.PathLike[str], *, max_bytes: int = MAX_MEDIA_BYTES) -> None:
        self.path = Path(path).expanduser().absolute()
        self._max_bytes = max_bytes
        self._assets = self.path / f"v{_LAYOUT}"
        self._incoming = self._assets / "incoming"
        self._checked_until = self._probed_until = self._tidied_until = float("-inf")
        self._probing: asyncio.Task[None] | None = None

    async def put(self, source: MediaSource) -> StoredAsset:
        intake = Intake(source, self._max_bytes)
        draft = self._incoming / uuid.uuid4().hex
        held = bytearray()
        try:
            async for chunk in intake:
                if len(held) >= CHUNK_BYTES:
                    await self._on_disk(self._append, draft, held)
                    held = bytearray()
                held += chunk
            asset = intake.asset
            await self._on_disk(self._publish, draft, held, asset)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
        return asset

    async def stat(self, asset_id: str) -> StoredAsset:
        def describe() -> StoredAsset:
            with self._open(asset_id) as file:
                head, fd = file.read(_HEAD_BYTES), file.fileno()
                return describe_media(asset_id, head, os.fstat(fd).st_size, lambda at, size: os.pread(fd, size, at))

        return await self._on_disk(describe)

    async def read(self, asset_id: str) -> bytes:
        def read_all() -> bytes:
            with self._open(asset_id) as file:
                return file.read()

        return await self._on_disk(read_all)

    async def stream(self, asset_id: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        # No file stays open between chunks, so a reader may walk away at any point.
        def read_chunk(offset: int, length: int) -> bytes:
            with self._open(asset_id) as file:
                file.seek(offset)
                return file.read(length)

        start, end, _ = slice(start, end).indices((await self.stat(asset_id)).size)
        for offset in range(start, end, CHUNK_BYTES):
            yield await self._on_disk(read_chunk, offset, min(CHUNK_BYTES, end - offset))

    @asynccontextmanager
    async def local_path(self, asset_id: str) -> AsyncIterator[Path]:
        await self.stat(asset_id)
        yield self._file(asset_id)

    async def check(self) -> None:
        now = time.monotonic()
        if now < self._checked_until:
            return
        if now >= self._probed_until or not self._looks_writable():
            await self._probe_once()
        self._checked_until = now + _CHECK_HOLDS_SECONDS

    async def ids(self, *, put_before: float) -> AsyncIterator[str]:
        for shard in await self._on_disk(_files_before, self._assets, float("inf")):
            if shard != self._incoming:
                for file in await self._on_disk(_files_before, shard, put_before):
                    if MEDIA_ID.fullmatch(file.name):
                        yield file.name

    async def delete(self, asset_id: str) -> None:
        if MEDIA_ID.fullmatch(asset_id):
            await self._on_disk(self._file(asset_id).unlink, True)

    def _file(self, asset_id: str) -> Path:
        if not MEDIA_ID.fullmatch(asset_id):
            raise asset_not_found(asset_id)
        return self._assets.joinpath(asset_id.removeprefix("sha256-")[:2], asset_id)

    @contextmanager
    def _open(self, asset_id: str) -> Iterator[BinaryIO]:
        try:
            with self._file(asset_id).open("rb") as file:
                yield file
        except FileNotFoundError:
            self._refuse_newer_layout()
            raise asset_not_found(asset_id) from None

    async def _on_disk(self, work: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.to_thread(work, *args)
        except OSError as error:
            self._checked_until = self._probed_until = float("-inf")
            raise disk_error(self.path, error) from error

    def _append(self, draft: Path, data: bytearray, sync: bool = False) -> None:
        self._prepare()
        with draft.open("ab") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def _publish(self, draft: Path, rest: bytearray, asset: StoredAsset) -> None:
        # Bytes that are there already are written again: that renews their time, and mends a damaged file.
        self._append(draft, rest, sync=True)
        if draft.stat().st_size != asset.size:
            raise OSError(errno.EIO, "a file was removed while it was being written")
        target, now = self._file(asset.asset_id), time.time_ns()
        os.utime(draft, ns=(now, now))  # the file system's own clock is coarse
        make_folder(target.parent)
        draft.replace(target)
        sync_folder(target.parent)

    def _prepare(self) -> None:
        if time.monotonic() < self._tidied_until and self._incoming.is_dir():
            return
        self._refuse_newer_layout()
        make_folder(self._incoming)
        for draft in _files_before(self._incoming, time.time() - _ABANDONED_AFTER_SECONDS):
            with suppress(OSError):
                draft.unlink()
        self._tidied_until = time.monotonic() + 3600

    def _refuse_newer_layout(self) -> None:
        if (self.path / f"v{_LAYOUT + 1}" / "incoming").exists():
            raise store_error(self.path, "STORE_TOO_NEW", "was written by a newer Orchestral. Upgrade this one.")

    def _looks_writable(self) -> bool:
        try:
            self._require_room()
        except OSError:
            return False
        return True

    def _require_room(self) -> None:
        if shutil.disk_usage(self._incoming).free < _MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not (is_writable(self._incoming) and is_writable(self._assets)):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    async def _probe_once(self) -> None:
        """Really write, which also finds quotas. Callers that arrive together share one write."""
        probing = self._probing
        if probing is None or probing.done() or probing.get_loop() is not asyncio.get_running_loop():
            probing = self._probing = asyncio.create_task(self._on_disk(self._probe))
        await asyncio.shield(probing)

    def _probe(self) -> None:
        self._prepare()
        self._require_room()
        with tempfile.TemporaryFile(dir=self._incoming) as file:
            file.write(bytes(_HEAD_BYTES))
        self._probed_until = time.monotonic() + _PROBE_HOLDS_SECONDS


def _files_before(folder: Path, moment: float) -> list[Path]:
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.stat().st_mtime < moment:
                    found.append(Path(entry.path))
    return found
