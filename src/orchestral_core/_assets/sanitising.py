"""Keeps binary data out of a language model's context."""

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
    """The path of a removed value, such as `a.b[0]`, and the reason it was removed."""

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
    """Return a copy of a tool's output with binary data replaced by a short marker.

    Bytes and data URLs are always replaced. Other strings are replaced only if they are long and do not look like text.

    Args:
        output: The value to copy. Pydantic models and dataclasses become dicts.
        on_strip: Called with a `Stripped` for each value that is replaced.
        max_inline_len: Strings up to this length are kept, unless they are data URLs.
        base64_run_min: A longer string is replaced if it has this many base64 characters in a row.
        control_ratio: A longer string is also replaced if control characters exceed this fraction of it.
    """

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
