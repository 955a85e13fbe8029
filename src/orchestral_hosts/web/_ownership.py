"""Which media belongs to a session."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from orchestral_core import JOB_TERMINAL_STATUSES, Asset, AssetRecord, Job, JobEvent, NewAsset, StoredAsset
from orchestral_core._internal import dump_json, json_objects
from orchestral_core.media import MEDIA_ID, asset_not_found
from orchestral_runtime import InlineRuntime

from .._files import offered_asset
from .._sessions import media_ids_in, session_jobs
from ..history import events_so_far
from ._lru import LruCache

_HANDLE = re.compile(r'"([a-z]+_[0-9]+)"')
_SESSIONS_KEPT = 4096
_CLOCK_SKEW_MS = 300_000


@dataclass(slots=True)
class _SessionIndex:
    """What has been read of one session's jobs."""

    producers: dict[str, str] = field(default_factory=dict)
    """A job that reported each asset."""
    unfinished: dict[str, int] = field(default_factory=dict)
    """How far each job that may report more has been read."""
    seen: set[str] = field(default_factory=set)
    seen_all_before: float = 0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class AssetOwnership:
    """Decides whether a session may use an asset.

    Media is content-addressed and shared, so the bytes cannot say. A session owns its uploads, which the asset store
    records, and what its jobs' events report as produced or offered. The second kind is only indexed here, and is not
    copied to the asset store, where it would keep `prune` from ever deleting it. The index is a cache: any process
    can rebuild it from the store, and reaches the same decision.
    """

    def __init__(self, runtime: InlineRuntime) -> None:
        self._runtime = runtime
        self._indexes = LruCache(_SessionIndex, _SESSIONS_KEPT)

    async def add_upload(self, session: str, asset: StoredAsset) -> AssetRecord:
        upload = NewAsset(asset_id=asset.asset_id, modality=asset.modality, origin="upload")
        return await self._runtime.assets.record(session, upload)

    async def require(self, session: str, asset_id: str) -> None:
        """Refuse another's asset exactly as one that does not exist."""
        if not await self._owns(session, asset_id):
            raise asset_not_found(asset_id)

    async def require_all_named(self, session: str, value: Any) -> None:
        """Each id in the JSON, in whatever field, must be the session's own."""
        for asset_id in media_ids_in(value):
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

    async def _read_jobs_until(self, wanted: str, session: str, index: _SessionIndex) -> None:
        """Each event is read once, and a search that fails is not repeated over the same old jobs."""
        began = time.time() * 1000
        for job_id in reversed(list(index.unfinished)):
            if wanted in index.producers:
                return
            await self._read_job(job_id, index)
        async with aclosing(session_jobs(self._runtime, session, index.seen_all_before)) as jobs:
            async for job in jobs:
                if wanted in index.producers:
                    return
                if job.id not in index.seen:
                    await self._read_job(job.id, index)
        index.seen_all_before = began - _CLOCK_SKEW_MS

    async def _read_job(self, job_id: str, index: _SessionIndex) -> None:
        index.seen.add(job_id)
        async for event in events_so_far(self._runtime, job_id, index.unfinished.setdefault(job_id, 0)):
            index.producers.update(dict.fromkeys(_reported(event), job_id))
            index.unfinished[job_id] = event.seq or 0
            if event.job.status in JOB_TERMINAL_STATUSES:
                del index.unfinished[job_id]


async def handles_in(runtime: InlineRuntime, job: Job) -> dict[str, Asset]:
    """The session's media that the job's input or open questions name by handle."""
    named = set(_HANDLE.findall(dump_json([job.input, [question.payload for question in job.waiting]])))
    records = await runtime.assets.list_context(job.session_id) if named and job.session_id else []
    return {
        r.handle: Asset(asset_id=r.asset_id, modality=r.modality) for r in records if r.handle and r.handle in named
    }


def _reported(event: JobEvent) -> Iterator[str]:
    """Assets count only where they stand as assets. An id inside text, which a model may have echoed, does not."""
    yield from (asset.asset_id for asset in event.assets or ())
    if event.artifact and MEDIA_ID.fullmatch(event.artifact.uri):
        yield event.artifact.uri
    for error in filter(None, [event.error, event.job.error]):
        yield from error.produced_assets or ()
    for part in json_objects([event.job.output, event.question and event.question.payload]):
        ids = part.get("assetId"), part.get("asset_id"), offered_asset(part)
        yield from (id for id in ids if isinstance(id, str))
