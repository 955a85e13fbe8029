"""Starts and describes one session's jobs on behalf of a model."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestral_core import InputError, Job, JobEvent, OrchestralError
from orchestral_core._internal import job_not_found
from orchestral_core.media import MEDIA_ID
from orchestral_runtime import InlineRuntime
from orchestral_runtime.agents import Toolbox

from .._files import media_in
from .._sessions import session_job
from ..history import events_so_far, follow
from ._questions import McpQuestion, questions_of

_LEAST_WAIT_SECONDS = 0.5  # enough to take over a job whose process has gone
_HINTS = {
    "JOB_RUNNING": "Call get_job with this job_id to wait for it.",
    "JOB_PAUSED": (
        "Only the user can answer these questions. get_job shows their forms again, if this client has forms. Otherwise"
        " give the user each question_id, to answer in their own terminal or app, and then call get_job."
    ),
    "CALL_OUTCOME_UNKNOWN": "The call may have been billed. A reworded call would pay again, so ask the user first.",
    "BUDGET_EXCEEDED": "Tell the user. Only they can raise the budget, or price a model, in the server's settings.",
    "SPEND_LIMIT_EXCEEDED": "Tell the user. No paid call can be made until the limit renews, or they raise it.",
    "CANCELLED": "The job was cancelled. Start it again only if the user asks.",
}


@dataclass
class ProgressNotifier:
    """Sends one request's progress notifications. Their value must always increase, so it is the event's `seq`."""

    report: Callable[[float, float | None, str], Awaitable[None]]
    seq: int = 0
    latest: str | None = None

    async def notify(self, event: JobEvent) -> None:
        if event.seq is not None:
            self.seq = event.seq
            if text := _progress_text(event):
                self.latest = text
                await self.report(event.seq, None, text)


class McpSession:
    """The runtime as one MCP client may use it.

    It reaches only the session's own root jobs, starts each within the job budget and the daily budget, and describes
    results by handles, so that the model never sees a media id.
    """

    def __init__(
        self,
        runtime: InlineRuntime,
        id: str,
        budget: float,
        daily_budget: float,
        allow: Sequence[str] | None,
        model_answers: bool,
    ) -> None:
        self._runtime = runtime
        self._id = id
        self.model_answers = model_answers
        self.toolbox = Toolbox(runtime, session_id=id, allow=allow, budget=budget, daily_budget=daily_budget)

    async def job(self, job_id: str) -> Job:
        job = await session_job(self._runtime, self._id, job_id)
        if job.parent_id is not None:
            raise job_not_found(job_id)
        return job

    async def cancel(self, job_id: str) -> Job:
        await self._runtime.cancel_job((await self.job(job_id)).id, "cancelled by the MCP client")
        return await self.job(job_id)

    async def wait(self, job: Job, seconds: float, progress: ProgressNotifier) -> Job:
        """Return the job when it ends or parks, or in its current state when the time is up."""

        async def relay() -> None:
            async with follow(self._runtime, job.id, progress.seq) as events:
                async for event in events:
                    async with notifying:
                        await progress.notify(event)

        notifying = asyncio.Lock()
        relaying = asyncio.create_task(relay())
        waiting = asyncio.create_task(self._runtime.wait_job(job.id))
        try:
            await asyncio.wait([waiting], timeout=max(seconds, _LEAST_WAIT_SECONDS))
            if waiting.done():
                waiting.result()
            await notifying.acquire()  # so that no notification is cut off halfway
        finally:
            relaying.cancel()
            waiting.cancel()
            await asyncio.gather(relaying, waiting, return_exceptions=True)
        async for event in events_so_far(self._runtime, job.id, progress.seq):
            await progress.notify(event)
        return await self._runtime.poll_job(job.id)

    async def question(self, question_id: str) -> tuple[Job, McpQuestion]:
        job = await self.job(question_id.partition(":ask:")[0])
        for question in questions_of(job):
            if question.request.id == question_id:
                return job, question
        raise InputError("the job has no such open question. Call get_job to see how it stands.", code="ASK_NOT_FOUND")

    async def answer(self, question: McpQuestion, answer: Any) -> None:
        try:
            await self._runtime.answer(question.request.id, answer)
        except OrchestralError as error:
            raise InputError(MEDIA_ID.sub("[asset]", error.message), code=error.code) from None

    async def outcome(self, job: Job) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the description of a job for the model, and the names of its media by asset id."""
        result, spend = await self.toolbox.result(job), await self._runtime.spend(job.id)
        facts = {"job_id": job.id, "cost_usd": spend.total}
        if job.outcome == "ok":
            records = [await self._runtime.assets.find(self._id, id) for id in media_in(job.output)]
            return facts | {"output": result}, {each.asset_id: each.handle for each in records if each and each.handle}
        code = result.get("inner_code", result["code"])
        result = result | facts | {"code": code, "hint": _HINTS.get(code, result.get("hint"))}
        result.pop("inner_code", None)
        questions = questions_of(job) if job.outcome == "paused" else []
        if questions:
            result["questions"] = [question.for_model() for question in questions]
            if self.model_answers:
                result["hint"] = "Ask the user each of the questions, and pass their answer to answer_question."
        return result, {id: name for question in questions for id, name in question.names.items()}


def _progress_text(event: JobEvent) -> str | None:
    percent = f"{event.fraction or 0:.0%}"
    text = {
        "job:started": "Started",
        "job:progress": f"{percent} {event.message or ''}",
        "job:step-progress": f"{event.path}: {percent} {event.message or ''}",
        "job:step": f"{event.path}: done",
        "job:step-failed": f"{event.path}: failed",
    }.get(event.type)
    return text and MEDIA_ID.sub("[asset]", text.strip())
