"""The `Batch` class and `run_batch`."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

from orchestral_core import BasePattern, InputError, RegistryError
from orchestral_core._internal import is_amount
from orchestral_runtime import InlineRuntime

from .._files import unwritable
from ._adoption import adopt
from ._faults import suggestion
from ._folder import RESULTS, check_folder, distinct_columns, write_results
from ._handover import hand_over, is_other_store, is_rehearsal, store_mismatch
from ._history import with_history
from ._planning import BatchPlan, Planner, latest_job, outdated_keys, read_records
from ._rows import BatchProgress, RowRunner
from ._sheets import fold, read_sheet
from ._slots import SlotFiles
from ._state import STATE_FILE, BatchRow, BatchSettings, BatchState, Decision, RowRecord, open_state
from ._templates import RowTemplate, columns_in

Templates = Mapping[str, str] | Sequence[tuple[str, str]]
StrPath = str | os.PathLike[str]

MAX_NOTE = 10_000
_CLOCK_SKEW_SECONDS = 86_400


class Batch:
    """A batch of jobs, one for each row of a sheet, whose results are saved in a folder.

    Call `prepare` to check and price the sheet, and then `run` to pay for it. Running it again pays only for the rows
    that are new, changed or unfinished.

    ```python
    async def draw_products(runtime):
        batch = Batch(runtime, "out")
        plan = await batch.prepare("text-to-image", "products.csv", {"prompt": "{Name} on a table"}, key="SKU")
        print(f"{len(plan.pending)} rows to run, for {plan.total} USD")
        return await batch.run(plan)
    ```

    A `Batch` keeps no files open, and several processes may use the same folder.

    Args:
        runtime: The runtime that runs the jobs.
        folder: The folder for the results and the batch's state.
        session_id: The session of a new batch's jobs. An existing batch keeps its own.
    """

    def __init__(self, runtime: InlineRuntime, folder: StrPath, *, session_id: str | None = None) -> None:
        self.runtime = runtime
        self.folder = Path(folder).expanduser()
        self.results_path = self.folder / RESULTS
        self._session_id = session_id

    @staticmethod
    def exists(folder: StrPath) -> bool:
        """Return whether this folder contains a batch that has been run."""
        if not (path := Path(folder).expanduser()).joinpath(STATE_FILE).is_file():
            return False
        with open_state(path) as state:
            return state.settings() is not None

    def settings(self) -> BatchSettings:
        """Return the settings that the batch was last run with. Raises `BATCH_NOT_FOUND` if it has never run."""
        with open_state(self.folder) as state:
            return self._settings_in(state)

    def rows(self) -> list[BatchRow]:
        """Return the rows of the sheet as it was last run, in sheet order."""
        with open_state(self.folder) as state:
            return [record.row for record in state.current()]

    async def check_store(self) -> None:
        """Raise `BATCH_STORE_MISMATCH` if the runtime's job store is not the one that the batch last ran on.

        Another store would have neither the batch's jobs nor their costs, so it could not enforce the batch's budget.
        """
        if is_other_store(recorded := self.settings().store, await self.runtime.store.identity()):
            raise store_mismatch(self.folder, recorded)

    async def spent(self) -> float:
        """Return the USD counted against the budget, over all runs. A call of unknown cost counts at its price."""
        with open_state(self.folder) as state:
            settings = state.settings()
        if settings is None:
            return 0.0
        since = datetime.fromtimestamp(max(settings.created - _CLOCK_SKEW_SECONDS, 0), UTC)
        report = await self.runtime.spend_report(["metadata.batch"], since=since, session_id=settings.session_id)
        return round(sum(row.known + row.reserved for row in report if row.group["metadata.batch"] == settings.id), 9)

    async def prepare(
        self,
        pattern: str | BasePattern[Any, Any],
        sheet: StrPath,
        templates: Templates = (),
        *,
        key: str | None = None,
        budget: float | None = None,
        redo: Collection[str] = (),
        redo_outdated: bool = False,
        model: str | None = None,
        worksheet: str | None = None,
        root: StrPath | None = None,
        new_store: bool = False,
    ) -> BatchPlan:
        """Check and price every unfinished row, without paying for anything. Pass the result to `run`.

        Args:
            pattern: The pattern to run for each row, or its id.
            sheet: A CSV, XLSX or JSON Lines file, or a folder of media.
            templates: The pattern's fields and slots, each with a template such as `"{Name} on a table"`. By default,
                each column fills the field or slot of the same name.
            key: The column that identifies each row and names its files. It is required, except for a folder.
            budget: The most that all runs of the batch may cost, in USD. It defaults to the previous budget.
            redo: The keys of rows to pay for again.
            redo_outdated: Whether to also redo the rows that another version of the pattern made.
            model: The model to use for every row, as `provider:model_id`.
            worksheet: The worksheet to read from an XLSX file.
            root: A folder that every path in the sheet must be inside. Set it if someone else wrote the sheet.
            new_store: Whether to continue on this runtime's job store because the batch's own is lost. The budget
                restarts, and rows that were in progress become uncertain.

        Raises:
            SheetError: If the sheet or any of its rows is invalid. The error lists every problem.
            InputError: If the batch has run on real models, and this runtime has another job store
                (`BATCH_STORE_MISMATCH`) or only fakes (`BATCH_IS_REAL`).
        """
        path, found = Path(sheet).expanduser(), self._pattern(pattern)
        pairs = list(templates.items() if isinstance(templates, Mapping) else templates)
        check_folder(self.folder, path)
        if path.is_dir():
            key, pairs = key or "name", _with_file_slot(found, pairs)
        if key is None or not fold(key):
            raise InputError("name the column that identifies each row, such as an id or a SKU, with --key.")
        table = await asyncio.to_thread(read_sheet, path, [key, *columns_in(pairs)], worksheet)
        template = RowTemplate(found, pairs, table.columns)
        with open_state(self.folder) as state:
            old, stored, sources = state.settings(), state.all(), state.sources()
        fresh = BatchSettings(secrets.token_hex(8), "", [], "", None, self._session_id, created=time.time())
        columns = distinct_columns(table.columns)
        column = columns[[*map(fold, table.columns)].index(fold(key))]
        settings = replace(old or fresh, pattern_id=found.id, columns=columns, key=column)
        settings = await self._on_this_runtime(_with_budget(settings, budget))
        stored = hand_over(self.folder, old, settings, stored, new_store=new_store)
        base = path if path.is_dir() else path.parent
        slots = SlotFiles(self.runtime.media, base, None if root is None else Path(root), self.folder, sources)
        records, faults = await read_records(table, key, found, template, slots, model)
        records = with_history(records, stored)
        redo = _keys(redo) + (outdated_keys(self.runtime, records) if redo_outdated else [])
        plan = await Planner(self.runtime, self.folder, settings, redo).plan(records, faults, slots, await self.spent())
        return replace(plan, _new_store=new_store)

    async def prepare_remake(self, keys: Collection[str], *, budget: float | None = None) -> BatchPlan:
        """Price a new take of each of these rows, without reading the sheet. Pass the result to `run`.

        A row that failed is continued instead, which repeats any uncertain call that it made.
        """
        with open_state(self.folder) as state:
            old, stored = self._settings_in(state), state.all()
            records = [self._find(state, key) for key in dict.fromkeys(_keys(keys))]
        settings = await self._on_this_runtime(_with_budget(old, budget))
        hand_over(self.folder, old, settings, stored, new_store=False)
        return await Planner(self.runtime, self.folder, settings, _keys(keys)).plan(
            records, (), None, await self.spent()
        )

    async def run(
        self, plan: BatchPlan, *, concurrency: int = 8, on_progress: Callable[[BatchProgress], object] | None = None
    ) -> list[BatchRow]:
        """Run a plan until each row has ended or is waiting for an answer, and return all of the batch's rows.

        A row that fails is returned with its error, not raised. Cancelling this call starts no more rows, but does not
        stop the jobs that are running.

        Args:
            plan: The result of `prepare` or `prepare_remake`.
            concurrency: How many rows run at once.
            on_progress: Called each time a row ends or stops at a question.
        """
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InputError("concurrency must be a whole number of rows, 1 or more.")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unwritable(self.folder, error) from error
        with open_state(self.folder, create=True) as state:
            settings = adopt(state, self.folder, plan)
            if plan.pending:
                self._write_results(state)  # discover an unwritable folder before paying
            try:
                await RowRunner(self.runtime, self.folder, state, settings).run(plan, concurrency, on_progress)
            finally:
                rows = self._write_results(state)
        return rows

    async def refresh(self, *, wait: bool = False) -> list[BatchRow]:
        """Update the unfinished rows from their jobs, save any new files, and return all rows. No job is started.

        Use it after answering a question, for example. With `wait=True`, it first waits for each job that is running.
        """
        with open_state(self.folder) as state:
            run, has_changed = RowRunner(self.runtime, self.folder, state, self._settings_in(state)), False
            records = state.current()
            for record in records:
                if record.row.status != "done" and (job := await latest_job(self.runtime, record.row)):
                    job = await self.runtime.wait_job(job.id, latest=True) if wait else job
                    if job.outcome != "error" or (record.row.status, record.row.job_id) != ("error", job.id):
                        has_changed |= await run.note_job(record, job) != record.row
            return self._write_results(state) if has_changed else [record.row for record in records]

    def decide(self, key: str, decision: Decision | None, note: str = "") -> BatchRow:
        """Approve or reject a finished row, or clear its decision with `None`. A new take starts with no decision."""
        return self.decide_all([key], decision, note)[0]

    def decide_all(self, keys: Collection[str], decision: Decision | None, note: str = "") -> list[BatchRow]:
        """Record the same decision for several rows. If any of them is unfinished, none is changed."""
        if decision not in (None, *get_args(Decision)) or not isinstance(note, str) or len(note) > MAX_NOTE:
            raise InputError(
                f'a decision must be "approved", "rejected" or None, and its note at most {MAX_NOTE:,} characters.'
            )
        with open_state(self.folder) as state:
            with state.transaction():
                records = [self._find(state, key) for key in _keys(keys)]
                if key := next((record.row.key for record in records if record.row.status != "done"), None):
                    raise InputError(f"the row {key[:80]!r} has no result to judge yet.", code="BATCH_ROW_UNFINISHED")
                records = [replace(record, row=replace(record.row, decision=decision, note=note)) for record in records]
                state.put(records)
            self._write_results(state)
        return [record.row for record in records]

    async def _on_this_runtime(self, settings: BatchSettings) -> BatchSettings:
        is_real = not is_rehearsal(self.runtime, self.runtime.registry.get(settings.pattern_id))
        return replace(settings, store=await self.runtime.store.identity(), is_real=is_real)

    def _write_results(self, state: BatchState) -> list[BatchRow]:
        with state.transaction(is_synced=False):  # the lock stops an older table from replacing a newer one
            rows = [record.row for record in state.current()]
            write_results(self.folder, self._settings_in(state).columns, rows)
        return rows

    def _pattern(self, pattern: str | BasePattern[Any, Any]) -> Any:
        id = pattern if isinstance(pattern, str) else pattern.id
        if (found := self.runtime.registry.get(id)) is None:
            remedy = suggestion(id, [known.id for known in self.runtime.registry])
            raise RegistryError(f"there is no pattern {id[:200]!r}. {remedy}", code="PATTERN_NOT_REGISTERED")
        return found

    def _settings_in(self, state: BatchState) -> BatchSettings:
        if (settings := state.settings()) is None:
            raise InputError(f"{self.folder} holds no batch. Run one into it first.", code="BATCH_NOT_FOUND")
        return settings

    def _find(self, state: BatchState, key: str) -> RowRecord:
        if (record := state.find(key)) is None:
            raise InputError(f"there is no row with the key {key[:80]!r}.", code="BATCH_ROW_UNKNOWN")
        return record


async def run_batch(
    runtime: InlineRuntime,
    pattern: str | BasePattern[Any, Any],
    sheet: StrPath,
    templates: Templates = (),
    *,
    output: StrPath,
    key: str | None = None,
    budget: float | None = None,
    redo: Collection[str] = (),
) -> list[BatchRow]:
    """Prepare and run a batch without confirming its price, like `orchestral batch --yes`, and return its rows.

    `output` is the folder for the results. See `Batch.prepare` for the other arguments.
    """
    batch = Batch(runtime, output)
    return await batch.run(await batch.prepare(pattern, sheet, templates, key=key, budget=budget, redo=redo))


def _keys(keys: Collection[str]) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def _with_budget(settings: BatchSettings, budget: float | None) -> BatchSettings:
    if budget is not None and not is_amount(budget):
        raise InputError("the budget must be a number of USD, 0 or more.")
    return settings if budget is None else replace(settings, budget=budget)


def _with_file_slot(pattern: Any, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """When the sheet is a folder, put its files in the pattern's first required slot, unless a template uses them."""
    needs = sorted(pattern.asset_needs, key=lambda need: not need.required)
    is_placed = "file" in map(fold, columns_in(pairs))
    return pairs if is_placed or not needs else [*pairs, (needs[0].slot, "{file}")]
