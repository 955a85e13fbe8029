"""Which changes of status are legal, and the event that each one is."""

from typing import Literal

from .._base.schema import Maybe, WireModel
from .job import JOB_TERMINAL_STATUSES, JobStatus

ENTRY_EVENTS: dict[str, str] = {
    "running": "job:started",
    "done": "job:completed",
    "error": "job:failed",
    "cancelled": "job:cancelled",
    "stale": "job:stale",
}
"""The event of a row that enters each status."""


class JobTransition(WireModel):
    """The verdict on a change of status: its event, or why it is refused."""

    ok: bool
    event: Maybe[str] = None
    code: Maybe[Literal["JOB_STORE_ILLEGAL_TRANSITION"]] = None
    reason: Maybe[str] = None


def next_job_state(previous: JobStatus | None, status: JobStatus) -> JobTransition:
    """Judge a write that takes a row from `previous` (`None` for no row) to `status`. It never raises."""
    if previous is None:
        return JobTransition(ok=True, event="job:submitted")
    if previous == status:
        return JobTransition(ok=True, event="job:output")
    if previous not in JOB_TERMINAL_STATUSES and status in ENTRY_EVENTS:
        return JobTransition(ok=True, event=ENTRY_EVENTS[status])
    reason = f"a job that is {previous} cannot become {status}"
    return JobTransition(ok=False, code="JOB_STORE_ILLEGAL_TRANSITION", reason=reason)
