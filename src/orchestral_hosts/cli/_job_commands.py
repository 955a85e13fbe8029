"""The commands that start, continue and end jobs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orchestral_core import AskRequest, InputError, Job, JobSpec

from ._options import OUTPUT, Budget, JobArguments, JobId, Output, Plan
from ._report import note
from ._runner import CommandResult, CommandRunner

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime


def run(runner: CommandRunner, arguments: JobArguments, output: Output = OUTPUT) -> None:
    """Run a pattern or a plan file, and save its media.

    Exits with 0 if the job is done, 1 if it failed, 3 if it waits for an answer, and 130 after Ctrl-C.
    """
    from ._foreground import ForegroundJob
    from ._request import is_plan_file, job_spec

    runner = runner.with_budget(arguments.budget)

    async def command(runtime: InlineRuntime) -> CommandResult:
        plan = Path(arguments.target) if is_plan_file(arguments.target) else None
        foreground = ForegroundJob(runner, runtime, output, plan)

        async def start(spec: JobSpec) -> Job:
            job = await runtime.start_job(spec)
            if job.status == "done" and job.created_at < foreground.began:
                note("note", "an identical job was done before, so nothing is paid now. --fresh makes a new take.")
            return job

        return await foreground.follow(start(await job_spec(runtime, arguments, output)))

    runner.execute(command)


def resume(
    runner: CommandRunner,
    job_id: JobId,
    redo: Annotated[list[str] | None, Option(metavar="STEP", help="Run this step again, and pay for it.")] = None,
    budget: Budget = None,
    plan: Plan = None,
    output: Output = OUTPUT,
) -> None:
    """Continue a job, paying only for what is missing."""
    from ._foreground import ForegroundJob

    runner = runner.with_budget(budget)

    async def command(runtime: InlineRuntime) -> CommandResult:
        foreground = ForegroundJob(runner, runtime, output, plan)
        foreground.require_pattern(await runtime.poll_job(job_id))
        return await foreground.follow(runtime.start_resume(job_id, redo=redo or (), budget=budget))

    runner.execute(command)


def answer(
    runner: CommandRunner,
    id: Annotated[str, Argument(metavar="QUESTION", help="A question's id, or a job's id for its first question.")],
    words: Annotated[
        list[str] | None,
        Argument(metavar="[ANSWER]...", help="yes or no; an option's number or label; KEY=VALUE for a form; or JSON."),
    ] = None,
    plan: Plan = None,
    output: Output = OUTPUT,
) -> None:
    """Answer a question, and continue its job. If you omit the answer, you are prompted for it."""
    from ._foreground import ForegroundJob
    from ._questions import read_answer

    async def command(runtime: InlineRuntime) -> CommandResult:
        foreground = ForegroundJob(runner, runtime, output, plan)
        job = await runtime.poll_job(id.partition(":ask:")[0])
        foreground.require_pattern(job)

        async def give_answer() -> Job:
            if words:
                question = await _question_named(runtime, job, id)
                await runtime.answer(question.id, read_answer(question, words))
            return job

        return await foreground.follow(give_answer())

    runner.execute(command)


async def _question_named(runtime: InlineRuntime, job: Job, id: str) -> AskRequest:
    """Find the question that `id` names. A job's id works only if the job has asked exactly one.

    A repeated command therefore never answers a later question by accident. Closed questions are found too, because
    repeating the same answer is harmless and a different one is rejected.
    """
    from ..history import events_so_far

    asked = {event.question.id: event.question async for event in events_so_far(runtime, job.id) if event.question}
    if id in asked:
        return asked[id]
    if id == job.id and len(asked) == 1:
        return asked.popitem()[1]
    waiting = ", ".join(question.id for question in job.waiting)
    remedy = f"Name one of {waiting}." if waiting else f"The job is {job.status}, and is not waiting for an answer."
    why = ", since the job has asked several" if id == job.id and asked else ""
    raise InputError(f"{id} does not name one question{why}. {remedy}", code="ASK_NOT_FOUND")


def cancel(
    runner: CommandRunner,
    job_id: JobId,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Kept with the job.")] = None,
) -> None:
    """Cancel a job, in whichever process it runs. Its finished steps are kept for a resume."""

    async def command(runtime: InlineRuntime) -> CommandResult:
        await runtime.cancel_job(job_id, reason)
        job = await runtime.poll_job(job_id)
        return CommandResult(job, f"Job {job.id} is {job.status}.")

    runner.execute(command)
