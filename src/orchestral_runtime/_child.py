"""A step that is run for real: its child job is started, continued, joined or found finished."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestral_core import AgentPattern, JobSpec, OutputError, Pattern, RetryPolicy
from orchestral_core._callbacks import resolved
from orchestral_core._jobs import now_ms
from orchestral_core._json import load_json
from orchestral_core._schema import validate_text
from orchestral_core.record import LIVE, Admission, Emit, Retire, Row, Write

from ._brake import Stopped, Why
from ._budget import open_purse
from ._call import reused_call
from ._dispatch import check_permissions
from ._failures import Failure
from ._handles import may_use_handles, resolve_step_assets
from ._job import execute
from ._keys import step_key, with_version
from ._memo import Memo
from ._node import Node, Origin, Outcome, Place
from ._order import Order, check_holder, make_order
from ._outputs import assets_of
from ._shapes import Checked
from ._sharing import wait_for_shared
from ._takes import retire_all

if TYPE_CHECKING:
    from ._frame import Frame, Operation

NEVER_RETRIED = frozenset({"CANCELLED", "BUDGET_EXCEEDED", "CALL_OUTCOME_UNKNOWN"})
INDEPENDENT = '{"independent":true}'
"""The `spec_json` of a child that a cancel of its parent does not reach."""


class StepRequest(NamedTuple):
    spec: JobSpec
    input_json: str
    place: Place
    step_id: str
    """Empty for `ctx.submit_job`."""
    content: str
    """A step's content hash, or the whole key of a submitted job."""
    returns: Any = None
    retry: RetryPolicy | None = None
    timeout: float | None = None
    check: Callable[[Any], object] | None = None
    pattern: Pattern | None = None
    """Set by an agent, which has also resolved the handles and made `content` the whole key."""
    row_input_json: str | None = None
    """What the row keeps in place of the input."""


