"""Asset handles in PostgreSQL."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from orchestral_core import AssetRecord, NewAsset
from orchestral_core._internal import off_loop_if_large
from orchestral_core.record import AssetContext

from ._database import ConnectionThread, PostgresDatabase, fetch
from ._settings import Connection


class PostgresAssetStore:
    """The `AssetStore` of a `PostgresJobStore`."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._turns: WeakValueDictionary[tuple[ConnectionThread, str], asyncio.Lock] = WeakValueDictionary()

    async def record(self, context_id: str, asset: NewAsset | Mapping[str, Any]) -> AssetRecord:
        new = NewAsset.model_validate(asset)

        async def in_turn(thread: ConnectionThread) -> AssetRecord:
            # Handles follow the order of the calls, and one busy context does not take the whole pool.
            async with self._turns.setdefault((thread, context_id), asyncio.Lock()):
                return await thread.session.run(lambda connection: _record(connection, context_id, new))

        return await self._database.call(in_turn)

    async def list_context(
        self, context_id: str, *, origins: Collection[str] | None = None, include_non_referenceable: bool = False
    ) -> list[AssetRecord]:
        query = "SELECT record_json FROM assets WHERE context_id = %s ORDER BY n"

        def select(found: Sequence[Any]) -> list[AssetRecord]:
            records = (AssetRecord.model_validate_json(text) for (text,) in found)
            return AssetContext(context_id, records).select(origins, include_non_referenceable)

        return await off_loop_if_large(select, await self._database.execute(query, context_id))

    async def find(self, context_id: str, asset_id: str) -> AssetRecord | None:
        query = "SELECT record_json FROM assets WHERE context_id = %s AND asset_id = %s"
        found = await self._database.execute(query, context_id, asset_id)
        return AssetRecord.model_validate_json(found[0][0]) if found else None

    async def clear(self, context_id: str) -> None:
        await self._database.execute("DELETE FROM assets WHERE context_id = %s", context_id)


async def _record(connection: Connection, context_id: str, asset: NewAsset) -> AssetRecord:
    """Record an asset. Only the few records that decide its handle are read, however large the context is."""

    async def find(condition: str, value: str | None) -> list[AssetRecord]:
        query = f"SELECT record_json FROM assets WHERE context_id = %s AND {condition} LIMIT 1"
        return [AssetRecord.model_validate_json(text) for (text,) in await fetch(connection, query, context_id, value)]

    async with connection.transaction():
        await fetch(connection, "SELECT pg_advisory_xact_lock(hashtext('orchestral assets'), hashtext(%s))", context_id)
        stored = await find("asset_id = %s", asset.asset_id)
        if stored and (stored[0].referenceable or not asset.referenceable):
            return stored[0]
        modality = stored[0].modality if stored else asset.modality
        known = stored + await find("modality = %s AND seq IS NOT NULL ORDER BY seq DESC", modality)
        record = AssetContext(context_id, known).record(asset, 0)
        while holders := await find("handle = %s", record.handle):
            known += holders
            record = AssetContext(context_id, known).record(asset, 0)
        if not stored:
            [(record.created_at,)] = await fetch(connection, "SELECT nextval('assets_added')")
        query = """INSERT INTO assets VALUES (%s, %s, %s, %s, %s, %s, %s) ON CONFLICT (context_id, asset_id)
            DO UPDATE SET handle = excluded.handle, seq = excluded.seq, record_json = excluded.record_json"""
        indexed = (record.created_at, context_id, record.asset_id, record.modality, record.handle, record.seq)
        await fetch(connection, query, *indexed, record.model_dump_json())
        return record
