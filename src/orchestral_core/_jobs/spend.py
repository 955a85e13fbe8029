"""What jobs cost."""

import re
from typing import Any, Literal, TypeAlias

from .._base.schema import Maybe, WireModel

Period: TypeAlias = Literal["day", "month"]

METADATA_KEY = r"[A-Za-z0-9_.:-]{1,64}"


def metadata_key(dimension: object) -> str | None:
    """The key that `"metadata.KEY"` names, or `None` for anything else."""
    found = re.fullmatch(rf"metadata\.({METADATA_KEY})", dimension) if isinstance(dimension, str) else None
    return found[1] if found else None


class LedgerEntry(WireModel):
    """One model call, or one step that reused an earlier result. A `cost` of `None` is unknown."""

    id: str
    job_id: str
    root_job_id: str
    pattern_id: str
    step: str
    """The step's effective id. It is empty for a job that is a single call."""
    model: Maybe[str] = None
    status: Literal["billed", "failed", "uncertain", "reused"]
    """A call that is still in flight is `uncertain`."""
    cost: float | None
    started_at: int
    request_id: Maybe[str] = None
    checkpoint: Maybe[dict[str, Any]] = None


class Spend(WireModel):
    """The ledger of a job, with its steps and its resumes."""

    total: float | None
    """USD, or `None` if any cost is unknown."""
    known: float
    """The sum of the costs that are known."""
    entries: list[LedgerEntry]


class SpendRow(WireModel):
    """One line of `spend_report`: the calls of one group. A reused result is no call."""

    group: dict[str, str | None]
    """The group's value for each name in `group_by`."""
    calls: int
    total: float | None
    """USD, or `None` if any cost is unknown."""
    known: float
    """The sum of the costs that are known."""
    unknown_calls: int
    """Calls whose cost is unknown, those in flight included."""
    reserved: float
    """The prices of those calls. A spend limit counts `known + reserved`."""