class Child:
    __slots__ = ("_expired", "_frame", "_memo", "_node", "_operation", "_request", "_reused", "_timer")

    def __init__(self, operation: Operation, request: StepRequest) -> None:
        self._operation = operation
        self._frame = operation.frame
        self._memo = operation.memo
        self._request = request
        self._node: Node | None = None
        self._reused = self._expired = False
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        frame, memo, request, began = self._frame, self._memo, self._request, time.monotonic()
        try:
            while True:
                outcome = await self._attempt()
                if self._expired:
                    return None
                if outcome.output is not None and outcome.failure is None:
                    memo.duration_ms = round((time.monotonic() - began) * 1000)
                    return self._succeed(outcome.output)
                failure = outcome.failure or self._cancelled()
                may_retry = request.retry is not None and failure.error.code not in NEVER_RETRIED
                delay = request.retry.delay_after(memo.attempts) if request.retry and may_retry else None
                # A rejected output was paid for all the same, so it is reported as a step before its failure.
                reports = self._reports(outcome.output) if outcome.output else []
                if delay is None or self._operation.brake.why:
                    return self._fail(failure, *reports)
                memo.origin, memo.child, memo.redo = memo.child or memo.origin, None, None
                frame.save(memo, *reports)
                await self._operation.brake.sleep(delay)
        finally:
            if self._timer is not None:
                self._timer.cancel()
                frame.run.parking.deadlines.pop(self._operation.brake, None)

    async def _attempt(self) -> Outcome:
        frame, memo, request = self._frame, self._memo, self._request
        self._reused = False
        if memo.child is None:
            memo.attempts += 1
        try:
            order = make_order(frame.services, request.spec, request.input_json, request.pattern)
            outcome = await self._obtain(order)
        except Exception as error:
            return Outcome("error", failure=Failure.of(error, frame.services.redactor))
        if request.check is None or outcome.output is None or self._expired:
            return outcome
        rejection = await _rejection(frame, memo, request, outcome.output.json)
        return outcome if rejection is None else Outcome("error", outcome.output, rejection)

    async def _obtain(self, order: Order) -> Outcome:
        frame, memo, run, store = self._frame, self._memo, self._frame.run, self._frame.services.store
        if isinstance(order.pattern, AgentPattern) and order.pattern.loop.abort_mode == "independent":
            frame.let_go(self._operation)
        row = await run.journal.read(partial(store.row, memo.child)) if memo.child else None
        if row is None or row.status in LIVE:
            self._start_clock()
            if self._request.step_id and not self._request.pattern and may_use_handles(frame.services, order):
                await self._resolve_assets(order, is_begun=row is not None)
        while True:
            if row is None:
                self._operation.brake.check()
                row, admission = await self._admit(order)
                if admission.holder is None:
                    return await self._execute(admission)
                check_holder(order, row)
                await check_permissions(frame.services, order, frame.node.tree_id)
            elif row.parent_id == frame.node.row.id and row.status not in (*LIVE, "stale") and row.id not in run.nodes:
                memo.asked = memo.asked or row.retired
                return Outcome.of(row)  # it ended just before a crash
            if row.status in LIVE and row.root_id == run.id and row.id not in run.nodes:
                self._enter(row, order)
                run.sync_soon()  # for a cancel that came after the row was read
                return await self._execute(None)
            if row.status in LIVE:
                row = await wait_for_shared(frame, self._operation.brake, memo, row)
            if row is not None and _is_ours_to_take(row):
                self._reused = row.status == "done"
                return Outcome.of(row)
            row = None

    async def _resolve_assets(self, order: Order, *, is_begun: bool) -> None:
        """Handles are resolved once, since "the latest image" may be another by the time of a replay."""
        node, name = self._frame.node, f"assets:{self._memo.call}"
        refs = node.recall(name) if is_begun else None
        if refs is None and (refs := await resolve_step_assets(self._frame.services, order)) is not None:
            node.run.journal.add(node.remember(name, refs))
        if refs is not None:
            order.spec = JobSpec.model_validate({**dict(order.spec), "assets": refs or None})

    def _key(self, order: Order) -> str:
        request, spec = self._request, order.spec
        if spec.idempotency_key is not None:
            return spec.idempotency_key
        if not request.step_id or request.pattern:
            return with_version(request.content, order.pattern)
        with_handles = None if spec is request.spec else spec.assets
        place = request.place.path
        if order.pattern.kind != "atomic" and spec.asset_context_id not in (None, spec.session_id):
            place += f" {spec.asset_context_id}"  # it may resolve handles itself, and image_1 differs between runs
        return with_version(step_key(request.content, spec.session_id, place, with_handles), order.pattern)

    async def _admit(self, order: Order) -> tuple[Row, Admission]:
        frame, memo, run = self._frame, self._memo, self._frame.run
        is_independent = isinstance(order.pattern, AgentPattern) and order.pattern.loop.abort_mode == "independent"
        row = order.row(self._key(order), frame.node.row, INDEPENDENT if is_independent else None)
        if self._request.row_input_json is not None:
            row = row._replace(input_json=self._request.row_input_json)
        writes: list[Write] = []
        if memo.key is None and (order.spec.fresh or (frame.node.fresh and order.spec.idempotency_key is None)):
            writes.append(Retire(row.key))
        memo.key, memo.child, memo.inherited = row.key, row.id, ""
        frame.memos[memo.call] = memo
        node = self._enter(row, order)
        admission: Admission = (await run.journal.commit(memo.entry(frame.node.row.id), *writes, order.admit(row)))[-1]
        if admission.holder is None and not admission.refused:
            if self._request.step_id:
                run.journal.add(self._event("job:step-started"))
            return row, admission
        del run.nodes[row.id]
        self._node = None
        if admission.holder is None:
            run.sync_soon()  # the parent was ended from outside
            raise Stopped(max(node.brake.why, Why.HALTED))
        memo.child = admission.holder.id
        return admission.holder, admission

    def _enter(self, row: Row, order: Order) -> Node:
        """Make the child known to its run, before its row exists, so that no cancel can miss it."""
        parent, memo, request = self._frame.node, self._memo, self._request
        run, budget = parent.run, order.spec.budget
        self._node = run.nodes[row.id] = Node(
            run,
            row,
            order,
            self._operation.brake,
            request.place,
            parent,
            parent.tree_id if request.step_id else row.id,
            self._frame.visited,
            parent.purses if budget is None else (*parent.purses, open_purse(budget, run.ledger, memo.name)),
            parent.fresh or bool(order.spec.fresh),
            Origin(memo.origin, "resume", tuple(memo.redo or ())) if memo.origin else None,
        )
        return self._node

    async def _execute(self, admission: Admission | None) -> Outcome:
        assert self._node is not None
        outcome = await execute(self._node, admission)
        self._memo.asked = self._node.asked
        return outcome

    def _start_clock(self) -> None:
        memo, seconds = self._memo, self._request.timeout
        if seconds is not None and self._timer is None:
            memo.deadline = memo.deadline or now_ms() + round(seconds * 1000)
            self._frame.run.parking.deadlines[self._operation.brake] = memo.deadline
            self._timer = asyncio.get_running_loop().call_later((memo.deadline - now_ms()) / 1000, self._expire)

    def _expire(self) -> None:
        if self._operation.brake.why <= Why.HALTED:
            self._expired = True
            message = f"the step {self._memo.name} took more than {self._request.timeout:g} s."
            self._fail(
                Failure.coded("STEP_TIMED_OUT", f"{message} A call in flight is still recorded, and a resume uses it.")
            )
            self._frame.let_go(self._operation)
            self._frame.run.parking.deadlines.pop(self._operation.brake, None)
            self._operation.brake.apply(Why.HALTED)

    def _cancelled(self) -> Failure:
        failure = Failure.coded("CANCELLED", f"the step {self._memo.name} was cancelled.")
        return failure.changed(produced_assets=self._node.produced or None) if self._node else failure

    def _succeed(self, output: Checked) -> None:
        if self._memo.asked:
            self._frame.node.mark_asked()
        self._operation.succeed(output.json, *self._reports(output), parsed=output.parsed)

    def _reports(self, output: Checked) -> list[Write]:
        reused, receipt = self._reused, self._node.receipt if self._node else None
        return _reports(
            self._frame, self._memo, self._request, output.json, receipt, reused=reused, is_new_to_ledger=reused
        )

    def _fail(self, failure: Failure, *reports: Write) -> None:
        events = [self._event("job:step-failed", error=failure.error)] if self._request.step_id else []
        self._operation.fail(failure, *reports, *events)

    def _event(self, type: str, **fields: Any) -> Emit:
        return _step_event(self._frame, self._memo, self._request, type, fields)

    @staticmethod
    async def inherit(frame: Frame, memo: Memo, request: StepRequest) -> None:
        """Take over a result from an earlier job; or forget it, if today's code would not accept it."""
        pattern = frame.services.registry.get(request.spec.pattern_id)
        if memo.value is not None and pattern is not None and memo.key is not None:
            is_current = request.spec.idempotency_key is not None or memo.key == with_version(memo.key, pattern)
            needs_a_look = memo.inherited == "resubmit" and (not is_current or pattern.check_permissions is not None)
            if needs_a_look or (request.check is not None and await _rejection(frame, memo, request, memo.value)):
                frame.forget(memo)
        if memo.value is not None and not frame.is_closed:
            is_new = memo.inherited == "resubmit"
            memo.inherited = ""
            frame.save(memo, *_reports(frame, memo, request, memo.value, None, reused=True, is_new_to_ledger=is_new))


