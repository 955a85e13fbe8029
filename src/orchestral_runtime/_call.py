"""One model call: reserve, record the intent, call, and record what came of it."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Mapping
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
from orchestral_core._callbacks import call_off_loop
from orchestral_core._jobs import now_ms
from orchestral_core._json import dump_json, load_json
from orchestral_core._policy import is_amount
from orchestral_core.record import Call, Intent, Settle

from ._brake import Brake, Stopped, Why
from ._budget import adjust, charge_of, reserve
from ._failures import Failure
from ._keys import new_id
from ._listener import Listener
from ._node import Node
from ._order import Order
from ._outputs import accept_output
from ._shapes import Checked
from ._verdict import CallDeadlineExceeded, Verdict, judge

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
        self._abandoned: asyncio.Future[Any] | None = None

    async def make(self, attach_to: Call | None) -> Checked:
        """Raises `CallFailed` if the call was made and failed, and any other error if it was not made."""
        policy, model = self._services.policy, self.model
        self.node.brake.check()
        if model.aclose is not None:
            self._services.models_to_close.add(model)
        if not (policy.concurrency or policy.rate_limits):
            return await self._make(attach_to)
        names = (model.provider, model.id)
        concurrency = {name: policy.concurrency[name] for name in names if name in policy.concurrency}
        rates = {name: policy.rate_limits[name] for name in names if name in policy.rate_limits and not attach_to}
        async with AsyncExitStack() as place:
            with self.node.brake.at(Why.HALTED):
                await self.node.run.journal.read(
                    lambda: place.enter_async_context(self._services.limiter.hold(concurrency, rates))
                )
            return await self._make(attach_to)

    async def _make(self, attach_to: Call | None) -> Checked:
        node, services = self.node, self._services
        await (self._declare() if attach_to is None else self._reopen(attach_to))
        listener = Listener(self)
        self.ctx = ctx = node.dispatch_context(self._order.spec, listener)
        if self.call.checkpoint_json is not None:
            ctx.checkpoint = load_json(services.redactor.unseal(self.call.checkpoint_json))
            ctx.request_id = self.call.request_id
            node.run.attached.add(node.brake)
        try:
            return await self._call_until_settled()
        finally:
            listener.close()
            node.run.attached.discard(node.brake)
            if self._abandoned is not None:
                brake = Brake()
                node.run.spawn(self._record_late(self._abandoned, brake), brake)

    async def _declare(self) -> None:
        """Reserve the price and write the intent. Once this returns, the call may leave."""
        node, services, model, run = self.node, self._services, self.model, self.node.run
        price: float | None = 0.0
        if model.billed:
            price = await services.policy.price_of(model.id, self._order.input) if services.policy.prices else None
            await services.media.check()
        node.brake.check()
        if node.purses:
            reserve(node.purses, model.id, price)
        row, cost = node.row, None if model.billed else 0.0
        self.call = Call(
            new_id(),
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
        self.call = call._replace(root_id=run.id, job_id=node.row.id, status="open", ended_at=None, failure_json=None)
        if not (await run.journal.commit(Intent(self.call)))[0]:
            raise Stopped(Why.CANCELLED)
        if call.account != run.account:
            run.journal.add(reused_call(node, node.row.id, call.pattern_id, node.place.name, call.model))

    async def _call_until_settled(self) -> Checked:
        node, services, attempts = self.node, self._services, 0
        while True:
            try:
                reply = await self._call_adapter()
                output = await self._accept(reply)
            except Stopped as stopped:
                self._leave(stopped)
                raise
            except Exception as error:
                attempts += 1
                verdict = judge(
                    error,
                    services.policy,
                    price=self.call.price,
                    billed=self.model.billed,
                    has_checkpoint=self.call.checkpoint_json is not None,
                )
                if node.brake.why >= Why.ABORTED:
                    self._leave(
                        Stopped(node.brake.why),
                        self._failed(error, verdict) if isinstance(error, ProviderError | OutputError) else None,
                    )
                    raise Stopped(node.brake.why) from None
                delay = backoff(services.policy.retry, attempts, error) if verdict.retry == "attach" else None
                if delay is None:
                    raise self._failed(error, verdict) from None
            else:
                node.run.journal.add(self.call, sync=self.model.billed)
                node.run.progressed()
                return output
            try:
                await node.brake.sleep(delay, Why.DETACHED)
            except Stopped as stopped:
                self._leave(stopped)
                raise

    async def _call_adapter(self) -> Any:
        seconds, task = self._services.policy.call_deadline, asyncio.current_task()
        deadline = asyncio.timeout(seconds)
        try:
            with self.node.brake.at(Why.ABORTED):
                async with deadline:
                    if self.model.blocking:
                        return await self._call_blocking(deadline)
                    return await self.model.call(self._order.input, self.ctx)
        except Exception as error:
            if deadline.expired() and not isinstance(error, ProviderError):
                raise CallDeadlineExceeded(self.model.id, seconds) from None
            raise
        except asyncio.CancelledError as error:
            if task is None or task.cancelling():
                raise
            raise ProviderError(f"a task inside {self.model.id} was cancelled.", kind="uncertain") from error

    async def _call_blocking(self, deadline: asyncio.Timeout) -> Any:
        """A thread cannot be stopped, so its result is kept even when it comes after a cancel or the deadline."""
        working = asyncio.ensure_future(call_off_loop(self.model.call, self._order.input, self.ctx))
        while not working.done():
            try:
                await asyncio.wait([working])
            except asyncio.CancelledError:
                if not self.ctx.signal.cancelled or deadline.expired() or self.node.run.stopping is Why.ABORTED:
                    self._abandoned = working
                    raise
        return working.result()

    async def _record_late(self, working: asyncio.Future[Any], brake: Brake) -> None:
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

    async def _accept(self, reply: Any) -> Checked:
        if isinstance(reply, DispatchResult):
            reply = reply.output
        elif isinstance(reply, Mapping) and "output" in reply:
            reply = reply["output"]
        reported = reply.get("cost") if isinstance(reply, Mapping) else getattr(reply, "cost", None)
        cost = reported if is_amount(reported) else self.call.price
        try:
            output = await accept_output(self._services, self._order.pattern, reply)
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
        told = self.ctx.request_id if hasattr(self, "ctx") else None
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
        details = {name: value for name, value in facts.items() if value is not None} | (failure.error.details or {})
        return CallFailed(call, error, failure.changed(details=details), verdict)

    def _leave(self, stopped: Stopped, answered: CallFailed | None = None) -> None:
        """Record a call that was cut short. One that is only let go of stays open, for the next owner."""
        journal = self.node.run.journal
        if stopped.why is not Why.CANCELLED:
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
