"""The `MediaStore` protocol, and helpers for implementing it."""

import asyncio
import hashlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from pathlib import Path
from typing import Annotated, Protocol, TypeAlias

from pydantic import Field

from ._assets.mp4_tracks import TrackScanner
from ._assets.sniff import SNIFF_BYTES, sniff_media
from ._assets.types import Asset
from ._base.errors import InputError

__all__ = [
    "CHUNK_BYTES",
    "MAX_MEDIA_BYTES",
    "MEDIA_ID",
    "Intake",
    "MediaSource",
    "MediaStore",
    "StoredAsset",
    "asset_not_found",
    "describe_media",
]

MediaSource: TypeAlias = bytes | str | os.PathLike[str] | AsyncIterable[bytes]
"""What a media store accepts: bytes, the path of a file, or an async iterable of chunks."""

MEDIA_ID = re.compile(r"sha256-[0-9a-f]{64}")
"""Matches the id of stored media, which contains the SHA-256 digest of its bytes."""

MAX_MEDIA_BYTES = 4 * 2**30
CHUNK_BYTES = 2**20


class StoredAsset(Asset):
    """An asset whose bytes are in a media store."""

    mime: Annotated[str, Field(max_length=128)]
    size: int


class MediaStore(Protocol):
    """Stores the bytes of assets. A runtime's store is available as `runtime.media` and `ctx.media`.

    An asset's id is derived from its content, and its type is detected from its bytes.

    ```python
    async def copy_through(media: MediaStore) -> bytes:
        asset = await media.put("photo.jpg")
        return await media.read(asset.asset_id)
    ```

    The methods raise `InputError` with the code `ASSET_NOT_FOUND` for an unknown id, or `MEDIA_TOO_LARGE` for media
    over the size limit. They raise `StoreError` if the underlying storage fails.
    """

    async def put(self, source: MediaSource) -> StoredAsset:
        """Store bytes, a file or a stream, and return the asset. The write is complete when this returns."""

    async def stat(self, asset_id: str) -> StoredAsset:
        """Return an asset's type and size."""

    async def read(self, asset_id: str) -> bytes:
        """Return all of an asset's bytes."""

    def stream(self, asset_id: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        """Yield an asset's bytes in chunks, from offset `start` up to but not including `end`."""

    def local_path(self, asset_id: str) -> AbstractAsyncContextManager[Path]:
        """Provide a copy of the asset as a local file, inside an `async with` block. The name may lack an extension."""

    async def check(self) -> None:
        """Raise `StoreError` if `put` would fail. This runs before each billed call, so it must be fast."""

    def ids(self, *, put_before: float) -> AsyncIterator[str]:
        """Yield the ids of the assets that were last stored before `put_before`, in epoch seconds."""

    async def delete(self, asset_id: str) -> None:
        """Delete an asset. An unknown id is ignored."""


class Intake:
    """A helper for implementing `MediaStore.put`, which reads a source and enforces a size limit.

    Iterate over it with `async for` to get the chunks. Afterwards, `asset` has the id, type and size.
    """

    def __init__(self, source: MediaSource, max_bytes: int = MAX_MEDIA_BYTES) -> None:
        self._source = source
        self._max_bytes = max_bytes
        self._digest = hashlib.sha256()
        self._head = b""
        self._size = 0
        self._tracks = TrackScanner()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with aclosing(self._chunks()) as chunks:
            async for chunk in chunks:
                self._tracks.feed(self._size, chunk)
                self._size += len(chunk)
                self._check_size(self._size)
                self._digest.update(chunk)
                self._head += chunk[: SNIFF_BYTES - len(self._head)]
                yield chunk

    @property
    def asset(self) -> StoredAsset:
        """The asset's id, type and size. Valid only after every chunk has been read."""
        return _described(f"sha256-{self._digest.hexdigest()}", self._head, self._size, self._tracks)

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        source = self._source
        if isinstance(source, bytes | bytearray | memoryview):
            self._check_size(len(source))
            step = 8 * CHUNK_BYTES  # so that a picture is one chunk, which is not copied
            for start in range(0, len(source), step):
                yield bytes(source[start : start + step])
        elif isinstance(source, str | os.PathLike):
            try:
                with open(source, "rb") as file:
                    self._check_size(os.fstat(file.fileno()).st_size)
                    while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                        yield chunk
            except OSError as error:
                message = f"cannot read {os.fspath(source)[:300]}: {error.strerror}. Pass the path of a readable file."
                raise InputError(message, code="MEDIA_UNREADABLE") from error
        else:
            async for chunk in source:
                yield chunk

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            message = f"the media is over the limit of {self._max_bytes:,} bytes. Raise the media store's max_bytes."
            raise InputError(message, code="MEDIA_TOO_LARGE", details={"maxBytes": self._max_bytes})


def describe_media(
    asset_id: str, head: bytes, size: int, read: Callable[[int, int], bytes] | None = None
) -> StoredAsset:
    """Describe the asset whose bytes start with `head`. A helper for implementing `MediaStore.stat`.

    Pass `read(start, length)` so that an audio-only MP4 file is recognized even if its index is at the end.
    """
    tracks = TrackScanner()
    if head[4:8] == b"ftyp":
        tracks.scan(read or (lambda start, length: head[start : start + length]))
    return _described(asset_id, head, size, tracks)


def _described(asset_id: str, head: bytes, size: int, tracks: TrackScanner) -> StoredAsset:
    modality, mime, _ = sniff_media(head)
    if modality == "video" and tracks.is_sound_alone:
        modality, mime = "audio", "audio/mp4"
    return StoredAsset(asset_id=asset_id, modality=modality, mime=mime, size=size)


def asset_not_found(asset_id: object) -> InputError:
    """Build the error that a media store raises for an unknown id."""
    if not isinstance(asset_id, str):
        message = f"a media store takes an asset's id, not a {type(asset_id).__name__}. Pass asset.asset_id."
        return InputError(message, code="ASSET_NOT_FOUND")
    message = (
        f"the media store has no asset {asset_id[:128]!r}. Store the bytes with media.put and use the returned id. If "
        "a job produced the asset, restore the media store, or generate a new result with redo or fresh."
    )
    return InputError(message, code="ASSET_NOT_FOUND", details={"assetId": asset_id[:128]})
