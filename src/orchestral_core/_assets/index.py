"""An index that looks up the assets of one context by handle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import ConfigDict

from .._base.errors import InputError
from .._base.schema import Maybe, WireModel
from .store import AssetRecord, Mint
from .types import AssetKind


class AssetAnnotation(WireModel):
    """An asset as it appears in a message or a tool result. If `handle` is omitted, the next free one is assigned."""

    asset_id: str
    modality: AssetKind
    handle: Maybe[str] = None
    label: Maybe[str] = None


class AssetEvent(WireModel):
    """Records that an asset appeared in a conversation. Assets that were created together share a `batch_id`."""

    kind: Literal["asset"] = "asset"
    annotation: AssetAnnotation
    order_hint: float
    batch_id: Maybe[str] = None


class AssetIndexEntry(WireModel):
    """A handle and the asset that it refers to."""

    model_config = ConfigDict(frozen=True)

    handle: str
    asset_id: str
    modality: AssetKind
    sequence: int
    label: Maybe[str] = None
    batch_id: Maybe[str] = None


class AssetIndex:
    """Looks up assets by handle or by modality.

    Pass the entries oldest first. If a handle appears twice, the later entry replaces the earlier one.
    """

    def __init__(self, entries: Iterable[AssetIndexEntry] = ()) -> None:
        self._by_handle: dict[str, AssetIndexEntry] = {}
        for entry in entries:
            self._by_handle.pop(entry.handle, None)
            self._by_handle[entry.handle] = entry
        self._latest: dict[AssetKind, AssetIndexEntry] = {}
        self._batches: defaultdict[tuple[AssetKind, str], list[AssetIndexEntry]] = defaultdict(list)
        for entry in self._by_handle.values():
            self._latest[entry.modality] = entry
            if entry.batch_id is not None:
                self._batches[entry.modality, entry.batch_id].append(entry)

    def all(self) -> list[AssetIndexEntry]:
        """Return every entry, oldest first."""
        return list(self._by_handle.values())

    def resolve(self, handle: str) -> AssetIndexEntry | None:
        """Return the entry with exactly this handle, or `None` if there is none."""
        return self._by_handle.get(handle)

    def query(
        self, modality: AssetKind, mode: Literal["latestOfModality", "latestBatchOfModality"] = "latestOfModality"
    ) -> list[AssetIndexEntry]:
        """Return the newest entry of a modality, or an empty list if there is none.

        With `mode="latestBatchOfModality"`, return all the entries of that modality in the newest entry's batch.
        """
        if mode not in ("latestOfModality", "latestBatchOfModality"):
            raise InputError(f'mode must be "latestOfModality" or "latestBatchOfModality", not {mode!r}.')
        latest = self._latest.get(modality)
        if latest is None:
            return []
        if mode == "latestOfModality" or latest.batch_id is None:
            return [latest]
        return list(self._batches[modality, latest.batch_id])


def build_asset_index(events: Iterable[AssetEvent | Mapping[str, Any]]) -> AssetIndex:
    """Build an index from asset events, assigning handles in the order of `order_hint`.

    Raises:
        InputError: With the code `HANDLE_COLLISION`, if two different assets claim the same handle.
    """
    mint = Mint()

    def entry_for(event: AssetEvent) -> AssetIndexEntry:
        asset = event.annotation
        handle, sequence = mint.bind(asset.asset_id, asset.modality, asset.handle)
        named = asset.model_copy(update={"handle": handle})
        return AssetIndexEntry(**dict(named), sequence=sequence, batch_id=event.batch_id)

    return AssetIndex(map(entry_for, sorted(map(AssetEvent.model_validate, events), key=lambda e: e.order_hint)))


def index_from_records(records: Sequence[AssetRecord]) -> AssetIndex:
    """Build an index from the result of `AssetStore.list_context`, keeping the store's handles."""
    return AssetIndex(
        AssetIndexEntry(**dict(record), sequence=record.seq)
        for record in records
        if record.handle is not None and record.seq is not None
    )
