"""The runtime that runs, records and resumes jobs.

`InlineRuntime` is the async entry point, and `BlockingRuntime` wraps it for synchronous code. The SQLite store and the
test helpers are in `orchestral_runtime.sqlite` and `orchestral_runtime.testing`.
"""

from typing import TYPE_CHECKING

from ._base.asset_bridge import AgentAssetBridge, AssetBridge
from ._base.config import Attempt, CatalogOptions, Engine, TransientRetry
from ._base.keys import IdempotencyNotSerialisableError, derive_idempotency_key
from ._base.overrides import StepOverride, override_steps
from ._base.webhooks import Webhook
from ._client.retention import JobPage, Removed
from ._directory_media import DirectoryMediaStore
from ._replay.context import fork_execution_context
from ._replay.handles import resolve_assets
from ._runtime import InlineRuntime

if TYPE_CHECKING:
    from ._blocking import BlockingRuntime
else:

    def __getattr__(name):
        if name != "BlockingRuntime":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._blocking import BlockingRuntime

        return BlockingRuntime

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "AgentAssetBridge",
    "AssetBridge",
    "Attempt",
    "BlockingRuntime",
    "CatalogOptions",
    "DirectoryMediaStore",
    "Engine",
    "IdempotencyNotSerialisableError",
    "InlineRuntime",
    "JobPage",
    "Removed",
    "StepOverride",
    "TransientRetry",
    "Webhook",
    "derive_idempotency_key",
    "fork_execution_context",
    "override_steps",
    "resolve_assets",
]
