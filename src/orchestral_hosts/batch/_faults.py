"""Errors that describe what is wrong with a sheet."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import groupby

from orchestral_core import InputError, JobError, OrchestralError

Fault = tuple[int, str]


class SheetError(InputError):
    """Raised when a sheet cannot be run. Nothing has been paid for."""

    code = "SHEET_INVALID"

    @property
    def faults(self) -> list[Fault]:
        """A `(row number, message)` pair for each problem. Row 0 stands for the sheet as a whole."""
        return [(fault["row"], fault["message"]) for fault in (self.details or {}).get("faults", ())]


def sheet_error(faults: Iterable[Fault]) -> SheetError:
    """Build a `SheetError` whose message has one line for each distinct problem, listing the rows that have it."""
    ordered = sorted(dict.fromkeys(faults), key=lambda fault: fault[0])
    rows: dict[str, list[int]] = {}
    for number, message in ordered:
        rows.setdefault(message, []).append(number)
    lines = [message if numbers == [0] else f"{_ranges(numbers)}: {message}" for message, numbers in rows.items()]
    return SheetError("\n".join(lines), details={"faults": [{"row": row, "message": text} for row, text in ordered]})


def unreadable(message: str, row: int = 0) -> SheetError:
    return sheet_error([(row, message)])


def _ranges(numbers: Sequence[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0])]
    listed = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"{'row' if len(numbers) == 1 else 'rows'} {listed}"


def message_of(error: OrchestralError | JobError) -> str:
    return error.message.removeprefix(f"{error.code}: ")


def suggestion(name: str, known: Sequence[str]) -> str:
    near = difflib.get_close_matches(name[:200], known[:1000], n=1)
    listed = ", ".join(each[:40] for each in known[:20]) + (", ..." if len(known) > 20 else "")
    return f"Did you mean {near[0]!r}?" if near else f"There are: {listed}."
