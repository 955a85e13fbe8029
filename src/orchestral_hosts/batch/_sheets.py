"""Reads CSV, XLSX, JSON Lines and folders as rows of text.

The layout is not guessed from the data. The header is the first row that contains the columns that the caller names,
and a CSV file's separator is the one that produces such a row.
"""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ._csv_damage import split_at_line_break, split_at_separator
from ._faults import Fault, suggestion, unreadable

MAX_ROWS = 100_000
MAX_SHEET_BYTES = 64 * 2**20
MAX_COLUMNS = 1000
MAX_CELLS = 2_000_000
_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_ERROR_VALUE = re.compile(r"\s*#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|ERROR)!)\s*")


class SheetRow(NamedTuple):
    number: int
    """The row number that a spreadsheet shows."""
    cells: list[str]


@dataclass
class Sheet:
    columns: list[str]
    rows: list[SheetRow] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def add(self, number: int, cells: Sequence[str]) -> None:
        if len(self.rows) + len(self.faults) >= MAX_ROWS:
            raise unreadable(f"the sheet has more than {MAX_ROWS:,} rows. Split it.")
        if (len(self.rows) + 1) * len(self.columns) > MAX_CELLS:
            raise unreadable(f"the sheet has more than {MAX_CELLS:,} cells. Split it, or delete columns.")
        self.rows.append(SheetRow(number, [*cells[: len(self.columns)], *[""] * (len(self.columns) - len(cells))]))


class BrokenCell(str):
    """A cell that has an error instead of a value, such as `#N/A`. It matters only if its column is used."""


def fold(name: str) -> str:
    """Normalize a column name so that letter case and spacing are ignored."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def read_sheet(path: Path, needed: Sequence[str], worksheet: str | None = None) -> Sheet:
    """Read a sheet, which must have each of the `needed` columns exactly once. The first of them is the key."""
    try:
        sheet = _read(path, needed, worksheet)
    except OSError as error:
        raise unreadable(f"cannot read {path}: {error.strerror}.") from error
    if not sheet.rows and not sheet.faults:
        raise unreadable(f"{path.name} has no rows.")
    counts = Counter(map(fold, sheet.columns))
    for name in needed:
        if not counts[fold(name)]:
            raise _no_column(name, sheet.columns)
        if counts[fold(name)] > 1:
            raise unreadable(f"more than one column is called {name!r}. Rename all but one.")
    return sheet


def sheet_columns(path: str | Path) -> list[str]:
    """Return a sheet's likely column names, for suggesting to a user before any column has been chosen.

    The header is taken to be the first of the fullest rows near the top.
    """
    path = Path(path)
    _check_size(path)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from ._xlsx import open_workbook

        with open_workbook(path) as book:
            rows = [row for name in book.visible_names for row in islice(book.rows(name), _HEADER_WITHIN)]
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        rows = max(_heads(_text_of(path)).values(), key=lambda head: sum(len(row) > 1 for row in head))
    else:
        return read_sheet(path, ()).columns
    return max(([cell.strip() for cell in row if cell.strip()] for row in rows), key=len, default=[])[:MAX_COLUMNS]


def _read(path: Path, needed: Sequence[str], worksheet: str | None) -> Sheet:
    if path.is_dir():
        return _read_folder(path)
    _check_size(path)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, needed, worksheet)
    if suffix not in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson"):
        raise unreadable(f"{path.name} is not named .csv, .tsv, .xlsx or .jsonl. Save it as one of those.")
    text = _text_of(path)
    return _read_json_lines(text) if suffix in (".jsonl", ".ndjson") else _read_csv(text, needed)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_SHEET_BYTES:
        raise unreadable(f"{path.name} is over {MAX_SHEET_BYTES // 2**20} MiB. Split it.")


def _text_of(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise unreadable(f'line {line} of {path.name} is not UTF-8. Save it as UTF-8 ("CSV UTF-8" in Excel).') from None
    if "\0" in text:
        raise unreadable(f"{path.name} contains NUL bytes, so it is damaged or in UTF-16. Save it as UTF-8.")
    return text


def _read_folder(folder: Path) -> Sheet:
    sheet = Sheet(["name", "file"])
    files = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    for number, path in enumerate(sorted(path for path in files if path.name.lower() not in _SYSTEM_FILES), 1):
        sheet.add(number, [path.stem, path.name])
    return sheet


def _read_json_lines(text: str) -> Sheet:
    objects: list[tuple[int, dict[str, str]]] = []
    names: dict[str, str] = {}
    sheet = Sheet([])
    lines = ((number, line) for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip())
    for number, line in islice(lines, MAX_ROWS + 1):
        try:
            objects.append((number, _cells_of_object(line, names)))
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else str(error)[:100]
            sheet.faults.append((number, f"the line is not one JSON object ({cause})."))
        if len(names) > MAX_COLUMNS:
            raise unreadable(f"the sheet has more than {MAX_COLUMNS:,} columns.")
    if sheet.faults and not objects:
        raise unreadable(sheet.faults[0][1] + " Put one object on each line.", sheet.faults[0][0])
    sheet.columns = list(names.values())
    for number, cells in objects:
        if any(cells.values()):
            sheet.add(number, [cells.get(name, "") for name in names])
    return sheet


def _cells_of_object(line: str, names: dict[str, str]) -> dict[str, str]:
    """Return a line's cells by folded name, adding new names to `names`. Numbers keep their original spelling."""
    spelt = json.loads(line, parse_int=str, parse_float=str, parse_constant=_refuse, object_pairs_hook=tuple)
    if not isinstance(spelt, tuple):
        raise ValueError("it is another kind of value")
    cells: dict[str, str] = {}
    for name, value in spelt:
        if fold(name) in cells:
            raise ValueError(f"it has {name!r} twice")
        is_text = value is None or isinstance(value, str)
        cells[fold(name)] = text = (value or "") if is_text else _json_text(json.loads(line)[name])
        (name + text).encode()  # raises for a lone surrogate
        names.setdefault(fold(name), name)
    return cells


