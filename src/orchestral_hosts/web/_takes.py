"""Lists the jobs of one request, and estimates the cost of resuming it."""

import math
from collections.abc import Sequence

from orchestral_core import InputError, Job, LedgerEntry, OrchestralError, Spend, sum_costs
from orchestral_core._internal import listed_assets, load_json
from orchestral_core.quote import PriceRange
from orchestral_core.record import Row, RowFilter, charge_of
from orchestral_runtime import InlineRuntime
from orchestral_runtime._internal import stored_request

from ..history import events_so_far
from ._bodies import ResumeQuote, Take

_UNKNOWN = 0.0, math.inf


async def takes_of(runtime: InlineRuntime, job: Job) -> list[Take]:
    own = await _row_of(runtime, job)
    rows = await runtime.store.rows(RowFilter(key=own.key, roots_only=True)) or [own]
    ledgers: dict[str, Spend] = {}
    takes = []
    for row in sorted(rows, key=lambda row: row.created_at):
        if row.session_id != job.session_id:
            continue
        spec, links = stored_request(runtime, row)
        account = links.account or row.id
        if account not in ledgers:
            ledgers[account] = await runtime.spend(row.id)
        costs = [entry.cost for entry in ledgers[account].entries if entry.root_job_id == row.id]
        take = Take(
            id=row.id,
            status=row.status,
            created_at=row.created_at,
            resumed_from=links.follows,
            redo=list(links.redo),
            budget=spec.budget,
            assets=list(spec.assets or ()),
            total=sum_costs(costs),
            known=sum_costs(cost or 0.0 for cost in costs) or 0.0,
            declined=row.status == "done" and await _was_declined(runtime, row),
        )
        takes.append(take)
    return takes


async def price_resume(runtime: InlineRuntime, job: Job, redo: Sequence[str]) -> ResumeQuote:
    """Estimate the cost of a resume. The steps in `redo` are paid for again, and any later call may be.

    For an unfinished job, the remaining cost is the price of a whole take minus that of the steps it has completed.
    """
    row, spend = await _row_of(runtime, job), await runtime.spend(job.id)
    finished = {entry.step: entry for entry in spend.entries if entry.status == "reused"}
    finished |= {entry.step: entry for entry in spend.entries if entry.status == "billed"}
    # reused metas, whose inner calls are listed too
    outer = {path for step in finished for path in _paths_to(step)[1:]}
    prices = {step: await _price_again(runtime, entry) for step, entry in finished.items() if step not in outer}
    parts = []
    if redo:
        places = await _places(runtime, job.id)
        end = min((places[name][1] for name in redo if name in places), default=0)
        for step, (low, high) in prices.items():
            began = next((places[path][0] for path in _paths_to(step) if path in places), math.inf)
            if any(path in redo for path in _paths_to(step)):
                parts.append((low, high))
            elif began > end:
                parts.append((0.0, high))
    if job.status != "done":
        low, high = await _price_afresh(runtime, row)
        paid = sum(least for least, _ in prices.values())
        refused = (job.error.details or {}).get("price", 0) if job.error and job.error.code == "BUDGET_EXCEEDED" else 0
        parts.append((max(low - paid, refused), max(high - paid, refused)))
    price, (spec, links) = PriceRange.of(parts), stored_request(runtime, row)
    calls = await runtime.store.calls(account=links.account or row.id)
    spent, budget = round(sum(map(charge_of, calls)), 9), spec.budget
    return ResumeQuote(low=price.low, high=price.high if price.high < math.inf else None, spent=spent, budget=budget)


def _paths_to(step: str) -> list[str]:
    """Return a step's path, followed by the paths of the steps that contain it."""
    return [step.rsplit("/", up)[0] for up in range(step.count("/") + 1)]


async def _price_again(runtime: InlineRuntime, entry: LedgerEntry) -> tuple[float, float]:
    if entry.status == "billed" and entry.cost is not None:
        return entry.cost, entry.cost
    row = await runtime.store.row(entry.job_id)
    return await _price_afresh(runtime, row) if row and row.pattern_id == entry.pattern_id else _UNKNOWN


async def _price_afresh(runtime: InlineRuntime, row: Row) -> tuple[float, float]:
    afresh = {"input": load_json(row.input_json), "fresh": True, "idempotency_key": None}
    try:
        quote = await runtime.quote(stored_request(runtime, row)[0].model_copy(update=afresh))
    except OrchestralError:  # its pattern or its media may be gone
        return _UNKNOWN
    return quote.bounds or (quote.known, math.inf)


async def _places(runtime: InlineRuntime, job_id: str) -> dict[str, tuple[int, int]]:
    """Return the `seq` of each step's first and last event."""
    places: dict[str, tuple[int, int]] = {}
    async for event in events_so_far(runtime, job_id):
        if event.path and event.seq:
            places[event.path] = places.get(event.path, (event.seq,))[0], event.seq
    return places


async def _was_declined(runtime: InlineRuntime, row: Row) -> bool:
    """Return whether the job ended on a "no", with no later step or new media. Otherwise only a part was declined."""
    questions = await runtime.store.questions(row.id)
    refused = {each.id for each in questions if load_json(each.answer_json or "null") == {"confirmed": False}}
    if not refused:
        return False
    is_last, made = False, set[str]()
    async for event in events_so_far(runtime, row.id):
        if event.type in ("job:question-closed", "job:step"):
            is_last = event.ask_id in refused
            made.update(asset.asset_id for asset in event.assets or ())
    return is_last and all(asset["assetId"] in made for asset in listed_assets(load_json(row.output_json or "null")))


async def _row_of(runtime: InlineRuntime, job: Job) -> Row:
    if (row := await runtime.store.row(job.id)) is None:
        raise InputError(f"job {job.id} has been deleted.", code="JOB_NOT_FOUND")
    return row
