"""Keeping binary data out of a language model's context."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

STRIPPED = "[binary data removed]"

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(;[\w.+-]+(=[^;,\s]*)?)*,\S", re.IGNORECASE)
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/=_-]+")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffd]")

StripReason = Literal["data-url", "binary-run", "control-chars", "bytes"]


class Stripped(NamedTuple):
    """Where a value was removed, as in `a.b[0]`, and why."""

    path: str
    reason: StripReason


def sanitize_tool_output(
    output: Any,
    *,
    on_strip: Callable[[Stripped], object] | None = None,
    max_inline_len: int = 4096,
    base64_run_min: int = 1024,
    control_ratio: float = 0.02,
) -> Any:
    """A copy with a marker in place of bytes, of data URLs, and of long strings that are not text."""

    def reason_to_strip(value: object) -> StripReason | None:
        if not isinstance(value, str):
            return "bytes" if isinstance(value, bytes | bytearray | memoryview) else None
        if _DATA_URL.match(value):
            return "data-url"
        if len(value) <= max_inline_len:
            return None
        if any(run.end() - run.start() >= base64_run_min for run in _BASE64_RUN.finditer(value)):
            return "binary-run"
        return "control-chars" if _CONTROL.subn("", value)[1] > control_ratio * len(value) else None

    def visit(value: Any, path: str) -> Any:
        if isinstance(value, BaseModel):
            value = value.model_dump(by_alias=True)
        elif is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, Mapping):
            return {key: visit(item, f"{path}.{key}" if path else str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [visit(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if (reason := reason_to_strip(value)) is None:
            return value
        if on_strip is not None:
            on_strip(Stripped(path, reason))
        return STRIPPED

    return visit(output, "")
