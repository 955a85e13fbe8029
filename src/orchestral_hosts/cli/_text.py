"""Terminal output. Text from users and models must not be able to move the cursor or fake another line."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.cells import cell_len

# Control characters, line separators, and the marks that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: object, most: int | None = None) -> str:
    line = plain(" ".join(str(text).split()))
    return line if most is None or len(line) <= most else f"{line[: most - 3]}..."


def say(text: str, end: str = "\n") -> None:
    """Print a message for the user on standard error."""
    print(plain(text), end=end, file=sys.stderr, flush=True)


def table(rows: Iterable[Sequence[str]]) -> str:
    """Format aligned columns. They are never truncated or wrapped, so that ids can be copied."""
    cells = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def usd(amount: float | None) -> str:
    return "unknown" if amount is None else "$" + re.sub(r"0{1,4}$", "", f"{amount:.6f}")


def total(amount: float | None, known: float) -> str:
    return f"{usd(known)}, and costs that are unknown" if amount is None and known else usd(amount)


def local_time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).strftime("%Y-%m-%d %H:%M")
