"""Asset handles in the job store's file."""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from orchestral_core import AssetRecord, NewAsset
from orchestral_core._internal import off_loop_if_large
from orchestral_core.record import AssetContext

from ._database import SqliteDatabase


class SqliteAssetStore:
    """The `AssetStore` of a `SqliteJobStore`."""

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    async def record(self, context_id: str, asset: NewAsset | Mapping[str, Any]) -> AssetRecord:
        new = NewAsset.model_validate(asset)
        return await self._database.write(lambda tables: _record(tables.cursor, context_id, new), sync=False)

    async def list_context(
        self, context_id: str, *, origins: Collection[str] | None = None, include_non_referenceable: bool = False
    ) -> list[AssetRecord]:
        query = "SELECT record_json FROM assets WHERE context_id = ? ORDER BY n"

        def select(found: Sequence[Any]) -> list[AssetRecord]:
            records = (AssetRecord.model_validate_json(text) for (text,) in found)
            return AssetContext(context_id, records).select(origins, include_non_referenceable)

        return await off_loop_if_large(select, await self._database.select(query, context_id))

    async def find(self, context_id: str, asset_id: str) -> AssetRecord | None:
        query = "SELECT record_json FROM assets WHERE context_id = ? AND asset_id = ?"
        found = await self._database.select(query, context_id, asset_id)
        return AssetRecord.model_validate_json(found[0][0]) if found else None

    async def clear(self, context_id: str) -> None:
        await self._database.delete("DELETE FROM assets WHERE context_id = ?", context_id)


def _record(cursor: sqlite3.Cursor, context_id: str, asset: NewAsset) -> AssetRecord:
    """Record an asset. Only the few records that decide its handle are read, however large the context is."""

    def find(condition: str, value: str | None) -> list[AssetRecord]:
        sql = f"SELECT record_json FROM assets WHERE context_id = ? AND {condition} LIMIT 1"
        return [AssetRecord.model_validate_json(text) for (text,) in cursor.execute(sql, (context_id, value))]

    known = find("asset_id = ?", asset.asset_id)
    if known and (known[0].referenceable or not asset.referenceable):
        return known[0]
    known += find("modality = ? ORDER BY seq DESC", known[0].modality if known else asset.modality)
    (count,) = cursor.execute("SELECT coalesce(max(n) + 1, 0) FROM assets").fetchone()
    record = AssetContext(context_id, known).record(asset, count)
    while holders := find("handle = ?", record.handle):
        known += holders
        record = AssetContext(context_id, known).record(asset, count)
    indexed = (record.created_at, context_id, record.asset_id, record.modality, record.handle, record.seq)
    cursor.execute("REPLACE INTO assets VALUES (?, ?, ?, ?, ?, ?, ?)", (*indexed, record.model_dump_json()))
    return record
