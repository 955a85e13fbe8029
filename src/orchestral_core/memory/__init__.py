"""Stores that last as long as the process."""

from ._assets import InMemoryAssetStore
from ._jobs import InMemoryJobStore
from ._media import InMemoryMediaStore
from ._transcripts import InMemoryTranscriptStore

__all__ = ["InMemoryAssetStore", "InMemoryJobStore", "InMemoryMediaStore", "InMemoryTranscriptStore"]
