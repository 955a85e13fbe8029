"""Converts `key=value` arguments to JSON, using the types in a pattern's schema."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic.alias_generators import to_camel

from orchestral_core import InputError

Json = Mapping[str, Any]

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}


def split_pair(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals or not key.rstrip(":"):
        raise InputError(f'{word[:80]!r} is not key=value. Put a value with spaces in quotes: prompt="a red fox".')
    return key, value


def parse_json(text: str | bytes, source: str) -> Any:
    """Parse JSON text. Bytes may be in any of JSON's encodings, with or without a byte order mark."""
    try:
        return json.loads(text, parse_constant=int)  # int() rejects NaN and Infinity
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not JSON ({error}).") from None


class Fields:
    """The parts of a JSON Schema that the command line needs."""

    def __init__(self, schema: Json, root: Json | None = None) -> None:
        self._root = root or schema
        self._forms = list(self._expand(schema, ()))
        self.types = {kind for form in self._forms for kind in _types_of(form)}
        self.properties: dict[str, Json] = {
            name: field for form in self._forms for name, field in form.get("properties", {}).items()
        }
        self.choices = [choice for form in self._forms for choice in form.get("enum", ())]

    def _expand(self, schema: Any, seen: tuple[str, ...]) -> Iterator[Json]:
        if not isinstance(schema, Mapping):
            return
        if (ref := schema.get("$ref")) is not None:
            if ref not in seen:
                yield from self._expand(self._root.get("$defs", {}).get(ref.rpartition("/")[2]), (*seen, ref))
        elif forms := schema.get("anyOf") or schema.get("oneOf"):
            for form in forms:
                yield from self._expand(form, seen)
        else:
            yield schema

    def find(self, name: str) -> str | None:
        """Return the schema's own spelling of a field name, or `None` if it has no such field."""
        return next((spelt for spelt in (name, to_camel(name)) if spelt in self.properties), None)

    def field(self, name: str) -> "Fields":
        return (
            Fields(self.properties[name], self._root)
            if name in self.properties
            else self._inner("additionalProperties")
        )

    def _inner(self, keyword: str) -> "Fields":
        return Fields({"anyOf": [form.get(keyword) for form in self._forms]}, self._root)

    def read(self, text: str) -> Any:
        """Parse text as JSON if the schema accepts that type, and otherwise keep it: `prompt=42` stays a string."""
        try:
            value = parse_json(text, "")
        except InputError:
            return text
        kind = _JSON_TYPES.get(type(value))
        if kind is None or (kind == "null" and "string" in self.types):
            return text
        return value if not self.types or kind in self.types or (kind == "integer" and "number" in self.types) else text

    def refuse_unknown(self, value: Any, path: str = "") -> None:
        """Raise for a key that the schema does not declare, unless it is in a nested object that accepts any key."""
        if isinstance(value, list) and "array" in self.types:
            for item in value:
                self._inner("items").refuse_unknown(item, path)
        elif isinstance(value, dict) and self.properties:
            is_open = path and any(form.get("additionalProperties") for form in self._forms)
            for name, item in value.items():
                if spelt := self.find(name):
                    self.field(spelt).refuse_unknown(item, f"{path}{name}.")
                elif not is_open:
                    raise _unknown(path + name, [path + each for each in self.properties if each != "references"])

    def apply(self, input: dict[str, Any], pairs: Sequence[tuple[str, str]], others: Sequence[str] = ()) -> None:
        """Set each `a.b=text` or `a.b:=JSON` pair in `input`.

        `others` are extra names to suggest for a mistyped key.
        """
        listed: set[tuple[str, ...]] = set()
        for key, text in pairs:
            is_json, holder, fields, path = key.endswith(":"), input, self, []
            for name in (names := key.removesuffix(":").split(".")):
                spelt = fields.find(name)
                if spelt is None and fields is self and self.properties and not is_json:
                    raise _unknown(name, [each for each in (*self.properties, *others) if each != "references"])
                path.append(spelt := spelt or name)
                fields = fields.field(spelt)
                if len(path) < len(names):
                    holder = holder.setdefault(spelt, {})
                    if not isinstance(holder, dict):
                        raise InputError(f"cannot set {key}: {'.'.join(path)} is not an object.")
            value = parse_json(text, key[:-1]) if is_json else fields.read(text)
            if not is_json and fields.types - {"null"} == {"array"} and isinstance(value, str):
                value = [*(holder[path[-1]] if tuple(path) in listed else ()), fields._inner("items").read(text)]
            if isinstance(value, list):
                listed.add(tuple(path))
            else:
                listed.discard(tuple(path))
            holder[path[-1]] = value


def _types_of(form: Json) -> list[str]:
    declared = form.get("type") or [_JSON_TYPES.get(type(choice), "string") for choice in form.get("enum", ())]
    return [declared] if isinstance(declared, str) else declared


def _unknown(name: str, known: Sequence[str]) -> InputError:
    """Build the error for an unknown key. A pattern would pass the key on, so a typo would be paid for."""
    near = difflib.get_close_matches(name, known, n=1)
    remedy = f"Did you mean {near[0]}?" if near else f"The choices are {', '.join(known)}."
    return InputError(f"there is no field or slot {name[:80]!r}. {remedy} To pass it anyway, write KEY:=JSON.")
