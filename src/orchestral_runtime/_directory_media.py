"""A media store that keeps each asset as a file in a folder."""

import asyncio
import errno
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from orchestral_core._internal import check_digest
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
_MAX_REMEMBERED = 10_000
_ABANDONED_AFTER_SECONDS = 24 * 3600


class DirectoryMediaStore:
    """A `MediaStore` in a folder, which several processes can share.

    Files are written atomically and synced to disk. Reading a file whose bytes have since changed raises
    `ASSET_DAMAGED`.
    """

    def __init__(self, path: str | os.PathLike[str], *, max_bytes: int = MAX_MEDIA_BYTES) -> None:
        self.path = Path(path).expanduser().absolute()
        self.location = os.path.realpath(self.path)
        self._max_bytes = max_bytes
        self._assets = self.path / f"v{_LAYOUT}"
        self._incoming = self._assets / "incoming"
        self._users = self._assets / "users"
        self._verified: dict[str, tuple[int, ...]] = {}
        self._checked_until = self._probed_until = self._tidied_until = float("-inf")
        self._probing: asyncio.Task[None] | None = None

    async def put(self, source: MediaSource) -> StoredAsset:
        intake = Intake(source, self._max_bytes)
        draft = self._incoming / uuid.uuid4().hex
        held: list[bytes] = []
        size = 0
        try:
            async for chunk in intake:
                if size >= CHUNK_BYTES:
                    await self._on_disk(self._append, draft, held)
                    held, size = [], 0
                held.append(bytes(chunk))
                size += len(chunk)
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
            with self._open_verified(asset_id) as file:
                return file.read()

        return await self._on_disk(read_all)

    async def stream(self, asset_id: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        # No file stays open between chunks, so a reader can stop at any point.
        def read_chunk(offset: int, length: int) -> bytes:
            with self._open(asset_id) as file:
                file.seek(offset)
                return file.read(length)

        if end is not None and 0 <= start < end <= start + CHUNK_BYTES:  # one read, with no need for the file's size
            if chunk := await self._on_disk(read_chunk, start, end - start):
                yield chunk
            return
        if (start, end) == (0, None):  # a player's request for a range must not wait for the whole file
            await self.verify(asset_id)
        start, end, _ = slice(start, end).indices((await self.stat(asset_id)).size)
        for offset in range(start, end, CHUNK_BYTES):
            yield await self._on_disk(read_chunk, offset, min(CHUNK_BYTES, end - offset))

    @asynccontextmanager
    async def local_path(self, asset_id: str) -> AsyncIterator[Path]:
        def copy(target: Path) -> None:
            with self._open_verified(asset_id) as file:
                shutil.copyfile(file.name, target)

        # Permissions would stop neither root nor a rename, so the caller never sees the stored file.
        folder = await self._on_disk(tempfile.mkdtemp, "", "orchestral-")
        try:
            await self._on_disk(copy, path := Path(folder, "media"))
            yield path
        finally:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def verify(self, asset_id: str) -> None:
        """Raise `ASSET_NOT_FOUND` or `ASSET_DAMAGED` unless the asset is intact. An unchanged file is read once."""

        def read_through() -> None:
            with self._open_verified(asset_id):
                pass

        with suppress(OSError):
            if self._verified.get(asset_id) == _signature(self._file(asset_id).stat()):
                return
        await self._on_disk(read_through)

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

    async def delete_if_older(self, asset_id: str, put_before: float) -> bool | None:
        """Delete an asset unless it was put since then. Returns whether it did, or `None` if there is no such asset."""

        def delete(file: Path) -> bool | None:
            with suppress(FileNotFoundError):
                if file.stat().st_mtime >= put_before:
                    return False
                # A put may replace the file at any moment, so check the one that was actually moved.
                self._prepare()
                taken = file.rename(self._incoming / uuid.uuid4().hex)
                if taken.stat().st_mtime >= put_before:
                    taken.replace(file)
                    return False
                taken.unlink()
                return True
            return None

        return await self._on_disk(delete, self._file(asset_id))

    async def add_user(self, name: str, description: str) -> None:
        """Record that a job store uses this folder, so that no other deletes its media. The runtime calls this."""

        def write() -> None:
            if not (self._users / name).exists():
                self._append(draft := self._incoming / uuid.uuid4().hex, [description.encode()], sync=True)
                make_folder(self._users)
                draft.replace(self._users / name)
                sync_folder(self._users)

        await self._on_disk(write)

    async def users(self) -> dict[str, str]:
        """Return the descriptions that `add_user` recorded, by the path of each record."""
        return await self._on_disk(
            lambda: {str(file): file.read_text("utf-8") for file in self._users.glob("[!.]*.json")}
        )

    def _file(self, asset_id: str) -> Path:
        if not (isinstance(asset_id, str) and MEDIA_ID.fullmatch(asset_id)):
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

    @contextmanager
    def _open_verified(self, asset_id: str) -> Iterator[BinaryIO]:
        with self._open(asset_id) as file:
            signature = _signature(os.fstat(file.fileno()))
            if self._verified.get(asset_id) != signature:
                check_digest(asset_id, iter(partial(file.read, CHUNK_BYTES), b""))
                self._remember(asset_id, signature)
                file.seek(0)
            yield file

    def _remember(self, asset_id: str, signature: tuple[int, ...]) -> None:
        if len(self._verified) >= _MAX_REMEMBERED:
            self._verified.clear()
        self._verified[asset_id] = signature

    async def _on_disk(self, work: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.to_thread(work, *args)
        except OSError as error:
            self._checked_until = self._probed_until = float("-inf")
            raise disk_error(self.path, error) from error

    def _append(self, draft: Path, chunks: list[bytes], sync: bool = False) -> None:
        self._prepare()
        with draft.open("ab") as file:
            file.writelines(chunks)
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def _publish(self, draft: Path, rest: list[bytes], asset: StoredAsset) -> None:
        # Bytes that are there already are written again: that renews their time, and repairs a damaged file.
        self._append(draft, rest, sync=True)
        if draft.stat().st_size != asset.size:
            raise OSError(errno.EIO, "a file was removed while it was being written")
        target, now = self._file(asset.asset_id), time.time_ns()
        os.utime(draft, ns=(now, now))  # the file system's own clock is coarse
        make_folder(target.parent)
        draft.replace(target)
        self._remember(asset.asset_id, _signature(target.stat()))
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
        """Write a test file, which also detects quotas. Concurrent callers share one write."""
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


def _signature(stat: os.stat_result) -> tuple[int, ...]:
    """Return the fields that change when a file is written to or replaced."""
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _files_before(folder: Path, moment: float) -> list[Path]:
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.stat().st_mtime < moment:
                    found.append(Path(entry.path))
    return found
