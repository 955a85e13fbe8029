"""Builds a job's input from a row's cells, using `FIELD=TEMPLATE` pairs."""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from orchestral_core import InputError, Pattern, input_schema, to_json_schema

from .._fields import Fields
from ._faults import suggestion
from ._sheets import BrokenCell, fold

_PLACEHOLDER = re.compile(r'\{\{|\}\}|\{([^{}"]+)\}')
_PLACEHOLDER_IN_JSON = re.compile(r'("(?:[^"\\]|\\.)*")|\{([^{}"]+)\}')
_BRACE = re.compile(r'(\{\s*\\?")|(\{\})|[{}]')
_WORDS = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def columns_in(pairs: Sequence[tuple[str, str]]) -> list[str]:
    return [found[1] for _, template in pairs for found in _PLACEHOLDER.finditer(template) if found[1]]


def cell_text(cell: str, column: str) -> str:
    """Normalize a cell's text, so that saving the file differently does not make a row count as changed."""
    if isinstance(cell, BrokenCell):
        raise InputError(f"the cell in {column} is {cell}. Correct it in a spreadsheet program, and save the file.")
    return unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", cell).strip())


class RowTemplate:
    """Fills a pattern's fields and slots from cells. Without templates, each column fills the one of the same name."""

    def __init__(self, pattern: Pattern, pairs: Sequence[tuple[str, str]], columns: Sequence[str]) -> None:
        self._fields = Fields(to_json_schema(input_schema(pattern)))
        self._slots = Fields({"properties": {need.slot: {} for need in pattern.asset_needs}})
        self._index = {fold(name): at for at, name in enumerate(columns)}
        self._pairs = list(pairs) or self._by_name(columns)
        known = [name for name in (*self._fields.properties, *self._slots.properties) if name != "references"]
        if not self._pairs:
            message = f"no column is named like a field of {pattern.id}. Add templates, such as 'prompt={{Name}}'."
            raise InputError(f"{message} Its fields and slots are: {', '.join(known)}.")
        for name, template in self._pairs:
            _check_braces(name, template)
            top = name.split(".")[0]
            is_known = self._slots.find(name) or (self._fields.find(top) and top != "references")
            if not is_known and self._fields.properties and not name.endswith(":"):
                raise InputError(f"{pattern.id} has no field or slot {name[:80]!r}. {suggestion(name, known)}")
        if not columns_in(self._pairs):
            message = "no template uses a column, so every row would get the same result. Put a column's name in braces"
            raise InputError(f"{message}, as in '{self._pairs[0][0]}={{{columns[-1][:80]}}}'.")
        self._types = {name: self._field(name)[1] for name, _ in self._pairs}
        self._check_repeats()

    def _by_name(self, columns: Sequence[str]) -> list[tuple[str, str]]:
        def bare(name: str) -> str:
            return re.sub(r"[ _-]", "", fold(name))

        names = {bare(name): name for name in (*self._fields.properties, *self._slots.properties)}
        names.pop("references", None)
        pairs = [(names[bare(column)], f"{{{column}}}") for column in columns if bare(column) in names]
        if len(dict(pairs)) < len(pairs):
            raise InputError("two columns are named like the same field. Rename one, or add templates.")
        return pairs

    def _slot(self, name: str) -> str | None:
        return None if self._fields.find(name) else self._slots.find(name)

    def _field(self, name: str) -> tuple[list[str], set[str]]:
        """Return a field's path, as the schema spells it, and its types."""
        fields, path = self._fields, []
        for part in name.removesuffix(":").split("."):
            path.append(fields.find(part) or part)
            fields = fields.field(path[-1])
        return path, fields.types - {"null"}

    def _check_repeats(self) -> None:
        """Raise if a template would overwrite an earlier one. Repeating a slot or a list adds to it instead."""
        filled: set[tuple[str, ...]] = set()
        for name, _ in self._pairs:
            path, types = self._field(name)
            is_added = self._slot(name) or (types == {"array"} and not name.endswith(":"))
            if tuple(path) in filled and not is_added:
                raise InputError(f"more than one template sets {'.'.join(path)[:80]}. Join them into one.")
            filled.update(tuple(path[: end + 1]) for end in range(len(path)))

    def fill(self, cells: Sequence[str]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        """Return the input and the `(slot, path)` pairs.

        A plain `{Column}` template with an empty cell is left unset.
        """
        input: dict[str, Any] = {}
        words, paths = [], []
        for name, template in self._pairs:
            values = {each: cell_text(cells[self._index[fold(each)]], each) for each in columns_in([(name, template)])}
            if values and not any(values.values()):
                if not _PLACEHOLDER.fullmatch(template):
                    raise InputError(f"{name} would be made from empty cells. Fill in {' or '.join(values)}.")
            elif name.endswith(":"):
                words.append((name, _fill_json(template, values)))
            elif slot := self._slot(name):
                paths.append((slot, _fill_text(template, values)))
            else:
                words.append((name, self._spelt(name, _fill_text(template, values), is_cell=bool(values))))
        self._fields.apply(input, words)
        return input, paths

    def _spelt(self, name: str, text: str, *, is_cell: bool) -> str:
        """Convert a spreadsheet's spelling of a boolean or a number to JSON's."""
        types = self._types[name]
        if types == {"boolean"}:
            return _WORDS.get(text.lower(), text)
        if types == {"integer"} and is_cell and _GROUPED.fullmatch(text):
            raise InputError(f"{name} is {text}, which may mean thousands. Write it without a separator.")
        if types and types <= {"integer", "number"}:
            return re.sub(r"^\+?0*(?=\d)", "", re.sub(r"^\.", "0.", text))
        return text


def _check_braces(name: str, template: str) -> None:
    """Raise for a brace that is not part of a placeholder, an escape, or a JSON object that is quoted in the text."""
    is_json = name.endswith(":")
    for text in [string for string, _ in _PLACEHOLDER_IN_JSON.findall(template)] if is_json else [template]:
        depth = 0
        for found in _BRACE.finditer(_PLACEHOLDER.sub("_", text)):
            depth += 1 if found[1] else 0 if found[2] else -1
            if depth < 0 or found[0] == "{":
                depth = -1
                break
        if depth:
            remedy = "Write a column as {Name}, and a literal brace as {{ or }}."
            raise InputError(f"the template for {name.removesuffix(':')[:80]} has an unmatched brace. {remedy}")


def _fill_text(template: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values[found[1]] if found[1] else found[0][0], template)


def _fill_json(template: str, values: dict[str, str]) -> str:
    """Fill a JSON template. Inside a string, a cell is escaped as text. Elsewhere it must be one JSON value."""

    def fill(found: re.Match[str]) -> str:
        if found[1]:
            escaped = {name: json.dumps(value)[1:-1] for name, value in values.items()}
            return _fill_text(found[1], escaped)
        try:
            return json.dumps(json.loads(values[found[2]]))
        except (ValueError, RecursionError):
            raise InputError(f'the cell in {found[2]} is not JSON. For text, write "{{{found[2]}}}".') from None

    return _PLACEHOLDER_IN_JSON.sub(fill, template)
