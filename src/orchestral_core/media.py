"""The contract for keeping media bytes, and the parts that every media store shares."""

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
"""Bytes, the path of a file, or a stream of chunks."""

MEDIA_ID = re.compile(r"sha256-[0-9a-f]{64}")
"""The id of stored media: the digest of its bytes."""

MAX_MEDIA_BYTES = 4 * 2**30
CHUNK_BYTES = 2**20


class StoredAsset(Asset):
    """An asset whose bytes are in a media store."""

    mime: Annotated[str, Field(max_length=128)]
    size: int


class MediaStore(Protocol):
    """Content-addressed bytes, typed from the bytes themselves.

    An unknown id raises `InputError` with `ASSET_NOT_FOUND`, too many bytes `MEDIA_TOO_LARGE`, and a failure of the
    storage `StoreError`.
    """

    async def put(self, source: MediaSource) -> StoredAsset:
        """Keep the bytes. They are safe by the time that this returns."""

    async def stat(self, asset_id: str) -> StoredAsset:
        """The type and size of an asset."""

    async def read(self, asset_id: str) -> bytes:
        """All of an asset's bytes."""

    def stream(self, asset_id: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        """The bytes from `start` up to, not including, `end`, in chunks."""

    def local_path(self, asset_id: str) -> AbstractAsyncContextManager[Path]:
        """A copy as a file, valid inside the block. Its name may have no extension."""

    async def check(self) -> None:
        """Raise `StoreError` if `put` would fail. It runs before each billed call, so it must be quick."""

    def ids(self, *, put_before: float) -> AsyncIterator[str]:
        """The assets that were last put before that time, in epoch seconds."""

    async def delete(self, asset_id: str) -> None:
        """Remove an asset, if it is there."""


class Intake:
    """For writing a media store: reads a source in chunks, under a size limit, and then names and types it."""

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
        """The asset, once every chunk has been read."""
        return _described(f"sha256-{self._digest.hexdigest()}", self._head, self._size, self._tracks)

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        source = self._source
        if isinstance(source, bytes | bytearray | memoryview):
            self._check_size(len(source))
            for start in range(0, len(source), CHUNK_BYTES):
                yield bytes(source[start : start + CHUNK_BYTES])
        elif isinstance(source, str | os.PathLike):
            try:
                with open(source, "rb") as file:
                    self._check_size(os.fstat(file.fileno()).st_size)
                    while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                        yield chunk
            except OSError as error:
                message = f"cannot read {os.fspath(source)[:300]}: {error.strerror}. Give the path of a file."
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
    """For writing a media store: the asset whose bytes start with `head`.

    With `read(start, length)`, an MP4 file that holds sound alone is told from a video wherever its index is.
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


def asset_not_found(asset_id: str) -> InputError:
    """For writing a media store: the error for an unknown id."""
    message = (
        f"the media store has no asset {asset_id[:128]!r}. Store the bytes with media.put, and use its id. If a job "
        "made it, restore the media store, or make a new take with redo or fresh."
    )
    return InputError(message, code="ASSET_NOT_FOUND", details={"assetId": asset_id[:128]})
