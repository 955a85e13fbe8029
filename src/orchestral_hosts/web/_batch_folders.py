"""Decides which batch folders a session can access. Callers refer to a batch only by id, never by path."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestral_core import InputError

_ID = re.compile(r"[0-9a-f]{16}")
_FILE_NAME = re.compile(r'[^\x00-\x1f/\\:*?"<>|]*[^\x00-\x1f/\\:*?"<>|. ]')
_NAME_BYTES = 255


@dataclass(frozen=True)
class BatchLocation:
    """A batch's output folder. One that was started on the page also has a folder of uploads."""

    id: str
    output: Path
    uploads: Path | None = None

    @property
    def sheet(self) -> Path | None:
        """The path of the uploaded sheet. The media that it refers to is in the same folder."""
        return self.uploads and self.uploads / self.name

    @property
    def name(self) -> str:
        return self.output.name if self.uploads is None else self.output.with_name("name").read_text("utf-8")


class BatchFolders:
    """Tells the router where batches are kept.

    Args:
        root: The folder for uploaded sheets and their results, which has a subfolder for each session. Without it,
            uploads of sheets are rejected.
        existing: The output folders of batches that were run elsewhere, by the session that may review them, such as
            `{"local": ["out"]}`.
    """

    def __init__(
        self, root: str | Path | None = None, existing: Mapping[str, Iterable[str | Path]] | None = None
    ) -> None:
        self.root = None if root is None else Path(root).resolve()
        self._existing: dict[str, dict[str, BatchLocation]] = {}
        for session, folders in (existing or {}).items():
            paths = [folders] if isinstance(folders, str | Path) else folders
            resolved = [Path(path).expanduser().resolve() for path in paths]
            self._existing[session] = {_id_of(path): BatchLocation(_id_of(path), path) for path in resolved}

    def of(self, session: str) -> list[BatchLocation]:
        """Return a session's batches: its `existing` folders, and then its uploaded ones, newest first."""
        names = self._home(session).glob("*/name") if self.root else ()
        own = [self.find(session, name.parent.name) for name in sorted(names, key=lambda name: -name.stat().st_mtime)]
        return [*self._existing.get(session, {}).values(), *own]

    def find(self, session: str, id: str) -> BatchLocation:
        """Return a session's batch. Another session's batch raises the same error as one that does not exist."""
        if found := self._existing.get(session, {}).get(id):
            return found
        if self.root and _ID.fullmatch(id) and (folder := self._home(session) / id).joinpath("name").exists():
            return BatchLocation(id, folder / "output", folder / "uploads")
        raise InputError(f"there is no batch {id[:200]!r}. GET /batches lists yours.", code="BATCH_NOT_FOUND")

    def create(self, session: str, sheet_name: str) -> Path:
        """Create a new batch and return its empty uploads folder. The parent folder's name is the batch's id."""
        check_file_name(sheet_name)
        folder = self._home(session) / secrets.token_hex(8)
        (folder / "uploads").mkdir(parents=True)
        (folder / "name").write_text(sheet_name, "utf-8")
        return folder / "uploads"

    def _home(self, session: str) -> Path:
        if self.root is None:
            message = "this server does not accept sheets. To enable uploads, pass a root to its BatchFolders."
            raise InputError(message, code="UPLOAD_INVALID")
        return self.root / hashlib.sha256(session.encode(errors="surrogatepass")).hexdigest()[:32]


def _id_of(folder: Path) -> str:
    return hashlib.sha256(bytes(folder)).hexdigest()[:16]


def is_file_name(name: str) -> bool:
    """Return whether `name` is a plain file name, with no folder, that is valid on every system."""
    return bool(_FILE_NAME.fullmatch(name)) and len(name.encode(errors="replace")) <= _NAME_BYTES


def check_file_name(name: str) -> None:
    if not is_file_name(name):
        message = f'{name[:200]!r} is not a plain file name. Rename the file, without a folder or any of :*?"<>|.'
        raise InputError(message, code="UPLOAD_INVALID")
