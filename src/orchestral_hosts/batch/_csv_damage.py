"""Finds the CSV rows that missing quotes have split.

A row's width alone proves nothing, because programs drop or pad trailing empty cells, and Excel does so differently in
each block of 16 rows. So each check also needs a sign in the row's text or in the rows around it.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ._faults import Fault

Rows = Sequence[tuple[int, Sequence[str]]]
"""Each row's number, and its cells as they were written."""


def split_at_separator(rows: Rows, header_width: int, key_at: int) -> Iterator[Fault]:
    """Find rows whose only surplus cells are empty, because a split cell pushed them past the header."""
    widths = [len(cells) for _, cells in rows]
    narrowest = min(widths) if len(widths) > 1 else header_width
    for at, (number, cells) in enumerate(rows):
        if len(cells) <= max(header_width, narrowest):
            continue
        parts = ["" if index == key_at else cell for index, cell in enumerate(cells)]
        tails = [tail for head, tail in pairwise(parts) if head.strip() and tail.strip()]
        neighbors = widths[max(at - 1, 0) : at] + widths[at + 1 : at + 2]
        if any(tail.startswith(" ") for tail in tails) or (tails and len(cells) > max(neighbors, default=len(cells))):
            remedy = "Put quotes around a cell that contains the separator, or delete the extra separator at its end."
            yield number, f"it has more cells than the header. {remedy}"


def split_at_line_break(rows: Rows, named: int, header_width: int) -> Iterator[Fault]:
    """Where rows start with a code, find those that are completed by short lines that do not."""
    if not all(_is_code(cells[0]) for at, (_, cells) in enumerate(rows) if at == 0 or len(cells) >= named):
        return
    starts = [at for at, (_, cells) in enumerate(rows) if _is_code(cells[0]) or not cells[0].strip()]
    for start, end in pairwise([*starts, len(rows)]):
        if end - start > 1 and named <= 1 + sum(len(cells) - 1 for _, cells in rows[start:end]) <= header_width:
            remedy = "Put quotes around a cell that contains a line break, or give the row all of its separators."
            yield rows[end - 1][0], f"it looks like the rest of row {rows[start][0]}. {remedy}"


def _is_code(cell: str) -> bool:
    return len(cell.split()) == 1 and any(map(str.isdigit, cell))
