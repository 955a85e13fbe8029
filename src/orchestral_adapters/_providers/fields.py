"""Converting a pattern's input to the fields of a request."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from ..http import Call

_PROVIDERS = frozenset({"openai", "fal", "replicate", "gemini", "elevenlabs"})


def extra(input: BaseModel, key: str) -> Any:
    """Return an undeclared key of the input, given in camelCase or snake_case."""
    given = input.model_extra or {}
    return given.get(key, given.get(to_snake(key)))


def extras(input: BaseModel, *keys: str) -> dict[str, Any]:
    """Return undeclared keys of the input under their snake_case names."""
    return {to_snake(key): extra(input, key) for key in keys}


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def request_body(input: BaseModel, call: Call, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Merge, in rising priority, the model's defaults, the host's options, `fields` and the input's options."""
    host, own = (_options(call, given) for given in (call.ctx.provider_options, extra(input, "providerOptions")))
    return _merged(call.provider.defaults, host, present(fields), own)


def edges(value: object) -> tuple[int, int]:
    """Parse a size or a ratio into its two numbers. Raises `ValueError`."""
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX:]\s*([1-9]\d{0,4})\s*", str(value))):
        raise ValueError("a size looks like 1024x768, and a ratio like 16:9")
    return int(match[1]), int(match[2])


def edges_of(input: BaseModel, call: Call, key: str) -> tuple[int, int]:
    try:
        return edges(extra(input, key))
    except ValueError as error:
        raise call.error("invalid_input", f"{key} cannot be {extra(input, key)!r} ({error})") from None


def _options(call: Call, given: object) -> Mapping[str, Any]:
    """Return the options for this provider. They may be flat, or grouped by provider name."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise call.error("invalid_input", "providerOptions must be an object")
    name = call.provider.name
    groups = {key: value for key, value in given.items() if key in (name, *_PROVIDERS) and isinstance(value, Mapping)}
    return {**{key: value for key, value in given.items() if key not in groups}, **groups.get(name, {})}


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, objects are merged, and a `None` in any layer leaves the field out."""
    merged = {}
    for name in dict.fromkeys(name for layer in layers for name in layer):
        values = [layer[name] for layer in layers if name in layer]
        if None not in values:
            are_objects = len(values) > 1 and all(isinstance(value, Mapping) for value in values)
            merged[name] = _merged(*values) if are_objects else values[-1]
    return merged
