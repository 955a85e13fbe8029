"""Escapes text that is written into a spreadsheet."""

import re

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r" *[+-](\d[\d.,]*([eE][+-]?\d+)?%?)? *")


def as_text(cell: str) -> str:
    """Prefix a cell with an apostrophe if a spreadsheet would run it as a formula. Signed numbers are unchanged."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
