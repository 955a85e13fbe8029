"""The operations that a session can perform on one batch, and the runs that it has started."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestral_core import AskRequest, InputError, OrchestralError
from orchestral_core._internal import to_job_error

from .._files import media_in
from .._sessions import media_ids_in
from ..batch import Batch, BatchPlan, BatchRow
from ..history import events_so_far
from ..projection import Media, StepView, project
from ._batch_bodies import (
    BatchDetail,
    BatchInfo,
    BatchQuote,
    BatchWork,
    DecisionRequest,
    GridRow,
    QuestionMedia,
    ResultFile,
    RunRequest,
    SeenRow,
    SheetMapping,
)
from ._batch_folders import BatchLocation
from ._lru import LruCache
from ._ownership import handles_in
from ._session_guard import SessionGuard

_log = logging.getLogger("orchestral.web")

_SESSIONS_KEPT = 256
_SHOWN_IN_QUESTION = 6
_ROUNDING = 1e-9
_EXTENSIONS = {
    "image": ["png", "jpg", "webp", "gif", "avif", "bmp", "svg"],
    "audio": ["wav", "mp3", "m4a", "aac", "flac", "ogg"],
    "video": ["mp4", "mov", "webm", "mkv", "ogv"],
    "text": ["txt", "json", "srt", "vtt"],
}
_MODALITIES = {f".{extension}": modality for modality, listed in _EXTENSIONS.items() for extension in listed}


@dataclass
class _RunState:
    task: asyncio.Task[None] | None = None
    error: str | None = None
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def is_running(self) -> bool:
        return self.task is not None and not self.task.done()


class BatchActivity:
    """The batch state that exists only in this process: its runs, and the media shown in open questions.

    The jobs of a batch from the command line belong to another session, so its reviewer could not otherwise access a
    question's media.
    """

    def __init__(self) -> None:
        self.runs: dict[Path, _RunState] = {}
        self.offered = LruCache(dict[str, set[str]], _SESSIONS_KEPT)
        """Asset ids by session, and then by the batch or the job that they were shown for."""

    def offers(self, session: str, asset_id: str) -> bool:
        return any(asset_id in assets for assets in self.offered[session].values())

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        """On shutdown, stop starting rows. The runtime is responsible for the jobs that are already running."""
        try:
            yield
        finally:
            tasks = [run.task for run in self.runs.values() if run.task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class BatchReview:
    """The operations on one batch that are available to the session that owns it."""

    def __init__(self, guard: SessionGuard, location: BatchLocation, activity: BatchActivity) -> None:
        self.location, self._guard, self._activity = location, guard, activity
        self._batch = Batch(guard.runtime, location.output, session_id=guard.session)
        self._run = activity.runs.setdefault(location.output, _RunState())

    def info(self) -> BatchInfo:
        return BatchInfo(id=self.location.id, name=self.location.name, pattern_id=self._pattern_id())

    def _pattern_id(self) -> str:
        if not Batch.exists(self._batch.folder):  # its own error would name the folder
            raise InputError("this batch has not been started.", code="BATCH_NOT_FOUND")
        return self._batch.settings().pattern_id

    async def detail(self) -> BatchDetail:
        info, is_running = self.info(), self._run.is_running
        async with self._run.changing:
            rows = await self._batch.refresh()
        if self.location.uploads is None:
            payloads = [question.payload for row in rows for question in row.questions]
            self._activity.offered[self._guard.session][info.id] = set(media_in(payloads))
        return BatchDetail(
            **dict(info),
            budget=self._batch.settings().budget,
            spent=await self._batch.spent(),
            running=is_running,
            error=self._run.error,
            rows=[_shown(row) for row in rows],
        )

    def decide(self, request: DecisionRequest) -> list[GridRow]:
        keys = [row.key for row in self._as_seen(request.rows)]
        return [_shown(row) for row in self._batch.decide_all(keys, request.decision, request.note)]

    async def answer(self, ask_id: str, answer: object) -> None:
        _, question = self._open_question(ask_id)
        await self._guard.ownership.require_all_named(
            self._guard.session, list(media_ids_in(answer) - media_in(question.payload).keys())
        )
        await self._guard.runtime.answer(ask_id, answer)

    async def question_media(self, ask_id: str) -> QuestionMedia:
        runtime, (job_id, _) = self._guard.runtime, self._open_question(ask_id)
        view = project([event async for event in events_so_far(runtime, job_id)])
        handles = await handles_in(runtime, await runtime.poll_job(job_id))
        media = QuestionMedia(handles=handles, made=list(_made_by(view.steps))[-_SHOWN_IN_QUESTION:])
        shown = {asset.asset_id for asset in media.made} | {asset.asset_id for asset in handles.values()}
        self._activity.offered[self._guard.session][job_id] = shown
        return media

    async def quote(self, work: BatchWork) -> BatchQuote:
        plan = await self._plan(work, None)
        return BatchQuote(
            rows=len(plan.pending),
            total=plan.total,
            known=plan.known,
            estimate=plan.estimate,
            spent=plan.spent,
            budget=plan.budget,
        )

    async def start(self, request: RunRequest) -> None:
        async with self._run.changing:
            if self._run.is_running:
                raise OrchestralError("this batch is running. Wait for it to finish.", code="JOB_STILL_RUNNING")
            plan = await self._plan(request, request.budget)
            if plan.known > request.quoted + _ROUNDING:
                raise InputError(f"the price is now ${plan.known:g}. Get it again.", code="BATCH_CHANGED")
            self._run.error, self._run.task = None, asyncio.create_task(self._execute(plan))
            await asyncio.sleep(0)  # the run stores its rows before its first await
        if self._run.error is not None:
            raise InputError(self._run.error, code="OUTPUT_UNWRITABLE")

    async def stop(self) -> None:
        if self._run.task is not None:
            self._run.task.cancel()
            await asyncio.wait([self._run.task])

    def approved_files(self) -> list[Path]:
        rows = [row for row in self._batch.rows() if row.decision == "approved"]
        if not rows:
            raise InputError("no row is approved. Approve some first.", code="BATCH_ROW_UNFINISHED")
        for row in rows:
            if not all((self._batch.folder / name).is_file() for name in row.files):
                message = f"a file of the row {row.key[:80]!r} is missing. Run the batch again to restore it for free."
                raise InputError(message, code="ASSET_NOT_FOUND")
        return [self._batch.folder / name for row in rows for name in row.files]

    async def _execute(self, plan: BatchPlan) -> None:
        try:
            await self._batch.run(plan)
        except Exception as error:
            _log.error("a batch stopped", exc_info=error)  # its message may name the host's files and servers
            self._run.error = f"The run stopped with {to_job_error(error).code}. The server's log says why."

    async def _plan(self, work: BatchWork, budget: float | None) -> BatchPlan:
        if (work.start is None) == (not work.remake):
            raise InputError("set either start or remake.")
        try:
            if work.start is not None:
                return await self._plan_sheet(work.start, budget)
            if self.location.uploads is not None:
                self._guard.pattern(self._pattern_id())
            return await self._batch.prepare_remake([row.key for row in self._as_seen(work.remake)], budget=budget)
        except InputError as error:
            if error.code not in ("BATCH_STORE_MISMATCH", "BATCH_IS_REAL"):
                raise
            _log.error("a batch cannot be continued: %s", error)  # its message names the host's files
            message = "this batch ran on other models or another job store. The server's log says what to do."
            raise InputError(message, code=error.code) from None

    async def _plan_sheet(self, mapping: SheetMapping, budget: float | None) -> BatchPlan:
        if (sheet := self.location.sheet) is None:
            raise InputError("this batch has no uploaded sheet. Run it again where it was made.")
        pattern = self._guard.pattern(mapping.pattern_id)
        plan = await self._batch.prepare(
            pattern, sheet, mapping.templates, key=mapping.key, budget=budget, root=self.location.uploads
        )
        for request in plan.requests:
            await self._guard.check_input(pattern, request["input"])
        return plan

    def _open_question(self, ask_id: str) -> tuple[str, AskRequest]:
        """Return the id of the job that asks an open question, and the question."""
        for row in self._batch.rows():
            for question in row.questions:
                if question.id == ask_id and row.job_id is not None:
                    return row.job_id, question
        raise OrchestralError(f"the batch has no open question {ask_id[:200]!r}.", code="ASK_NOT_FOUND")

    def _as_seen(self, seen: Iterable[SeenRow]) -> Sequence[BatchRow]:
        """Return the rows if they are unchanged. This stops a double remake, and the approval of an unseen take."""
        self._pattern_id()
        rows, wanted = {row.key: row for row in self._batch.rows()}, {each.key: each.job_id for each in seen}
        for key, job_id in wanted.items():
            if key not in rows or rows[key].job_id != job_id:
                raise InputError(f"the row {key[:80]!r} has changed. Look at it again.", code="BATCH_CHANGED")
        return [rows[key] for key in wanted]


def _made_by(steps: Iterable[StepView]) -> Iterator[Media]:
    for step in steps:
        if step.steps:
            yield from _made_by(step.steps)
        else:
            yield from (asset.model_copy(update={"label": step.step_id}) for asset in step.assets)


def _shown(row: BatchRow) -> GridRow:
    paths = map(PurePosixPath, row.files)
    return GridRow(
        key=row.key,
        cells=row.cells,
        status=row.status,
        job_id=row.job_id,
        cost=row.cost,
        error=row.error,
        uncertain=row.error_code == "CALL_OUTCOME_UNKNOWN",
        files=[ResultFile(name=path.name, modality=_MODALITIES.get(path.suffix, "other")) for path in paths],
        questions=row.questions,
        decision=row.decision,
        note=row.note,
    )
