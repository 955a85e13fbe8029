"""Finds the fields of an output schema that could hold arbitrarily large values."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from .._base.schema import Schema, to_json_schema

_ROOT = "(root)"
_BRANCHES = ("anyOf", "oneOf", "allOf")
_CONSTRAINTS = {"$ref", "type", "const", "enum", "properties", "additionalProperties", "items", *_BRANCHES}


@dataclass(frozen=True)
class OutputsAudit:
    """The result of `audit_outputs_schema`: paths such as `a.b`, `a[]`, `a[0]` and `a{*}`, in declaration order."""

    unbounded: list[str]
    """String fields that have no maximum length."""
    not_traversed: list[str]
    """Fields that could not be checked, because they accept any value or the schema is recursive there."""


_audits: WeakKeyDictionary[type, OutputsAudit] = WeakKeyDictionary()


def audit_outputs_schema(schema: Schema) -> OutputsAudit:
    """Find the string fields of a schema that have no maximum length, and the fields that cannot be checked."""
    cacheable = isinstance(schema, type)
    audit = _audits.get(schema) if cacheable else None
    if audit is None:
        try:
            root = to_json_schema(schema)
        except Exception:  # a schema's hooks can raise anything, and an audit must only warn
            return OutputsAudit([], [_ROOT])
        audit = _Walk(root).audit
        if cacheable:
            _audits[schema] = audit
    return OutputsAudit(list(audit.unbounded), list(audit.not_traversed))


class _Walk:
    def __init__(self, root: dict[str, Any]) -> None:
        self.audit = OutputsAudit([], [])
        self._definitions = {f"#/$defs/{name}": node for name, node in root.get("$defs", {}).items()}
        self._open: list[str] = []
        self._recursive: set[str] = set()
        self._visit(root, "")

    def _visit(self, node: Any, path: str) -> None:
        if node is False:
            return
        if node is True or _CONSTRAINTS.isdisjoint(node):
            self.audit.not_traversed.append(path or _ROOT)
        elif "$ref" in node:
            self._follow(node, path)
        else:
            self._descend(node, path)

    def _descend(self, node: dict[str, Any], path: str) -> None:
        types = node.get("type", [])
        if "string" in (types if isinstance(types, list) else [types]) and not {"maxLength", "const", "enum"} & {*node}:
            self.audit.unbounded.append(path or _ROOT)
        for name, child in node.get("properties", {}).items():
            self._visit(child, f"{path}.{name}" if path else name)
        for child in (node.get("additionalProperties", False), *node.get("patternProperties", {}).values()):
            self._visit(child, f"{path}{{*}}")
        self._visit(node.get("items", False), f"{path}[]")
        for position, child in enumerate(node.get("prefixItems", ())):
            self._visit(child, f"{path}[{position}]")
        for keyword in _BRANCHES:
            for child in node.get(keyword, ()):
                self._visit(child, path)

    def _follow(self, node: dict[str, Any], path: str) -> None:
        ref = node["$ref"]
        if ref in self._open:
            # Visit each model in a cycle only once, because the number of paths through them grows factorially.
            self._recursive.update(self._open[self._open.index(ref) :])
        if ref in self._recursive or ref not in self._definitions:
            self.audit.not_traversed.append(path or _ROOT)
            return
        self._open.append(ref)
        self._visit({key: value for key, value in node.items() if key != "$ref"} | self._definitions[ref], path)
        self._open.pop()
