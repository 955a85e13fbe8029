"""Follows a job until it ends or parks, and tells the user what to do next."""

import asyncio
import sys
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from orchestral_core import AskRequest, Job, OrchestralError, RegistryError
from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime import InlineRuntime

from ._live import ProgressDisplay
from ._options import OUTPUT
from ._output import refuse_overwrite
from ._questions import ask, describe, discard_typed_ahead, shape_of
from ._report import note
from ._request import register_plan
from ._results import Destination
from ._runner import CommandResult, CommandRunner, Exit
from ._text import say, total
from ._views import output_text, state_of

_CLOSED = ("ASK_CLOSED", "ASK_ALREADY_ANSWERED")


class ForegroundJob:
    """Runs a job in the foreground: shows its progress, asks its questions on a terminal, and saves its media.

    An output that cannot be written, or that is the plan or config file, is refused on construction, before anything is
    paid for. If the job does not finish, the command that continues it is printed.
    """

    def __init__(self, runner: CommandRunner, runtime: InlineRuntime, output: str, plan: Path | None) -> None:
        self._runner = runner
        self._runtime = runtime
        self._destination = Destination.parse(output)
        self._flags = (["--plan", str(plan)] if plan else []) + (["-o", output] if output != OUTPUT else [])
        self.began = time.time_ns() // 1_000_000
        self.has_terminal = not runner.as_json and sys.stdin.isatty() and sys.stderr.isatty()
        self._destination.check()
        refuse_overwrite(output, plan, runner.config_file)
        if plan is not None:
            _add_plan(runtime, plan)

    def require_pattern(self, job: Job) -> None:
        """Raise if the job's pattern is not registered. Otherwise we would wait forever for a job that nobody runs."""
        if job.pattern_id not in self._runtime.registry and job.status != "done":
            message = f"this runtime has no {job.pattern_id}. If the job was run from a plan file, add --plan FILE."
            raise RegistryError(message, code="PATTERN_NOT_REGISTERED")

    async def follow(self, starting: Awaitable[Job]) -> CommandResult:
        """Start a job and follow it. `starting` is never interrupted, because the job may spend before it returns."""
        started = asyncio.ensure_future(starting)
        try:
            job = await asyncio.shield(started)
            say(f"Job {job.id}: {job.pattern_id}" + (", on fakes that bill nothing" if self._runner.fake else ""))
            progress = ProgressDisplay(self._runtime, job, self.began)
            job = await progress.wait()
            while job.outcome == "paused" and self.has_terminal and await self._ask_all(job):
                job = await progress.wait()
            return await self._report(job)
        except asyncio.CancelledError:
            job = await self._runtime.poll_job((await started).id)
            say(f"\nInterrupted. {self._after_interrupt(job)}")
            return CommandResult(await summary(self._runtime, job), exit=Exit.INTERRUPTED)

    async def _ask_all(self, job: Job) -> bool:
        """Ask the open questions. Return `False` if the user leaves one for later."""
        try:
            for question in job.waiting:
                files = await self._offered(question)
                discard_typed_ahead()
                say(f"\n{describe(question, files)}")
                await ask_until_taken(self._runtime, question)
        except EOFError:
            say("")
            return False
        return True

    async def _offered(self, question: AskRequest) -> dict[str, str]:
        return await self._destination.save_all(self._runtime.media, question.payload)

    async def _report(self, job: Job) -> CommandResult:
        job = await self._runtime.poll_job(job.id)  # some of its questions may have been answered just now
        data = await summary(self._runtime, job)
        cost = f"Cost: {total(data['spend'].total, data['spend'].known)}."
        if job.outcome == "ok":
            text = output_text(job.output)
            files = await self._destination.save_result(self._runtime.media, job.output, text)
            say(f"Done. {cost}")
            return CommandResult(data | {"files": files}, "\n".join(filter(None, [text, *files.values()])))
        if job.outcome == "error":
            code, message = (job.error.code, job.error.message) if job.error else ("", job.cancel_reason or "")
            note(state_of(job), f"{message.removeprefix(f'{code}: ')} [{code or job.status.upper()}]")
            more = ["--budget", "USD"] if code == "BUDGET_EXCEEDED" else []
            lead = (
                "To pay for that call again" if code == "CALL_OUTCOME_UNKNOWN" else "Finished steps are kept. Continue"
            )
            say(f"{cost} {self._next(f'{lead}:', 'resume', job.id, *more)}")
            return CommandResult(data, exit=Exit.FAILED)
        say(f"Paused. {cost}")
        for question in job.waiting:
            data["files"] |= (files := await self._offered(question))
            say(f"\n{describe(question, files)}\n{self._next('Answer:', 'answer', question.id, shape_of(question))}")
        return CommandResult(data, exit=Exit.PAUSED)

    def _after_interrupt(self, job: Job) -> str:
        if job.outcome is not None:
            return self._next("Continue:", "resume", job.id)
        if self._runtime.engine is not None:
            return self._next("The job continues on the workers. Follow it:", "resume", job.id)
        limit = "" if (seconds := self._runtime.drain_timeout) is None else f", for up to {seconds:g} s"
        lead = f"Paid calls in flight are awaited and kept{limit}. A second Ctrl-C cuts them off. Continue:"
        return self._next(lead, "resume", job.id)

    def _next(self, lead: str, *words: str) -> str:
        if isinstance(self._runtime.store, InMemoryJobStore):
            return "This app keeps jobs in memory, so the job ends with this command. Give it a SqliteJobStore."
        return f"{lead}\n  {self._runner.command(*words, *self._flags)}"


async def ask_until_taken(runtime: InlineRuntime, question: AskRequest) -> None:
    while True:
        try:
            return await runtime.answer(question.id, await ask(question))
        except OrchestralError as error:
            if error.code not in (*_CLOSED, "ASK_ANSWER_INVALID", "INPUT_VALIDATION_FAILED"):
                raise
            note("not accepted", error.message.partition(": ")[2])
            if error.code in _CLOSED:
                return None


def _add_plan(runtime: InlineRuntime, path: Path) -> None:
    known = len(runtime.registry)
    register_plan(runtime.registry, path)
    if runtime.engine is not None and len(runtime.registry) > known:
        message = f"the workers of this app do not have the plan {path}. Register it in the app, with load_plan."
        raise RegistryError(message, code="PATTERN_NOT_REGISTERED")


async def summary(runtime: InlineRuntime, job: Job) -> dict[str, Any]:
    """Return a job as `--json` prints it, with its ledger and a place for the files that were saved."""
    return {**job.model_dump(mode="json"), "spend": await runtime.spend(job.id), "files": {}}
