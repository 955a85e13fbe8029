"""The workflow of one root job. It runs no user code, and sees only the job's id.

Open workflows are replayed by newer workers, so a change to the order of its commands needs `workflow.patched`.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

DRIVE = "orchestral-drive"
WAKE = "wake"

# Attempts are not capped: deploys and frozen workers use them up, and the store fails a job that keeps crashing.
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=30))
_LONGEST_DRIVE = timedelta(days=7)
_LONGEST_HISTORY = 100  # workers cache no workflow, so each task replays all of it


@dataclass(frozen=True)
class WorkflowInput:
    job_id: str
    heartbeat_timeout: float


@workflow.defn(name="orchestral-job", sandboxed=False)
class JobWorkflow:
    """Runs the activity again after each wake or deadline, until the job has ended. No wake is lost."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, input: WorkflowInput) -> None:
        while workflow.info().get_current_history_length() < _LONGEST_HISTORY:
            self._woken = False  # cleared first, to keep a wake that comes during the drive
            delay = await _drive(input)
            if delay is None:
                return
            if delay > 0:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=delay)
        workflow.continue_as_new(input)


async def _drive(input: WorkflowInput) -> float | None:
    """Return the seconds until the job must run again even without a wake, or `None` once it has ended."""
    delay: float | None = await workflow.execute_activity(
        DRIVE,
        input.job_id,
        start_to_close_timeout=_LONGEST_DRIVE,
        heartbeat_timeout=timedelta(seconds=input.heartbeat_timeout),
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )
    return delay
