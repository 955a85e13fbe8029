"""The work that is done under a lease: load the root job, run it, and release it."""

import asyncio
import math
import time
from collections import Counter
from functools import partial

from orchestral_core import CallOutcomeUnknown
from orchestral_core.record import LIVE, Admission, RowFilter

from .._atomic.facts import asker_of, standing_failure
from .._atomic.recovery import settle_if_found
from .._base.budget import PriceCorrections, open_budget, tightest
from .._base.cancellation import StopReason, StopScope
from .._base.failures import Failure
from .._base.requests import ValidatedRequest, read_spec, spec_text, validate_request
from .._base.resubmits import continuing, find_unfinished, keys_of_fresh_take
from .._base.spend_limits import with_own_limits
from .._replay.redo import keys_to_redo, rows_to_redo
from .._state.job import RunningJob, StepPath
from .._state.tree import JobTree
from .lineage import find_source

MAX_FRUITLESS_CLAIMS = 10
LAST_WRITES_SECONDS = 2.0
GRACE_SECONDS = 10.0
"""How long to wait for computes, host tools and subscribers when the process stops."""
_FAKE_SECONDS = 20.0  # a fake that takes longer is waiting for a test that has ended
_LOG_EVERY_SECONDS = 30.0


async def run_root(
    tree: JobTree, scope: StopScope, request: ValidatedRequest | None, admission: Admission | None
) -> None:
    """Run a root job that was just admitted or, if `request` and `admission` are `None`, one that was claimed."""
    config, store, read = tree.config, tree.config.store, tree.recorder.read
    if request is None:
        stored = await read(lambda: store.row(tree.id))
        tree.row = stored or tree.row
        if (request := await _restore(tree)) is None:
            return
        tree.questions = {question.id: question for question in await read(lambda: store.questions(tree.id))}
    job = RunningJob(tree, tree.row, request, scope, StepPath(), None, tree.id, fresh=bool(request.spec.fresh))
    job.allow = request.spec.allow
    if has_past := admission is None or admission.previous is not None or tree.resume.account is not None:
        await _load_past(job)
    limit = tightest(config.policy.budget, request.spec.budget)
    job.budgets = () if limit is None else (open_budget(limit, tree.ledger, ""),)
    job.spend_limits = with_own_limits(config.policy.spend_limits, request.spec)
    tree.jobs[tree.id] = job
    if has_past:
        tree.refresh_soon()  # for a cancel that came while the job was being loaded
    tree.outcome = await tree.owner.execute(job, admission)
    tree.row = job.row


async def _load_past(job: RunningJob) -> None:
    """Link the job to the earlier ones of its request, and load their ledger."""
    tree, request, resume = job.tree, job.request, job.tree.resume
    config, store, read = tree.config, tree.config.store, tree.recorder.read
    is_new = job.row.status == "queued"
    may_continue = is_new and resume.resumes is None and not (job.fresh and request.spec.idempotency_key is None)
    if may_continue and (failed := await read(partial(find_unfinished, config, request, job.row.key, job.row.id))):
        tree.resume = await read(partial(continuing, config, failed))
        asker, find = asker_of(job), partial(settle_if_found, job)
        job.standing_failure = await read(partial(standing_failure, config, failed, asker, find))
    tree.resume = tree.resume._replace(version=request.pattern.version)
    if tree.resume != resume:
        job.row = tree.row = tree.recorder.respecified(job.row, spec_text(config, request.spec, tree.resume))
    tree.ledger = await read(lambda: store.calls(account=tree.account))
    tree.renewed_keys = {call.key for call in tree.ledger} if job.fresh else set()
    if job.fresh and request.spec.idempotency_key is not None:
        renewed = await read(partial(keys_of_fresh_take, config, job.row.key))
        job.fresh = renewed is not None
        tree.renewed_keys |= renewed or set()
    tree.price_corrections = PriceCorrections(tree.ledger)
    job.was_told_of_doubt = tree.resume.after == CallOutcomeUnknown.code
    job.source = source = await read(partial(find_source, config, tree.resume))
    if is_new and source is not None and source.redo:
        # A repeated request joins this job and never gets here, so it redoes nothing.
        same_key = await read(lambda: store.rows(RowFilter(key=job.row.key)))
        keys = await read(partial(keys_to_redo, store, source.job_ids[0], tree.resume.redo))
        # A redo that is left from a job that never started may have been paid for since, by any job.
        left = [name for name in source.redo if name not in tree.resume.redo]
        rows = await read(partial(rows_to_redo, store, source.job_ids[0], left))
        tree.recorder.retired(keys, [*rows, *(row for row in same_key if row.status not in LIVE)])


