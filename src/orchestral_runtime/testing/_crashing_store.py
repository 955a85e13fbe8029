"""A store as a process sees it when that process is about to die."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from orchestral_core import OwnershipLost
from orchestral_core.record import Admit, Lease, RecordStore, Write


@RecordStore.register
class CrashingStore:
    """Lets `lives` batches through to the real store. Nothing after them arrives, and their writer stops at once."""

    def __init__(self, store: RecordStore, lives: float) -> None:
        self._store = store
        self._lives = lives
        self.crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.batches = 0
        self.root_id: str | None = None
        self.lost: list[Write] | None = None
        """The batch that the crash swallowed."""

    def commit(self, writes: Sequence[Write], lease: Lease | None = None, sync: bool = True) -> Awaitable[list[Any]]:
        if self.batches >= self._lives:
            if self.lost is None:
                self.lost = list(writes)
                self.crash.set_result(None)
            raise OwnershipLost("the crash checker has killed this runtime.")
        self.batches += 1
        self.root_id = self.root_id or next((write.row.id for write in writes if isinstance(write, Admit)), None)
        return self._store.commit(writes, lease, sync)

    async def claim(self, root_id: str, token: int | None = None) -> Lease | None:
        if self.lost is not None:
            raise OwnershipLost("the crash checker has killed this runtime.")
        return await self._store.claim(root_id, token)

    async def aclose(self) -> None:
        """The real store outlives the runtime."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)
