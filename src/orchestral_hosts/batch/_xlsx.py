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
    from openpyxl.utils.escape import unescape

_MAX_UNPACKED_BYTES = 4 * MAX_SHEET_BYTES
_LAST_ROW = 2**20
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
    digits = re.fullmatch(r"([^0#?.,A-Za-z@/]*)([#,]*)([0-]*0)(?:\.(0+))?([^0#?.,A-Za-z@/]*)", code)
    if digits is None or abs(number) >= 10**15 or len(code) > 100:
        return f"{number:f}"
    texts = ["".join(filter(None, token)) for token in tokens]
    before, after = "".join(texts[: digits.end(1)]), "".join(texts[digits.start(5) :])
    places = min(len(digits[4] or ""), 10)
    shown = (abs(number) * (100 if "%" in code else 1)).quantize(Decimal(10) ** -places, ROUND_HALF_UP)
    whole, point, fraction = f"{shown:f}".partition(".")
    if "," in digits[2]:
        whole = f"{int(whole):,}"
    else:
        rest, mask = list(whole.zfill(digits[3].count("0"))), reversed(digits[3])
        tail = [rest.pop() if mark == "0" else mark for mark in mask]
        whole = "".join(rest + tail[::-1])
    return f"{'-' if number < 0 else ''}{before}{whole}{point}{fraction}{after}".strip()
