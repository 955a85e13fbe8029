"""The one way that values become JSON text, and come back."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


# A cycle ends in RecursionError, which is cheaper than looking for one in every value.
_encoder = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False, default=_plain
)


def dump_json(value: Any) -> str:
    """Compact JSON for plain values and pydantic models. Raises `ValueError` for anything else."""
    try:
        text = _encoder.encode(value)
    except TypeError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("the value contains itself, or is nested too deeply") from None
    if not text.isascii():
        text.encode()  # half of a surrogate pair can be neither stored nor sent
    return text


def load_json(text: str) -> Any:
    """The value of JSON text that `dump_json` wrote."""
    return from_json(text)


def to_json(value: Any) -> Any:
    """A copy of `value` made of dicts, lists and scalars, with models in camelCase."""
    return from_json(dump_json(value))
