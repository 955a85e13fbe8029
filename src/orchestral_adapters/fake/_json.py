"""Generates a plausible value for a JSON Schema. Lists are not empty, and indexes count from 0 along their list."""

import itertools
import math
import random
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

from orchestral_core import ProviderError

from . import _strings

_MAX_VALUES, _MAX_LENGTH = 20_000, 65_536
_UNSUPPORTED = ("not", "if", "contains", "dependentSchemas", "$dynamicRef")
_TIGHTER = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"), min),
}
_IMPLIED_TYPES = {"properties": "object", "required": "object", "items": "array", "minimum": "number"}
_AMOUNT = re.compile(r"second|duration|count|width|height|length|size", re.IGNORECASE)
_LABEL = re.compile(r"name|title|label|identifier", re.IGNORECASE)


class _Unsatisfiable(Exception):
    """No value can be generated for this branch of the schema."""


@dataclass(frozen=True)
class _SchemaLocation:
    name: str = ""
    position: int = 0
    """The index in the nearest enclosing list."""
    refs: frozenset[str] = frozenset()
    """The references being filled. Meeting one again ends the branch, so a recursive schema has a finite value."""


def fitting_value(schema: Any, rng: random.Random, list_length: int) -> Any:
    try:
        return _ValueGenerator(schema, rng, list_length).fill(schema, _SchemaLocation())
    except (_Unsatisfiable, RecursionError, OverflowError, re.error) as error:
        message = f"the fake cannot make a value for this JSON schema: {error}. Put the reply in its script."
        raise ProviderError(message, kind="invalid_input") from None


class _ValueGenerator:
    def __init__(self, root: Any, rng: random.Random, list_length: int) -> None:
        self._root, self._rng, self._list_length = root, rng, list_length
        self._made = itertools.count()

    def fill(self, schema: Any, location: _SchemaLocation) -> Any:
        if next(self._made) > _MAX_VALUES:
            raise OverflowError(f"it needs over {_MAX_VALUES:,} values")
        if schema is False:
            raise _Unsatisfiable(f"nothing is allowed at {location.name!r}")
        schema = dict(schema) if isinstance(schema, dict) else {}
        if ref := schema.pop("$ref", None):
            if ref in location.refs:
                raise _Unsatisfiable(f"{ref} has to contain itself")
            return self.fill(_both(self._resolve(ref), schema), replace(location, refs=location.refs | {ref}))
        if parts := schema.pop("allOf", None):
            return self.fill(_both({**schema, "allOf": parts[1:]}, parts[0]), location)
        if options := schema.pop("anyOf", None) or schema.pop("oneOf", None):
            return self._first(schema, options, location)
        if isinstance(kinds := schema.get("type"), list):
            return self._first(schema, [{"type": kind} for kind in kinds], location)
        if unsupported := [keyword for keyword in _UNSUPPORTED if keyword in schema]:
            raise _Unsatisfiable(f"it does not know {unsupported[0]!r}")
        if schema.get("enum") == []:
            raise _Unsatisfiable(f"nothing is allowed at {location.name!r}")
        if "const" in schema:
            return schema["const"]
        if choices := schema.get("enum") or schema.get("examples"):
            return choices[location.position % len(choices)]
        match kinds or next((kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in schema), "string"):
            case "object":
                return self._object(schema, location)
            case "array":
                return self._array(schema, location)
            case "integer" | "number":
                return _number(schema, location)
            case "boolean":
                return location.position % 2 == 0 if location.name.endswith("[]") else True
            case "null":
                return None
            case _:
                return self._string(schema, location)

    def _resolve(self, ref: str) -> Any:
        target = self._root
        try:
            if ref != "#" and not ref.startswith("#/"):
                raise LookupError
            for step in unquote(ref).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, ValueError, TypeError):
            raise _Unsatisfiable(f"{ref} is not a path within it") from None
        return target

    def _first(self, schema: dict[str, Any], options: list[Any], location: _SchemaLocation) -> Any:
        kinds = [str(option.get("type")) if isinstance(option, dict) else "" for option in options]
        # A nullable integer often refers to something, such as a parent, and only null is certain to be valid.
        late = "integer" if {"integer", "null"} <= set(kinds) else "null"
        *earlier, (_, last) = sorted(zip(kinds, options, strict=True), key=lambda pair: pair[0] == late)
        for _, option in earlier:
            with suppress(_Unsatisfiable):
                return self.fill(_both(schema, option), location)
        return self.fill(_both(schema, last), location)

    def _object(self, schema: dict[str, Any], location: _SchemaLocation) -> dict[str, Any]:
        known, required = schema.get("properties", {}), schema.get("required", [])
        patterned, others = schema.get("patternProperties", {}), schema.get("additionalProperties", True)
        value: dict[str, Any] = {}

        def add(key: str) -> None:
            rules = [rule for pattern, rule in patterned.items() if re.search(pattern, key)]
            rules += [known[key]] if key in known else []
            value[key] = self.fill({"allOf": rules or [others]}, replace(location, name=key))

        room = schema.get("maxProperties", math.inf) - len(required)
        for key in dict.fromkeys([*known, *required]):
            if key in required:
                add(key)
            elif room > 0:
                room -= 1
                with suppress(_Unsatisfiable):
                    add(key)
        for key, needed in schema.get("dependentRequired", {}).items():
            for other in needed if key in value else ():
                add(other)
        is_map = not known and room > 0 and (bool(patterned) or isinstance(others, dict))
        least = schema.get("minProperties", 0)
        naming = _both(schema.get("propertyNames", {}), {"pattern": next(iter(patterned))} if patterned else {})
        with suppress(_Unsatisfiable):
            for position in range(10 * least + 1):
                if len(value) < max(least, is_map):
                    add(self.fill(naming, replace(location, name="name", position=position)))
        if len(value) < least:
            raise _Unsatisfiable(f"{location.name!r} needs {least} properties")
        return value

    def _array(self, schema: dict[str, Any], location: _SchemaLocation) -> list[Any]:
        leading, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):
            leading, rest = rest, schema.get("additionalItems", True)
        least = schema.get("minItems", 0)
        wanted = min(max(least, len(leading) or self._list_length), schema.get("maxItems", math.inf))
        values: list[Any] = []
        try:
            for position in range(10 * wanted):
                rule = leading[len(values)] if len(values) < len(leading) else rest
                value = self.fill(rule, replace(location, name=f"{location.name}[]", position=position))
                if not (schema.get("uniqueItems") and value in values):
                    values.append(value)
                if len(values) == wanted:
                    break
        except _Unsatisfiable:
            if len(values) < least:
                raise
        if len(values) < least:
            raise _Unsatisfiable(f"{location.name!r} needs {least} different items")
        return values

    def _string(self, schema: dict[str, Any], location: _SchemaLocation) -> str:
        shortest, longest = schema.get("minLength", 0), min(schema.get("maxLength", _MAX_LENGTH), _MAX_LENGTH)
        if shortest > longest:
            raise _Unsatisfiable(f"no text of {shortest:,} characters is possible for {location.name!r}")
        text = (_strings.name if _LABEL.search(location.name) else _strings.sentence)(self._rng)
        while len(text) < shortest:
            text += " " + _strings.sentence(self._rng)
        if len(text) > longest:
            text = text.removeprefix("The ")[:longest].strip().ljust(longest, ".")
        pattern = schema.get("pattern", "")
        first = _strings.formatted(schema.get("format", ""), self._rng) or text
        for candidate in itertools.chain([first], _strings.matching(pattern, self._rng, shortest)):
            for padded in (candidate, candidate.ljust(shortest, "a")):
                if shortest <= len(padded) <= longest and re.search(pattern, padded):
                    return padded
        raise _Unsatisfiable(f"no text was found for {location.name!r}")


