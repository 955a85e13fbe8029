"""One spelling for each plan, so that diffs show changes only and a hash can be its version."""

import hashlib
import json
from typing import Any

from orchestral_core import to_json

from ._wire import Plan

_KEY_ORDER = ("id", "description", "parameters", "slots", "concurrency", "steps", "output")


def stable_json(plan: Plan) -> str:
    """Indented JSON, with fixed keys in a fixed order and all others sorted."""
    data = to_json(plan)
    for step in data["steps"]:
        step.update({key: _sorted(step[key]) for key in ("input", "assets") if key in step})
    ordered = {key: data[key] if key == "steps" else _sorted(data[key]) for key in _KEY_ORDER if key in data}
    return json.dumps(ordered, indent=2, ensure_ascii=False) + "\n"


def version_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _sorted(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_sorted(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A text model writes the properties of a JSON Schema in their order, which changes what it writes.
    return {name: _sorted(value[name], name) for name in (value if key == "properties" else sorted(value))}
