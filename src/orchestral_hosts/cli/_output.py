"""Checks an output path."""

import tempfile
from pathlib import Path

from orchestral_core import InputError

from .._files import unwritable


def check_output(path: Path, suffix: str) -> None:
    """Raise before the work starts if its result could not be written to `path`."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"cannot write {path}. Use the name of a {suffix} file.", code="OUTPUT_UNWRITABLE")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise unwritable(path, error) from error
