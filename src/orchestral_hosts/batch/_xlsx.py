"""Reads the cells of an XLSX file as text."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from orchestral_core import OrchestralError, needs_extra

from ._faults import unreadable
from ._sheets import MAX_COLUMNS, MAX_SHEET_BYTES, BrokenCell

with needs_extra("xlsx"):
    from openpyxl import load_workbook
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.utils.cell import column_index_from_string
    from openpyxl.utils.escape import unescape

_MAX_UNPACKED_BYTES = 4 * MAX_SHEET_BYTES
_LAST_ROW = 2**20
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_FORMAT_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].|(.)', re.DOTALL)


class XlsxFile:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack = path, stack
        self._values = self._open(data_only=True)
        self.names: list[str] = [sheet.title for sheet in self._values.worksheets]
        self.visible_names = [name for name in self.names if self._values[name].sheet_state == "visible"]

    def _open(self, *, data_only: bool) -> Any:
        return self._stack.enter_context(closing(load_workbook(self._path, read_only=True, data_only=data_only)))

    def rows(self, name: str) -> Iterator[list[str]]:
        """Yield a worksheet's rows, using each formula's saved value. Formulas are read only if a cell has no value."""
        formulas: Iterator[tuple[int, Any]] | None = None
        for number, row in enumerate(_cells(self._values[name])):
            texts = [_text_of(cell) for cell in row]
            blank = [at for at, cell in enumerate(row) if cell is not EMPTY_CELL and _is_unset(cell)]
            if blank:
                formulas = formulas or enumerate(_cells(self._open(data_only=False)[name]))
                written = next(cells for at, cells in formulas if at == number)
                for at in blank:
                    if written[at].data_type == "f":
                        texts[at] = BrokenCell("(a formula that was never calculated)")
            yield texts

    def filled_rows(self, name: str, header: int) -> Iterator[list[str]]:
        """Yield a worksheet's rows, repeating a merged cell below the header in each row that it spans.

        It is not repeated across columns or in an empty row, where merging is only layout.
        """
        merged = _merged_cells(self._values[name])
        spans: dict[int, tuple[int, str]] = {}
        for number, texts in enumerate(self.rows(name), 1):
            if any(map(str.strip, texts)):
                spans = {column: span for column, span in spans.items() if span[0] >= number}
                texts.extend([""] * (max(spans, default=-1) + 1 - len(texts)))
                for column, (_, text) in spans.items():
                    texts[column] = text
            if number > header:
                spans |= {at: (last, texts[at]) for at, last in merged.get(number, {}).items() if at < len(texts)}
            yield texts


@contextmanager
def open_workbook(path: Path) -> Iterator[XlsxFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise unreadable(f"{path.name} unpacks to over {_MAX_UNPACKED_BYTES // 2**20} MiB. Split it.")
        with ExitStack() as stack, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
            yield XlsxFile(path, stack)
    except OrchestralError:
        raise
    except Exception as error:  # openpyxl has no error type of its own
        cause = f"{path.name} is damaged, has a password or is not an XLSX file ({str(error)[:100]})."
        raise unreadable(f"{cause} Save it again as XLSX or CSV.") from error


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
    return (row[: MAX_COLUMNS + 1] for row in islice(sheet.iter_rows(), _LAST_ROW))


def _merged_cells(sheet: Any) -> dict[int, dict[int, int]]:
    """Return the last row of each merged range, by its first row and column. Read-only openpyxl does not list them."""
    merged: dict[int, dict[int, int]] = {}
    with sheet._get_source() as source:
        text = b""
        while chunk := source.read(2**20):
            text = text[-200:] + chunk  # a tag may span two chunks
            for column, first, last in _MERGED.findall(text):
                merged.setdefault(int(first), {})[column_index_from_string(column.decode()) - 1] = int(last)
    return merged


def _is_unset(cell: Any) -> bool:
    """Return whether a cell has no saved value. A formula that returned empty text has the type `str` instead."""
    return cell.value is None and cell.data_type == "n"


def _text_of(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return BrokenCell(value) if cell.data_type == "e" else unescape(value)
        case bool():
            return "TRUE" if value else "FALSE"
        case int() | float():
            return _number_as_shown(value, cell.number_format or "General")
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
        case date() | time():
            return value.isoformat()
    return str(value)


def _number_as_shown(value: float, format: str) -> str:
    """Format a number as the sheet shows it, with zeros, decimals, percent sign and text. Other formats are ignored."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    tokens = [match.groups() for match in _FORMAT_TOKEN.finditer(format.split(";")[0])]
    code = "".join(token[3] or ("-" if "-" in token[:2] else "\0") for token in tokens)
    digits = re.fullmatch(r"([^0#?.,A-Za-z@/]*)([#,]*)([0-]*0|#)(?:\.(0+#*|#+))?([^0#?.,A-Za-z@/]*)", code)
    if digits is None or abs(number) >= 10**15 or len(code) > 100:
        return f"{number:f}"
    texts = ["".join(filter(None, token)) for token in tokens]
    before, after = "".join(texts[: digits.end(1)]), "".join(texts[digits.start(5) :])
    places = min(len(digits[4] or ""), 10)
    shown = (abs(number) * (100 if "%" in code else 1)).quantize(Decimal(10) ** -places, ROUND_HALF_UP)
    whole, _, fraction = f"{shown:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(min((digits[4] or "").count("0"), places), "0")
    if "," in digits[2]:
        whole = f"{int(whole):,}"
    elif digits[3] != "#":
        rest, mask = list(whole.zfill(digits[3].count("0"))), reversed(digits[3])
        tail = [rest.pop() if mark == "0" else mark for mark in mask]
        whole = "".join(rest + tail[::-1])
    return f"{'-' if number < 0 else ''}{before}{whole}{'.' if fraction else ''}{fraction}{after}".strip()
