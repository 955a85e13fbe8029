"""Infers what a JSON Schema guarantees about the value at a path."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from orchestral_core import Schema, to_json_schema

from ._references import Path

ANY_TYPE = frozenset({"string", "number", "boolean", "null", "array", "object"})


@dataclass(frozen=True, slots=True)
class Shape:
    """A position in a JSON Schema. An empty `node` allows any value."""

    node: Any
    definitions: Any

    @property
    def types(self) -> frozenset[str]:
        """The JSON types that a value here may have. An integer counts as a number."""
        found: set[str] = set()
        for option in self._options():
            named = option.get("type", ANY_TYPE)
            found.update([named] if isinstance(named, str) else named)
        return frozenset("number" if name == "integer" else name for name in found)

    @property
    def fields(self) -> list[str] | None:
        """The keys of an object with fixed keys, or `None` for anything else."""
        properties = self._only().get("properties")
        return None if properties is None else list(properties)

    @property
    def constant(self) -> Any:
        """The one value that is allowed here, or `None`."""
        only = self._only()
        return only["enum"][0] if len(only.get("enum", ())) == 1 else only.get("const")

    def child(self, segment: str | int) -> Shape | None:
        """Return the shape of a key or an item, or `None` if no value at this position can have it."""
        if ("array" if isinstance(segment, int) else "object") not in self.types:
            return None
        only = self._only()
        if isinstance(segment, int):
            node = {} if "prefixItems" in only else only.get("items", {})
        else:
            node = only["properties"].get(segment) if "properties" in only else only.get("additionalProperties", {})
        return None if node is None else Shape(node, self.definitions)

    def follow(self, path: Path) -> Shape | None:
        shape: Shape | None = self
        for segment in path:
            shape = shape and shape.child(segment)
        return shape

    def _only(self) -> dict[str, Any]:
        """Return the schema of the non-null value, or an empty schema if there are several options."""
        options = [option for option in self._options() if option.get("type") != "null"]
        return options[0] if len(options) == 1 else {}

    def _options(self) -> list[dict[str, Any]]:
        options: list[dict[str, Any]] = []
        waiting, seen = [self.node], set()
        while waiting:
            node = waiting.pop()
            if not isinstance(node, dict):
                options.append({})
            elif (reference := node.get("$ref")) is not None:
                if reference not in seen:
                    seen.add(reference)
                    waiting.append(self.definitions.get(reference.rpartition("/")[2]))
            elif members := node.get("anyOf") or node.get("oneOf"):
                waiting.extend(members)
            else:
                options.append(node)
        return options


UNKNOWN = Shape({}, {})


def shape_of(schema: Schema | None) -> Shape:
    """Return the shape of a schema. If it has no JSON Schema, the shape allows any value."""
    if schema is not None:
        with suppress(Exception):
            return _rendered(schema)
    return UNKNOWN


@lru_cache(maxsize=256)
def _rendered(schema: Schema) -> Shape:
    root = to_json_schema(schema)
    return Shape(root, root.get("$defs", {}))


def describe_types(types: frozenset[str]) -> str:
    return " or ".join(sorted(types - {"null"} or types))
