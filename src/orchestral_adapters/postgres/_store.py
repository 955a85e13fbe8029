"""The job store in PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, cast
from weakref import WeakValueDictionary

from orchestral_core import InputError, JobEvent, MediaStore, StoreError
from orchestral_core._internal import now_ms
from orchestral_core.record import (
    LIVE,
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
    metadata_targets,
)

from ._assets import PostgresAssetStore
from ._batches import CALL_COLUMNS, DELIVERY_COLUMNS, JOB_COLUMNS, QUESTION_COLUMNS, Claim, Erase
from ._database import PostgresDatabase
from ._limiter import PostgresLimiter
from ._scan import all_texts
from ._settings import ConnectionSettings
from ._transcripts import PostgresTranscriptStore

_DAY = "(date '1970-01-01' + day)"
_GROUP = "group_of(%s, day, session_id, model, pattern_id, metadata_json)"
_DATES: dict[str, tuple[str, ...]] = {"day": (_DAY,), "month": (f"date_trunc('month', {_DAY}::timestamp)",)}


class PostgresJobStore(RecordStore):
    """A job store in PostgreSQL 14 or later, which many machines can share.

    ```python
    store = PostgresJobStore("postgresql://orchestral@db.internal/studio")
    runtime = InlineRuntime(store=store, media=S3MediaStore("studio-media"))
    ```

    The store connects and creates its schema on first use. Connect directly, or through a pooler in session mode.

    Args:
        conninfo: A PostgreSQL URL or connection string.
        on_subscriber_error: Called when a callback that was passed to `subscribe` raises.
        schema: The schema that holds the store's tables.
        pool_size: The maximum number of connections for queries. One more connection shows that the process is alive.
        timeout: How many seconds a call waits for a lock, or for a server that has become unreachable.
        reconnect_grace: How many seconds a process keeps its jobs after it loses its connection or is killed.
    """

    assets: PostgresAssetStore
    transcripts: PostgresTranscriptStore
    limiter: PostgresLimiter

    def __init__(
        self,
        conninfo: str,
        on_subscriber_error: Callable[[Exception, JobEvent], object] | None = None,
        *,
        schema: str = "orchestral",
        pool_size: int = 4,
        timeout: float = 10.0,
        reconnect_grace: float = 10.0,
    ) -> None:
        super().__init__(on_subscriber_error)
        if pool_size < 2 or not (timeout > 0 and reconnect_grace > 0):
            raise InputError("pool_size must be at least 2, and timeout and reconnect_grace must be positive.")
        self._database = PostgresDatabase(
            ConnectionSettings.parse(conninfo, schema, timeout, reconnect_grace), pool_size
        )
        self.assets = PostgresAssetStore(self._database)
        self.transcripts = PostgresTranscriptStore(self._database)
        self.limiter = PostgresLimiter(self._database)
        self._prepared: set[tuple[str, str]] = set()
        self._preparing: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def apply(self, writes: Sequence[Write], lease: Lease | None, sync: bool) -> Awaitable[list[Any]]:
        return self._database.write(writes, lease)

    async def rows(self, where: RowFilter) -> list[Row]:
        unfinished_roots = where.roots_only and where.statuses is not None and set(where.statuses) <= set(LIVE)
        after_time, after_id = where.after or (None, None)
        targets = [*metadata_targets(where.metadata), where.media_id]
        later, direction = (">", "ASC") if where.oldest_first else ("<", "DESC")
        condition, values = _all_of(
            ("id = ANY (%s::text[])", None if where.ids is None else list(where.ids)),
            ("key = %s", where.key),
            ("key BETWEEN %s AND %s || chr(1114111)", where.family, where.family),
            ("root_id = %s", where.root_id),
            ("parent_id = %s", where.parent_id),
            ("parent_id IS NULL",) if where.roots_only else ("true",),
            ("id IN (SELECT job_id FROM leases)",) if unfinished_roots else ("true",),
            ("status = ANY (%s)", None if where.statuses is None else list(where.statuses)),
            ("pattern_id = %s", where.pattern_id),
            ("session_id = %s", where.session_id),
            *(("id IN (SELECT root_id FROM refs WHERE target = %s)", it) for it in targets),
            ("created_at >= %s", where.created_since),
            ("updated_at < %s", where.updated_before),
            (f"created_at {later}= %s AND (created_at {later} %s OR id > %s)", after_time, after_time, after_id),
        )
        # "+ 0" keeps the planner from walking the whole table by age when another index finds the few rows.
        narrow = (where.ids, where.key, where.family, where.root_id, where.parent_id, where.media_id)
        few = unfinished_roots or any(value is not None for value in narrow)
        order = f"created_at {'+ 0' if few else ''} {direction}, {'id' if where.key is None else 'n'}"
        query = f"SELECT {JOB_COLUMNS} FROM jobs WHERE {condition} ORDER BY {order} LIMIT %s"
        return list(map(Row._make, await self._database.execute(query, *values, where.limit)))

    async def entries(self, job_id: str) -> list[Entry]:
        return list(map(Entry._make, await self._database.execute("SELECT * FROM entries WHERE job_id = %s", job_id)))

    async def calls(
        self,
        *,
        id: str | None = None,
        account: str | None = None,
        key: str | None = None,
        unsettled: bool = False,
        request_id: str | None = None,
    ) -> list[Call]:
        status = "status IN ('open', 'uncertain')" if unsettled else "true"
        condition, values = _all_of(
            ("id = %s", id), ("account = %s", account), ("key = %s", key), ("request_id = %s", request_id), (status,)
        )
        query = f"SELECT {CALL_COLUMNS} FROM calls WHERE {condition} ORDER BY n"
        return list(map(Call._make, await self._database.execute(query, *values)))

    async def call_totals(
        self, group_by: Sequence[str], since: int, until: int, session_id: str | None = None
    ) -> list[CallTotals]:
        condition, values = _all_of(("true",), ("session_id = %s", session_id))
        # Days are grouped as dates: writing out each call's date would take longer than all the rest.
        groups = [_DATES.get(name, (_GROUP, name)) for name in group_by]
        places = ", ".join(str(place) for place in range(5, 5 + len(groups)))
        query = f"""SELECT sum(calls)::bigint, sum(known), sum(unknown_calls)::bigint, sum(reserved)
            {"".join(f", {group[0]}" for group in groups)}
            FROM sums_between(%s, %s) WHERE {condition} GROUP BY {places or "()"}"""
        names = [name for group in groups for name in group[1:]]
        found = await self._database.execute(query, *names, since, until, *values)
        return [CallTotals(tuple(map(_as_text, group_by, sums[4:])), *sums[:4]) for sums in found if sums[0]]

    async def prepare_caps(self, caps: Sequence[Cap]) -> None:
        for scope in {(cap.per or "", cap.period or "") for cap in caps} - self._prepared:
            with suppress(StoreError):
                async with self._preparing.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                    if scope not in self._prepared:  # two transactions, because the first blocks every write of a call
                        await self._database.execute("SELECT add_scope(%s, %s)", *scope)
                        await self._database.execute("SELECT complete_scope(%s, %s)", *scope)
                        self._prepared.add(scope)

    async def latest_calls(self, since: int, limit: int) -> list[Call]:
        query = f"SELECT {CALL_COLUMNS} FROM calls WHERE started_at >= %s ORDER BY started_at DESC LIMIT %s"
        return list(map(Call._make, await self._database.execute(query, since, limit)))

    async def deliveries(self, due_by: int, limit: int) -> list[Delivery]:
        query = f"SELECT {DELIVERY_COLUMNS} FROM deliveries WHERE due_at <= %s ORDER BY due_at LIMIT %s"
        return list(map(Delivery._make, await self._database.execute(query, due_by, limit)))

    async def questions(self, root_id: str) -> list[Question]:
        query = f"SELECT {QUESTION_COLUMNS} FROM questions WHERE root_id = %s ORDER BY n"
        return list(map(Question._make, await self._database.execute(query, root_id)))

    async def events(self, job_id: str, after: int, limit: int) -> list[StoredEvent]:
        query = "SELECT * FROM events WHERE job_id = %s AND seq > %s ORDER BY seq LIMIT %s"
        return list(map(StoredEvent._make, await self._database.execute(query, job_id, after, limit)))

    async def joins(self, job_ids: Collection[str]) -> list[Join]:
        query = "SELECT * FROM joins WHERE job_id = ANY (%s::text[]) OR waiter_id = ANY (%s::text[])"
        return list(map(Join._make, await self._database.execute(query, *[list(job_ids)] * 2)))

    async def pulses(self, job_ids: Collection[str]) -> dict[str, Pulse]:
        query = """SELECT id, status, (SELECT coalesce(max(seq), 0) FROM events WHERE job_id = id),
            coalesce(pokes, 0), coalesce(token, 0), is_alive(owner), coalesce(parked, false), wake_at
            FROM jobs LEFT JOIN leases ON job_id = root_id WHERE id = ANY (%s::text[])"""
        return {id: Pulse._make(pulse) for id, *pulse in await self._database.execute(query, list(job_ids))}

    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        leases: list[Lease | None] = await self._database.write([Claim(root_id, token)])
        return leases[0]

    async def orphans(self, now: int) -> list[str]:
        query = """WITH holders AS (SELECT DISTINCT owner FROM leases WHERE NOT parked),
            dead AS MATERIALIZED (SELECT owner FROM holders WHERE NOT is_alive(owner))
            SELECT job_id FROM leases WHERE NOT parked AND (owner IS NULL OR owner IN (SELECT owner FROM dead))
            UNION ALL SELECT job_id FROM leases WHERE wake_at <= %s ORDER BY job_id"""
        return [job_id for (job_id,) in await self._database.execute(query, now)]

    async def next_wake(self) -> int | None:
        [(wake_at,)] = await self._database.execute("SELECT min(wake_at) FROM leases")
        return None if wake_at is None else int(wake_at)

    async def erase(self, root_ids: Collection[str], context_id: str | None = None) -> bool:
        return bool((await self._database.write([Erase(list(root_ids), context_id, now_ms())]))[0])

    async def released_media(self) -> dict[str, int]:
        return dict(await self._database.execute("SELECT asset_id, active_at FROM released_media WHERE is_unnamed"))

    async def forget_media(self, asset_ids: Collection[str]) -> None:
        # Rows that `erase` holds are left for the next time, since waiting for them could deadlock. The cast
        # keeps the planner from walking the index of all unnamed media.
        query = """DELETE FROM released_media WHERE asset_id IN (SELECT asset_id FROM released_media
            WHERE asset_id = ANY (%s::text[]) AND is_unnamed::integer = 1 FOR UPDATE SKIP LOCKED)"""
        await self._database.execute(query, list(asset_ids))

    async def named_media(self, asset_ids: Collection[str]) -> set[str]:
        query = "SELECT id FROM unnest(%s::text[]) AS id WHERE is_named(id)"
        return {id for (id,) in await self._database.execute(query, list(asset_ids))}

    async def working_since(self) -> int | None:
        query = """SELECT min((SELECT created_at FROM jobs WHERE id = job_id)) FROM leases
            WHERE NOT parked AND is_alive(owner)"""
        [(since,)] = await self._database.execute(query)
        return None if since is None else int(since)

    async def identity(self) -> dict[str, str]:
        query = "SELECT id::text, current_database() || '.' || current_schema() FROM identity"
        [(id, name)] = await self._database.execute(query)
        return {"id": id, "postgres": name}

    def default_media(self) -> MediaStore:
        raise InputError(
            "PostgresJobStore needs a media store that all machines share. Pass media=S3MediaStore(bucket), "
            "or media=DirectoryMediaStore(path) with a folder that every process can reach.",
            code="MEDIA_STORE_REQUIRED",
        )

    def texts(self) -> AsyncIterator[str]:
        return all_texts(self._database)

    def watch(self, changed: Callable[[], None]) -> Callable[[], None]:
        self._database.started()
        return self._database.listeners.add(changed)

    async def aclose(self) -> None:
        await self._database.aclose()


def _as_text(dimension: str, value: Any) -> str | None:
    return (
        format(value, "%Y-%m-%d" if dimension == "day" else "%Y-%m") if dimension in _DATES else cast(str | None, value)
    )


def _all_of(*terms: tuple[Any, ...]) -> tuple[str, list[object]]:
    """Join the terms with AND, and skip those that have a value of `None`."""
    given = [term for term in terms if None not in term]
    return " AND ".join(term[0] for term in given), [value for term in given for value in term[1:]]
