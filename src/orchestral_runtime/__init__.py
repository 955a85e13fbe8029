"""The runtime. `sqlite` and `testing` are imported by their own names."""

from ._context import fork_execution_context
from ._directory_media import DirectoryMediaStore
from ._handles import resolve_assets
from ._housekeeping import JobPage, Removed
from ._keys import IdempotencyNotSerialisableError, derive_idempotency_key
from ._runtime import InlineRuntime
from ._services import AssetBridge, Attempt, Engine, TransientRetry

__all__ = [
    "AssetBridge",
    "Attempt",
    "DirectoryMediaStore",
    "Engine",
    "IdempotencyNotSerialisableError",
    "InlineRuntime",
    "JobPage",
    "Removed",
    "TransientRetry",
    "derive_idempotency_key",
    "fork_execution_context",
    "resolve_assets",
]
