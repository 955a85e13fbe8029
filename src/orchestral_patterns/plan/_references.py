"""The three forms of `$` reference."""

import re
from dataclasses import dataclass
from typing import TypeAlias

PARAMETERS = "input"
"""The first part of a reference to the plan's own input."""

ID = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
FIELD = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
SLOT = r"[A-Za-z][A-Za-z0-9_]{0,63}"
LABEL = r"[A-Za-z0-9_-]{1,64}"

VALUE = re.compile(rf"\$({ID})((?:\.{FIELD}|\[[0-9]{{1,3}}\])+)")
PRODUCER = re.compile(rf"\$(?!{PARAMETERS}\.)({ID})\.assets\[(?:([0-9]{{1,3}})|label=({LABEL}))\]")
CALLER = re.compile(rf"\${PARAMETERS}\.assets\[slot=({SLOT})\]")
FRAGMENT = re.compile(rf"\$({ID})\.{FIELD}")
_SEGMENT = re.compile(r"\.(\w+)|\[(\d+)\]")

ESCAPE = "$$"
"""At the start of a string, this stands for a literal `$`."""

Path: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class ValueRef:
    """`$idea.text`: a value in a step's output, or in the plan's input."""

    text: str
    head: str
    segments: Path


@dataclass(frozen=True, slots=True)
class ProducerRef:
    """`$still.assets[0]` or `$pack.assets[label=hero]`: an asset that a step produced."""

    text: str
    head: str
    selector: int | str


@dataclass(frozen=True, slots=True)
class CallerRef:
    """`$input.assets[slot=photos]`: the assets that were passed to the plan in one slot."""

    text: str
    slot: str
    head: str = PARAMETERS


AssetRef: TypeAlias = ProducerRef | CallerRef
Reference: TypeAlias = ValueRef | AssetRef


def parse_value_ref(text: str) -> ValueRef | None:
    if not (match := VALUE.fullmatch(text)):
        return None
    return ValueRef(text, match[1], tuple(name or int(index) for name, index in _SEGMENT.findall(match[2])))


def parse_asset_ref(text: str) -> AssetRef | None:
    if match := PRODUCER.fullmatch(text):
        return ProducerRef(text, match[1], match[3] or int(match[2]))
    return CallerRef(text, match[1]) if (match := CALLER.fullmatch(text)) else None


def format_path(path: Path | list[str | int]) -> str:
    """Format a path as it is written in a reference, such as `steps[0].input`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:64]}" for part in path).removeprefix(".")
