"""Which media is a session's own.

Media is content-addressed and shared, so the bytes cannot say. A session owns its uploads, which the asset store
records, and what its jobs' events report as produced or offered. The second kind is only indexed here, and is not
copied to the asset store, where it would keep `prune` from ever deleting it.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, get_args

from orchestral_core import JOB_TERMINAL_STATUSES, AssetKind, AssetRecord, Job, JobEvent, NewAsset, StoredAsset
from orchestral_core._internal import json_objects
from orchestral_core.media import MEDIA_ID, asset_not_found
from orchestral_runtime import InlineRuntime

from ..history import events_so_far
from ._recent import Recent

_SESSIONS_KEPT = 4096
_CLOCK_SKEW_MS = 300_000
_MEDIA_ID_IN_ANY_CASE = re.compile(MEDIA_ID.pattern, re.IGNORECASE | re.ASCII)


@dataclass(slots=True)
class _Index:
    """What has been read of one session's jobs."""

    producers: dict[str, str] = field(default_factory=dict)
    """A job that reported each asset."""
    unfinished: dict[str, int] = field(default_factory=dict)
    """How far each job that may report more has been read."""
    seen: set[str] = field(default_factory=set)
    seen_all_before: float = 0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Holdings:
    def __init__(self, runtime: InlineRuntime) -> None:
        self._runtime = runtime
        self._indexes = Recent(_Index, _SESSIONS_KEPT)

    async def add_upload(self, session: str, asset: StoredAsset) -> AssetRecord:
        upload = NewAsset(asset_id=asset.asset_id, modality=asset.modality, origin="upload")
        return await self._runtime.assets.record(session, upload)

    async def require(self, session: str, asset_id: str) -> None:
        """Refuse another's asset exactly as one that does not exist."""
        if not await self._owns(session, asset_id):
            raise asset_not_found(asset_id)

    async def require_all_named(self, session: str, value: Any) -> None:
        """A pattern may read any id that it is handed, in whatever field, so each one in the JSON must be theirs."""
        for asset_id in {found.lower() for found in _MEDIA_ID_IN_ANY_CASE.findall(json.dumps(value))}:
            await self.require(session, asset_id)

    async def _owns(self, session: str, asset_id: str) -> bool:
        index = self._indexes[session]
        if producer := index.producers.get(asset_id):
            if await self._runtime.store.pulses([producer]):
                return True
            self._indexes.forget(session)  # jobs were deleted
            index = self._indexes[session]
        if await self._runtime.assets.find(session, asset_id) is not None:
            return True
        async with index.reading:
            await self._read_jobs_until(asset_id, session, index)
        return asset_id in index.producers

    async def _read_jobs_until(self, wanted: str, session: str, index: _Index) -> None:
        """Each event is read once, and a search that fails is not repeated over the same old jobs."""
        began = time.time() * 1000
        for job_id in reversed(list(index.unfinished)):
            if wanted in index.producers:
                return
            await self._read_job(job_id, index)
        async with aclosing(self._newest_first(session)) as jobs:
            async for job in jobs:
                if wanted in index.producers:
                    return
                if job.created_at < index.seen_all_before:
                    break
                if job.id not in index.seen:
                    await self._read_job(job.id, index)
        index.seen_all_before = began - _CLOCK_SKEW_MS

    async def _read_job(self, job_id: str, index: _Index) -> None:
        index.seen.add(job_id)
        async for event in events_so_far(self._runtime, job_id, index.unfinished.setdefault(job_id, 0)):
            index.producers.update(dict.fromkeys(_reported(event), job_id))
            index.unfinished[job_id] = event.seq or 0
            if event.job.status in JOB_TERMINAL_STATUSES:
                del index.unfinished[job_id]

    async def _newest_first(self, session: str) -> AsyncGenerator[Job, None]:
        page = await self._runtime.list_jobs(session_id=session)
        while True:
            for job in page.jobs:
                yield job
            if page.next_cursor is None:
                return
            page = await self._runtime.list_jobs(session_id=session, cursor=page.next_cursor)


def _reported(event: JobEvent) -> Iterator[str]:
    """Assets count only where they stand as assets. An id inside text, which a model may have echoed, does not."""
    yield from (asset.asset_id for asset in event.assets or ())
    if event.artifact and MEDIA_ID.fullmatch(event.artifact.uri):
        yield event.artifact.uri
    for error in filter(None, [event.error, event.job.error]):
        yield from error.produced_assets or ()
    for part in json_objects([event.job.output, event.question and event.question.payload]):
        offered = part.get("value") if part.get("tag") in get_args(AssetKind) else None
        yield from (id for id in (part.get("assetId"), part.get("asset_id"), offered) if isinstance(id, str))
