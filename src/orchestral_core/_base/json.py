"""JSON serialization and parsing, shared by the whole library."""

import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json


def model_as_json(model: BaseModel, exclude: set[str] | None = None) -> Any:
    """Dump a model to JSON values. Sets are sorted, because their order differs from one process to the next."""
    dumped = model.model_dump(mode="json", by_alias=True, round_trip=True, exclude=exclude)
    if not _holds_set(model):
        return dumped
    return _with_sorted_sets(dumped, model.model_dump(by_alias=True, round_trip=True, exclude=exclude, warnings=False))


def _holds_set(value: object) -> bool:
    if isinstance(value, BaseModel):
        value = [*vars(value).values(), value.__pydantic_extra__]
    elif is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return any(_holds_set(item) for item in items if not isinstance(item, str | int | float | None))
    return isinstance(value, set | frozenset)


def _with_sorted_sets(dumped: Any, native: Any) -> Any:
    if isinstance(dumped, list) and isinstance(native, set | frozenset):
        return sorted(dumped, key=json.dumps)
    if isinstance(dumped, list) and isinstance(native, list | tuple) and len(dumped) == len(native):
        return list(map(_with_sorted_sets, dumped, native))
    if isinstance(dumped, dict) and isinstance(native, dict) and len(dumped) == len(native):
        return dict(zip(dumped, map(_with_sorted_sets, dumped.values(), native.values()), strict=True))
    return dumped


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return model_as_json(value)
    hint = ": an `await` is missing" if isinstance(value, Awaitable) else ""
    raise TypeError(f"a value of type {type(value).__name__} is not JSON{hint}")


def json_encoder(*, sort_keys: bool) -> json.JSONEncoder:
    """Return an encoder for compact, strict JSON. It raises `RecursionError` for a value that contains itself."""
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
    """Serialize plain values and pydantic models as compact JSON. Raises `ValueError` for anything else."""
    try:
        text = _write(value)
    except TypeError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("the value contains itself, or is nested too deeply") from None
    if not text.isascii():
        text.encode()  # raises for a lone surrogate, which cannot be stored or sent
    return text


load_json: Callable[[str], Any] = from_json
"""Parse JSON text that was written by `dump_json`."""


def to_json(value: Any) -> Any:
    """Return a copy of `value` made only of dicts, lists and scalars.

    Pydantic models are dumped by alias, so the fields of a `WireModel` are in camelCase.

    Raises:
        ValueError: If the value cannot be represented as JSON.
    """
    return from_json(dump_json(value))


def repaired(value: Any) -> Any:
    """Return a copy that is valid as JSON: lone surrogates become U+FFFD, and NaN and infinities become `None`."""
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, round_trip=True, warnings=False)
    if isinstance(value, dict):
        return {repaired(key): repaired(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [repaired(item) for item in value]
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return None if isinstance(value, float) and not math.isfinite(value) else value
