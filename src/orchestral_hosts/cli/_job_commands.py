"""The commands that start, continue and end jobs."""

from __future__ import annotations

from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orchestral_core import AskRequest, InputError, Job

from ._host import Host, Reply
from ._options import (
    OUTPUT,
    App,
    Budget,
    Fake,
    Files,
    Fresh,
    Input,
    JobId,
    Json,
    Output,
    Pairs,
    Plan,
    Session,
    State,
    Target,
)
from ._report import note

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime


def run(
    target: Target,
    words: Pairs = None,
    input: Input = None,
    file: Files = None,
    output: Output = OUTPUT,
    budget: Budget = None,
    fresh: Fresh = False,
    session: Session = None,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Run a pattern or a plan file, and save its media.

    Exits with 0 if the job is done, 1 if it failed, 3 if it waits for an answer, and 130 after Ctrl-C.
    """
    from ._attend import Attendant
    from ._request import Request, is_plan_file

    async def command(runtime: InlineRuntime) -> Reply:
        attendant = Attendant(host, runtime, output, Path(target) if is_plan_file(target) else None)
        job = await runtime.start_job(await Request(target, words, input, file, budget, fresh, session).spec(runtime))
        if job.status == "done" and job.created_at < attendant.began:
            note("note", "an identical job was done before, so nothing is paid now. --fresh makes a new take.")
        return await attendant.attend(job)

    (host := Host(app, fake, state, as_json)).execute(command)


def resume(
    job_id: JobId,
    redo: Annotated[list[str] | None, Option(metavar="STEP", help="Take this step again, and pay for it.")] = None,
    budget: Budget = None,
    plan: Plan = None,
    output: Output = OUTPUT,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Go on with a job, paying only for what is missing."""
    from ._attend import Attendant

    async def command(runtime: InlineRuntime) -> Reply:
        attendant = Attendant(host, runtime, output, plan)
        attendant.require_pattern(await runtime.poll_job(job_id))
        return await attendant.attend(await runtime.start_resume(job_id, redo=redo or (), budget=budget))

    (host := Host(app, fake, state, as_json)).execute(command)


def answer(
    id: Annotated[str, Argument(metavar="QUESTION", help="A question's id, or that of a job with one question.")],
    words: Annotated[
        list[str] | None,
        Argument(metavar="[ANSWER]...", help="yes or no; an option's number or label; KEY=VALUE for a form; or JSON."),
    ] = None,
    plan: Plan = None,
    output: Output = OUTPUT,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Answer a question, and go on with its job. Without an answer, it is asked."""
    from ._attend import Attendant
    from ._questions import read_answer

    async def command(runtime: InlineRuntime) -> Reply:
        attendant = Attendant(host, runtime, output, plan)
        job = await runtime.poll_job(id.partition(":ask:")[0])
        attendant.require_pattern(job)
        if words:
            question = await _question_named(runtime, job, id)
            await runtime.answer(question.id, read_answer(question, words))
        return await attendant.attend(job)

    (host := Host(app, fake, state, as_json)).execute(command)


async def _question_named(runtime: InlineRuntime, job: Job, id: str) -> AskRequest:
    """One that is closed is found too: giving the same answer again is harmless, and another is refused."""
    from ..history import events_so_far

    if id == job.id and len(job.waiting) == 1:
        return job.waiting[0]
    async with aclosing(events_so_far(runtime, job.id)) as events:
        async for event in events:
            if event.question is not None and event.question.id == id:
                return event.question
    waiting = ", ".join(question.id for question in job.waiting)
    remedy = f"Name one of {waiting}." if waiting else f"The job is {job.status}, and waits for no answer."
    raise InputError(f"{id} does not name one question. {remedy}", code="ASK_NOT_FOUND")


def cancel(
    job_id: JobId,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Kept with the job.")] = None,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """End a job, wherever it runs. Its finished steps are kept for a resume."""

    async def command(runtime: InlineRuntime) -> Reply:
        await runtime.cancel_job(job_id, reason)
        job = await runtime.poll_job(job_id)
        return Reply(job, f"Job {job.id} is {job.status}.")

    Host(app, fake, state, as_json).execute(command)
