"""When a job may be resumed without anyone having asked for a resume."""

from orchestral_core._internal import kind_of_id
from orchestral_core.record import Row, RowFilter

from .failures import Failure
from .job_client import JobClient
from .records import ran_unrecorded, read_records


async def resume_needs_consent(runtime: JobClient, root: Row) -> bool:
    """Return whether resuming a job that has ended could pay again for work that a resubmit would stop at.

    A resume counts as consent to that. A `Conversation` and a batch resume jobs on a plain retry, so they check first.
    """
    store, failure = runtime._config.store, Failure.from_json(root.error_json) if root.error_json else None
    if failure and failure.error.code == "REPLAY_DIVERGED":
        return True
    if runtime._config.policy.uncertain_calls == "repeat" or root.status == "cancelled":
        return False
    if failure and failure.is_doubt:
        return True
    # A stale job has no failure that would show its uncertain call.
    if root.status == "stale" and any(entry.status == "uncertain" for entry in (await runtime.spend(root.id)).entries):
        return True
    for row in await store.rows(RowFilter(root_id=root.id)):
        is_unfinished_agent = kind_of_id(row.pattern_id) == "agent" and row.status != "done"
        if is_unfinished_agent and ran_unrecorded(read_records(await store.entries(row.id)).values()):
            return True
    return False
