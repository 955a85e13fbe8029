"""The models that report what jobs have spent, and the sum of costs."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from .._base.schema import Maybe, WireModel


class LedgerEntry(WireModel):
    """One model call, or one step that reused an earlier result. `cost` is in USD, or `None` if it is unknown."""

    id: str
    job_id: str
    root_job_id: str
    pattern_id: str
    step: str
    """The step's full id, such as `outer/inner`. It is empty if the job is a single call."""
    model: Maybe[str] = None
    status: Literal["billed", "failed", "uncertain", "reused"]
    """The outcome of the call. A call that is still in flight is `uncertain`."""
    cost: float | None
    started_at: int
    request_id: Maybe[str] = None
    checkpoint: Maybe[dict[str, Any]] = None


class Spend(WireModel):
    """What a job has spent, including its steps and resumes, with one entry for each call."""

    total: float | None
    """The total in USD, or `None` if any cost is unknown."""
    known: float
    """The sum of the costs that are known."""
    entries: list[LedgerEntry]


class SpendRow(WireModel):
    """One row of `runtime.spend_report`, which totals the calls of one group. Reused results are not counted."""

    group: dict[str, str | None]
    """The group's value for each name in `group_by`."""
    calls: int
    total: float | None
    """The total in USD, or `None` if any cost is unknown."""
    known: float
    """The sum of the costs that are known."""
    unknown_calls: int
    """The number of calls whose cost is unknown, including those in flight."""
    reserved: float
    """The amount reserved for the calls whose cost is unknown. A spend limit counts `known + reserved`."""


def sum_costs(costs: Iterable[float | None]) -> float | None:
    """Return the sum of the costs, or `None` if any of them is unknown.

    Leave out the steps that did not run. Passing `None` for them would make the total unknown.
    """
    total = 0.0
    for cost in costs:  # not sum(), whose rounding changed in Python 3.12
        if cost is None:
            return None
        total += cost
    return total if math.isfinite(total) else None
