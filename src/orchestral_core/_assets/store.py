"""The `AssetStore` protocol, and the rule for assigning the handles that a language model uses for assets."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

from .._base.errors import InputError
from .._base.schema import Maybe, WireModel
from .types import AssetKind

_MAX_SEQUENCE = 2**53 - 1


class NewAsset(WireModel):
    """An asset to add to a context with `AssetStore.record`."""

    asset_id: str
    modality: AssetKind
    origin: str
    handle: Maybe[str] = None
    label: Maybe[str] = None
    batch_id: Maybe[str] = None
    referenceable: bool = True
    owner: Maybe[str] = None


class AssetRecord(WireModel):
    """An asset as it is stored in a context. It has a handle only if it is referenceable."""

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
    """Stores asset handles, such as `image_1`.

    Handles are numbered separately in each context. A context is a session or one run of an agent.
    """

    async def record(self, context_id: str, asset: NewAsset | Mapping[str, Any]) -> AssetRecord:
        """Add an asset to a context, assign its handle, and return its record.

        Recording the same asset again changes nothing, except that it can make the asset referenceable.
        """

    async def list_context(
        self, context_id: str, *, origins: Collection[str] | None = None, include_non_referenceable: bool = False
    ) -> list[AssetRecord]:
        """Return a context's assets, oldest first."""

    async def find(self, context_id: str, asset_id: str) -> AssetRecord | None:
        """Return one asset of a context, or `None`. The lookup must not slow down as the context grows."""

    async def clear(self, context_id: str) -> None:
        """Delete all of a context's records."""


def mint_handle(modality: AssetKind, count: int) -> str:
    """Return the handle for the next asset of a modality, given that `count` of them exist already.

    For example, `mint_handle("image", 0)` returns `"image_1"`.
    """
    return f"{modality}_{count + 1}"


class Mint:
    """Assigns and tracks the handles of one context."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._holders: dict[str, str] = {}

    def bind(self, asset_id: str, modality: AssetKind, supplied: str | None) -> tuple[str, int]:
        """Assign the supplied handle to an asset, or else the next free one. Return it with its sequence number."""
        count = self._counts.get(modality, 0)
        if supplied is None:
            while self._holders.get(handle := mint_handle(modality, count), asset_id) != asset_id:
                count += 1
            sequence = count + 1
        else:
            handle = supplied
            numbered = re.fullmatch(rf"{modality}_([1-9][0-9]{{0,15}})", handle)
            sequence = int(numbered[1]) if numbered and int(numbered[1]) <= _MAX_SEQUENCE else count + 1
        if (holder := self._holders.get(handle, asset_id)) != asset_id:
            raise InputError(
                f"the handle {handle!r} already belongs to another asset. Omit the handle to be assigned a free one.",
                code="HANDLE_COLLISION",
                details={"handle": handle, "modality": modality, "assetIds": [holder, asset_id]},
            )
        self.restore(asset_id, modality, handle, sequence)
        return handle, sequence

    def restore(self, asset_id: str, modality: AssetKind, handle: str, sequence: int) -> None:
        """Register a handle that was assigned earlier."""
        self._holders[handle] = asset_id
        self._counts[modality] = max(self._counts.get(modality, 0), sequence)


class AssetContext:
    """A helper for `AssetStore` implementations that holds one context's records and assigns their handles."""

    def __init__(self, context_id: str, records: Iterable[AssetRecord] = ()) -> None:
        self._id = context_id
        self._mint = Mint()
        self.records = {record.asset_id: record for record in records}
        for record in self.records.values():
            if record.handle is not None and record.seq is not None:
                self._mint.restore(record.asset_id, record.modality, record.handle, record.seq)

    def record(self, asset: NewAsset, created_at: int) -> AssetRecord:
        """Add or update an asset and return its record. `created_at` is used only if the asset is new."""
        record = self.records.get(asset.asset_id) or AssetRecord(
            context_id=self._id,
            asset_id=asset.asset_id,
            modality=asset.modality,
            origin=asset.origin,
            referenceable=False,
            created_at=created_at,
            label=asset.label,
            batch_id=asset.batch_id,
        )
        if asset.referenceable and not record.referenceable:
            handle, seq = self._mint.bind(record.asset_id, record.modality, asset.handle)
            record = record.model_copy(update={"referenceable": True, "handle": handle, "seq": seq})
        self.records[asset.asset_id] = record
        return record.model_copy()

    def select(self, origins: Iterable[str] | None, include_non_referenceable: bool) -> list[AssetRecord]:
        """Return copies of the records that match the filters of `AssetStore.list_context`."""
        wanted = None if origins is None else set(origins)
        return [
            record.model_copy()
            for record in self.records.values()
            if (record.referenceable or include_non_referenceable) and (wanted is None or record.origin in wanted)
        ]
