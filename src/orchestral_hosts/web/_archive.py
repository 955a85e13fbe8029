"""Streams files as a ZIP archive while it is being written, so it is never held in memory or on disk."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_CHUNK_BYTES = 2**20


class _Pipe(io.RawIOBase):
    """An unseekable stream, which makes `zipfile` write each file's size and checksum after its bytes."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def zip_chunks(paths: Iterable[Path]) -> Iterator[bytes]:
    """Yield a ZIP archive of the files. They are stored uncompressed, because media is already compressed."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for path in paths:
            entry = zipfile.ZipInfo.from_file(path, path.name, strict_timestamps=False)
            with path.open("rb") as source, archive.open(entry, "w") as target:
                while chunk := source.read(_CHUNK_BYTES):
                    target.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()
