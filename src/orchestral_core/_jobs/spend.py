"""What a job cost."""

from typing import Any, Literal

from .._base.schema import Maybe, WireModel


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
