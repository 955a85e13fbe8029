"""Writes the visible contents of a batch's folder: `files/`, `replaced/` and `results.csv`."""

import csv
import hashlib
import io
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from orchestral_core import InputError, MediaStore

from .._cells import as_text
from .._files import extension_of, media_in, save_asset, unwritable
from ._sheets import fold
from ._state import STATE_FILE, BatchRow

RESULTS, FILES, REPLACED = "results.csv", "files", "replaced"

_OUR_COLUMNS = ("status", "cost", "error", "files", "decision", "note")
_STEM_BYTES = 100
_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\w", re.IGNORECASE)


def check_folder(folder: Path, source: Path) -> None:
    """Raise if a batch in this folder would overwrite files that it did not create."""
    is_new = not (folder / STATE_FILE).exists()
    if is_own_path(folder, source):
        message = f"{source} is a part of the batch's own results. Copy it elsewhere, or choose another folder."
    elif folder.exists() and not folder.is_dir():
        message = f"{folder} is a file. Choose a folder for the results."
    elif is_new and (taken := [name for name in (RESULTS, FILES) if (folder / name).exists()]):
        message = f"{folder / taken[0]} exists, and belongs to no batch. Move it, or choose another folder."
    else:
        return
    raise InputError(message, code="OUTPUT_UNWRITABLE")


def is_own_path(folder: Path, path: Path) -> bool:
    return any(path.resolve().is_relative_to(folder.resolve() / name) for name in (RESULTS, FILES))


def stem_for(key: str, taken: set[str]) -> str:
    """Return a file name stem for a key: the key itself if it is portable, or else a cleaned form plus a digest.

    A stem has no dots, so one row's numbered files cannot clash with another row's. `taken` holds case-folded stems.
    """
    stem = re.sub(r"[^\w -]+", "-", key).encode()[:_STEM_BYTES].decode(errors="ignore").strip("- ")
    if stem != key or _DEVICE.fullmatch(stem) or fold(stem) in taken:
        stem = f"{stem or 'row'}~{hashlib.sha256(key.encode()).hexdigest()[:10]}"
    taken.add(fold(stem))
    return stem


async def save_output(media: MediaStore, output: Any, folder: Path, stem: str, saved: Collection[str]) -> list[str]:
    """Save an output's media as `KEY.png`, `KEY.2.png` and so on. An output without media is saved as text or JSON.

    `saved` names the files that were written for this output before. The user may have edited them, so they are kept.
    """

    def make_room(name: str, digest: str) -> bool:
        """Set aside any other file of this name. Return `False` if there is nothing to write."""
        with _writing(folder / name):
            if (folder / name).exists() and (name in saved or _digest_of(folder / name) == digest):
                return False
        set_aside(folder, [name])
        return True

    names = []
    with _writing(folder / FILES):
        (folder / FILES).mkdir(exist_ok=True)
    for number, asset_id in enumerate(media_in(output), 1):
        names.append(f"{FILES}/{stem}{f'.{number}' if number > 1 else ''}.{await extension_of(media, asset_id)}")
        if make_room(names[-1], asset_id.removeprefix("sha256-")):
            await save_asset(media, asset_id, folder / names[-1])
    if not names:
        text = output.get("text") if isinstance(output, dict) else output
        names.append(f"{FILES}/{stem}.{'txt' if isinstance(text, str) else 'json'}")
        content = (text if isinstance(text, str) else json.dumps(output, indent=2)) + "\n"
        if make_room(names[0], hashlib.sha256(content.encode(errors="replace")).hexdigest()):
            _replace(folder / names[0], content)
    return names


def set_aside(folder: Path, files: Iterable[str], *, is_copied: bool = False) -> list[str]:
    """Move files to `replaced/`, because they may be the only copy of paid work.

    Returns the new name of each, or `""` if it is missing. No name is used twice, so each can be moved back.
    """
    names = []
    with _writing(folder / REPLACED):
        for path in (folder / name for name in files):
            name = ""
            if path.exists():
                (folder / REPLACED).mkdir(exist_ok=True)
                stem = f"{REPLACED}/{path.stem}.{_digest_of(path)[:10]}"
                options = (f"{stem}{f'-{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
                name = next(option for option in options if not (folder / option).exists())
                (shutil.copy2 if is_copied else os.replace)(path, folder / name)
            names.append(name)
    return names


def bring_back(folder: Path, aside: Sequence[str], files: Sequence[str]) -> None:
    """Move the files that `set_aside` returned to these names, skipping any that are gone."""
    for source, name in zip(aside, files, strict=True):
        if source and (folder / source).exists():
            set_aside(folder, [name])
            with _writing(folder / name):
                (folder / FILES).mkdir(exist_ok=True)
                (folder / source).replace(folder / name)


def saved_files(folder: Path) -> set[str]:
    parts = [part for part in (FILES, REPLACED) if (folder / part).is_dir()]
    return {f"{part}/{name}" for part in parts for name in os.listdir(folder / part)}


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_results(folder: Path, columns: Sequence[str], rows: Iterable[BatchRow]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*map(as_text, columns), *_OUR_COLUMNS])
    for row in rows:
        cost = "" if row.cost is None else f"{row.cost:.9f}".rstrip("0").rstrip(".")
        ours = row.status, cost, row.error or "", "; ".join(row.files), row.decision or "", row.note
        writer.writerow(map(as_text, [*(row.cells.get(name, "") for name in columns), *ours]))
    _replace(folder / RESULTS, "\ufeff" + text.getvalue())  # Excel needs the byte order mark to read UTF-8


def distinct_columns(columns: Sequence[str]) -> list[str]:
    """Add a number to each column name that repeats an earlier one, or one of the columns that results.csv adds."""
    taken, names = set(_OUR_COLUMNS), []
    for column in columns:
        name, number = column, 1
        while fold(name) in taken:
            name = f"{column} ({(number := number + 1)})".strip()
        taken.add(fold(name))
        names.append(name)
    return names


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".orchestral-{secrets.token_hex(6)}.part")
    with _writing(path):
        try:
            with draft.open("xb") as file:
                file.write(text.encode(errors="replace"))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error
