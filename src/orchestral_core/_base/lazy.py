"""Defers the import of modules that most programs never need."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

_DEFERRED = (
    "record._rows",
    "record._store",
    "_base.text",
    "_base.reply_text",
    "_assets.transcript",
    "_jobs.envelopes",
    "_agents.definition",
    "_agents.host_tools",
    "_patterns.manifest",
    "_jobs.middleware",
    "_agents.chat",
    "_agents.chat_pattern",
    "_agents.steering",
    "_agents.tool_catalog",
    "_agents.dispatch_target",
    "_patterns.lifting",
    "_assets.projection",
    "_assets.sanitising",
)


def lazy_getattr(namespace: dict[str, Any], is_exported: Callable[[str], bool]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that looks up exported names in the deferred modules."""

    def find(name: str) -> Any:
        for part in _DEFERRED if is_exported(name) else ():
            if hasattr(module := import_module(f"orchestral_core.{part}"), name):
                return namespace.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    return find
