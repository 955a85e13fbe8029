"""An in-memory job store."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any

from .._base.callbacks import Ready
from .._base.errors import OrchestralError
from .._jobs.events import JobEvent
from .._jobs.job import now_ms
from ..media import MEDIA_ID, MediaStore
from ..record import (
    Call,
    CallTotals,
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
    group_of,
    metadata_targets,
)
from ._assets import InMemoryAssetStore
from ._media import InMemoryMediaStore
from ._tables import MemoryTables
from ._transcripts import InMemoryTranscriptStore


class InMemoryJobStore(RecordStore):
    """A job store that keeps everything in memory, for tests and scripts. It behaves like the database stores.

    Its jobs are lost when the process exits. When they take up about `max_bytes` of memory, it rejects new jobs instead
    of evicting old ones, because forgotten results would be paid for again.
    """

    assets: InMemoryAssetStore
    transcripts: InMemoryTranscriptStore

    def __init__(
        self, on_subscriber_error: Callable[[Exception, JobEvent], object] | None = None, *, max_bytes: float = 2**30
    ) -> None:
        super().__init__(on_subscriber_error)
        self.assets = InMemoryAssetStore()
        self.transcripts = InMemoryTranscriptStore()
        self._tables = MemoryTables(max_bytes)
        self._media = InMemoryMediaStore()
        self._commits = 0
        self._released: dict[str, int] = {}
        self._last_named: dict[str, int] = {}

    def default_media(self) -> MediaStore | None:
        return self._media

    async def identity(self) -> dict[str, str] | None:
        return None

    def apply(self, writes: Sequence[Write], lease: Lease | None, sync: bool) -> Awaitable[list[Any]]:
        self._commits += 1
        try:
            return Ready(self._tables.apply(writes, lease))
        except OrchestralError as error:
            failed: asyncio.Future[list[Any]] = asyncio.Future()
            failed.set_exception(error)
            return failed

    async def version(self) -> object:
        return self._commits

    async def row(self, id: str) -> Row | None:
        return self._tables.rows.get(id)

    async def rows(self, where: RowFilter) -> list[Row]:
        stored = self._tables.rows
        ids = self._candidates(where)
        for target in filter(None, [*metadata_targets(where.metadata), where.media_id]):
            ids = filter(self._tables.roots_by_target.get(target, set()).__contains__, ids)
        return where.in_order(row for id in ids if (row := stored.get(id)) and _matches(row, where))

    def _candidates(self, where: RowFilter) -> Iterable[str]:
        if where.key is not None:
            return self._tables.ids_by_key.get(where.key, ())
        if where.family is not None:
            return self._tables.ids_by_family.get(where.family, ())
        if where.ids is not None:
            return set(where.ids)
        if where.parent_id is not None:
            return self._tables.ids_by_parent.get(where.parent_id, ())
        if where.roots_only and where.session_id is not None:
            return self._tables.roots_by_session.get(where.session_id, ())
        return self._tables.rows if where.root_id is None else self._tables.tree(where.root_id)

    async def entries(self, job_id: str) -> list[Entry]:
        return [Entry(job_id, call, data) for call, data in self._tables.entries.get(job_id, {}).items()]

    async def calls(
        self,
        *,
        id: str | None = None,
        account: str | None = None,
        key: str | None = None,
        unsettled: bool = False,
        request_id: str | None = None,
    ) -> list[Call]:
        tables = self._tables
        ids: Iterable[str] = tables.calls
        if id is not None:
            ids = [id] if id in tables.calls else []
        elif key is not None:
            ids = tables.call_ids_by_key.get(key, ())
        elif account is not None:
            ids = tables.call_ids_by_account.get(account, ())
        return [
            call
            for call in map(tables.calls.__getitem__, ids)
            if account in (None, call.account)
            and key in (None, call.key)
            and request_id in (None, call.request_id)
            and (not unsettled or call.status in ("open", "uncertain"))
        ]

    async def call_totals(
        self, group_by: Sequence[str], since: int, until: int, session_id: str | None = None
    ) -> list[CallTotals]:
        groups: dict[tuple[str | None, ...], list[Call]] = {}
        for call in self._tables.calls.values():
            if since <= call.started_at < until and call.status != "reused" and session_id in (None, call.session_id):
                groups.setdefault(tuple(group_of(call, name) for name in group_by), []).append(call)
        totals = []
        for group, calls in groups.items():
            reserves = [call.price or 0.0 for call in calls if call.cost is None]
            known = sum(call.cost or 0.0 for call in calls)
            totals.append(CallTotals(group, len(calls), known, len(reserves), sum(reserves)))
        return totals

    async def latest_calls(self, since: int, limit: int) -> list[Call]:
        recent = (call for call in self._tables.calls.values() if call.started_at >= since)
        return heapq.nlargest(limit, recent, key=lambda call: call.started_at)

    async def deliveries(self, due_by: int, limit: int) -> list[Delivery]:
        due = (each for each in self._tables.deliveries.values() if each.due_at <= due_by)
        return heapq.nsmallest(limit, due, key=lambda each: each.due_at)

    async def questions(self, root_id: str) -> list[Question]:
        return list(self._tables.questions.get(root_id, {}).values())

    async def events(self, job_id: str, after: int, limit: int) -> list[StoredEvent]:
        page = self._tables.events.get(job_id, [])[after : after + limit]
        return [StoredEvent(job_id, seq, *event) for seq, event in enumerate(page, after + 1)]

    async def joins(self, job_ids: Collection[str]) -> list[Join]:
        return list({join for id in job_ids for join in self._tables.joins.get(id, ())})

    async def pulses(self, job_ids: Collection[str]) -> dict[str, Pulse]:
        tables, pulses = self._tables, {}
        for id in job_ids:
            if row := tables.rows.get(id):
                lease = tables.leases.get(row.root_id)
                held = (lease.pokes, lease.token, lease.held, lease.parked, lease.wake_at) if lease else ()
                pulses[id] = Pulse(row.status, len(tables.events.get(id, ())), *held)
        return pulses

    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        lease = self._tables.leases.get(root_id)
        if lease is None or (lease.held if token is None else token <= lease.token):
            return None
        lease.token = lease.token + 1 if token is None else token
        lease.held, lease.parked, lease.wake_at = True, False, None
        lease.claims += 1
        return Lease(root_id, lease.token, lease.claims, lease.pokes)

    async def orphans(self, now: int) -> list[str]:
        return [
            id
            for id, lease in self._tables.leases.items()
            if not lease.held and (not lease.parked or (lease.wake_at is not None and lease.wake_at <= now))
        ]

    async def next_wake(self) -> int | None:
        return min((lease.wake_at for lease in self._tables.leases.values() if lease.wake_at is not None), default=None)

    async def erase(self, root_ids: Collection[str], context_id: str | None = None) -> bool:
        if self._tables.is_needed(set(root_ids)):
            return False
        for root_id in root_ids:
            ids, targets, active_at = self._tables.erase(root_id)
            for id in ids:
                targets |= await self._clear_context(id)
                await self.transcripts.clear(id)
            await self._release(targets, active_at)
        if context_id is not None:
            await self._release(await self._clear_context(context_id), now_ms())
        return True

    async def _clear_context(self, context_id: str) -> set[str]:
        records = await self.assets.list_context(context_id, include_non_referenceable=True)
        await self.assets.clear(context_id)
        return {record.asset_id for record in records}

    async def _release(self, targets: set[str], active_at: int) -> None:
        named = await self.named_media(targets)
        for id in filter(MEDIA_ID.fullmatch, targets):
            latest = max(active_at, self._released.pop(id, 0), self._last_named.pop(id, 0))
            (self._last_named if id in named else self._released)[id] = latest

    async def released_media(self) -> dict[str, int]:
        return dict(self._released)

    async def forget_media(self, asset_ids: Collection[str]) -> None:
        for id in asset_ids:
            self._released.pop(id, None)

    async def named_media(self, asset_ids: Collection[str]) -> set[str]:
        return {id for id in asset_ids if id in self._tables.roots_by_target or self.assets.has(id)}

    async def working_since(self) -> int | None:
        held = (id for id, lease in self._tables.leases.items() if lease.held)
        return min((self._tables.rows[id].created_at for id in held), default=None)

    async def texts(self) -> AsyncIterator[str]:
        tables = self._tables
        records: list[tuple[object, ...]] = [*tables.rows.values(), *tables.calls.values()]
        records += [question for questions in tables.questions.values() for question in questions.values()]
        records += [event for events in tables.events.values() for event in events]
        records += [tuple(entries.values()) for entries in tables.entries.values()]
        for record in (*records, self.assets.texts(), self.transcripts.texts()):
            for field in record:
                if isinstance(field, str):
                    yield field


def _matches(row: Row, where: RowFilter) -> bool:
    sign = 1 if where.oldest_first else -1
    return (
        (where.ids is None or (where.key is None and where.family is None) or row.id in where.ids)
        and row.key.startswith(where.family or "")
        and where.root_id in (None, row.root_id)
        and where.parent_id in (None, row.parent_id)
        and not (where.roots_only and row.parent_id is not None)
        and (where.statuses is None or row.status in where.statuses)
        and where.pattern_id in (None, row.pattern_id)
        and where.session_id in (None, row.session_id)
        and (where.created_since is None or row.created_at >= where.created_since)
        and (where.updated_before is None or row.updated_at < where.updated_before)
        and (where.after is None or (sign * row.created_at, row.id) > (sign * where.after[0], where.after[1]))
    )
