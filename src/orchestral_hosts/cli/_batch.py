"""The options of `orchestral batch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ._options import Target
from ._runner import CommandResult, CommandRunner

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime

_REHEARSAL = "rehearsal"


def batch(
    runner: CommandRunner,
    target: Target,
    rows: Annotated[
        Path, Argument(metavar="ROWS", help="A CSV, XLSX or JSON Lines file, or a folder of media.", readable=False)
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The batch's folder, for its results.")],
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[FIELD=TEMPLATE]...", help="Fields and slots, filled from cells: 'prompt={Name} on a table'."
        ),
    ] = None,
    key: Annotated[str | None, Option(metavar="COLUMN", help="The column that names each row and its files.")] = None,
    budget: Annotated[
        float | None, Option(min=0, metavar="USD", help="The most that all runs may cost. Default: the last one given.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Start without asking.")] = False,
    redo: Annotated[
        list[str] | None, Option(metavar="KEY", help="Pay for a row again: its uncertain call, or a new take.")
    ] = None,
    redo_outdated: Annotated[
        bool, Option("--redo-outdated", help="Pay again for the rows that another version of the plan or pattern made.")
    ] = False,
    model: Annotated[str | None, Option(metavar="PROVIDER:MODEL", help="The model for every row.")] = None,
    worksheet: Annotated[str | None, Option(metavar="NAME", help="Which worksheet of an XLSX file.")] = None,
    concurrency: Annotated[int, Option(min=1, metavar="ROWS", help="How many rows run at once.")] = 8,
    new_store: Annotated[
        bool, Option("--new-store", help="Continue although the batch's job store is lost. The budget restarts.")
    ] = False,
) -> None:
    """Run a job for each row of a sheet, and save the files with a results.csv.

    Every row is checked and priced first. A second run pays only for rows that are new, changed or unfinished.
    """
    from orchestral_core import InputError

    from .._fields import split_pair
    from ..batch import Batch, SheetError
    from ._batch_run import ForegroundBatch, report_faults
    from ._request import find_pattern
    from ._text import say

    async def run_in(batch: Batch) -> CommandResult:
        pairs, pattern = [split_pair(word) for word in words or ()], find_pattern(batch.runtime.registry, target)
        try:
            plan = await batch.prepare(
                pattern,
                rows,
                pairs,
                key=key,
                budget=budget,
                redo=redo or (),
                redo_outdated=redo_outdated,
                model=model,
                worksheet=worksheet,
                new_store=new_store,
            )
        except SheetError as error:
            return report_faults(error)
        return await ForegroundBatch(runner, batch).run(plan, concurrency, is_confirmed=yes)

    async def command(runtime: InlineRuntime) -> CommandResult:
        try:
            return await run_in(Batch(runtime, output))
        except InputError as error:
            if error.code != "BATCH_IS_REAL":
                raise
        say(f"{output} holds a real batch, so this rehearsal goes to {output / _REHEARSAL}.")
        return await run_in(Batch(runtime, output / _REHEARSAL))

    runner.execute(command)
