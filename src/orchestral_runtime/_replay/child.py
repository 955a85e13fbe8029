"""A step that is run for real: its child job is started, continued, joined or found finished."""

from __future__ import annotations

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestral_core import AgentPattern, JobSpec
from orchestral_core._internal import load_json, now_ms
from orchestral_core.record import LIVE, Admission, Emit, Retire, Row, Write

from .._base.budget import open_purse
from .._base.cancellation import Stopped, Why
from .._base.failures import Failure
from .._base.keys import step_key, with_version
from .._base.requests import Order, check_holder, make_order
from .._base.validation import Checked
from .._state.job import Node, Origin, Outcome
from .._worker.dispatch import check_permissions
from .._worker.executor import execute
from .handles import may_use_handles, resolve_step_assets
from .sharing import wait_for_shared
from .step_results import StepRequest, rejection, reports, step_event

if TYPE_CHECKING:
    from .replayer import Operation

NEVER_RETRIED = frozenset({"CANCELLED", "BUDGET_EXCEEDED", "CALL_OUTCOME_UNKNOWN"})
INDEPENDENT = '{"independent":true}'
"""The `spec_json` of a child that a cancel of its parent does not reach."""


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
                paid = self._reports(outcome.output) if outcome.output else []
                if delay is None or self._operation.brake.why:
                    return self._fail(failure, *paid)
                memo.origin, memo.child, memo.redo = memo.child or memo.origin, None, None
                frame.save(memo, *paid)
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
        rejected = await rejection(frame, memo, request, outcome.output.json)
        return outcome if rejected is None else Outcome("error", outcome.output, rejected)

    async def _obtain(self, order: Order) -> Outcome:
        frame, memo, run, store = self._frame, self._memo, self._frame.run, self._frame.services.store
        if _is_independent(order):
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
        row = order.row(self._key(order), frame.node.row, INDEPENDENT if _is_independent(order) else None)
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
        return reports(
            self._frame, self._memo, self._request, output.json, receipt, reused=reused, is_new_to_ledger=reused
        )

    def _fail(self, failure: Failure, *paid: Write) -> None:
        events = [self._event("job:step-failed", error=failure.error)] if self._request.step_id else []
        self._operation.fail(failure, *paid, *events)

    def _event(self, type: str, **fields: Any) -> Emit:
        return step_event(self._frame, self._memo, self._request, type, fields)


def _is_independent(order: Order) -> bool:
    return isinstance(order.pattern, AgentPattern) and order.pattern.loop.abort_mode == "independent"


def _is_ours_to_take(row: Row) -> bool:
    """Whether another job's end is this step's too. Its cancel, halt or spent budget says nothing about this one."""
    if row.status == "error":
        error = load_json(row.error_json or "{}")
        attributes = (error.get("exception") or {}).get("attributes", {})
        return error.get("code") != "BUDGET_EXCEEDED" and "cut_short" not in attributes
    return row.status == "done"
