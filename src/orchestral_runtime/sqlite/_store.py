"""The job store in a SQLite file."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from orchestral_core import InputError, JobEvent, StoreError
from orchestral_core.record import (
    Call,
    CallTotals,
    Cap,
    Delivery,
    Entry,
    Join,
    Lease,
    Pulse,
    Question,
    RecordStore,
    Row,
    RowFilter,
    StoredEvent,
    Write,
)

from .._directory_media import DirectoryMediaStore
from . import _queries as queries
from ._assets import SqliteAssetStore
from ._database import SqliteDatabase
from ._ledger import Scope, scope_of, select_missing, select_totals
from ._transcripts import SqliteTranscriptStore


class SqliteJobStore(RecordStore):
    """A job store in one SQLite file, which any number of processes on one machine can share.

    ```python
    runtime = InlineRuntime(store=SqliteJobStore("state/jobs.db"))
    ```

    Args:
        path: The database file, on a local disk. The file and its folders are created on first use.
        on_subscriber_error: Called when a callback that was passed to `subscribe` raises.
        lock_timeout: How many seconds a write waits for another process's write to finish.
    """

    assets: SqliteAssetStore
    transcripts: SqliteTranscriptStore

    def __init__(
        self,
        path: str | os.PathLike[str],
        on_subscriber_error: Callable[[Exception, JobEvent], object] | None = None,
        *,
        lock_timeout: float = 5.0,
    ) -> None:
        super().__init__(on_subscriber_error)
        if os.fspath(path) in ("", ":memory:"):
            raise InputError("SqliteJobStore needs the path of a file. For a store in memory, use InMemoryJobStore.")
        # Processes that reach the file by different links must find the same locks beside it.
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._database = SqliteDatabase(self.path, lock_timeout)
        self.assets = SqliteAssetStore(self._database)
        self.transcripts = SqliteTranscriptStore(self._database)
        self._prepared: set[Scope] = set()
        self._preparing: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def default_media(self) -> DirectoryMediaStore:
        return DirectoryMediaStore(f"{self.path}-media")

    def apply(self, writes: Sequence[Write], lease: Lease | None, sync: bool) -> Awaitable[list[Any]]:
        batch = tuple(writes)
        return self._database.write(lambda tables: tables.apply(batch, lease), sync)

    async def row(self, id: str) -> Row | None:
        found = await self._database.select(f"SELECT {queries.ROW_COLUMNS} FROM jobs WHERE id = ?", id)
        return queries.to_row(found[0]) if found else None

    async def rows(self, where: RowFilter) -> list[Row]:
        return await self._database.read(lambda connection: queries.select_rows(connection, where))

    async def entries(self, job_id: str) -> list[Entry]:
        return list(map(Entry._make, await self._database.select("SELECT * FROM entries WHERE job_id = ?", job_id)))

    async def calls(
        self,
        *,
        id: str | None = None,
        account: str | None = None,
        key: str | None = None,
        unsettled: bool = False,
        request_id: str | None = None,
    ) -> list[Call]:
        return await self._database.read(
            lambda reader: queries.select_calls(reader, id, account, key, unsettled, request_id)
        )

    async def call_totals(
        self, group_by: Sequence[str], since: int, until: int, session_id: str | None = None
    ) -> list[CallTotals]:
        return await self._database.read(lambda reader: select_totals(reader, group_by, since, until, session_id))

    async def prepare_caps(self, caps: Sequence[Cap]) -> None:
        for scope in set(map(scope_of, caps)) - self._prepared:
            with suppress(StoreError):
                async with self._preparing.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                    await self._prepare(scope)

    async def _prepare(self, scope: Scope) -> None:
        write, read = self._database.write, self._database.read
        if scope not in self._prepared and not await write(lambda tables: tables.totals.add_scope(scope), False):
            missing = await read(lambda connection: select_missing(connection, scope))
            await write(lambda tables: tables.totals.complete_scope(scope, missing), False)
        self._prepared.add(scope)

    async def latest_calls(self, since: int, limit: int) -> list[Call]:
        sql = f"SELECT {queries.CALL_COLUMNS} FROM calls WHERE started_at >= ? ORDER BY started_at DESC LIMIT ?"
        return list(map(Call._make, await self._database.select(sql, since, limit)))

    async def deliveries(self, due_by: int, limit: int) -> list[Delivery]:
        sql = "SELECT * FROM deliveries WHERE due_at <= ? ORDER BY due_at LIMIT ?"
        return list(map(Delivery._make, await self._database.select(sql, due_by, limit)))

    async def questions(self, root_id: str) -> list[Question]:
        sql = f"SELECT {', '.join(Question._fields)} FROM questions WHERE root_id = ? ORDER BY n"
        return list(map(Question._make, await self._database.select(sql, root_id)))

    async def events(self, job_id: str, after: int, limit: int) -> list[StoredEvent]:
        sql = """SELECT seq, type, at, data_json FROM events
            WHERE job_n = (SELECT n FROM jobs WHERE id = ?) AND seq > ? ORDER BY seq LIMIT ?"""
        return [StoredEvent(job_id, *event) for event in await self._database.select(sql, job_id, after, limit)]

    async def joins(self, job_ids: Collection[str]) -> list[Join]:
        ids = tuple(job_ids)
        return await self._database.read(lambda connection: queries.select_joins(connection, ids))

    async def pulses(self, job_ids: Collection[str]) -> dict[str, Pulse]:
        ids, owners = tuple(job_ids), self._database.owners
        return await self._database.read(lambda connection: queries.select_pulses(connection, ids, owners))

    async def version(self) -> object:
        # Each connection counts the commits of the others by itself.
        return await self._database.read(lambda reader: (reader, reader.execute("PRAGMA data_version").fetchone()))

    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        return await self._database.write(lambda tables: tables.claim(root_id, token), sync=False)

    async def orphans(self, now: int) -> list[str]:
        owners = self._database.owners
        return await self._database.read(lambda connection: queries.select_orphans(connection, now, owners))

    async def next_wake(self) -> int | None:
        [(wake_at,)] = await self._database.select("SELECT min(wake_at) FROM leases WHERE parked = 1")
        return None if wake_at is None else int(wake_at)

    async def erase(self, root_ids: Collection[str], context_id: str | None = None) -> bool:
        ids = dict.fromkeys(root_ids)
        if is_erased := await self._database.write(lambda tables: tables.erase(ids, context_id), sync=True):
            await self._database.scrub()
        return is_erased

    async def released_media(self) -> dict[str, int]:
        return dict(await self._database.select("SELECT asset_id, active_at FROM released_media WHERE is_unnamed"))

    async def forget_media(self, asset_ids: Collection[str]) -> None:
        sql, ids = "DELETE FROM released_media WHERE asset_id = ? AND is_unnamed", [(id,) for id in asset_ids]
        await self._database.write(lambda tables: tables.cursor.executemany(sql, ids).rowcount, sync=False)

    async def named_media(self, asset_ids: Collection[str]) -> set[str]:
        ids = tuple(asset_ids)
        return await self._database.read(lambda connection: queries.select_named(connection, ids))

    async def working_since(self) -> int | None:
        owners = self._database.owners
        return await self._database.read(lambda connection: queries.select_working_since(connection, owners))

    async def identity(self) -> dict[str, str]:
        [(id,)] = await self._database.select("SELECT id FROM identity")
        return {"id": id, "sqlite": str(self.path)}

    def texts(self) -> AsyncIterator[str]:
        return self._database.scan(queries.TEXTS)

    async def aclose(self) -> None:
        await self._database.aclose()
