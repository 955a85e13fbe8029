"""Runs a batch in the foreground, showing its price, progress and questions, and what to do next."""

import asyncio
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from pydantic.alias_generators import to_camel

from orchestral_core import AskRequest, to_json
from orchestral_core._internal import to_job_error
from orchestral_core.memory import InMemoryJobStore

from ..batch import Batch, BatchPlan, BatchProgress, BatchRow, SheetError
from ._foreground import ask_until_taken
from ._progress import ShowProgress, progress_bar
from ._questions import ask, describe, discard_typed_ahead, shape_of
from ._report import note
from ._results import Destination
from ._runner import CommandResult, CommandRunner, Exit
from ._text import one_line, say, total, usd

_LISTED = 10
_LOG_SECONDS = 10.0
_START = AskRequest(id="start", kind="confirm", payload={"title": "Start?", "body": ""})


def report_faults(error: SheetError) -> CommandResult:
    for line in error.message.removeprefix(f"{error.code}: ").split("\n"):
        note("error", line)
    say(f"Nothing was started. [{error.code}]")
    return CommandResult({"error": to_json(to_job_error(error))}, exit=Exit.FAILED)


class ForegroundBatch:
    def __init__(self, runner: CommandRunner, batch: Batch) -> None:
        self._runner, self._batch = runner, batch
        self._has_terminal = not runner.as_json and sys.stdin.isatty() and sys.stderr.isatty()

    async def run(self, plan: BatchPlan, concurrency: int, *, is_confirmed: bool) -> CommandResult:
        self._show_price(plan)
        fields = "rows", "pending", "outdated", "total", "known", "estimate", "spent", "budget"
        price = {name: getattr(plan, name) for name in fields}
        if plan.pending and not is_confirmed and not await self._confirm():
            say("Nothing was started." + ("" if self._has_terminal else " To start, add --yes."))
            return CommandResult({"plan": price}, exit=Exit.FAILED)
        try:
            with progress_bar() as show:
                rows = await self._batch.run(plan, concurrency=concurrency, on_progress=_reporter(show))
            while self._has_terminal and any(row.questions for row in rows):
                has_answered_all = await self._ask_all(rows)
                rows = await self._batch.refresh(wait=True)
                if not has_answered_all:
                    break
        except asyncio.CancelledError:
            say("\nInterrupted. Paid calls in flight are awaited and kept. Run the same command to continue.")
            return CommandResult({"plan": price}, exit=Exit.INTERRUPTED)
        return await self._report(rows, price)

    def _show_price(self, plan: BatchPlan) -> None:
        fakes = ", on fakes that bill nothing" if self._runner.fake else ""
        say(f"{_count(plan.rows)}: {plan.rows - len(plan.pending):,} finished, {len(plan.pending):,} to run{fakes}.")
        if plan.outdated:
            cause = f"{_count(len(plan.outdated))} came from an earlier version of this plan or pattern"
            note("warning", f"{cause}, and will be kept. To pay for new takes, add --redo-outdated.")
        if not plan.pending:
            return
        budget = "There is no budget." if plan.budget is None else f"Budget: {usd(plan.budget)}."
        price, most = total(plan.total, plan.known), plan.known
        if plan.estimate is not None:
            price = "about " + " to ".join(dict.fromkeys([usd(plan.estimate.low), usd(most := plan.estimate.high)]))
        say(f"Price: {price}. Spent so far: {usd(plan.spent)}. {budget}")
        if plan.budget is not None and (needed := round(plan.spent + most, 6)) > plan.budget:
            note(
                "warning",
                f"the budget may run out before the last row. To cover every row, use --budget {usd(needed)[1:]}.",
            )
        if isinstance(self._batch.runtime.store, InMemoryJobStore):
            note("warning", "this app keeps jobs in memory, so the budget counts this run only. Use SqliteJobStore.")

    async def _confirm(self) -> bool:
        if not self._has_terminal:
            return False
        discard_typed_ahead()
        say("Start?")
        while True:
            try:
                return bool((await ask(_START))["confirmed"])
            except EOFError:
                return False
            except ValueError:
                continue

    async def _ask_all(self, rows: Sequence[BatchRow]) -> bool:
        """Ask the open questions. Return `False` if the user leaves one for later."""
        runtime, offered = self._batch.runtime, Destination(self._batch.folder / "questions")
        try:
            for key, question in _questions_of(rows):
                files = await offered.save_all(runtime.media, question.payload)
                discard_typed_ahead()
                say(f"\n{one_line(key, 80)}: {describe(question, files)}")
                await ask_until_taken(runtime, question)
        except EOFError:
            say("")
            return False
        return True

    async def _report(self, rows: Sequence[BatchRow], price: dict[str, Any]) -> CommandResult:
        counts, spent = Counter(row.status for row in rows), await self._batch.spent()
        failed = [row for row in rows if row.status == "error"]
        for row in failed[:_LISTED]:
            note(f"row {row.number}", f"{one_line(row.key, 80)}: {row.error}")
        if len(failed) > _LISTED:
            say(f"The other {len(failed) - _LISTED:,} errors are in {self._batch.results_path}.")
        if uncertain := [row.key for row in failed if row.error_code == "CALL_OUTCOME_UNKNOWN"]:
            flags = " ".join(shlex.quote(f"--redo={key}") for key in uncertain)
            say(f"To pay for the uncertain calls again, run the same command with:\n  {flags}")
        for key, question in _questions_of(rows)[:_LISTED]:
            command = self._runner.command("answer", question.id, shape_of(question))
            say(f"\n{one_line(key, 80)}: {describe(question, {})}\n  {command}")
        if counts["waiting"]:
            say("Answer, then run the same command again. On a terminal, it asks the questions itself.")
        say(f"{counts['done']:,} done, {len(failed):,} failed, {counts['waiting']:,} waiting. Spent: {usd(spent)}.")
        say(f"Review:\n  {self._runner.command('review', str(self._batch.folder))}")
        listed = [{to_camel(name): value for name, value in vars(row).items()} for row in rows if self._runner.as_json]
        data = {"plan": price, "spent": spent, "rows": listed}
        exit = Exit.FAILED if failed else Exit.PAUSED if counts["waiting"] else Exit.DONE
        return CommandResult(data, str(self._batch.results_path), exit)


def _questions_of(rows: Sequence[BatchRow]) -> list[tuple[str, AskRequest]]:
    """Return each open question once, with its row's key. Identical rows share a job, and so its questions."""
    return list({question.id: (row.key, question) for row in rows for question in row.questions}.values())


def _reporter(show: ShowProgress) -> Callable[[BatchProgress], None]:
    """Return a callback that draws a progress bar on a terminal, and otherwise prints a line periodically."""
    logged = time.monotonic()

    def report(progress: BatchProgress) -> None:
        nonlocal logged
        left = timedelta(seconds=round(progress.seconds_left))
        text = f"{progress.finished:,} of {_count(progress.total)}, {usd(progress.spent)}, {left} left"
        show(progress.finished / progress.total, text)
        if not sys.stderr.isatty() and time.monotonic() - logged >= _LOG_SECONDS:
            logged = time.monotonic()
            say(text)

    return report


def _count(rows: int) -> str:
    return f"{rows:,} row{'' if rows == 1 else 's'}"
