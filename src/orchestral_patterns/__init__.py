"""The catalog of built-in patterns.

This package exports `register_catalog` and every public name of `atomics`, `moves`, `metas` and `plan`. Everything
except the atomics is imported on first use. Import `recipes` and `orchestrator` directly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .atomics import *  # noqa: F403

if TYPE_CHECKING:
    from ._catalog import *  # noqa: F403
    from .metas import *  # noqa: F403
    from .moves import *  # noqa: F403
    from .plan import *  # noqa: F403
else:
    _PARTS = ("atomics", "moves", "metas", "plan", "_catalog")

    def __getattr__(name):
        if name == "__all__":
            return sorted(name for part in _PARTS for name in import_module(f".{part}", __name__).__all__)
        # `from . import recipes` looks here before it imports, and so do tools that probe for special names.
        if not name.startswith("_") and name not in (*_PARTS, "recipes", "orchestrator"):
            for part in _PARTS:
                module = import_module(f".{part}", __name__)
                if name in module.__all__:
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})
