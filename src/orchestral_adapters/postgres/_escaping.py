"""PostgreSQL's text cannot hold NUL, so it is escaped, keeping order and prefixes. JSON text is unchanged."""

from collections.abc import Callable
from typing import Any


def escape(value: Any) -> Any:
    return _each_text(value, lambda text: text.replace("\1", "\1\2").replace("\0", "\1\1"))


def unescape(value: Any) -> Any:
    return _each_text(value, lambda text: text.replace("\1\1", "\0").replace("\1\2", "\1"))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _each_text(item, change) for name, item in value.items()}
    return value
