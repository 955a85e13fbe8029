"""Runs the rows of a batch, and stores the outcome of each."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestral_core import InputError, Job, OrchestralError
from orchestral_runtime import InlineRuntime
from orchestral_runtime._internal import fakes_of, resume_needs_consent

from ._faults import message_of
from ._folder import save_output
from ._planning import (
    CANCELLED,
    MEDIA_LOST,
    UNCERTAIN,
    BatchPlan,
    blank,
    latest_job,
    needs_redo,
    spec_of,
    version_of,
)
from ._state import BatchRow, BatchSettings, BatchState, RowRecord

_OVER_BUDGET = "SPEND_LIMIT_EXCEEDED"


@dataclass(frozen=True)
class BatchProgress:
    """The progress of a run, reported when `row` has ended or stopped at a question."""

    row: BatchRow
    finished: int
    total: int
    """The number of rows in this run."""
    spent: float
    """What this run has spent so far in USD, counting only the costs that are known."""
    seconds_left: float


class RowRunner:
    """Starts a job for each row, and copies each job's outcome back to its row.

    The process can be killed at any point. A row whose job id was not yet saved submits the same request again, which
    joins the existing job.
    """

    def __init__(self, runtime: InlineRuntime, folder: Path, state: BatchState, settings: BatchSettings) -> None:
        self._runtime, self._folder, self._state, self._settings = runtime, folder, state, settings

    async def run(
        self, plan: BatchPlan, concurrency: int, on_progress: Callable[[BatchProgress], object] | None
    ) -> None:
        keys = set(plan.pending)
        pending = (record for record in plan._records if record.row.key in keys)
        began, finished, spent = time.monotonic(), 0, 0.0

        async def work(records: Iterator[RowRecord]) -> None:
            nonlocal finished, spent
            for planned in records:
                if (record := self._still_current(planned)) is None:
                    continue
                row = await self._run_row(record, plan._redone_jobs.get(record.row.key))
                finished, spent = finished + 1, spent + max((row.cost or 0.0) - (record.row.cost or 0.0), 0.0)
                left = (time.monotonic() - began) / finished * (len(plan.pending) - finished)
                if on_progress is not None:
                    on_progress(BatchProgress(row, finished, len(plan.pending), round(spent, 9), left))

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(concurrency, len(plan.pending))):
                    group.create_task(work(pending))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    async def _run_row(self, record: RowRecord, redone_job: str | None) -> BatchRow:
        if record.row.status == "done" and all((self._folder / name).exists() for name in record.row.files):
            return record.row  # its files came back after it was priced
        try:
            job = await latest_job(self._runtime, record.row)
            if job is not None and job.outcome in (None, "paused"):
                job = await self._runtime.wait_job(job.id, latest=True)
            is_redone = redone_job is not None and redone_job == (record.row.job_id if job is None else job.id)
            if job is None and needs_redo(record.row, job) and not is_redone:
                return record.row
            if job is None or (job.outcome == "error" and (is_redone or not needs_redo(record.row, job))):
                job = await self._continue(record, job, is_redone=is_redone)
        except InputError as error:
            return self._update(record, status="error", error=message_of(error), error_code=error.code, files=[])
        return await self.note_job(record, job)

    async def _continue(self, record: RowRecord, failed: Job | None, *, is_redone: bool) -> Job:
        spec = spec_of(self._settings, record)
        is_ours = failed is not None and (failed.metadata or {}).get("batch") == self._settings.id
        if failed is not None and is_ours and (is_redone or await self._resumes_unasked(failed)):
            resumed = await self._runtime.start_resume(failed.id, metadata_budgets=spec.metadata_budgets)
            return await self._follow(record, resumed)
        job = await self._follow(record, await self._runtime.start_job(spec))
        # it joined a job that had a different budget
        if _code_of(job) == _OVER_BUDGET and job.metadata != spec.metadata:
            return await self._runtime.submit_job(spec)
        return job

    async def _resumes_unasked(self, failed: Job) -> bool:
        """Return whether to resume instead of resubmit. A resume keeps answers, but may pay for work again."""
        has_answers = failed.resumed_from is not None or bool(await self._runtime.store.questions(failed.id))
        row = await self._runtime.store.row(failed.id) if has_answers else None
        return row is not None and not await resume_needs_consent(self._runtime, row)

    async def _follow(self, record: RowRecord, job: Job) -> Job:
        made_with = {"version": version_of(self._runtime, record)}
        self._update(
            record, made_with, status="waiting", job_id=job.id, error=None, error_code=None, files=[], questions=[]
        )
        return await self._runtime.wait_job(job.id)

    async def note_job(self, record: RowRecord, job: Job) -> BatchRow:
        """Store the current state of a row's job, and save its files if it is done."""
        own = spec_of(self._settings, record).metadata
        cost = (await self._runtime.spend(job.id)).total if job.metadata == own else 0.0
        seen: dict[str, Any] = {"job_id": job.id, "cost": cost, "questions": job.waiting, "files": []}
        if job.outcome in (None, "paused"):
            return self._update(record, status="waiting", error=None, error_code=None, **seen)
        if job.outcome == "error":
            return self._update(record, status="error", error=self._reason(job), error_code=_code_of(job), **seen)
        if self._still_current(record) is None:
            return record.row
        saved = record.row.files if record.row.job_id == job.id else []
        try:
            seen["files"] = await save_output(self._runtime.media, job.output, self._folder, record.stem, saved)
        except OrchestralError as error:
            if error.code not in MEDIA_LOST:
                raise  # the next row could not be saved either
            return self._update(record, status="error", error=message_of(error), error_code=error.code, **seen)
        made_with = {"fakes": await self._fakes_of(job)}
        return self._update(record, made_with, status="done", error=None, error_code=None, **seen)

    def _reason(self, job: Job) -> str:
        if job.error is None:
            return f"its job is {job.status}. To run it anyway, redo the row."
        details, cause = job.error.details or {}, message_of(job.error)
        if job.error.code == UNCERTAIN:
            return f"a call may have been billed, but returned no result. To pay for it again, redo the row. ({cause})"
        if job.error.code == _OVER_BUDGET and details.get("per") == "metadata.batch":
            return f"the batch's budget of ${details['limit']:g} is used up. Run it again with a larger one."
        return cause

    async def _fakes_of(self, job: Job) -> dict[str, str]:
        row = await self._runtime.store.row(job.id)
        return fakes_of(row) if row else {}

    def _still_current(self, record: RowRecord) -> RowRecord | None:
        """Return the record as it is now stored, or `None` if another run has replaced it."""
        found = self._state.find(record.row.key)
        return found if found and (found.digest, found.row.take) == (record.digest, record.row.take) else None

    def _update(self, record: RowRecord, made_with: dict[str, Any] | None = None, **changes: Any) -> BatchRow:
        with self._state.transaction(is_synced=False):
            if (found := self._still_current(record)) is None:
                return record.row
            if found.row.job_id not in (None, changes.get("job_id", found.row.job_id)):
                # a decision applies only to the result that was reviewed
                found = replace(blank(found, found.row.take), version=found.version)
            row = replace(found.row, **changes)
            self._state.put([replace(found, row=row, **made_with or {})])
        return row


def _code_of(job: Job) -> str | None:
    return job.error.code if job.error else CANCELLED if job.status == "cancelled" else None
