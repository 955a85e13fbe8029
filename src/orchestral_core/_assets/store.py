"""The contract of a store of handles: the names by which a language model knows assets."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from .._base.schema import Maybe, WireModel
from .types import AssetKind


class NewAsset(WireModel):
    """An asset to enter in a context."""

    asset_id: str
    modality: AssetKind
    origin: str
    handle: Maybe[str] = None
    label: Maybe[str] = None
    batch_id: Maybe[str] = None
    referenceable: bool = True
    owner: Maybe[str] = None


class AssetRecord(WireModel):
    """An asset in a context. One that is not referenceable has no handle."""

    context_id: str
    asset_id: str
    modality: AssetKind
    origin: str
    referenceable: bool
    created_at: int
    handle: Maybe[str] = None
    seq: Maybe[int] = None
    label: Maybe[str] = None
    batch_id: Maybe[str] = None


class AssetStore(Protocol):
    """Handles, counted for each context: a session, or an agent's run."""

    async def record(self, context_id: str, asset: NewAsset | Mapping[str, Any]) -> AssetRecord:
        """Enter an asset and mint its handle. Entering it again changes nothing, but may make it referenceable."""

    async def list_context(
        self, context_id: str, *, origins: Collection[str] | None = None, include_non_referenceable: bool = False
    ) -> list[AssetRecord]:
        """A context's assets, oldest first."""

    async def find(self, context_id: str, asset_id: str) -> AssetRecord | None:
        """One asset of a context, in a time that does not grow with the context."""

    async def clear(self, context_id: str) -> None:
        """Forget a context."""
