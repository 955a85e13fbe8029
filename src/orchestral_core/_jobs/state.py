"""The allowed transitions between job statuses, and the event for each."""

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
"""The event that is emitted when a job enters each status."""


class JobTransition(WireModel):
    """The result of `next_job_state`: the `event` to emit if `ok` is true, otherwise a `code` and a `reason`."""

    ok: bool
    event: Maybe[str] = None
    code: Maybe[Literal["JOB_STORE_ILLEGAL_TRANSITION"]] = None
    reason: Maybe[str] = None


def next_job_state(previous: JobStatus | None, status: JobStatus) -> JobTransition:
    """Check whether a job may change from the status `previous` to `status`.

    Pass `None` as `previous` for a new job. An illegal transition is reported in the result, not raised.
    """
    if previous is None:
        return JobTransition(ok=True, event="job:submitted")
    if previous == status:
        return JobTransition(ok=True, event="job:output")
    if previous not in JOB_TERMINAL_STATUSES and status in ENTRY_EVENTS:
        return JobTransition(ok=True, event=ENTRY_EVENTS[status])
    reason = f"a job that is {previous} cannot become {status}"
    return JobTransition(ok=False, code="JOB_STORE_ILLEGAL_TRANSITION", reason=reason)
