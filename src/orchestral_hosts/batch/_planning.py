"""Works out what a run would do and cost, without paying for anything or writing to the batch's folder."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestral_core import InputError, Job, JobSpec, OrchestralError, Pattern, ResolveContext, StoreError
from orchestral_core.quote import PriceRange, Quote, QuoteLine
from orchestral_runtime import InlineRuntime

from ._faults import Fault, message_of, sheet_error
from ._folder import distinct_columns, saved_files
from ._sheets import Sheet, fold
from ._slots import SlotFiles
from ._state import BatchRow, BatchSettings, RowRecord
from ._templates import RowTemplate, cell_text

UNCERTAIN = "CALL_OUTCOME_UNKNOWN"
CANCELLED = "CANCELLED"
MEDIA_LOST = ("ASSET_NOT_FOUND", "ASSET_DAMAGED")


@dataclass(frozen=True, kw_only=True)
class BatchPlan:
    """What `Batch.run` would do, and its price in USD. `Batch.prepare` returns one."""

    rows: int
    """The number of rows that were considered, including those that are already finished."""
    pending: list[str]
    """The keys of the rows that would be started or continued."""
    outdated: list[str]
    """The keys of the finished rows that another `version` of the pattern made, and that would be left as they are."""
    total: float | None
    """The price of the pending rows if every call succeeds on its first model, or `None` if any price is unknown."""
    known: float
    """The sum of the prices that are known."""
    estimate: PriceRange | None
    """An estimated range, if `total` is unknown but the pattern declares which calls to expect."""
    spent: float
    """What earlier runs have spent."""
    budget: float | None
    _settings: BatchSettings = field(repr=False)
    _records: list[RowRecord] = field(repr=False)
    _rehearsed: frozenset[str] = field(repr=False)
    """The keys of rows whose stored results came from fake models that this runtime does not have."""
    _redone_jobs: dict[str, str] = field(repr=False)
    """The job to redo for each key. A redo applies only to the priced job, so running a plan twice pays once."""
    _sources: dict[str, list[str]] | None = field(repr=False)
    """`None` for a remake, which does not read the sheet."""
    _new_store: bool = field(default=False, repr=False)

    @property
    def requests(self) -> list[dict[str, Any]]:
        """Each row's `patternId`, `input` and `assets`, for an application that checks them before running the plan."""
        return [record.request for record in self._records]


def spec_of(settings: BatchSettings, record: RowRecord) -> JobSpec:
    """Return a row's spec. The first take uses the derived key, and a later one an explicit key, so it runs once."""
    row = hashlib.sha256(f"{record.origin}\0{record.digest}".encode()).hexdigest()[:16]
    is_remake = record.row.take > 1
    spec = {
        "sessionId": settings.session_id,
        "metadata": {"batch": settings.id, "batch.row": row},
        "metadataBudgets": None if settings.budget is None else {"batch": settings.budget},
        "fresh": is_remake or None,
        "idempotencyKey": f"batch:{settings.id}:{row}:{record.row.take}" if is_remake else None,
    }
    return JobSpec.model_validate(record.request | {name: value for name, value in spec.items() if value is not None})


async def latest_job(runtime: InlineRuntime, row: BatchRow) -> Job | None:
    """Return the row's latest job, or `None` if it has none or the job was deleted."""
    if row.job_id is None or await runtime.store.row(row.job_id) is None:
        return None
    return await runtime.poll_job(row.job_id, latest=True)


def version_of(runtime: InlineRuntime, record: RowRecord) -> str | None:
    """Return the version that the row's pattern has now. A plan's version is the digest of its contents."""
    pattern = runtime.registry.get(record.request["patternId"])
    return None if pattern is None else str(pattern.version)


def outdated_keys(runtime: InlineRuntime, records: Sequence[RowRecord]) -> list[str]:
    done = [record for record in records if record.row.status == "done"]
    return [record.row.key for record in done if record.version not in (None, version_of(runtime, record))]


def needs_redo(row: BatchRow, job: Job | None) -> bool:
    """Return whether a plain submit could pay twice: after a cancel, or if an uncertain job has been deleted."""
    return row.error_code in (UNCERTAIN, CANCELLED) if job is None else job.status == "cancelled"


def blank(record: RowRecord, take: int) -> RowRecord:
    """Return the record as if its row had never run."""
    row = BatchRow(key=record.row.key, number=record.row.number, cells=record.row.cells, take=take)
    return RowRecord(row, record.digest, record.request, record.stem, origin=record.origin)


