"""The runtime that runs, records and resumes jobs.

`InlineRuntime` is the async entry point, and `BlockingRuntime` wraps it for synchronous code. The SQLite store and the
test helpers are in `orchestral_runtime.sqlite` and `orchestral_runtime.testing`.
"""

from ._base.asset_bridge import AgentAssetBridge, AssetBridge
from ._base.config import Attempt, CatalogOptions, Engine, TransientRetry
from ._base.keys import IdempotencyNotSerialisableError, derive_idempotency_key
from ._base.overrides import StepOverride, override_steps
from ._base.webhooks import Webhook
from ._blocking import BlockingRuntime
from ._client.retention import JobPage, Removed
from ._directory_media import DirectoryMediaStore
from ._replay.context import fork_execution_context
from ._replay.handles import resolve_assets
from ._runtime import InlineRuntime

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
