"""Parses a file into JSON values with their positions. `read_json` and the YAML reader both feed a `Builder`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ._graph import MAX_VALUES
from ._problems import brief
from ._references import Path

MAX_FILE_BYTES = 2 * 2**20
MAX_FILE_DEPTH = 100
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}"]+')
_INTEGER = re.compile(r"-?[0-9]+")


class SourceError(Exception):
    """An error in a file's text, at a character offset."""

    def __init__(self, code: str, offset: int, message: str, hint: str) -> None:
        self.code, self.offset, self.message, self.hint = code, offset, message, hint


@dataclass(slots=True)
class Located:
    """A value and its starting offset. `size`, `count` and `depth` measure it with its aliases expanded."""

    value: Any
    offset: int
    children: dict[str | int, "Located"] = field(default_factory=dict)
    key_offsets: dict[str | int, int] = field(default_factory=dict)
    size: int = 0
    count: int = 1
    depth: int = 0

    def find(self, path: Path, *, key: bool = False) -> int:
        """Return the offset of the value or key at a path, or of its nearest ancestor if the path does not exist."""
        node, offset = self, self.offset
        for part in path:
            if part not in node.children:
                return offset
            offset = node.key_offsets.get(part, node.children[part].offset)
            node = node.children[part]
        return offset if key or isinstance(node.value, dict | list) else node.offset


@dataclass(slots=True)
class _Open:
    node: Located
    key: Located | None = None
    merges: bool = False
    merged: list[Located] = field(default_factory=list)


class Builder:
    """Builds values without recursion, and stops at the first token that exceeds a limit.

    `errors` collects the problems after which it could continue.
    """

    def __init__(self) -> None:
        self.root: Located | None = None
        self.errors: list[SourceError] = []
        self.warnings: list[SourceError] = []
        self._open: list[_Open] = []
        self._count = self._size = 0

    @property
    def wants_key(self) -> bool:
        return bool(self._open) and isinstance(self._open[-1].node.value, dict) and self._open[-1].key is None

    def key(self, name: str, offset: int, *, merges: bool = False) -> None:
        """Set the key of the next value. With `merges`, that value supplies any keys that the mapping lacks."""
        self._charge(Located(name, offset, size=len(name), count=0), offset)
        self._open[-1].key, self._open[-1].merges = Located(name, offset), merges

    def scalar(self, value: Any, offset: int) -> Located:
        node = Located(value, offset, size=len(value) if isinstance(value, str) else 1)
        self.repeat(node, offset)
        return node

    def repeat(self, node: Located, offset: int) -> None:
        """Add a complete value, which may already have been added elsewhere."""
        self._charge(node, offset)
        self._attach(node, offset)

    def open(self, empty: dict[str, Any] | list[Any], offset: int) -> None:
        node = Located(empty, offset, depth=1)
        self._charge(node, offset)
        self._open.append(_Open(node))

    def close(self) -> Located:
        top = self._open.pop()
        node = top.node
        for other in top.merged:
            for name, child in other.children.items():
                if name not in node.children:
                    node.value[name], node.children[name] = child.value, child
                    node.key_offsets[name] = other.key_offsets[name]
        self._attach(node, node.offset)
        return node

    def _charge(self, node: Located, offset: int) -> None:
        self._count += node.count
        self._size += node.size
        if len(self._open) + node.depth > MAX_FILE_DEPTH:
            message = f"The file is nested more than {MAX_FILE_DEPTH} deep."
            raise SourceError("FILE_TOO_DEEP", offset, message, "Flatten it.")
        if self._count > MAX_VALUES or self._size > MAX_FILE_BYTES:
            message = (
                f"With its aliases expanded, the plan is over {MAX_VALUES:,} values or {MAX_FILE_BYTES // 2**20} MiB."
            )
            raise SourceError("FILE_TOO_LARGE", offset, message, "Pass bulky data in as a parameter.")

    def _attach(self, node: Located, offset: int) -> None:
        if not self._open:
            self.root = node
            return
        top = self._open[-1]
        parent, key, top.key = top.node, top.key, None
        parent.count += node.count
        parent.size += node.size + (len(key.value) if key else 0)
        parent.depth = max(parent.depth, node.depth + 1)
        if key is None:
            parent.children[len(parent.value)] = node
            parent.value.append(node.value)
        elif key.value in parent.children or (top.merges and top.merged):
            message = f"The key {brief(key.value)} is written twice."
            self.errors.append(SourceError("DUPLICATE_KEY", key.offset, message, "Keep one of them."))
        elif top.merges:
            top.merged = list(node.children.values()) if isinstance(node.value, list) else [node]
            if not all(isinstance(other.value, dict) for other in top.merged):
                raise SourceError("SYNTAX", offset, "Only mappings can be merged.", "Give << the alias of a mapping.")
        else:
            parent.value[key.value], parent.children[key.value] = node.value, node
            parent.key_offsets[key.value] = key.offset


def integer(digits: str, base: int, offset: int) -> int:
    if len(digits) > 300:
        raise SourceError("SYNTAX", offset, "The number is too long.", "Put it in quotes if it is text.")
    return int(digits, base)


def read_json(text: str) -> Builder:
    """Check the syntax with the standard parser, then record each token's position in a second pass."""
    try:
        with suppress(RecursionError):  # the builder has a lower depth limit, and reports the position
            json.loads(text, parse_int=len)
    except json.JSONDecodeError as error:
        message = f"This is not JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}."
        raise SourceError("SYNTAX", error.pos, message, _hint(text, error)) from None
    builder = Builder()
    for match in _TOKEN.finditer(text):
        token, offset = match[0], match.start()
        if token in ("{", "["):
            builder.open({} if token == "{" else [], offset)
        elif token in ("}", "]"):
            builder.close()
        elif builder.wants_key:
            builder.key(json.loads(token), offset)
        else:
            builder.scalar(integer(token, 10, offset) if _INTEGER.fullmatch(token) else json.loads(token), offset)
    return builder


def _hint(text: str, error: json.JSONDecodeError) -> str:
    before, after = text[: error.pos].rstrip(), text[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove it, or write the plan in YAML."
    if re.match(r",\s*[\]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        return "Remove the comma after the last item."
    if after.startswith(("'", "\u2018", "\u201c")):
        return 'Use plain double quotes (").'
    if after.startswith("\xa0"):
        return "This is a no-break space. Replace it with a plain one."
    if error.msg.startswith("Invalid control"):
        return "Close the string, or write a line break inside it as \\n and a tab as \\t."
    if error.msg.startswith("Extra data"):
        return "A file holds one plan. Remove what follows it."
    return "Look for a missing comma, quote or bracket just before this."
