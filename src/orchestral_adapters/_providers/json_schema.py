"""Validating against a JSON Schema, for orders before they are paid for and for replies afterwards.

Validation is lenient: a keyword that is unknown or cannot be evaluated always passes.
"""

import json
import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

_MAX_STEPS = 200_000
_TYPES: Mapping[str, Any] = {
    "string": str,
    "number": int | float,
    "integer": int | float,
    "boolean": bool,
    "array": list | tuple,
    "object": Mapping,
    "null": type(None),
}
_BOUNDS = (
    ("minimum", operator.ge, "at least"),
    ("maximum", operator.le, "at most"),
    ("exclusiveMinimum", operator.gt, "above"),
    ("exclusiveMaximum", operator.lt, "below"),
)


def violation(value: Any, schema: Any, root: Any = None, name: str = "") -> str | None:
    """Describe the first way in which `value` violates `schema`. References are resolved in `root`."""
    with suppress(RecursionError, LookupError, TypeError, ValueError, AttributeError):  # the schema is malformed
        return next(_Checker(schema if root is None else root).problems(value, schema, name), None)
    return None


def follow(reference: str, root: Any) -> Any:
    """Return the schema that a local `$ref` points to. Any other reference allows everything."""
    if not (reference == "#" or reference.startswith("#/")):
        return {}
    for step in reference.split("/")[1:]:
        root = root[int(step)] if isinstance(root, list) else root.get(step.replace("~1", "/").replace("~0", "~"), {})
    return root


class _Checker:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def problems(self, value: Any, schema: Any, path: str) -> Iterator[str]:
        self._steps += 1
        name = path or "the value"
        if self._steps > _MAX_STEPS:  # references can make a small schema take exponential time
            raise RecursionError
        if schema is False:
            yield f"{name} is not allowed"
        if not isinstance(schema, Mapping) or (value is None and schema.get("nullable")):
            return
        if "$ref" in schema:
            yield from self.problems(value, follow(schema["$ref"], self._root), path)
        for part in schema.get("allOf", ()):
            yield from self.problems(value, part, path)
        for branches in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            found = [next(self.problems(value, branch, path), "") for branch in branches]
            if all(found):
                yield " or ".join(dict.fromkeys(problem for problem in found if not problem.endswith(" null")))[:400]
        yield from (f"{name} must {rule}" for rule in _broken_rules(value, schema))
        if isinstance(value, Mapping):
            yield from self._object_problems(value, schema, f"{path}." if path else "")
        elif isinstance(value, list | tuple):
            leading = schema.get("prefixItems", ())
            for index, item in enumerate(value):
                rule = leading[index] if index < len(leading) else schema.get("items")
                yield from self.problems(item, rule, f"{path}[{index}]")

    def _object_problems(self, value: Mapping[str, Any], schema: Mapping[str, Any], prefix: str) -> Iterator[str]:
        yield from (f"{prefix}{key} is required" for key in schema.get("required", ()) if key not in value)
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        for key, item in value.items():
            yield from self.problems(item, schema.get("properties", {}).get(key, others), f"{prefix}{key}")


def _broken_rules(value: Any, schema: Mapping[str, Any]) -> Iterator[str]:
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if types and not any(_has_type(value, name) for name in types):
        yield f"be of type {' or '.join(types)}"
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices is not None and not any(_equal(value, choice) for choice in choices):
        yield f"be one of {', '.join(json.dumps(choice) for choice in choices[:20])}"
    if _has_type(value, "number"):
        for keyword, holds, words in _BOUNDS:
            if _has_type(schema.get(keyword), "number") and not holds(value, schema[keyword]):
                yield f"be {words} {schema[keyword]}"
        if (step := schema.get("multipleOf")) and abs(value / step - round(value / step)) > 1e-9:
            yield f"be a multiple of {step}"
    elif isinstance(value, str | list | tuple):
        measure, unit = ("Length", "characters") if isinstance(value, str) else ("Items", "items")
        if len(value) < schema.get(f"min{measure}", 0):
            yield f"have at least {schema[f'min{measure}']} {unit}"
        if len(value) > schema.get(f"max{measure}", len(value)):
            yield f"have at most {schema[f'max{measure}']} {unit}"
        if isinstance(value, str):
            if "pattern" in schema and not _matcher(schema["pattern"]).isinstance_python(value):
                yield f"match {schema['pattern']}"
        elif schema.get("uniqueItems") and len({json.dumps(item, sort_keys=True) for item in value}) < len(value):
            yield "have no item twice"


def _has_type(value: Any, name: str) -> bool:
    if isinstance(value, bool) and name in ("number", "integer"):
        return False
    return isinstance(value, _TYPES.get(name, object)) and (name != "integer" or value % 1 == 0)


def _equal(first: Any, second: Any) -> bool:
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> SchemaValidator:
    """Compile a pattern with pydantic's engine. With `re`, a pattern from a job's input could take exponential time."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return SchemaValidator(core_schema.any_schema())
