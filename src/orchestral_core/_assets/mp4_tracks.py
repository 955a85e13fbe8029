"""Detects MP4 files that contain only audio, such as Android voice memos. Their first bytes look like a video's."""

from collections.abc import Callable

_HEADER_BYTES = 20
_MAX_BOXES = 256


class TrackScanner:
    """Walks an MP4 file's boxes to find its tracks, which may come after the media data. It never seeks backward."""

    def __init__(self) -> None:
        self._at: int | None = 0
        self._end = 2**64
        self._boxes = 0
        self._handlers: set[bytes] = set()
        self._tail = b""

    @property
    def is_sound_alone(self) -> bool:
        return b"soun" in self._handlers and b"vide" not in self._handlers and self._at == self._end

    def scan(self, read: Callable[[int, int], bytes]) -> None:
        """Continue scanning for as long as `read(start, length)` returns enough bytes."""
        while self._at is not None and self._at < self._end and b"vide" not in self._handlers:
            header = read(self._at, _HEADER_BYTES)
            kind, is_large = header[4:8], header[:4] == b"\0\0\0\1"
            if len(header) < (_HEADER_BYTES if kind == b"hdlr" or is_large else 8):
                return
            length, self._boxes = int.from_bytes(header[8:16] if is_large else header[:4]), self._boxes + 1
            if length < 8 or self._boxes > _MAX_BOXES or (self._at == 0 and kind != b"ftyp"):
                self._at = None
                return
            if kind == b"moov":
                self._end = self._at + length
            elif kind == b"hdlr":
                self._handlers.add(header[16:20])
            self._at += (16 if is_large else 8) if kind in (b"moov", b"trak", b"mdia") else length

    def feed(self, offset: int, chunk: bytes) -> None:
        """Scan the next chunk of a streamed file. `offset` is the chunk's position in the file."""
        if self._at is not None and self._at < offset + len(chunk):
            window, start = self._tail + chunk, offset - len(self._tail)
            self.scan(lambda at, length: window[at - start : at - start + length])
        self._tail = (self._tail + chunk[-_HEADER_BYTES:])[-_HEADER_BYTES:]
