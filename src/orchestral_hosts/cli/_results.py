"""Saves a job's media to the output folder or file."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from orchestral_core import InputError, MediaStore

from .._files import extension_of, media_in, save_asset, save_into
from ._report import note

_SPELLINGS = {"jpeg": "jpg", "tif": "tiff"}


@dataclass(frozen=True)
class Destination:
    path: Path
    is_named_as_folder: bool = False

    @classmethod
    def parse(cls, output: str) -> Self:
        """Read the text of `--output`. A `Path` would have lost its trailing slash."""
        return cls(Path(output).expanduser(), os.path.basename(output) in ("", "."))

    @property
    def is_file(self) -> bool:
        return self.path.suffix[1:2].isalpha() and not (self.is_named_as_folder or self.path.is_dir())

    @property
    def folder(self) -> Path:
        return self.path.parent if self.is_file else self.path

    def check(self) -> None:
        """Raise before the work starts if the destination is not writable. The folder is created only when needed."""
        folder = self.folder.absolute()
        try:
            tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
        except OSError as error:
            message = f"cannot write to {self.folder}: {error.strerror}. Choose another place with --output."
            raise InputError(message, code="OUTPUT_UNWRITABLE") from error

    async def save_all(self, media: MediaStore, value: Any) -> dict[str, str]:
        """Save every asset in a JSON value, and return the paths by asset id."""
        return {id: str(await save_into(media, id, self.folder, label)) for id, label in media_in(value).items()}

    async def save_result(self, media: MediaStore, output: Any, text: str) -> dict[str, str]:
        """Save a job's output. If the destination is a file, it receives the first asset, or else the text."""
        if not self.is_file:
            return await self.save_all(media, output)
        self.folder.mkdir(parents=True, exist_ok=True)
        ids = list(media_in(output))
        if not ids:
            self.path.write_text(f"{text}\n", encoding="utf-8")
            return {}
        await save_asset(media, ids[0], self.path)
        suffix, extension = self.path.suffix[1:].lower(), await extension_of(media, ids[0])
        if extension not in (_SPELLINGS.get(suffix, suffix), "bin"):
            note("warning", f"{self.path} holds {extension}. Media is saved as it was made.")
        if len(ids) > 1:
            note("note", f"the job made {len(ids)} files. Pass a folder to --output to save them all.")
        return {ids[0]: str(self.path)}
