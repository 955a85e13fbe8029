"""Text that is written into a spreadsheet."""

import re

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r" *[+-](\d[\d.,]*([eE][+-]?\d+)?%?)? *")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula. A signed number is none."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
