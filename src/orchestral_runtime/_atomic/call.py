"""Makes one model call: reserve its price, record the intent, call the adapter, and record the outcome."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestral_core import (
    CallOutcomeUnknown,
    DispatchContext,
    DispatchResult,
    ModelCapability,
    OutputError,
    ProviderError,
    Resend,
    RetryPolicy,
)
from orchestral_core._internal import backoff, describe_error, dump_json, is_amount, load_json, now_ms, without_seals
from orchestral_core.record import Call, CallStatus, Cap, Overspend

from .._base.budget import reserve, settle_reserve
from .._base.cancellation import Stopped, StopReason, StopScope
from .._base.failures import Failure
from .._base.outputs import accept_output
from .._base.requests import ValidatedRequest, metadata_of
from .._base.spend_limits import caps_for, limit_exceeded
from .._base.validation import ValidatedJson
from .._base.written_media_ids import without_written_media_ids
from .._state.job import RunningJob
from .._state.tree import AwaitedCall
from .classification import CallDeadlineExceeded, FailureClass, classify_failure, is_outage
from .invocation import invoke, pass_on_cancel
from .listener import AdapterListener
from .recovery import find_lost_call, may_be_resent, note_request, read_lost_call

if TYPE_CHECKING:
    from orchestral_core.tracing import Tracer

MAX_ADAPTER_THREADS = 64


class CallFailed(Exception):
    """Raised for a failed call. The runner decides what follows, and records that together with the call."""

    def __init__(self, call: Call, raised: Exception, failure: Failure, failure_class: FailureClass) -> None:
        self.call, self.raised, self.failure, self.failure_class = call, raised, failure, failure_class


class CallWithdrawn(Exception):
    """The model went down while the call waited for its slot, so the call was not made."""


class ModelCall:
    """One call to one model, and its entry in the ledger.

    The price is reserved and the intent is on disk before the adapter is entered, and a reply is recorded before
    anything else can see it. After a checkpoint, a failure leads only to entering the adapter again with that
    checkpoint. Without one, an uncertain call is recovered using the strategy that its model declares, if any.
    """

    call: Call
    ctx: DispatchContext

    def __init__(
        self, job: RunningJob, request: ValidatedRequest, model: ModelCapability, why: str, token: str | None
    ) -> None:
        """`token` is the call token of an earlier attempt that was not accepted, if there was one."""
        self.job = job
        self.is_resent = False
        self._token = token
        self.model = model
        self._config = job.tree.config
        self._request = request
        self._left_behind: list[asyncio.Future[Any]] = []
        self._list_price: float | None = None
        self._reply_cost: float | None = None
        self._why = why
        self._outage_began: float | None = None
        if model.aclose is not None:
            job.tree.owner.used_models.add(model)

    async def make(
        self,
        attach_to: Call | None,
        is_withdrawn: Callable[[ModelCapability], bool] | None,
        *,
        may_repeat: bool = False,
    ) -> ValidatedJson:
        """Make the call. Raises `CallFailed` if it was made and failed, and any other error if it was not made."""
        job, policy, tracer = self.job, self._config.policy, self._config.tracer
        slot = (
            await self._wait_for_slot(attach_to)
            if self.model.blocking or policy.concurrency or policy.rate_limits
            else None
        )
        listener = AdapterListener(self)
        self.ctx = job.dispatch_context(self._request.spec, listener)
        self.ctx.may_repeat = may_repeat
        try:
            if slot is not None and is_withdrawn and is_withdrawn(self.model):
                raise CallWithdrawn
            await (self._declare() if attach_to is None else self._reopen(attach_to))
            self.ctx.call_id = self.call.id
            return await (self._obtain_reply() if tracer is None else self._obtain_reply_traced(tracer))
        finally:
            listener.close()
            if not self._left_behind:
                self.ctx.listener = None  # break the reference cycle, so that the call is freed at once
            job.tree.droppable.discard(job.scope)
            job.tree.awaited_calls.pop(job.scope, None)
            for working in self._left_behind:
                scope = StopScope(job.tree.loop)
                if not self.model.billed:
                    job.tree.droppable.add(scope)
                job.tree.spawn(self._record_late(working, scope, slot), scope)
                slot = None  # the provider is still working on it, so it keeps the slot
            if slot is not None:
                await slot.aclose()

    async def _obtain_reply(self) -> ValidatedJson:
        job, attempts = self.job, 0
        while True:
            try:
                reply = await invoke(job.tree, job.scope, self.model, self._request.input, self.ctx, self._left_behind)
                output = await self._accept(reply)
            except Stopped as stopped:
                self._leave(stopped.reason)
                raise
            except Exception as error:
                attempts, self.ctx.may_repeat = attempts + 1, self._config.policy.uncertain_calls == "repeat"
                await self._wait_to_attach_again(error, attempts)
            else:
                job.tree.recorder.call_ended(self.call, billed=self.model.billed)
                return output

    async def _obtain_reply_traced(self, tracer: "Tracer") -> ValidatedJson:
        from .._state.tracing import call_traced, without_cause  # most programs have no tracer

        with call_traced(tracer, self.job, self._request, self.model, self.call) as trace:
            try:
                return await self._obtain_reply()
            except CallFailed as failed:
                trace.error = without_cause(failed.failure)
                raise
            finally:
                trace.status, trace.cost, trace.output_json = self.call.status, self.call.cost, self.call.output_json
                trace.output_json = trace.output_json and without_seals(trace.output_json)
                trace.request_id = self.request_id()

    async def _wait_for_slot(self, attach_to: Call | None) -> AsyncExitStack:
        policy, names, slot = self._config.policy, (self.model.provider, self.model.id), AsyncExitStack()
        concurrency = {name: policy.concurrency[name] for name in names if name in policy.concurrency}
        rates = {name: policy.rate_limits[name] for name in names if name in policy.rate_limits and not attach_to}
        try:
            with self.job.scope.at(StopReason.HALTED):
                limiter, session = self.job.tree.owner.limiter, self.job.tree.row.session_id
                if concurrency or rates:
                    await self.job.tree.recorder.read(
                        lambda: slot.enter_async_context(limiter.hold(concurrency, rates, session))
                    )
                # Get the thread first, so that a call that is waiting for one has no intent and can be stopped.
                if self.model.blocking:
                    threads = {"threads": max([MAX_ADAPTER_THREADS, *policy.concurrency.values()])}
                    await slot.enter_async_context(self.job.tree.owner.threads.hold(threads, {}, session))
        except BaseException:
            await slot.aclose()
            raise
        return slot

    async def _declare(self) -> None:
        """Reserve the price and write the intent. Once this returns, the call may be sent."""
        job, config, model, tree = self.job, self._config, self.model, self.job.tree
        price: float | None = 0.0
        if model.billed:
            price = (
                await config.policy.price_of(model.id, self._request.input, self._request.spec.provider_options)
                if config.policy.prices
                else None
            )
            await config.media.check()
            if self._request.spec.assets:
                await job.verify_media(dump_json(self._request.spec.assets))
        job.scope.check()
        job.calls_made += 1
        self._list_price, price = price, tree.price_corrections.apply(model.id, price)
        row, cost = job.row, None if model.billed else 0.0
        id = f"{row.id}.{tree.lease.token}.{job.calls_made}{f'~{self._token}' if self._token else ''}"
        metadata = dump_json(labels) if row.notes_json and (labels := metadata_of(row)) else None
        self.call = Call(
            id, tree.account, tree.id, row.id, row.key, self._request.pattern.id, job.path.name, model.id, "open",
            now_ms(), price, cost, session_id=tree.row.session_id, metadata_json=metadata,
        )  # fmt: skip
        caps: tuple[Cap, ...] = ()
        if job.spend_limits and price != 0:
            with job.scope.at(StopReason.HALTED):
                caps = await caps_for(job.spend_limits, self.call)
                await config.store.prepare_caps(caps)
            job.scope.check()
        if job.budgets:
            reserve(job.budgets, self.call)
        if model.recovery is not None:
            note_request(job, self.call, model, self._request)
        allowed = await tree.recorder.intent(self.call, caps, is_payment=model.billed)
        if isinstance(allowed, Overspend):
            self._settled("failed", 0.0)  # which frees the budget's reserve
            raise limit_exceeded(caps, allowed, self.call)
        if not model.billed:
            tree.droppable.add(job.scope)
        else:
            tree.awaited_calls[job.scope] = AwaitedCall(model.id, model.fake)
        if not allowed or job.scope.reason > StopReason.HALTED:
            unsent = self._settled("failed", 0.0)
            if allowed:
                tree.recorder.call_ended(unsent, billed=model.billed)
            raise Stopped(job.scope.reason if allowed else StopReason.CANCELLED)

    async def _reopen(self, call: Call) -> None:
        job, tree = self.job, self.job.tree
        job.scope.check()
        if call.checkpoint_json is None:
            await self._prepare_to_resend(call)
        else:
            self._attach(call)
        self.call = call._replace(root_id=tree.id, job_id=job.row.id, status="open", ended_at=None, failure_json=None)
        if not await tree.recorder.intent(self.call, is_payment=False):
            raise Stopped(StopReason.CANCELLED)
        if call.account != tree.account:
            job.record_reuse(job.row.id, call.pattern_id, job.path.name, call.model)
        if self.is_resent and not may_be_resent(self.model, call):  # it has waited for its slot since the decision
            late, policy = TimeoutError("the time for resending it has passed"), self._config.policy
            raise self._failed(late, classify_failure(late, policy, price=None, billed=True, has_checkpoint=False))

    def _attach(self, call: Call) -> None:
        self.ctx.checkpoint = load_json(self._config.redactor.unseal(call.checkpoint_json or "{}"))
        self.ctx.request_id = call.request_id
        self.job.tree.droppable.add(self.job.scope)

    async def _prepare_to_resend(self, call: Call) -> None:
        lost = await self.job.tree.recorder.read(partial(read_lost_call, self._config, call))
        self.ctx.order, self.is_resent = lost.order if lost else None, True
        self.job.tree.awaited_calls[self.job.scope] = AwaitedCall(self.model.id, self.model.fake)

    async def _recover(self, error: Exception, attempts: int) -> bool:
        """Try to recover an uncertain call, by finding its remote job or resending it.

        Return whether it can continue.
        """
        job, recovery = self.job, self.model.recovery
        if recovery is None or isinstance(error, CallDeadlineExceeded):
            return False  # the deadline ends the wait; the next job to encounter the call recovers it
        await job.tree.recorder.flush()
        if not isinstance(recovery, Resend):
            if (found := await find_lost_call(job.tree, job.scope, self.call)) is not None:
                self.call = found
                self._attach(found)
                job.tree.recorder.checkpoint(found)
            return found is not None
        if (delay := retry_delay(self._config.policy.retry, attempts, error)) is None:
            return False
        await job.scope.sleep(delay, StopReason.DETACHED)
        await self._prepare_to_resend(self.call)
        return may_be_resent(self.model, self.call)

    async def _wait_to_attach_again(self, error: Exception, attempts: int) -> None:
        """Return if the call can continue from a checkpoint or a token. Otherwise it has failed, and this raises."""
        scope, policy, call = self.job.scope, self._config.policy, self.call
        price = call.price if self._reply_cost is None else self._reply_cost
        failure_class = classify_failure(
            error,
            policy,
            price=price,
            billed=self.model.billed,
            has_checkpoint=bool(call.checkpoint_json),
            is_resent=self.is_resent,
        )
        if scope.reason >= StopReason.ABORTED:
            provider_has_spoken = isinstance(error, ProviderError | OutputError)
            self._leave(scope.reason, self._failed(error, failure_class) if provider_has_spoken else None)
            raise Stopped(scope.reason) from None
        delay = self._attach_delay(error, attempts) if failure_class.retry == "attach" else None
        is_lost = failure_class.status == "uncertain" and not call.checkpoint_json
        try:
            if delay is not None:
                await scope.sleep(delay, StopReason.DETACHED)
            elif not (is_lost and await self._recover(error, attempts)):
                raise self._failed(error, failure_class) from None
        except Stopped as stopped:
            if stopped.reason is StopReason.CANCELLED and call.checkpoint_json:
                await pass_on_cancel(self.model, self._request.input, self.ctx)
            self._leave(stopped.reason)
            raise

    def _attach_delay(self, error: Exception, attempts: int) -> float | None:
        """Return the delay before reattaching. When the retries are used up, `outage_wait` allows more."""
        policy, now = self._config.policy, time.monotonic()
        delay = retry_delay(policy.retry, attempts, error)
        if delay is not None or not policy.outage_wait or not is_outage(error):
            return delay
        self._outage_began = self._outage_began or now
        left = self._outage_began + policy.outage_wait - now
        return min(max(now - self._outage_began, 0.25), 30.0, left) if left > 0 else None

    async def _record_late(self, working: asyncio.Future[Any], scope: StopScope, slot: AsyncExitStack | None) -> None:
        recorder, store = self.job.tree.recorder, self._config.store
        try:
            with scope.at(StopReason.ABORTED), self.job.tree.monitor.idle():
                reply = await working
            await recorder.flush()
            (stored,) = await recorder.read(lambda: store.calls(id=self.call.id))
            if stored.status == "uncertain":
                await self._accept(reply)
                recorder.late_result(stored, self.call)
        except Exception as error:
            self._config.log.warn(f"a call to {self.model.id} failed after its deadline", error)
        finally:
            working.cancel()
            if slot is not None:
                await slot.aclose()

    async def _accept(self, reply: Any) -> ValidatedJson:
        if isinstance(reply, DispatchResult):
            reply = reply.output
        elif isinstance(reply, dict) and "output" in reply:
            reply = reply["output"]
        reported = reply.get("cost") if isinstance(reply, dict) else getattr(reply, "cost", None)
        reported = float(reported) if type(reported) is Decimal and reported.is_finite() else reported
        cost = reported if is_amount(reported) else self.call.price
        self._reply_cost = cost
        reply = without_written_media_ids(reply, self._request.input_json)
        output = await accept_output(self._config, self._request.pattern, reply, self.ctx.listener)
        if self._config.policy.prices and self.model.billed and not is_amount(reported):
            cost = await self._cost_by_usage(output.json)
        self.call = self._settled("billed", cost, output_json=output.json)
        self.job.receipt = {"model": self.model.id, "cost": cost, "why": self._why}
        return output

    async def _cost_by_usage(self, output_json: str) -> float | None:
        usage = load_json(output_json).get("usage") if output_json[0] == "{" and '"usage"' in output_json else None
        try:
            return await self._config.policy.cost_of(self.model.id, self._request.input, usage, self.call.price)
        except Exception as error:  # the reply is paid for, and must be kept
            self._config.log.warn(f"the price of {self.model.id} raised, so the cost of a call is unknown", error)
            return None

    def _settled(
        self, status: CallStatus, cost: float | None, output_json: str | None = None, checkpoint_json: str | None = None
    ) -> Call:
        """Return the call with its outcome, and replace its reservation in the budget with its actual cost."""
        call = self.call
        ended = call.ended(status, now_ms(), cost, self.request_id(), checkpoint_json, output_json)
        if (self.job.budgets or self.job.spend_limits) and call.account == self.job.tree.account:
            settle_reserve(self.job.budgets, call, ended)
            self.job.tree.price_corrections.note(call.model, self._list_price or call.price, cost)
        return ended

    def request_id(self) -> str | None:
        told = self.ctx.request_id
        return self.call.request_id if told is None else self._config.redactor.text(str(told))

    def _failed(self, error: Exception, failure_class: FailureClass) -> CallFailed:
        self.ctx.request_id = getattr(error, "request_id", None) or self.ctx.request_id
        kept = self.call.checkpoint_json if failure_class.keeps_checkpoint else None
        self.call = call = self._settled(failure_class.status, failure_class.cost, checkpoint_json=kept)
        shown = error
        if failure_class.status == "uncertain" and kept is None:
            shown = outcome_unknown(call, describe_error(error))
            shown.__cause__ = error
        failure = Failure.of(shown, self._config.redactor)
        facts = {"failedModel": self.model.id, "requestId": call.request_id, "cost": failure_class.cost or None}
        facts["resumable"] = True if kept else None
        details = {name: value for name, value in facts.items() if value is not None} | (failure.error.details or {})
        cause = None if failure.error.cause is None else error  # it is dropped if it would print a secret
        return CallFailed(call, error, failure.changed(details=details, cause=cause), failure_class)

    def _leave(self, reason: StopReason, answered: CallFailed | None = None) -> None:
        """Record a call that was interrupted. If the job was only released, the call stays open for the next owner."""
        recorder = self.job.tree.recorder
        if reason is not StopReason.CANCELLED:
            if answered is not None and answered.failure_class.status != "uncertain":
                recorder.call_failed(answered.call, answered.failure, "retry")
        elif answered is not None:
            recorder.call_failed(answered.call, answered.failure, "cancelled")
        else:
            status: CallStatus = "uncertain" if self.model.billed else "failed"
            self.call = self._settled(status, self.call.cost, checkpoint_json=self.call.checkpoint_json)
            recorder.call_failed(self.call, None, "cancelled")


def retry_delay(policy: RetryPolicy, attempt: int, error: Exception) -> float | None:
    asked = getattr(error, "retry_after", None)
    return backoff(policy, attempt, asked if is_amount(asked) else 0.0)


def outcome_unknown(call: Call, cause: str) -> CallOutcomeUnknown:
    return CallOutcomeUnknown(
        f"a call to {call.model} may have been billed ({cause}), so it was not made again. Look for it at the"
        " provider and pass what you find to runtime.settle, or resume the job to pay for it again.",
        details={"failedModel": call.model, "callId": call.id},
    )