def _number(schema: dict[str, Any], location: _SchemaLocation) -> int | float:
    """Return the allowed multiple that is `position` steps from the one nearest to 0, or to 1 for an amount."""
    whole = schema.get("type") == "integer"
    given = {keyword: Fraction(str(limit)) for keyword, limit in schema.items() if keyword in _TIGHTER}
    if "multipleOf" in schema:
        multiple = Fraction(str(schema["multipleOf"]))
        steps = [Fraction(multiple.numerator) if whole else multiple]
    else:
        steps = [Fraction(1, 10**digits) for digits in range(1 if whole else 12)]
    for step in steps:
        lows = [math.ceil(given.get("minimum", -(2**53)) / step), given.get("exclusiveMinimum", -(2**53)) // step + 1]
        highs = [given.get("maximum", 2**53) // step, math.ceil(given.get("exclusiveMaximum", 2**53) / step) - 1]
        low, high = max(lows), min(highs)
        if low <= high:
            start = min(high, max(low, 1 if _AMOUNT.search(location.name) or not whole else 0))
            value = (low + (start - low + location.position) % (high - low + 1)) * step
            return int(value) if value.denominator == 1 else float(value)
    raise _Unsatisfiable(f"no number lies within the bounds of {location.name!r}")


def _both(first: Any, second: Any) -> Any:
    """Return one schema that has the constraints of both."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return False if first is False or second is False else second if first is True else first
    merged = {**first, **second}
    for keyword in first.keys() & second.keys():
        one, other = first[keyword], second[keyword]
        if keyword in _TIGHTER:
            merged[keyword] = _TIGHTER[keyword](one, other)
        elif keyword in ("required", "allOf"):
            merged[keyword] = [*one, *other]
        elif keyword == "enum":
            merged[keyword] = [value for value in one if value in other]
        elif keyword == "items":
            merged[keyword] = {"allOf": [one, other]}
        elif keyword == "properties":
            merged[keyword] = {key: {"allOf": [one.get(key, True), other.get(key, True)]} for key in one | other}
        elif keyword == "type" and isinstance(one, str):
            merged[keyword] = other if (one, other) == ("number", "integer") else one
        elif keyword in ("$ref", "anyOf", "oneOf"):
            merged["allOf"] = [*merged.get("allOf", []), {keyword: one}]
    return merged
