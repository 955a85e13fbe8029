"""Grouping the ledger's calls, for spend limits and reports."""

import time
from typing import NamedTuple, cast

from .._base.json import load_json
from .._jobs.spend import Period
from ._tables import Call

_DATE_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
_FIELDS = {"session": "session_id", "model": "model", "pattern": "pattern_id"}
DIMENSIONS = (*_FIELDS, *_DATE_FORMATS)
"""What calls can be grouped by, beside `metadata.KEY`."""


class Cap(NamedTuple):
    """The most that the calls with one call's value of `per`, in its `period`, may be charged together.

    A store keeps a running total for each pair of `per` and `period` that it has ever been given. It adds up the
    ledger when it first meets the pair, and from then on every write of a call updates the total, with caps or not.
    """

    per: str | None
    period: Period | None
    amount: float


class Overspend(NamedTuple):
    """An `Intent` was refused: the place of the first cap that it would pass, and that cap's total so far."""

    cap: int
    used: float


class CallTotals(NamedTuple):
    """The sums of one group of calls. `reserved` is the prices of those whose cost is unknown."""

    group: tuple[str | None, ...]
    calls: int
    known: float
    unknown_calls: int
    reserved: float


def charge_of(call: Call) -> float:
    """What a call counts for: its cost, or its price for as long as the cost is unknown."""
    return (call.price or 0.0) if call.cost is None else call.cost


def group_of(call: Call, dimension: str | None) -> str | None:
    """A call's value of one of `DIMENSIONS` or of `metadata.KEY`. Dates are those of its start, in UTC."""
    if dimension is None:
        return None
    if dimension in _DATE_FORMATS:
        return time.strftime(_DATE_FORMATS[dimension], time.gmtime(call.started_at // 1000))
    if dimension in _FIELDS:
        return cast(str | None, getattr(call, _FIELDS[dimension]))
    metadata: dict[str, str] = load_json(call.metadata_json or "{}")
    return metadata.get(dimension.removeprefix("metadata."))
