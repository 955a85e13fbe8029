"""A store of handles, the names by which a language model knows assets: its contract, and how they are given out."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

from .._base.errors import InputError
from .._base.schema import Maybe, WireModel
from .types import AssetKind

_MAX_SEQUENCE = 2**53 - 1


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


def mint_handle(modality: AssetKind, count: int) -> str:
    """The handle of the asset that follows `count` others of its modality."""
    return f"{modality}_{count + 1}"


class Mint:
    """The handles of one context, and the one rule by which they are given out."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._holders: dict[str, str] = {}

    def bind(self, asset_id: str, modality: AssetKind, supplied: str | None) -> tuple[str, int]:
        """Give an asset the supplied handle or the next free one, and return it with its sequence number."""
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
                f"the handle {handle!r} names another asset. Leave the handle out to get a free one.",
                code="HANDLE_COLLISION",
                details={"handle": handle, "modality": modality, "assetIds": [holder, asset_id]},
            )
        self.restore(asset_id, modality, handle, sequence)
        return handle, sequence

    def restore(self, asset_id: str, modality: AssetKind, handle: str, sequence: int) -> None:
        """Take note of a handle that was given out earlier."""
        self._holders[handle] = asset_id
        self._counts[modality] = max(self._counts.get(modality, 0), sequence)


class AssetContext:
    """For writing an asset store: one context's records, and what recording an asset makes of them."""

    def __init__(self, context_id: str, records: Iterable[AssetRecord] = ()) -> None:
        self._id = context_id
        self._mint = Mint()
        self.records = {record.asset_id: record for record in records}
        for record in self.records.values():
            if record.handle is not None and record.seq is not None:
                self._mint.restore(record.asset_id, record.modality, record.handle, record.seq)

    def record(self, asset: NewAsset, created_at: int) -> AssetRecord:
        """The asset's record after it is entered. `created_at` is used only if it is new."""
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
        """Copies of the records that `list_context` asks for."""
        wanted = None if origins is None else set(origins)
        return [
            record.model_copy()
            for record in self.records.values()
            if (record.referenceable or include_non_referenceable) and (wanted is None or record.origin in wanted)
        ]
