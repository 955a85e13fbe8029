"""Reading the ledger, and settling calls whose outcome is unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from typing import Any

import orchestral_core as core
from orchestral_core import DispatchResult, InputError, OrchestralError
from orchestral_core._internal import dump_json, is_amount, load_json, metadata_key, now_ms
from orchestral_core.record import DIMENSIONS, Call, RowFilter

from .._base.outputs import accept_output
from .._base.requests import find_pattern, read_spec
from .._worker.worker import Worker
from .queries import find_row


def _entry(call: Call) -> core.LedgerEntry:
    unsettled = "uncertain" if call.cost is None or call.checkpoint_json else "failed"
    return core.LedgerEntry.model_validate(
        {
            **call._asdict(),
            "root_job_id": call.root_id,
            "status": unsettled if call.status == "open" else call.status,
            "checkpoint": call.checkpoint_json and load_json(call.checkpoint_json),
        }
    )


async def spend(worker: Worker, job_id: str) -> core.Spend:
    if await worker.store.row(job_id) is None and (calls := await worker.store.calls(account=job_id)):
        return _total(calls)  # the ledger outlives its job
    row = await find_row(worker, job_id)
    root = await find_row(worker, row.root_id)
    calls = await worker.store.calls(account=read_spec(worker.config, root)[1].account or root.id)
    if row.parent_id is not None:
        parents = {each.id: each.parent_id for each in await worker.store.rows(RowFilter(root_id=root.id))}
        calls = [call for call in calls if _descends(call.job_id, row.id, parents)]
    return _total(calls)


def _total(calls: list[Call]) -> core.Spend:
    costs = [call.cost for call in calls]
    known = core.sum_costs(cost for cost in costs if cost is not None) or 0.0
    return core.Spend(total=core.sum_costs(costs), known=known, entries=[_entry(call) for call in calls])


def _descends(job_id: str | None, ancestor: str, parents: Mapping[str, str | None]) -> bool:
    while job_id is not None and job_id != ancestor:
        job_id = parents.get(job_id)
    return job_id is not None


async def report(
    worker: Worker, group_by: Sequence[str], since: date | None, until: date | None, session_id: str | None
) -> list[core.SpendRow]:
    names = list(dict.fromkeys([group_by] if isinstance(group_by, str) else group_by))
    for name in names:
        if name not in DIMENSIONS and metadata_key(name) is None:
            raise InputError(f"cannot group by {str(name)[:80]!r}. Use {', '.join(DIMENSIONS)} or metadata.KEY.")
    span = (0 if since is None else _epoch_ms(since), 2**62 if until is None else _epoch_ms(until))
    if span[0] > span[1]:
        raise InputError("since is later than until. Swap them.")
    totals = await worker.store.call_totals(names, *span, session_id)
    return [
        core.SpendRow(
            group=dict(zip(names, group, strict=True)),
            calls=calls,
            total=None if unknown_calls else round(known, 9),
            known=round(known, 9),
            unknown_calls=unknown_calls,
            reserved=round(reserved, 9),
        )
        for group, calls, known, unknown_calls, reserved in sorted(totals, key=lambda it: [v or "" for v in it.group])
    ]


def _epoch_ms(moment: object) -> int:
    if type(moment) is date:
        moment = datetime.combine(moment, time(), UTC)
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InputError("since and until must each be a date (read as UTC) or a datetime with a time zone.")
    return round(moment.timestamp() * 1000)


async def _doubtful(worker: Worker, id: str | None = None) -> list[Call]:
    """Return the billed calls whose outcome is unknown, except those that a live process is still waiting for."""
    calls = [call for call in await worker.store.calls(id=id, unsettled=True) if call.price != 0 or call.cost != 0]
    pulses = await worker.store.pulses({call.job_id for call in calls if call.status == "open"})
    return [
        call for call in calls if call.status != "open" or not (call.job_id in pulses and pulses[call.job_id].owned)
    ]


async def uncertain_calls(worker: Worker) -> list[core.LedgerEntry]:
    return [_entry(call) for call in await _doubtful(worker)]


async def settle(
    worker: Worker, id: str, checkpoint: Mapping[str, Any] | None, output: Any, billed: bool | None, cost: float | None
) -> None:
    if (checkpoint is not None) + (output is not None) + (billed is not None) != 1:
        raise InputError("settle takes exactly one of checkpoint=, output= and billed=.")
    if cost is not None and not is_amount(cost):
        raise InputError("cost must be a non-negative number of USD.")
    for call in await _doubtful(worker, id):
        known = call._replace(ended_at=call.ended_at or now_ms(), failure_json=None, checkpoint_json=None)
        if checkpoint is not None:
            settled = known._replace(
                status="uncertain", checkpoint_json=worker.config.redactor.seal(dump_json(checkpoint))
            )
        elif output is not None:
            given = output.output if isinstance(output, DispatchResult) else output
            text = (await accept_output(worker.config, find_pattern(worker.config, call.pattern_id), given)).json
            reported = value.get("cost") if isinstance(value := load_json(text), dict) else None
            paid = cost if cost is not None else reported if is_amount(reported) else call.price
            settled = known._replace(status="billed", cost=paid, output_json=text)
        elif billed:
            settled = known._replace(status="billed", cost=call.price if cost is None else cost)
        else:
            settled = known._replace(status="failed", cost=0.0)
        if await worker.recorder.settlement(call, settled):
            return
    message = f"{id[:128]!r} is not an uncertain call. It is unknown, settled or in flight. See uncertain_calls()."
    raise OrchestralError(message, code="CALL_NOT_UNCERTAIN")