async def _restore(tree: JobTree) -> ValidatedRequest | None:
    """Return the request of a job that is being continued, or `None` if the job cannot continue."""
    if tree.row.status not in LIVE:
        return None
    if tree.lease.claims >= MAX_FRUITLESS_CLAIMS:
        failure = Failure.coded(
            "JOB_CRASH_LOOP",
            f"its process died {MAX_FRUITLESS_CLAIMS} times in a row without progress. Fix the cause, then resume it.",
        )
    else:
        try:
            return validate_request(tree.config, read_spec(tree.config, tree.row)[0], tree.row.input_json)
        except Exception as error:
            failure = Failure.of(error, tree.config.redactor)
    await tree.recorder.job_ended(tree.row, "error", failure=failure)
    return None


async def wait_and_release(tree: JobTree) -> bool:
    """Wait for the calls that outlive the job, and release the lease. Return whether the job was parked."""
    while tree.tasks:
        try:
            await asyncio.wait(list(tree.tasks))
        except asyncio.CancelledError:  # the loop is being torn down
            tree.stop(StopReason.ABORTED)
        for task in [task for task in tree.tasks if task.done()]:
            del tree.tasks[task]  # it was cancelled before it began
    if tree.stopping is StopReason.ABORTED:
        tree.loop.call_later(LAST_WRITES_SECONDS, tree.buffer.close)
    if tree.is_released:
        return False
    if tree.lease.claims and not tree.stopping:
        # Steps that were in flight during the crash, and that the replay did not reach again.
        left = await tree.recorder.read(lambda: tree.config.store.rows(RowFilter(root_id=tree.id, statuses=LIVE)))
        tree.recorder.abandoned(row for row in left if row.id != tree.id)
    if (parked := tree.parked) is None:
        await tree.recorder.released()
        return False
    # A deploy may have changed the questions that the job asks.
    waiting = [question for question in tree.questions.values() if question.state in ("open", "proposed")]
    unasked = [question for question in waiting if question.id not in parked.question_ids]
    return await tree.recorder.parked(parked.pokes, parked.wake_at, unasked)


async def let_go(trees: list[JobTree], timeout: float | None) -> None:
    """Stop working on jobs and leave them recoverable. Cancelling this abandons the calls in flight.

    Without a `timeout`, it waits for each billed call that has no checkpoint until that call's own deadline.
    """
    tasks = [tree.task for tree in trees if tree.task]
    try:
        for tree in trees:
            tree.stop(StopReason.DETACHED)
        if timeout is None:
            await _wait_for_billed_calls(trees, tasks)
        _, unfinished = await asyncio.wait(tasks, timeout=GRACE_SECONDS if timeout is None else timeout)
    finally:
        for tree in trees:
            tree.stop(StopReason.ABORTED)
    if not unfinished or not (await asyncio.wait(tasks, timeout=LAST_WRITES_SECONDS))[1]:
        return
    for tree in trees:  # the store is down, or some user code cannot be interrupted
        tree.buffer.close()
        for task in tree.tasks:
            task.cancel()
    await asyncio.wait(tasks, timeout=LAST_WRITES_SECONDS)


async def _wait_for_billed_calls(trees: list[JobTree], tasks: list[asyncio.Task[None]]) -> None:
    began, logged_at = time.monotonic(), -math.inf
    while awaited := Counter(
        call.model
        for tree in trees
        for scope, call in tree.awaited_calls.items()
        if scope.reason < StopReason.ABORTED and not (call.is_fake and time.monotonic() - began > _FAKE_SECONDS)
    ):
        if time.monotonic() - logged_at >= _LOG_EVERY_SECONDS:
            logged_at, calls = time.monotonic(), ", ".join(f"{count} to {model}" for model, count in awaited.items())
            trees[0].config.log.warn(
                f"stopping once the billed calls in flight have ended ({calls}). Cutting them off loses their results."
            )
        await asyncio.wait(tasks, timeout=0.1)
