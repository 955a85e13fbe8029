"""Formats a spend report as a table or as CSV."""

import csv
import io
from collections.abc import Sequence

from orchestral_core import SpendRow

from .._cells import as_text
from ._text import table, usd


def report_table(names: Sequence[str], rows: Sequence[SpendRow]) -> str:
    if not rows:
        return "There are no calls."
    lines = [[*(row.group[name] or "(none)" for name in names), *_sums([row])] for row in rows]
    if names:
        lines.append(["Total", *[""] * (len(names) - 1), *_sums(rows)])
    return table([[*map(str.upper, names), "CALLS", "KNOWN COST", "UNKNOWN COSTS"], *lines])


def _sums(rows: Sequence[SpendRow]) -> list[str]:
    unknown = sum(row.unknown_calls for row in rows)
    doubt = f"{unknown}, with {usd(sum(row.reserved for row in rows))} reserved" if unknown else ""
    return [str(sum(row.calls for row in rows)), usd(sum(row.known for row in rows)), doubt]


def report_csv(names: Sequence[str], rows: Sequence[SpendRow]) -> str:
    """Format a report as CSV. `total_usd` is empty if any cost in the row is unknown."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*names, "calls", "total_usd", "known_usd", "unknown_calls", "reserved_usd"])
    for row in rows:
        group = (as_text(row.group[name] or "") for name in names)
        writer.writerow([*group, row.calls, _usd(row.total), _usd(row.known), row.unknown_calls, _usd(row.reserved)])
    return text.getvalue().removesuffix("\r\n")


def _usd(amount: float | None) -> str:
    return "" if amount is None else usd(amount).removeprefix("$")
