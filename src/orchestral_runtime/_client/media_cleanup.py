"""Deleting the media of erased jobs, without harming live jobs or other job stores that share the media."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import platform
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any
from weakref import WeakSet

from orchestral_core import StoreError
from orchestral_core.media import MEDIA_ID
from orchestral_core.record import RecordStore

from .._base.config import Config

_UPLOAD_GRACE_SECONDS = 24 * 3600
_BATCH = 32
_TIMEOUT_SECONDS = 5.0
_REGISTER_AGAIN_AFTER = 60.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1.0, 3600.0

_in_this_process: WeakSet[MediaCleaner] = WeakSet()


class MediaCleaner:
    """Deletes an asset only if no job store refers to it, and none may be about to.

    Identical bytes share one file, and bytes are stored before a row refers to them. An asset is therefore kept if it
    was stored after the oldest running job began. It is also kept if it was stored in the last day, after the jobs that
    referred to it had ended. Such an asset stays in `released_media`, and is checked again while the runtime is open
    and by every later clean-up.

    Each durable job store registers itself in the media store. If one of them cannot be queried, nothing is deleted.
    """

    def __init__(self, config: Config) -> None:
        self._store = config.store
        self._media: Any = config.media  # a host's own may lack `location`, `users` and `delete_if_older`
        self._log = config.log
        self._register_at = 0.0
        self._retry: asyncio.Task[None] | None = None
        _in_this_process.add(self)

    async def register(self) -> None:
        """Register the job store in the media store, once. A failure does not refuse the job, and is retried later."""
        if time.monotonic() < self._register_at or not hasattr(self._media, "add_user"):
            return
        self._register_at = time.monotonic() + _REGISTER_AGAIN_AFTER
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if identity := await self._store.identity():
                    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
                    await self._media.add_user(f"{name}.json", json.dumps(identity | {"host": platform.node()}))
            self._register_at = float("inf")

    async def clean(self, never_named_before: float | None = None) -> tuple[int, int]:
        """Delete unused media. Return how many assets were deleted, and how many were left for later."""
        await self.register()
        released, now = await self._store.released_media(), time.time()
        cutoffs = {id: max((at + 1) / 1000, now - _UPLOAD_GRACE_SECONDS) for id, at in released.items()}
        if never_named_before is not None:
            unnamed = {id async for id in self._media.ids(put_before=never_named_before)}
            async for text in self._store.texts():
                unnamed.difference_update(MEDIA_ID.findall(text))
            cutoffs |= dict.fromkeys(unnamed, never_named_before)
        if not cutoffs:
            return 0, 0
        async with self._stores() as stores:
            if not stores:
                return 0, len(cutoffs)
            deleted, deferred = await self._delete(cutoffs, stores, now)
        if deferred and (self._retry is None or self._retry.done()):
            self._retry = asyncio.create_task(self._clean_until_done())
        return deleted, deferred

    async def aclose(self) -> None:
        """Try the deferred deletions once more, now that this runtime's own jobs have stopped."""
        if (retry := self._retry) and not retry.done() and retry.get_loop() is asyncio.get_running_loop():
            with suppress(StoreError, TimeoutError):
                try:
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        await self.clean()
                finally:
                    retry.cancel()

    async def _clean_until_done(self) -> None:
        pause, deferred = _FIRST_RETRY_SECONDS, 1
        while deferred:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_RETRY_SECONDS)
            with suppress(StoreError):
                _, deferred = await self.clean()

    async def _delete(self, cutoffs: Mapping[str, float], stores: Sequence[RecordStore], now: float) -> tuple[int, int]:
        # This is read before the names: a job that is no longer running by now has recorded all that it put.
        working = [since / 1000 for store in stores if (since := await store.working_since()) is not None]
        quiet_until, ids = min([now, *working]), list(cutoffs)
        outcomes: list[bool | None] = []
        listed = None
        if not hasattr(self._media, "delete_if_older"):
            listed = {id async for id in self._media.ids(put_before=quiet_until)}

        async def delete(id: str) -> bool | None:
            if listed is None:
                outcome: bool | None = await self._media.delete_if_older(id, min(cutoffs[id], quiet_until))
                return outcome
            if id in listed:
                await self._media.delete(id)
                return True
            return False if working or cutoffs[id] > now - _UPLOAD_GRACE_SECONDS else None

        for start in range(0, len(ids), _BATCH):
            batch = ids[start : start + _BATCH]
            ours, *theirs = [await store.named_media(batch) for store in stores]
            named = ours.union(*theirs)
            unnamed = [id for id in batch if id not in named]
            judged = dict(zip(unnamed, await asyncio.gather(*map(delete, unnamed)), strict=True))
            outcomes += judged.values()
            # What another store names is now for that store to delete.
            await self._store.forget_media([id for id in batch if id not in ours and judged.get(id) is not False])
        return outcomes.count(True), outcomes.count(False)

    @asynccontextmanager
    async def _stores(self) -> AsyncIterator[list[RecordStore]]:
        """Yield every job store that uses this media, or an empty list if one of them cannot be queried."""
        from ..sqlite import SqliteJobStore

        records = await self._media.users() if hasattr(self._media, "users") else {}
        stores, own = [self._store], await self._store.identity() or {}
        for other in list(_in_this_process):
            is_neighbour = _location(other._media) == _location(self._media) and other._store not in stores
            if is_neighbour and not (records and await other._store.identity()):
                stores.append(other._store)
        async with AsyncExitStack() as stack:
            for address, text in records.items():
                theirs = json.loads(text)
                is_here, path = theirs.pop("host") == platform.node(), theirs.get("sqlite")
                if theirs == own or (path and theirs["id"] == own.get("id") and not os.path.exists(path)):
                    continue  # this very store, perhaps before its file was moved
                if path and os.path.exists(path):
                    store = await stack.enter_async_context(aclosing(SqliteJobStore(path)))
                    if is_here or await store.identity() == theirs:
                        stores.append(store)
                        continue
                self._log.warn(
                    f"no media was deleted, because another job store may use it and cannot be asked: {text}. Give "
                    f"each job store its own media store. If that job store no longer exists, delete {address}."
                )
                stores = []
                break
            yield stores


def _location(media: object) -> object:
    return getattr(media, "location", id(media))
