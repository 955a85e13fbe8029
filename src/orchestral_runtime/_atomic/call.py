"""One model call: reserve, record the intent, call, and record what came of it."""

from __future__ import annotations

import asyncio
import random
import sys
from contextlib import AsyncExitStack
from typing import Any

from orchestral_core import (
    CallOutcomeUnknown,
    DispatchContext,
    DispatchResult,
    ModelCapability,
    OutputError,
    ProviderError,
    RetryPolicy,
)
from orchestral_core._internal import dump_json, is_amount, load_json, now_ms
from orchestral_core.record import Call, Intent, Settle

from .._base.budget import adjust, charge_of, reserve
from .._base.cancellation import Brake, Stopped, Why
from .._base.failures import Failure
from .._base.keys import new_id
from .._base.outputs import accept_output
from .._base.requests import Order
from .._base.validation import Checked
from .._state.job import Node
from .._state.tracing import begin_call
from .classification import Verdict, judge
from .invocation import invoke, pass_on_cancel
from .listener import Listener

_LONGEST_RETRY_AFTER = 120.0


class CallFailed(Exception):
    """The walk decides what follows, and writes that down together with the call."""

    def __init__(self, call: Call, raised: Exception, failure: Failure, verdict: Verdict) -> None:
        self.call, self.raised, self.failure, self.verdict = call, raised, failure, verdict

    def record(self, then: str) -> Call:
        return self.call._replace(failure_json=dump_json({**load_json(self.failure.to_json()), "then": then}))


