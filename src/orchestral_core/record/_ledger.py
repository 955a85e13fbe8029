"""Groups the ledger's calls for spend limits and reports."""

import time
from typing import NamedTuple, cast

from .._base.json import load_json
from .._jobs.policy import Period
from ._tables import Call

_DATE_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
_FIELDS = {"session": "session_id", "model": "model", "pattern": "pattern_id"}
DIMENSIONS = (*_FIELDS, *_DATE_FORMATS)
"""The dimensions that calls can be grouped by, in addition to `metadata.KEY`."""


class Cap(NamedTuple):
    """A spend limit as the store enforces it: `amount`, for all calls in the same `per` group and `period`.

    A store keeps running totals for each `(per, period)` pair that it has ever received. It sums the ledger the first
    time it sees a pair. After that, every write of a call updates the totals, whether or not that write has caps.
    """

    per: str | None
    period: Period | None
    amount: float


class Overspend(NamedTuple):
    """The result of a rejected `Intent`: the index of the first cap that it would exceed, and that cap's total."""

    cap: int
    used: float


class CallTotals(NamedTuple):
    """The totals of one group of calls. `reserved` is the sum of the prices of those whose cost is unknown."""

    group: tuple[str | None, ...]
    calls: int
    known: float
    unknown_calls: int
    reserved: float


def charge_of(call: Call) -> float:
    """Return what a call counts for against limits: its cost, or its price while the cost is unknown."""
    return (call.price or 0.0) if call.cost is None else call.cost


def group_of(call: Call, dimension: str | None) -> str | None:
    """Return a call's value for one of `DIMENSIONS` or for `metadata.KEY`. Dates use its start time, in UTC."""
    if dimension is None:
        return None
    if dimension in _DATE_FORMATS:
        return time.strftime(_DATE_FORMATS[dimension], time.gmtime(call.started_at // 1000))
    if dimension in _FIELDS:
        return cast(str | None, getattr(call, _FIELDS[dimension]))
    metadata: dict[str, str] = load_json(call.metadata_json or "{}")
    return metadata.get(dimension.removeprefix("metadata."))
