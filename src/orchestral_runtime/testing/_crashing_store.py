"""A store as a process sees it when that process is about to die."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from orchestral_core import OwnershipLost
from orchestral_core.record import Admit, Entry, Lease, Move, RecordStore, Write

from .._base.records import REPLAY_CONTEXT

_KILLED = "the crash checker has killed this runtime."


@RecordStore.register
class CrashingStore:
    """Passes writes to the real store until the batch that holds write number `crash_at`, and nothing after that.

    Which writes share a batch depends on timers, so a crash point counts writes. The end of a meta is a crash point
    even in the middle of a batch: only there does a replay have every result, so that its output must be the same.
    """

    def __init__(self, store: RecordStore, crash_at: float) -> None:
        self._store = store
        self._crash_at = crash_at
        self._written = 0
        self._metas: set[str] = set()
        self.crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.root_id: str | None = None
        self.next_crash_at: int | None = None
        """The crash point after this one, once the crash has happened."""
        self.lost_end: Move | None = None
        """The end of a meta, if that was the first write to be lost."""

    def commit(self, writes: Sequence[Write], lease: Lease | None = None, sync: bool = True) -> Awaitable[list[Any]]:
        self._check_alive()
        self._metas.update(each.job_id for each in writes if isinstance(each, Entry) and each.call == REPLAY_CONTEXT)
        start, self._written = self._written, self._written + len(writes)
        if self._written <= self._crash_at:
            self.root_id = self.root_id or next((each.row.id for each in writes if isinstance(each, Admit)), None)
            return self._store.commit(writes, lease, sync)
        ends = {
            place: each
            for place, each in enumerate(writes)
            if isinstance(each, Move) and each.status == "done" and each.job_id in self._metas
            if start + place >= self._crash_at
        }
        kept = min(ends, default=0) if start < self._crash_at else 0
        self.lost_end = ends.pop(kept, None)
        self.next_crash_at = start + min(ends, default=len(writes))
        if kept:
            return asyncio.ensure_future(self._die_after(writes[:kept], lease))
        self.crash.set_result(None)
        raise OwnershipLost(_KILLED)

    async def _die_after(self, writes: Sequence[Write], lease: Lease | None) -> list[Any]:
        try:
            await self._store.commit(writes, lease)
        finally:
            self.crash.set_result(None)
        raise OwnershipLost(_KILLED)

    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        self._check_alive()
        return await self._store.claim(root_id, token)

    def _check_alive(self) -> None:
        if self.next_crash_at is not None:
            raise OwnershipLost(_KILLED)

    async def aclose(self) -> None:
        """The real store outlives the runtime."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)