def _is_ours_to_take(row: Row) -> bool:
    """Whether another job's end is this step's too. Its cancel, halt or spent budget says nothing about this one."""
    if row.status == "error":
        error = load_json(row.error_json or "{}")
        attributes = (error.get("exception") or {}).get("attributes", {})
        return error.get("code") != "BUDGET_EXCEEDED" and "cut_short" not in attributes
    return row.status == "done"


async def _rejection(frame: Frame, memo: Memo, request: StepRequest, text: str) -> Failure | None:
    """Run the step's `check`. What it rejects is retired, so that no job is served it again."""
    assert request.check is not None
    cause = None
    try:
        value = load_json(text) if request.returns is None else validate_text(request.returns, text)
        if await resolved(request.check(value)) is not False:
            return None
    except Exception as error:
        cause = error
    reason = "its check returned False" if cause is None else str(cause) or type(cause).__name__
    details = {"patternId": request.spec.pattern_id, "reason": reason, "rawOutput": load_json(text)}
    rejected = OutputError(f"the output of {memo.name} was rejected: {reason}", code="OUTPUT_REJECTED", details=details)
    rejected.__cause__ = cause
    frame.run.journal.add(*await frame.run.journal.read(lambda: retire_all(frame.services.store, memo)))
    return Failure.of(rejected, frame.services.redactor)


def _reports(
    frame: Frame,
    memo: Memo,
    request: StepRequest,
    text: str,
    receipt: dict[str, Any] | None,
    *,
    reused: bool,
    is_new_to_ledger: bool,
) -> list[Write]:
    """The event of a finished step, and the ledger's line if it was another job's work."""
    output = load_json(text)
    named = output.get("model") if isinstance(output, dict) else None
    model = named if isinstance(named, str) else None
    fields: dict[str, Any] = (
        {"model": model, "cost": 0, "reused": True} if reused else dict(receipt or {"model": model})
    )
    if assets := assets_of(output):
        fields["assets"] = assets
    writes: list[Write] = [_step_event(frame, memo, request, "job:step", fields)] if request.step_id else []
    if is_new_to_ledger:
        writes.append(reused_call(frame.node, memo.child or "", request.spec.pattern_id, memo.name, model))
    return writes


def _step_event(frame: Frame, memo: Memo, request: StepRequest, type: str, fields: dict[str, Any]) -> Emit:
    pattern_id = request.spec.pattern_id
    return frame.node.tree_event(
        type, path=memo.name, stepId=request.step_id, patternId=pattern_id, childJobId=memo.child, **fields
    )