class ModelCall:
    call: Call
    ctx: DispatchContext

    def __init__(self, node: Node, order: Order, model: ModelCapability, why: str) -> None:
        self.node = node
        self.model = model
        self._services = node.run.services
        self._order = order
        self._why = why
        if model.aclose is not None:
            self._services.models_to_close.add(model)

    async def make(self, attach_to: Call | None) -> Checked:
        """Raises `CallFailed` if the call was made and failed, and any other error if it was not made."""
        node, policy = self.node, self._services.policy
        place = await self._wait_for_place(attach_to) if policy.concurrency or policy.rate_limits else None
        listener = Listener(self)
        left_behind: list[asyncio.Future[Any]] = []
        end_trace = None
        self.ctx = node.dispatch_context(self._order.spec, listener)
        try:
            await (self._declare() if attach_to is None else self._reopen(attach_to))
            if self._services.tracer is not None:
                end_trace = begin_call(self._services.tracer, self, self._order)
            attempts = 0
            while True:
                try:
                    reply = await invoke(node.run, node.brake, self.model, self._order.input, self.ctx, left_behind)
                    output = await self._accept(reply)
                except Stopped as stopped:
                    self._leave(stopped.why)
                    raise
                except Exception as error:
                    attempts += 1
                    await self._wait_to_attach_again(error, attempts)
                else:
                    node.run.journal.add(self.call, sync=self.model.billed)
                    node.run.progressed()
                    return output
        finally:
            if end_trace is not None:
                end_trace(sys.exception())
            listener.close()
            if not left_behind:
                self.ctx.listener = None  # or the call would be a cycle, left for the garbage collector
            node.run.attached.discard(node.brake)
            for working in left_behind:
                brake = Brake()
                node.run.spawn(self._record_late(working, brake, place), brake)
                place = None  # the provider is still at work on it
            if place is not None:
                await place.aclose()

    async def _wait_for_place(self, attach_to: Call | None) -> AsyncExitStack:
        policy, names, place = self._services.policy, (self.model.provider, self.model.id), AsyncExitStack()
        concurrency = {name: policy.concurrency[name] for name in names if name in policy.concurrency}
        rates = {name: policy.rate_limits[name] for name in names if name in policy.rate_limits and not attach_to}
        with self.node.brake.at(Why.HALTED):
            await self.node.run.journal.read(
                lambda: place.enter_async_context(self._services.limiter.hold(concurrency, rates))
            )
        return place

    async def _declare(self) -> None:
        """Reserve the price and write the intent. Once this returns, the call may leave."""
        node, services, model, run = self.node, self._services, self.model, self.node.run
        price: float | None = 0.0
        if model.billed:
            price = await services.policy.price_of(model.id, self._order.input) if services.policy.prices else None
            await services.media.check()
        node.brake.check()
        node.calls_made += 1
        if node.purses:
            reserve(node.purses, model.id, price)
        row, cost = node.row, None if model.billed else 0.0
        self.call = Call(
            f"{row.id}.{run.lease.token}.{node.calls_made}",
            run.account,
            run.id,
            row.id,
            row.key,
            self._order.pattern.id,
            node.place.name,
            model.id,
            "open",
            now_ms(),
            price,
            cost,
        )
        (allowed,) = await run.journal.commit(Intent(self.call), sync=model.billed)
        if not allowed or node.brake.why > Why.HALTED:
            unsent = self._settled("failed", 0.0)
            if allowed:
                run.journal.add(unsent, sync=model.billed)
            raise Stopped(node.brake.why if allowed else Why.CANCELLED)

    async def _reopen(self, call: Call) -> None:
        node, run = self.node, self.node.run
        node.brake.check()
        self.ctx.checkpoint = load_json(self._services.redactor.unseal(call.checkpoint_json or "{}"))
        self.ctx.request_id = call.request_id
        run.attached.add(node.brake)
        self.call = call._replace(root_id=run.id, job_id=node.row.id, status="open", ended_at=None, failure_json=None)
        if not (await run.journal.commit(Intent(self.call)))[0]:
            raise Stopped(Why.CANCELLED)
        if call.account != run.account:
            run.journal.add(reused_call(node, node.row.id, call.pattern_id, node.place.name, call.model))

    async def _wait_to_attach_again(self, error: Exception, attempts: int) -> None:
        """Return if there is a checkpoint to go back to. Otherwise the call is over, and this raises."""
        brake, policy, call = self.node.brake, self._services.policy, self.call
        verdict = judge(
            error, policy, price=call.price, billed=self.model.billed, has_checkpoint=bool(call.checkpoint_json)
        )
        if brake.why >= Why.ABORTED:
            provider_has_spoken = isinstance(error, ProviderError | OutputError)
            self._leave(brake.why, self._failed(error, verdict) if provider_has_spoken else None)
            raise Stopped(brake.why) from None
        delay = backoff(policy.retry, attempts, error) if verdict.retry == "attach" else None
        if delay is None:
            raise self._failed(error, verdict) from None
        try:
            await brake.sleep(delay, Why.DETACHED)
        except Stopped as stopped:
            if stopped.why is Why.CANCELLED:
                await pass_on_cancel(self.model, self._order.input, self.ctx)
            self._leave(stopped.why)
            raise

    async def _record_late(self, working: asyncio.Future[Any], brake: Brake, place: AsyncExitStack | None) -> None:
        journal, store = self.node.run.journal, self._services.store
        try:
            with brake.at(Why.ABORTED), self.node.run.parking:
                reply = await working
            await journal.commit()
            (stored,) = await journal.read(lambda: store.calls(id=self.call.id))
            if stored.status == "uncertain":
                await self._accept(reply)
                journal.add(Settle(stored, self.call), sync=True)
        except Exception as error:
            self._services.log.warn(f"a call to {self.model.id} failed after its deadline", error)
        finally:
            working.cancel()
            if place is not None:
                await place.aclose()

    async def _accept(self, reply: Any) -> Checked:
        if isinstance(reply, DispatchResult):
            reply = reply.output
        elif isinstance(reply, dict) and "output" in reply:
            reply = reply["output"]
        reported = reply.get("cost") if isinstance(reply, dict) else getattr(reply, "cost", None)
        cost = reported if is_amount(reported) else self.call.price
        try:
            output = await accept_output(self._services, self._order.pattern, reply, self.ctx.listener)
        except OutputError as error:
            vars(error)["cost"] = cost
            raise
        self.call = self._settled("billed", cost, output_json=output.json)
        self.node.receipt = {"model": self.model.id, "cost": cost, "why": self._why}
        return output

    def _settled(
        self, status: Any, cost: float | None, output_json: str | None = None, checkpoint_json: str | None = None
    ) -> Call:
        """The call as it ended. The budget is charged what it cost in place of what was reserved."""
        call = self.call
        ended = Call(
            *call[:8],
            status,
            call.started_at,
            call.price,
            cost,
            now_ms(),
            self.request_id(),
            checkpoint_json,
            output_json,
        )
        if self.node.purses and call.account == self.node.run.account:
            adjust(self.node.purses, charge_of(ended) - charge_of(call))
        return ended

    def request_id(self) -> str | None:
        told = self.ctx.request_id
        return self.call.request_id if told is None else self._services.redactor.text(str(told))

    def _failed(self, error: Exception, verdict: Verdict) -> CallFailed:
        self.ctx.request_id = getattr(error, "request_id", None) or self.ctx.request_id
        kept = self.call.checkpoint_json if verdict.keeps_checkpoint else None
        self.call = call = self._settled(verdict.status, verdict.cost, checkpoint_json=kept)
        shown = error
        if verdict.status == "uncertain" and kept is None:
            shown = outcome_unknown(call, str(error) or type(error).__name__)
            shown.__cause__ = error
        failure = Failure.of(shown, self._services.redactor)
        facts = {"failedModel": self.model.id, "requestId": call.request_id, "cost": verdict.cost or None}
        facts["resumable"] = True if kept else None
        details = {name: value for name, value in facts.items() if value is not None} | (failure.error.details or {})
        return CallFailed(call, error, failure.changed(details=details), verdict)

    def _leave(self, why: Why, answered: CallFailed | None = None) -> None:
        """Record a call that was cut short. One that is only let go of stays open, for the next owner."""
        journal = self.node.run.journal
        if why is not Why.CANCELLED:
            if answered is not None and answered.verdict.status != "uncertain":
                journal.add(answered.record("retry"), sync=True)
        elif answered is not None:
            journal.add(answered.record("cancelled"), sync=True)
        else:
            status = "uncertain" if self.model.billed else "failed"
            self.call = self._settled(status, self.call.cost, checkpoint_json=self.call.checkpoint_json)
            journal.add(self.call._replace(failure_json='{"then":"cancelled"}'), sync=self.model.billed)


def backoff(policy: RetryPolicy, attempt: int, error: Exception) -> float | None:
    """Seconds before the next attempt, jittered and no sooner than the provider asked; or `None` to give up."""
    delay, hint = policy.delay_after(attempt), getattr(error, "retry_after", None)
    asked = hint if is_amount(hint) else 0.0
    if delay is None or asked > _LONGEST_RETRY_AFTER:
        return None
    return max(asked, delay * random.uniform(0.5, 1))


def outcome_unknown(call: Call, cause: str) -> CallOutcomeUnknown:
    return CallOutcomeUnknown(
        f"a call to {call.model} may have been billed ({cause}), so it was not made again. Look for it at the"
        " provider and pass what you find to runtime.settle, or resume the job to pay for it again.",
        details={"failedModel": call.model, "callId": call.id},
    )


def reused_call(node: Node, job_id: str, pattern_id: str, step: str, model: str | None) -> Call:
    """The ledger's line for a result that another job paid for."""
    run, now = node.run, now_ms()
    id = new_id()  # also its key: no later job looks for it
    return Call(id, run.account, run.id, job_id, id, pattern_id, step, model, "reused", now, 0.0, 0.0, now)