async def read_records(
    sheet: Sheet, key: str, pattern: Pattern, template: RowTemplate, slots: SlotFiles, model: str | None
) -> tuple[list[RowRecord], list[Fault]]:
    """Return a blank record for each valid row, and a fault for each invalid one."""
    columns, at = distinct_columns(sheet.columns), [*map(fold, sheet.columns)].index(fold(key))
    records, faults = [], list(sheet.faults)
    first: dict[str, int] = {}
    for number, cells in sheet.rows:
        try:
            if not (name := cell_text(cells[at], key)):
                faults.append((number, f"the key in {key} is empty. Give each row a unique key."))
            elif first.setdefault(name, number) != number:
                faults.append(
                    (number, f"its key {name[:80]!r} is that of row {first[name]}. Give each row a unique key.")
                )
            input, paths = template.fill(cells)
            request = {"patternId": pattern.id, "input": input}
            optional: dict[str, Any] = {"assets": await slots.assets(pattern, paths), "model": model}
            request |= {field: value for field, value in optional.items() if value}
        except InputError as error:
            faults.append((number, message_of(error)))
            continue
        row = BatchRow(key=name, number=number, cells=dict(zip(columns, map(str, cells), strict=True)))
        digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]
        records.append(RowRecord(row, digest, request))
    return records, faults


class Planner:
    """Finds the rows that are not finished, and has the runtime check and price each."""

    def __init__(self, runtime: InlineRuntime, folder: Path, settings: BatchSettings, redo: Collection[str]) -> None:
        self._runtime, self._folder, self._settings, self._redo = runtime, folder, settings, frozenset(redo)
        self._rehearsed: set[str] = set()
        self._redone_jobs: dict[str, str] = {}
        self._offered: dict[tuple[str, str], bool] = {}

    async def plan(
        self, records: Sequence[RowRecord], faults: Sequence[Fault], slots: SlotFiles | None, spent: float
    ) -> BatchPlan:
        faults, records = list(faults), [self._renewed(record) for record in records]
        if not faults and (unknown := self._redo - {record.row.key for record in records}):
            raise InputError(f"there is no row with the key {min(unknown)[:80]!r} to redo.", code="BATCH_ROW_UNKNOWN")
        saved = saved_files(self._folder)
        pending: list[str] = []
        lines: list[QuoteLine] = []
        priced: set[str] = set()
        for record in records:
            row = record.row
            if row.status == "done" and saved.issuperset(record.aside or row.files):
                continue
            try:
                if slots is not None:
                    await slots.ensure_stored(record.request.get("assets", ()))
                if row.take > 1 or record.digest not in priced:  # equal rows share their first take
                    lines += await self._price(record)
                priced.add(record.digest if row.take == 1 else "")
                pending.append(row.key)
            except StoreError:
                raise
            except OrchestralError as error:
                faults.append((row.number, message_of(error)))
        if faults:
            raise sheet_error(faults)
        quote = Quote.of(lines)
        return BatchPlan(
            rows=len(records),
            pending=pending,
            outdated=outdated_keys(self._runtime, records),
            total=quote.total,
            known=quote.known,
            estimate=quote.estimate,
            spent=spent,
            budget=self._settings.budget,
            _settings=self._settings,
            _records=records,
            _rehearsed=frozenset(self._rehearsed),
            _redone_jobs=self._redone_jobs,
            _sources=None if slots is None else slots.seen,
        )

    def _renewed(self, record: RowRecord) -> RowRecord:
        if not all(map(self._is_offered, record.fakes.items())):  # a real run must not reuse a fake model's result
            self._rehearsed.add(record.row.key)
            return blank(record, record.row.take)
        is_remade = record.row.key in self._redo and (
            record.row.status == "done" or record.row.error_code in MEDIA_LOST
        )
        return blank(record, record.row.take + 1) if is_remade else record

    def _is_offered(self, fake: tuple[str, str]) -> bool:
        if fake not in self._offered:
            found = self._runtime.router.check_satisfiable(fake[1], (), ResolveContext(pinned_model=fake[0]))
            self._offered[fake] = any(model.fake and model.id == fake[0] for model in found.candidates)
        return self._offered[fake]

    async def _price(self, record: RowRecord) -> list[QuoteLine]:
        job, is_redone = await latest_job(self._runtime, record.row), record.row.key in self._redo
        if is_redone and record.row.job_id is not None:
            self._redone_jobs[record.row.key] = record.row.job_id if job is None else job.id
        if (job is not None and job.outcome == "ok") or (needs_redo(record.row, job) and not is_redone):
            return []
        # With a budget, the quote rejects a model that has no price.
        spec = spec_of(self._settings, record).model_copy(
            update={"budget": self._settings.budget, "metadata_budgets": None}
        )
        quote = await self._runtime.quote(spec)
        if is_redone and any(map(_is_uncertain, quote.lines)):  # the worst case is a whole new take
            quote = await self._runtime.quote(spec.model_copy(update={"fresh": True, "idempotency_key": None}))
        for line in quote.lines:
            if line.status == "unservable" and not (line.reason or "").startswith((UNCERTAIN, *MEDIA_LOST)):
                raise InputError((line.reason or "").partition(": ")[2])
        return [line for line in quote.lines if line.status != "unservable"]


def _is_uncertain(line: QuoteLine) -> bool:
    return line.status == "unservable" and (line.reason or "").startswith(UNCERTAIN)
