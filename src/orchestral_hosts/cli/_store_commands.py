"""The commands that read and delete stored jobs. None of them starts a job."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from orchestral_core import InputError

from ._options import JobId, Metadata, Session, read_metadata
from ._runner import CommandResult, CommandRunner
from ._text import say

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def jobs(
    runner: CommandRunner,
    status: Annotated[
        list[str] | None,
        Option("--status", metavar="STATUS", help="queued, running (paused too), done, error, cancelled or stale."),
    ] = None,
    pattern: Annotated[str | None, Option(metavar="ID", help="Only the jobs of this pattern.")] = None,
    session: Session = None,
    metadata: Metadata = None,
    latest: Annotated[bool, Option("--latest", help="Only the newest job of each request.")] = False,
    limit: Annotated[int, Option(metavar="N", help="How many to list.")] = 20,
    cursor: Annotated[str | None, Option(metavar="TEXT", help="Where the last page ended.")] = None,
) -> None:
    """List jobs, newest first."""
    from ._views import job_list

    async def command(runtime: InlineRuntime) -> CommandResult:
        statuses: Any = status or ()  # the runtime rejects an unknown status
        page = await runtime.list_jobs(
            session_id=session,
            status=statuses,
            pattern_id=pattern,
            metadata=read_metadata(metadata),
            latest=latest,
            limit=limit,
            cursor=cursor,
        )
        more = f"\nFor older ones, add --cursor {page.next_cursor}" if page.next_cursor else ""
        return CommandResult(page, job_list(page.jobs) + more if page.jobs else "There are no jobs.")

    runner.execute(command, runner.reader)


def show(
    runner: CommandRunner,
    job_id: JobId,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="DIR|FILE", help="Save the media that it has made so far.")
    ] = None,
) -> None:
    """Show a job's steps, cost, questions and result."""
    from orchestral_core import to_json

    from ..history import events_so_far
    from ..projection import project
    from ._foreground import summary
    from ._output import refuse_overwrite
    from ._questions import describe, shape_of
    from ._results import Destination
    from ._views import job_page, output_text, walk

    async def command(runtime: InlineRuntime) -> CommandResult:
        if output is not None:
            refuse_overwrite(output, runner.config_file)
        job = await runtime.poll_job(job_id)
        view = project([event async for event in events_so_far(runtime, job.id)])
        data, text, files = await summary(runtime, job), output_text(job.output), {}
        if output is not None and job.status == "done":
            files = await Destination.parse(output).save_result(runtime.media, job.output, text)
        elif output is not None:
            made = [{"assetId": each.asset_id, "label": step.path} for step in walk(view.steps) for each in step.assets]
            offered = to_json(job.waiting)
            files = await Destination.parse(output).save_all(runtime.media, [offered, made])
        if output is not None and not files:
            say("The job has no media.")
        questions = [
            f"{describe(each, files)}\n  {runner.command('answer', each.id, shape_of(each))}" for each in job.waiting
        ]
        parts = [job_page(job, view, data["spend"]), *questions, text, "\n".join(files.values())]
        return CommandResult(data | {"view": view, "files": files}, "\n\n".join(filter(None, parts)))

    runner.execute(command)


def spend(
    runner: CommandRunner,
    by: Annotated[
        list[str] | None, Option(metavar="NAME", help="Group by session, model, pattern, day, month or metadata.KEY.")
    ] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="The first day or moment, such as 2027-01-01.")] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="The first day or moment that is left out.")] = None,
    session: Session = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """Report what was spent, by group. Dates are in UTC."""
    from ._spend_report import report_csv, report_table

    async def command(runtime: InlineRuntime) -> CommandResult:
        names = list(dict.fromkeys(name.strip() for each in by or () for name in each.split(",")))
        rows = await runtime.spend_report(names, since=_moment(since), until=_moment(until), session_id=session)
        return CommandResult(rows, (report_csv if as_csv else report_table)(names, rows))

    runner.execute(command, runner.reader)


def _moment(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as 2027-01-31 or 2027-01-31T12:00+01:00.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def prune(
    runner: CommandRunner,
    older_than: Annotated[str, Option(metavar="AGE", help="How long ago a job must have ended, such as 30d or 12h.")],
) -> None:
    """Delete old jobs that have ended, and the media that no other job uses."""

    async def command(runtime: InlineRuntime) -> CommandResult:
        age = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", older_than)
        if age is None:
            raise InputError(f"{older_than!r} is not an age. Use a number followed by s, m, h, d or w, such as 30d.")
        removed = await runtime.prune(float(age[1]) * _SECONDS[age[2]])
        later = f" Left for a later prune, as they may be in use: {removed.media_deferred}." * bool(
            removed.media_deferred
        )
        return CommandResult(removed, f"Jobs deleted: {removed.jobs}. Media files deleted: {removed.media}.{later}")

    runner.execute(command)
