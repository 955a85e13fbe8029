"""Following a request from any of its jobs to the newest, through resumes and resubmits."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from orchestral_core import Job, JobEvent
from orchestral_core._internal import kind_of_id
from orchestral_core.record import Row, RowFilter

from .._base.config import Config
from .._base.requests import family_of, read_spec
from .._worker.worker import Worker
from . import queries


class LatestJobs:
    """Finds the newest job of each request. It caches what it reads, so create a new one for each call."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._latest: dict[str, Row] = {}

    async def of(self, row: Row) -> Row:
        if row.parent_id is None and row.id not in self._latest:
            family = family_of(kind_of_id(row.pattern_id), read_spec(self._config, row)[0], row.key)
            found = await self._config.store.rows(RowFilter(key=None if family else row.key, family=family))
            self._link([each for each in found if each.parent_id is None and each.pattern_id == row.pattern_id])
        return self._latest.get(row.id, row)

    def _link(self, rows: list[Row]) -> None:
        firsts: dict[str, str] = {}
        newest: dict[str, Row] = {}
        failed = None
        for row in sorted(rows, key=lambda row: row.created_at):
            # A resubmit is linked to the failed job before it only once a worker begins it.
            follows = read_spec(self._config, row)[1].follows or (failed if row.status == "queued" else None)
            first = firsts[row.id] = firsts.get(follows, follows) if follows else row.id
            newest[first] = row
            if not (row.retired and row.status == "error"):  # a refused request does not count as an attempt
                failed = row.id if row.status in ("error", "cancelled", "stale") and not row.retired else None
        self._latest |= {id: newest[first] for id, first in firsts.items()}


async def find_row(worker: Worker, job_id: str) -> Row:
    return await LatestJobs(worker.config).of(await queries.find_row(worker, job_id))


async def wait(worker: Worker, job_id: str) -> Job:
    job = None
    while (row := await find_row(worker, job_id)).id != (job and job.id):
        job = await queries.wait(worker, row.id)
    assert job is not None
    return job


async def events(worker: Worker, job_id: str, after: int) -> AsyncIterator[JobEvent]:
    followed = None
    while (row := await find_row(worker, job_id)).id != followed:
        followed = row.id
        stream: AsyncGenerator[JobEvent, None] = queries.events(worker, row.id, after if row.id == job_id else 0)
        async with aclosing(stream):
            async for event in stream:
                yield event
