"""In-memory stores, for tests and short scripts. Their contents are lost when the process exits."""

from ._assets import InMemoryAssetStore
from ._jobs import InMemoryJobStore
from ._media import InMemoryMediaStore
from ._transcripts import InMemoryTranscriptStore

__all__ = ["InMemoryAssetStore", "InMemoryJobStore", "InMemoryMediaStore", "InMemoryTranscriptStore"]
