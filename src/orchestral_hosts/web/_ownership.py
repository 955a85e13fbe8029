"""Decides which media belongs to a session."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from orchestral_core import Asset, AssetRecord, Job, JobEvent, NewAsset, StoredAsset
from orchestral_core._internal import dump_json, json_objects
from orchestral_core.media import MEDIA_ID, asset_not_found
from orchestral_core.record import RowFilter
from orchestral_runtime import InlineRuntime

from .._files import offered_asset
from .._sessions import media_ids_in
from ..history import events_so_far
from ._lru import LruCache

_HANDLE = re.compile(r'"([a-z]+_[0-9]+)"')
_JOBS_KEPT = 4096
_PAGE = 10


@dataclass(slots=True)
class _ReportedAssets:
    """The assets that one job's events have reported, up to the event `seq`."""

    asset_ids: set[str] = field(default_factory=set)
    seq: int = 0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class AssetOwnership:
    """Decides whether a session may use an asset.

    Media is content-addressed and shared between sessions, so the bytes have no owner. A session owns its uploads,
    which the asset store records, and the assets that its jobs' events report as produced or offered. The second kind
    is not copied to the asset store, where it would keep `prune` from ever deleting it. Instead, the store's index
    finds the jobs that mention the asset, and their events are read once and cached.
    """

    def __init__(self, runtime: InlineRuntime) -> None:
        self._runtime = runtime
        self._reported = LruCache(_ReportedAssets, _JOBS_KEPT)

    async def add_upload(self, session: str, asset: StoredAsset) -> AssetRecord:
        upload = NewAsset(asset_id=asset.asset_id, modality=asset.modality, origin="upload")
        return await self._runtime.assets.record(session, upload)

    async def require(self, session: str, asset_id: str) -> None:
        """Raise unless the session owns the asset. Another's asset raises the same error as one that does not exist."""
        if not await self._owns(session, asset_id):
            raise asset_not_found(asset_id)

    async def require_all_named(self, session: str, value: Any) -> None:
        """Require that the session owns every asset whose id appears anywhere in the JSON."""
        for asset_id in media_ids_in(value):
            await self.require(session, asset_id)

    async def _owns(self, session: str, asset_id: str) -> bool:
        if await self._runtime.assets.find(session, asset_id) is not None:
            return True
        # The job that produced an asset is older than those that only use it, so the first page is usually enough.
        where = RowFilter(roots_only=True, session_id=session, media_id=asset_id, oldest_first=True, limit=_PAGE)
        while rows := await self._runtime.store.rows(where):
            for row in rows:
                if await self._has_reported(row.id, asset_id):
                    return True
            where = replace(where, after=(rows[-1].created_at, rows[-1].id))
        return False

    async def _has_reported(self, job_id: str, asset_id: str) -> bool:
        reported = self._reported[job_id]
        if asset_id not in reported.asset_ids:
            async with reported.reading:
                async for event in events_so_far(self._runtime, job_id, reported.seq):
                    reported.asset_ids.update(_reported(event))
                    reported.seq = event.seq or 0
        return asset_id in reported.asset_ids


async def handles_in(runtime: InlineRuntime, job: Job) -> dict[str, Asset]:
    """Return the session's assets that the job's input or open questions refer to, by handle."""
    named = set(_HANDLE.findall(dump_json([job.input, [question.payload for question in job.waiting]])))
    records = await runtime.assets.list_context(job.session_id) if named and job.session_id else []
    return {
        r.handle: Asset(asset_id=r.asset_id, modality=r.modality) for r in records if r.handle and r.handle in named
    }


def _reported(event: JobEvent) -> Iterator[str]:
    """Yield the assets that an event reports. An id inside text does not count, because a model may have echoed it."""
    yield from (asset.asset_id for asset in event.assets or ())
    if event.artifact and MEDIA_ID.fullmatch(event.artifact.uri):
        yield event.artifact.uri
    for error in filter(None, [event.error, event.job.error]):
        yield from error.produced_assets or ()
    for part in json_objects([event.job.output, event.question and event.question.payload]):
        ids = part.get("assetId"), part.get("asset_id"), offered_asset(part)
        yield from (id for id in ids if isinstance(id, str))
