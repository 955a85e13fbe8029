"""The runtime. `sqlite` and `testing` are imported by their own names."""

from ._directory_media import DirectoryMediaStore
from ._jobs.keys import IdempotencyNotSerialisableError, derive_idempotency_key
from ._operations.housekeeping import JobPage, Removed
from ._replay.context import fork_execution_context
from ._replay.handles import resolve_assets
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