def _refuse(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}: write null")


def _json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _records(text: str, separator: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, **options)


def _heads(text: str) -> dict[str, list[list[str]]]:
    """Return the first rows as each possible separator would split them."""
    heads: dict[str, list[list[str]]] = {separator: [] for separator in _SEPARATORS}
    for separator, rows in heads.items():
        with suppress(csv.Error):  # with the wrong separator, a whole line may exceed the limit on a cell's size
            rows.extend(islice(_records(text, separator, skipinitialspace=True), _HEADER_WITHIN))
    return heads


def _read_csv(text: str, needed: Sequence[str]) -> Sheet:
    heads = _heads(text)
    found = {separator: at for separator, rows in heads.items() if (at := _find_header(rows, needed)) is not None}
    if not found:
        raise _no_header([row for rows in heads.values() for row in rows], needed)
    separator = max(found, key=lambda each: len(heads[each][found[each]]))
    header = next(islice(_records(text, separator), found[separator], None), [])
    is_padded = any(cell.startswith(" ") for cell in header[1:])
    rows = _checked(_records(text, separator, strict=True, skipinitialspace=is_padded))
    return _below_header(rows, found[separator], needed, is_csv=True)


def _checked(records: Iterable[list[str]]) -> Iterator[list[str]]:
    number = 0
    try:
        for record in records:
            number += 1
            yield [BrokenCell(cell) if _ERROR_VALUE.fullmatch(cell) else cell for cell in record]
    except csv.Error as error:
        remedy = 'Close its quotes, and write a quote inside a quoted cell as "".'
        raise unreadable(f"the CSV is damaged ({error}). {remedy}", number + 1) from None


def _read_workbook(path: Path, needed: Sequence[str], worksheet: str | None) -> Sheet:
    from ._xlsx import open_workbook

    with open_workbook(path) as book:
        if worksheet is not None and worksheet not in book.names:
            raise unreadable(f"there is no worksheet {worksheet!r}. {suggestion(worksheet, book.names)}")
        names = book.visible_names if worksheet is None else [worksheet]
        heads = {name: list(islice(book.rows(name), _HEADER_WITHIN)) for name in names}
        found = {name: at for name, rows in heads.items() if (at := _find_header(rows, needed)) is not None}
        if not found:
            raise _no_header([row for rows in heads.values() for row in rows], needed)
        if len(found) > 1:
            raise unreadable(f"the worksheets {', '.join(found)} all have these columns. Name one with --worksheet.")
        ((name, at),) = found.items()
        return _below_header(book.filled_rows(name, at + 1), at, needed)


def _find_header(rows: Sequence[Sequence[str]], needed: Sequence[str]) -> int | None:
    wanted = set(map(fold, needed))
    return next((at for at, row in enumerate(rows) if wanted <= set(map(fold, row))), None)


def _no_header(rows: Sequence[Sequence[str]], needed: Sequence[str]) -> Exception:
    wanted = set(map(fold, needed))
    named = [[cell for cell in row if cell.strip()] for row in rows]
    best = max(named, key=lambda row: (len(wanted & set(map(fold, row))), len(row)), default=[])
    if not best:
        return unreadable("the sheet is empty.")
    return _no_column(next(name for name in needed if fold(name) not in map(fold, best)), best)


def _no_column(name: str, columns: Sequence[str]) -> Exception:
    return unreadable(f"there is no column {name!r} in the header. {suggestion(name, columns)}")


def _below_header(rows: Iterable[list[str]], at: int, needed: Sequence[str], *, is_csv: bool = False) -> Sheet:
    numbered = islice(enumerate(rows, 1), at, None)
    header = [cell.strip() for cell in next(numbered)[1]]
    header_width = len(header)
    while not header[-1]:
        header.pop()
    if len(header) > MAX_COLUMNS:
        raise unreadable(f"the sheet has more than {MAX_COLUMNS:,} columns.")
    sheet, wanted = Sheet(header), set(map(fold, needed))
    used = [(index, fold(name)) for index, name in enumerate(header) if fold(name) in wanted]
    written: list[SheetRow] = []
    for number, cells in numbered:
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            remedy = "Give each column a name, and in a CSV put quotes around a cell that contains the separator."
            sheet.faults.append((number, f"it has more cells than the header in row {at + 1}. {remedy}"))
        elif all(index < len(cells) and fold(cells[index]) == name for index, name in used):
            sheet.faults.append((number, f"it repeats the header in row {at + 1}. Delete one of them."))
        else:
            sheet.add(number, cells)
            if is_csv:
                written.append(SheetRow(number, cells))
    sheet.faults += split_at_separator(written, header_width, [*map(fold, header)].index(fold(needed[0])))
    sheet.faults += split_at_line_break(written, len(header), header_width)
    if sheet.rows and _is_sum([sheet.rows[-1].cells[index] for index, _ in used]):
        sheet.faults.append((sheet.rows.pop().number, "it looks like a row of totals. Delete it, or fill its cells."))
    return sheet


def _is_sum(cells: Sequence[str]) -> bool:
    names = {fold(cell).rstrip(":") for cell in cells}
    return "" in names and not names.isdisjoint(("total", "totals", "grand total", "sum"))
