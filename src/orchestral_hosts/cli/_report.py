"""Prints notes and errors for every command. It needs no extra, and never interprets text as markup."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from orchestral_core import OrchestralError
from orchestral_core._internal import to_job_error

DEBUG = "ORCHESTRAL_DEBUG"


def note(label: str, text: str) -> None:
    """Print one line on standard error, replacing any line breaks and control characters in the text."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    print(f"{label}: {line}", file=sys.stderr)


def show_logs() -> None:
    """Send warnings to standard error, such as the calls that a shutdown is waiting for. For long-running commands."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")


@contextmanager
def errors_as_one_line() -> Iterator[None]:
    """Turn any error into one line and a non-zero exit. With `ORCHESTRAL_DEBUG` set, show logs and the traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot encode must not be an error
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get(DEBUG):
        logging.basicConfig(level=logging.INFO)
        yield
        return
    logging.getLogger("orchestral").addHandler(logging.NullHandler())  # otherwise Python would print the error again
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        note("error", _describe(to_job_error(error).cause or error))
        sys.exit(1)


def _describe(error: BaseException) -> str:
    if isinstance(error, OrchestralError):
        return f"{error.message.removeprefix(f'{error.code}: ')} [{error.code}]"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error} (set {DEBUG}=1 to see where)"
