"""Checks an output path."""

import os
import tempfile
from contextlib import suppress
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


def refuse_overwrite(output: str | Path, *inputs: str | Path | None) -> None:
    """Raise if the output is one of the command's input files, under any of its names."""
    for path in filter(None, inputs):
        with suppress(OSError):  # a missing input is reported when it is read
            if os.path.samefile(os.path.expanduser(path), os.path.expanduser(output)):
                message = f"saving to {output} would overwrite the input {path}. Choose another place with --output."
                raise InputError(message, code="OUTPUT_UNWRITABLE")
