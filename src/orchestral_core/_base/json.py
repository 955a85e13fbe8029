"""The one way that values become JSON text, and come back."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    hint = ": an `await` is missing" if isinstance(value, Awaitable) else ""
    raise TypeError(f"a value of type {type(value).__name__} is not JSON{hint}")


def json_encoder(*, sort_keys: bool) -> json.JSONEncoder:
    """An encoder of compact, strict JSON. A value that contains itself ends in `RecursionError`."""
    return json.JSONEncoder(
        ensure_ascii=False,
        check_circular=False,
        allow_nan=False,
        sort_keys=sort_keys,
        separators=(",", ":"),
        default=_plain,
    )


_write = json_encoder(sort_keys=False).encode


def dump_json(value: Any) -> str:
    """Compact JSON for plain values and pydantic models. Raises `ValueError` for anything else."""
    try:
        text = _write(value)
    except TypeError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("the value contains itself, or is nested too deeply") from None
    if not text.isascii():
        text.encode()  # half of a surrogate pair can be neither stored nor sent
    return text


load_json: Callable[[str], Any] = from_json
"""The value of JSON text that `dump_json` wrote."""


def to_json(value: Any) -> Any:
    """A copy of `value` made of dicts, lists and scalars, with models in camelCase."""
    return from_json(dump_json(value))
