"""An in-memory store of asset handles."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._assets.store import AssetContext, AssetRecord, NewAsset


class InMemoryAssetStore:
    """An `AssetStore` that keeps its records in memory. `created_at` is a counter that starts at 0, not a time."""

    def __init__(self) -> None:
        self._contexts: dict[str, AssetContext] = {}
        self._contexts_by_asset: Counter[str] = Counter()
        self._count = 0

    async def record(self, context_id: str, asset: NewAsset | Mapping[str, Any]) -> AssetRecord:
        context = self._contexts.setdefault(context_id, AssetContext(context_id))
        before = len(context.records)
        record = context.record(NewAsset.model_validate(asset), self._count)
        self._contexts_by_asset[record.asset_id] += len(context.records) - before
        self._count = max(self._count, record.created_at + 1)
        return record

    async def list_context(
        self, context_id: str, *, origins: Collection[str] | None = None, include_non_referenceable: bool = False
    ) -> list[AssetRecord]:
        context = self._contexts.get(context_id)
        return context.select(origins, include_non_referenceable) if context else []

    async def find(self, context_id: str, asset_id: str) -> AssetRecord | None:
        context = self._contexts.get(context_id)
        record = context.records.get(asset_id) if context else None
        return record.model_copy() if record else None

    async def clear(self, context_id: str) -> None:
        if context := self._contexts.pop(context_id, None):
            for asset_id in context.records:
                self._contexts_by_asset[asset_id] -= 1
                if not self._contexts_by_asset[asset_id]:
                    del self._contexts_by_asset[asset_id]

    def has(self, asset_id: str) -> bool:
        """Return whether any context has a record of the asset."""
        return asset_id in self._contexts_by_asset

    def texts(self) -> Iterator[str]:
        """Return every asset id, so that cleanup can tell which media is still in use."""
        return iter(list(self._contexts_by_asset))
