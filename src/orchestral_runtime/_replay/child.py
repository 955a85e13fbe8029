"""Runs a step that has no recorded result, by starting, continuing, joining or reusing its child job."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from orchestral_core import AgentPattern, CallOutcomeUnknown, JobSpec, OrchestralError
from orchestral_core._internal import load_json, now_ms
from orchestral_core.record import LIVE, Admission, Row

from .._base.cancellation import Stopped, StopReason
from .._base.failures import Failure
from .._base.key_lookup import final_key, needs_lookup
from .._base.keys import is_within, with_version
from .._base.provenance import ONLY_FAKES, is_outdated, is_row_outdated, provenance_of, unpinned_by_default
from .._base.records import StepRecord
from .._base.requests import (
    ValidatedRequest,
    check_holder,
    check_permissions,
    key_of_step,
    validate_request,
)
from .._base.spend_limits import with_own_limits
from .._base.validation import ValidatedJson
from .._state.job import Outcome, ReplaySource, RunningJob
from .handles import check_slots, fill_slots, may_use_handles, resolve_step_assets
from .replayer import PendingStep, Replayer, Result
from .step_results import StepRequest, emit_step_event, rejection, report, review

_OUT_OF_MONEY = ("BUDGET_EXCEEDED", "SPEND_LIMIT_EXCEEDED")
NEVER_RETRIED = frozenset({"CANCELLED", *_OUT_OF_MONEY, "CALL_OUTCOME_UNKNOWN", "REPLAY_DIVERGED"})
INDEPENDENT = '{"independent":true}'
"""The `spec_json` of a child that is not cancelled with its parent."""


class ChildJob:
    """Produces the result of a step that is not in the record, applying its `retry`, `timeout` and `check`.

    The step's job is admitted under its key. If another job holds that key, the step takes that job's result or waits
    for it, so identical work is done once. A job that this step started before a crash is continued.
    """

    __slots__ = ("_expired", "_job", "_pending", "_record", "_replayer", "_reused", "_step", "_timer")

    def __init__(self, pending: PendingStep, step: StepRequest) -> None:
        self._pending = pending
        self._replayer = pending.replayer
        self._record = pending.record
        self._step = step
        self._job: RunningJob | None = None
        self._reused = self._expired = False
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, complete: Callable[[], Awaitable[StepRequest]] | None) -> None:
        replayer, record, step = self._replayer, self._record, self._step
        if replayer.is_new_in_replay(record):
            await replayer.wait_for_recorded_steps(self._pending, step.input_json)
        if complete is not None:
            step = await complete()
        if inherited := replayer.metadata:  # the parent's wins, so no step escapes a spend limit's group
            step.spec = step.spec.model_copy(update={"metadata": (step.spec.metadata or {}) | inherited})
        self._step, retry, began = step, step.retry, time.monotonic()
        try:
            while True:
                outcome = await self._attempt()
                if step.check is not None and outcome.output is not None and not self._expired:
                    outcome.failure = await rejection(replayer, record, step, outcome.output.json)
                if self._expired:
                    return None
                if outcome.output is not None:  # a rejected output was still paid for
                    receipt = self._job.receipt if self._job else None
                    report(replayer, record, self._step, outcome.output.json, receipt, reused=self._reused)
                    if outcome.failure is None:
                        record.duration_ms = round((time.monotonic() - began) * 1000)
                        return self._succeed(outcome.output)
                failure = outcome.failure or self._cancelled()
                delay = (
                    retry.delay_after(record.attempts) if retry and failure.error.code not in NEVER_RETRIED else None
                )
                if delay is None or self._pending.scope.reason:
                    return self._fail(failure)
                attempts, deadline, previous = record.attempts, record.deadline, record.previous
                record.reset(resumes=not record.is_rejected)
                record.attempts, record.deadline, record.previous, record.redo = attempts, deadline, previous, None
                replayer.save(record)
                await self._pending.scope.sleep(delay)
        finally:
            if self._timer is not None:
                self._timer.cancel()
                replayer.tree.monitor.deadlines.pop(self._pending.scope, None)

    async def _attempt(self) -> Outcome:
        replayer, record, step = self._replayer, self._record, self._step
        self._reused = False
        if record.child is None:
            record.attempts += 1
        try:
            found = await self._find_or_admit(
                validate_request(replayer.config, step.spec, step.input_json, step.pattern)
            )
            if isinstance(found, Outcome):
                return found
            job = self._job
            assert job is not None
            outcome = await replayer.tree.owner.execute(job, found)
        except Exception as error:
            return Outcome("error", failure=Failure.of(error, replayer.config.redactor))
        record.asked, record.is_unbilled, record.made_with = job.asked, job.is_unbilled, job.made_with
        record.occurrences = job.taken_occurrences if outcome.output and record.occurrence else None
        return outcome

    async def _find_or_admit(self, request: ValidatedRequest) -> Outcome | Admission | None:
        """Return a finished job's outcome, or the admission of a new `self._job`, or `None` for a continued one."""
        replayer, record, tree, store = self._replayer, self._record, self._replayer.tree, self._replayer.config.store
        if (allow := replayer.allow) is not None and request.pattern.id not in allow:
            message = f"{request.pattern.id} is not among the patterns that this job may run. Add it to allow."
            raise OrchestralError(message, code="SUBAGENT_TOOL_OUT_OF_SCOPE", details={"allowlist": list(allow)})
        if _is_independent(request):
            replayer.let_go(self._pending)
        row = await tree.recorder.read(partial(store.row, record.child)) if record.child else None
        if row is None or row.status in LIVE:
            if self._step.timeout is not None and self._timer is None:
                self._start_clock(self._step.timeout)
            if request.spec.assets or may_use_handles(replayer.config, request):
                await self._prepare_assets(request, is_begun=row is not None)
        while True:
            if row is None:
                self._pending.scope.check()
                row, admission = await self._admit(request)
                if admission.holder is None:
                    return admission
                check_holder(request, row)
                await check_permissions(replayer.config, request, replayer.job.audience_id)
            elif await self._has_ended_as_ours(row):
                record.asked = record.asked or row.retired
                record.made_with, record.occurrences = self._provenance_of(request, row), _occurrences_in(row)
                return Outcome.of(row)
            if row.status in LIVE and row.root_id == tree.id and row.id not in tree.jobs:
                self._enter(row, request)
                tree.refresh_soon()  # for a cancel that came after the row was read
                return None
            if row.status in LIVE:
                row = await self._wait_for_shared(row)
            if row is not None and row.status == "done" and not await self._is_reusable(request, row):
                tree.recorder.retired(rows=[row])
            elif row is not None and _is_ours_to_take(row):
                self._reused = row.status == "done"
                await replayer.job.verify_media(row.output_json)
                return Outcome.of(row)
            row = None

    async def _has_ended_as_ours(self, row: Row) -> bool:
        """Return whether this step's own job ended just before a crash. If so, take the occurrences inside it."""
        replayer = self._replayer
        if row.parent_id != replayer.job.row.id or row.status in (*LIVE, "stale") or row.id in replayer.tree.jobs:
            return False
        if row.status == "done" and await is_outdated(replayer.config, provenance_of(row), row.session_id, ONLY_FAKES):
            return False
        return row.status != "done" or replayer.occurrences.take(_occurrences_in(row) or [], self._record.name)

    async def _wait_for_shared(self, row: Row) -> Row | None:
        """Wait for another job to end and return its row. If its owner dies, it becomes stale and frees its key."""
        tree, store = self._replayer.tree, self._replayer.config.store
        await tree.recorder.joined(self._replayer.job.row.id, self._record, row)
        with tree.owner.notifier.watch(row.id) as watch:
            while True:
                pulse = (await tree.recorder.read(partial(store.pulses, [row.id]))).get(row.id)
                if pulse is None or pulse.status not in LIVE:
                    return await tree.recorder.read(partial(store.row, row.id))
                if pulse.owned or not await tree.recorder.read(
                    partial(tree.owner.free_key, row, was_parked=pulse.parked)
                ):
                    with self._pending.scope.at(StopReason.HALTED):
                        await watch.wait(pulse)

    async def _prepare_assets(self, request: ValidatedRequest, *, is_begun: bool) -> None:
        step, config = self._step, self._replayer.config
        if not request.pattern.asset_needs:
            return
        if step.step_id and not step.pattern and may_use_handles(config, request):
            await self._resolve_assets(request, is_begun=is_begun)
        if not step.step_id and not step.pattern:
            await fill_slots(config, request)
        elif request.pattern.kind == "atomic":
            check_slots(request.pattern, request.spec.assets, is_complete=True)

    async def _resolve_assets(self, request: ValidatedRequest, *, is_begun: bool) -> None:
        """Resolve handles once and record them, since "the latest image" may have changed by the time of a replay."""
        job, name = self._replayer.job, f"assets:{self._record.call}"
        refs = job.recall(name) if is_begun else None
        if refs is None and (refs := await resolve_step_assets(self._replayer.config, request)) is not None:
            job.remember(name, refs)
        if refs is not None:
            request.spec = JobSpec.model_validate({**dict(request.spec), "assets": refs or None})

    def _key(self, request: ValidatedRequest, position: str) -> str:
        step = self._step
        if request.spec.idempotency_key is None and (not step.step_id or step.pattern):
            return with_version(step.content, request.pattern)
        return key_of_step(request, step.content, position, has_handles=request.spec is not step.spec)

    async def _look_up_key(self, request: ValidatedRequest, key: str) -> str:
        config, record = self._replayer.config, self._record
        has_old_key = record.occurrence and not record.path and await config.old_keys.check(config.store)
        return await final_key(
            config, request, key, self._key(request, self._step.path.old_position) if has_old_key else None
        )

    async def _is_reusable(self, request: ValidatedRequest, row: Row) -> bool:
        """Return whether this step can reuse another job's result. If so, the step takes over its provenance."""
        replayer, record = self._replayer, self._record
        inside = _occurrences_in(row) if record.occurrence else None
        if await is_row_outdated(replayer.config, row, request) or self._predates_redo(row):
            return False
        take = replayer.occurrences.take if replayer.has_changed else replayer.occurrences.take_unreserved
        if inside and not take(inside, record.name):
            return False  # another step of this job uses one of its results, so the meta must run again
        record.made_with, record.occurrences = self._provenance_of(request, row), inside
        return True

    def _predates_redo(self, row: Row) -> bool:
        """A redo retires the metas of its own record. One of another version may contain the same take."""
        tree, name = self._replayer.tree, self._record.name
        is_redone = any(is_within(each, name) or is_within(name, each) for each in tree.resume.redo)
        return is_redone and self._record.is_meta and row.created_at < tree.row.created_at

    def _provenance_of(self, request: ValidatedRequest, row: Row) -> dict[str, Any] | None:
        unpinned = {} if self._record.is_meta else unpinned_by_default(self._replayer.config, request.spec)
        return (unpinned | provenance_of(row)) or None

    async def _admit(self, request: ValidatedRequest) -> tuple[Row, Admission]:
        replayer, record, tree = self._replayer, self._record, self._replayer.tree
        key = self._key(request, record.path or record.occurrence)
        if needs_lookup(replayer.config):
            key = await tree.recorder.read(partial(self._look_up_key, request, key))
            self._pending.scope.check()
        row = request.row(
            replayer.config.redactor, key, replayer.job.row, INDEPENDENT if _is_independent(request) else None
        )
        if self._step.row_input_json is not None:
            row = row._replace(input_json=self._step.row_input_json)
        is_fresh = request.spec.fresh or (replayer.job.fresh and request.spec.idempotency_key is None)
        if is_fresh and record.key is None and (request.spec.fresh or row.key not in tree.renewed_keys):
            tree.recorder.retired([row.key])
        record.key, record.child = row.key, row.id
        replayer.records[record.call] = record
        job = self._enter(row, request)
        # A step never waits for another job's meta, which could park or be cancelled.
        joins = request.pattern.kind == "atomic"
        admission = await tree.recorder.child_admitted(row, record, request.family_of(row.key), joins=joins)
        if admission.holder is None and not admission.refused:
            emit_step_event(replayer, record, self._step, "job:step-started", {})
            return row, admission
        del tree.jobs[row.id]
        self._job = None
        if admission.holder is None:
            tree.refresh_soon()  # the parent was ended from outside
            raise Stopped(max(job.scope.reason, StopReason.HALTED))
        record.child = admission.holder.id
        return admission.holder, admission

    def _enter(self, row: Row, request: ValidatedRequest) -> RunningJob:
        """Register the child with its tree before its row exists, so that no cancellation can miss it."""
        replayer, record, step, spec = self._replayer, self._record, self._step, request.spec
        parent, tree = replayer.job, replayer.tree
        audience_id = parent.audience_id if step.step_id else row.id
        job = RunningJob(tree, row, request, self._pending.scope, step.path, parent, audience_id, replayer.visited)
        job.budgets = parent.budgets
        if spec.budget is not None:
            job.budgets += (tree.budget_for(record.name, spec.budget),)
        job.spend_limits = with_own_limits(parent.spend_limits, spec)
        job.fresh = parent.fresh or bool(spec.fresh)
        job.allow = spec.allow if replayer.allow is None else replayer.allow
        job.was_told_of_doubt = parent.source is not None and record.previous == CallOutcomeUnknown.code
        # The rest is for a nested `compose`. An atomic may be redirected to one.
        if record.origin:
            origins = (record.origin, *(record.older_origins or ()))
            job.source = ReplaySource(origins, "resume", tuple(record.redo or ()))
        elif record.replaces:
            job.source = ReplaySource((record.replaces,), "replace")
        job.basis, job.follows_a_change = record.basis or "", replayer.has_changed or parent.follows_a_change
        if step.overridden is not None:
            request.own_model, job.overrides = step.overridden.own_model, step.overridden.inner
        if step.step_id and not step.pattern:
            job.occurrences = replayer.occurrences
        self._job = tree.jobs[row.id] = job
        return job

    def _start_clock(self, seconds: float) -> None:
        record = self._record
        record.deadline = record.deadline or now_ms() + round(seconds * 1000)
        self._replayer.tree.monitor.deadlines[self._pending.scope] = record.deadline
        self._timer = asyncio.get_running_loop().call_later((record.deadline - now_ms()) / 1000, self._expire)

    def _expire(self) -> None:
        if self._pending.scope.reason <= StopReason.HALTED:
            self._expired = True
            message = f"the step {self._record.name} took more than {self._step.timeout:g} s."
            self._fail(
                Failure.coded("STEP_TIMED_OUT", f"{message} A call in flight is still recorded, and a resume uses it.")
            )
            self._replayer.let_go(self._pending)
            self._replayer.tree.monitor.deadlines.pop(self._pending.scope, None)
            self._pending.scope.stop(StopReason.HALTED)

    def _cancelled(self) -> Failure:
        failure = Failure.coded("CANCELLED", f"the step {self._record.name} was cancelled.")
        return failure.changed(produced_assets=self._job.produced or None) if self._job else failure

    def _succeed(self, output: ValidatedJson) -> None:
        if self._record.asked:
            self._replayer.job.mark_asked()
        self._pending.succeed(output.json, parsed=output.parsed)

    def _fail(self, failure: Failure) -> None:
        emit_step_event(self._replayer, self._record, self._step, "job:step-failed", {"error": failure.error})
        self._pending.fail(failure)


async def take_step(
    replayer: Replayer,
    record: StepRecord,
    step: StepRequest,
    complete: Callable[[], Awaitable[StepRequest]] | None = None,
) -> Result:
    """Return a step's result, recorded or new. `complete` builds the full request, and only for a new step."""
    if record.value is not None:
        await review(replayer, record, step)
    try:
        return await replayer.result_of(record, lambda pending: ChildJob(pending, step).run(complete))
    finally:
        if record.made_with:
            replayer.job.note_provenance(record.made_with)
        if record.occurrences and replayer.job.taken_occurrences is not None:
            replayer.job.taken_occurrences += record.occurrences


def _occurrences_in(row: Row) -> list[str] | None:
    return load_json(row.notes_json).get("occurrences") if row.notes_json else None


def _is_independent(request: ValidatedRequest) -> bool:
    return isinstance(request.pattern, AgentPattern) and request.pattern.loop.abort_mode == "independent"


def _is_ours_to_take(row: Row) -> bool:
    """Return whether this step shares another job's outcome. That job's cancellation or budget does not count."""
    if row.status == "error":
        failure = Failure.from_json(row.error_json or "")
        return failure.error.code not in _OUT_OF_MONEY and not failure.is_cut_short
    return row.status == "done"
