"""Aligns pydantic's strict mode with JSON, which has a single number type and does not treat booleans as numbers."""

from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic_core import PydanticCustomError, core_schema

_MAX_EXACT = 2**53
# Keys of a core schema that hold user data, or that play no part in validating JSON.
_OPAQUE = {"default", "expected", "members", "metadata", "serialization", "config", "keys_schema"}


def is_whole_float(value: object) -> bool:
    """Return whether `value` is a float that represents an integer exactly, such as 3.0."""
    return isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT


def whole_floats_as_ints(value: Any) -> Any:
    """Return a copy of a JSON value in which whole floats, such as 3.0, are integers."""
    if isinstance(value, dict):
        return {key: whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_floats_as_ints(item) for item in value]
    return int(value) if is_whole_float(value) else value


def with_exact_constants(node: Any) -> Any:
    """Return a core schema whose literals and enums distinguish `1` from `true` and `0` from `false`.

    Most schemas have no such constants, and for those `node` itself is returned.
    """
    if isinstance(node, list | tuple):
        items = [with_exact_constants(item) for item in node]
        return node if all(new is old for new, old in zip(items, node, strict=True)) else type(node)(items)
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    if kind in ("literal", "enum"):
        return _guarded(node)
    opaque = _OPAQUE if isinstance(kind, str) else ()  # without a type, the keys are arbitrary field names
    parts = {key: part if key in opaque else with_exact_constants(part) for key, part in node.items()}
    return node if all(parts[key] is part for key, part in node.items()) else parts


def _guarded(node: dict[str, Any]) -> Any:
    constants = [item.value if isinstance(item, Enum) else item for item in node.get("expected") or node["members"]]
    ambiguous = {(constant, isinstance(constant, bool)) for constant in constants if constant in (0, 1)}
    if not ambiguous:
        return node
    expected = " or ".join(str(item).lower() if isinstance(item, bool) else repr(item) for item in constants)

    def refuse_lookalike(value: Any) -> Any:
        if value not in (0, 1) or value not in constants or (value, isinstance(value, bool)) in ambiguous:
            # After a validator function, pydantic is in Python mode, where a strict enum accepts only its members.
            with suppress(ValueError):
                return node["cls"](value) if node["type"] == "enum" else value
        raise PydanticCustomError("literal_error", "Input should be {expected}", {"expected": expected})

    inner: Any = {key: part for key, part in node.items() if key != "ref"}
    return core_schema.no_info_before_validator_function(refuse_lookalike, inner, ref=node.get("ref"))
