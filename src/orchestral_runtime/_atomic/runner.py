"""The model walk: take up what was paid for before; otherwise try each model in turn."""

from __future__ import annotations

from functools import partial
from typing import Any

from orchestral_core import (
    AtomicPattern,
    ModelCapability,
    OutputError,
    ResolveContext,
    RoutingError,
    assert_supported_model_spec_version,
)
from orchestral_core._internal import load_json, now_ms, resolved
from orchestral_core.record import LIVE, Call

from .._base.cancellation import Stopped, Why
from .._base.config import Attempt
from .._base.failures import Failure
from .._base.requests import Order
from .._base.routing import first_choice, select
from .._base.validation import Checked, check_output
from .._state.job import Node
from .call import CallFailed, ModelCall, backoff, outcome_unknown, reused_call


class ModelsSpent(Exception):
    """No model is left, so an alternative may be taken. `last_error` is `None` if there was none to begin with."""

    def __init__(self, last_error: Exception | None) -> None:
        self.last_error = last_error


class Walk:
    def __init__(self, node: Node, order: Order, pattern: AtomicPattern[Any, Any], base: ResolveContext) -> None:
        self._node = node
        self._services = node.run.services
        self._order = order
        self._pattern = pattern
        self._base = base
        self._given_up: list[str] = []
        self._attempts = 0
        self._last_error: Exception | None = None

    async def run(self) -> Checked:
        node, services = self._node, self._services
        if node.has_history and (output := await self._take_up_earlier_call()) is not None:
            return output
        depth = services.fallback_depth if self._base.fallback_depth is None else self._base.fallback_depth
        try:
            while len(self._given_up) <= depth and (choice := self._next_model()):
                assert_supported_model_spec_version(choice[0])
                if choice[0].secrets:
                    services.redactor.learn([choice[0]])
                if (output := await self._attempt(*choice)) is not None:
                    return output
        except Stopped as stopped:
            if stopped.why is not Why.HALTED or self._last_error is None:
                raise
            vars(self._last_error)["cut_short"] = True  # a job that shares this call must go on trying
            raise self._last_error from self._last_error.__cause__
        raise ModelsSpent(self._last_error)

    def _next_model(self) -> tuple[ModelCapability, str] | None:
        if not self._given_up:
            return first_choice(self._services, self._pattern, self._base)
        excluded = [*(self._base.exclude_model or ()), *self._given_up]
        try:
            model, _ = select(self._services, self._pattern, self._base.model_copy(update={"exclude_model": excluded}))
        except Exception:
            return None  # the provider's error says more than the router's
        return model, f"fallback after {self._given_up[-1]}"

    async def _attempt(self, model: ModelCapability, why: str, attach_to: Call | None = None) -> Checked | None:
        """One call. `None` means that it failed and the walk goes on, with this model or the next."""
        node = self._node
        try:
            return await ModelCall(node, self._order, model, why).make(attach_to)
        except CallFailed as caught:
            failed = caught
        self._attempts += 1
        self._last_error = failed.failure.to_exception()
        if attach_to is not None and failed.verdict.status == "failed" and _was_cancelled(attach_to):
            node.run.journal.add(failed.record("retry"), sync=True)  # the remote job went with the cancel, as it should
            return None
        delay = await self._retry_delay(failed, model)
        if delay is not None:
            node.run.journal.add(failed.record("retry"), sync=True)
            await node.brake.sleep(delay)
            return None
        if not failed.verdict.may_fall_back:
            node.run.journal.add(failed.record("stop"), sync=True)
            raise self._last_error
        fields = {"capability": self._pattern.id, "failedModel": model.id, "hop": len(self._given_up)}
        event = node.event("job:model-fallback", **fields, attempts=self._attempts, error=failed.failure.error)
        node.run.journal.add(failed.record("next"), event, sync=True)
        self._given_up.append(model.id)
        self._attempts = 0
        return None

    async def _retry_delay(self, failed: CallFailed, model: ModelCapability) -> float | None:
        host, policy = self._services.transient_retry, self._services.policy
        if failed.verdict.retry == "yes":
            return backoff(host.policy if host else policy.retry, self._attempts, failed.raised)
        if failed.verdict.retry != "if-transient" or host is None:
            return None
        try:
            verdict = await resolved(
                host.is_transient(failed.raised, Attempt(self._pattern.id, model.id, self._attempts))
            )
        except Exception as error:
            self._services.log.warn("is_transient raised, which counts as not transient", error)
            return None
        return host.policy.delay_after(self._attempts) if verdict is True else None

    async def _take_up_earlier_call(self) -> Checked | None:
        """Go on from the last call under this key, whether this row made it before a crash or an earlier row did."""
        node, run = self._node, self._node.run
        call = await self._last_call()
        if call is None:
            return None
        if call.output_json is not None:
            try:
                output = check_output(self._pattern, call.output_json, strict=self._services.checks_outputs)
            except OutputError:
                return None
            node.receipt = {"model": call.model, "cost": call.cost, "why": "already paid for"}
            if call.account != run.account:
                run.journal.add(reused_call(node, node.row.id, self._pattern.id, node.place.name, call.model))
            return output
        if call.checkpoint_json is not None:
            return await self._attempt(self._model_of(call), "attached to its checkpoint", call)
        if call.status == "open" or call.status == "uncertain":
            await self._face_uncertainty(call)
        elif call.job_id == node.row.id and _next_move(call) == "stop":
            raise Failure.from_json(call.failure_json or "").to_exception()
        elif call.job_id == node.row.id and call.status == "billed":  # settled so, before the job was recovered
            await self._face_uncertainty(call)
        return None

    async def _last_call(self) -> Call | None:
        node, store, read = self._node, self._services.store, self._node.run.journal.read
        while True:
            calls = await read(lambda: store.calls(key=node.row.key))
            calls = [call for call in calls if call.pattern_id == self._pattern.id]
            if own := [call for call in calls if call.job_id == node.row.id]:
                self._recount(own)
                return own[-1]
            if not calls:
                return None
            last = calls[-1]
            row = await read(partial(store.row, last.job_id))
            if row is None or row.retired or row.status in (*LIVE, "done"):
                return None
            pulse = (await read(partial(store.pulses, [last.job_id]))).get(last.job_id)
            is_ours = last.root_id == node.run.id and last.job_id not in node.run.nodes
            if last.status != "open" or row.status == "stale" or pulse is None or not pulse.owned or is_ours:
                # Its owner may have recorded the result and let go between the two reads.
                return next(iter(await read(partial(store.calls, id=last.id))), None)
            await node.brake.sleep(0.05)  # its job is cancelled, but the call may yet bring a result

    def _recount(self, own: list[Call]) -> None:
        for call in own:
            if (move := _next_move(call)) in ("retry", "next"):
                self._last_error = Failure.from_json(call.failure_json or "").to_exception()
                self._attempts = self._attempts + 1 if move == "retry" else 0
                if move == "next" and call.model is not None:
                    self._given_up.append(call.model)

    def _model_of(self, call: Call) -> ModelCapability:
        offer = self._services.router.check_satisfiable(self._pattern.id, (), ResolveContext(pinned_model=call.model))
        self._services.redactor.learn(offer.candidates)
        for model in offer.candidates:
            if model.id == call.model:
                return model
        raise RoutingError(
            f"{call.model} holds a paid job for this step, but is not among the models. Add it back and resume;"
            " or redo the step, which pays again.",
            code="CHECKPOINT_MODEL_MISSING",
            details={"model": call.model, "callId": call.id},
        )

    async def _face_uncertainty(self, call: Call) -> None:
        """Return if the call may be made again, and raise if nobody has said so."""
        node, run = self._node, self._node.run
        if call.status == "open":
            row = await run.journal.read(partial(self._services.store.row, call.job_id))
            is_free, is_resumed = call.cost == 0, call.account == run.account and call.root_id != run.id
            was_given_up = is_resumed or (row is not None and row.status == "cancelled")
            call = call._replace(status="failed" if is_free else "uncertain", ended_at=now_ms())
            if not (is_free or was_given_up):
                call = call._replace(root_id=run.id, job_id=node.row.id)
            run.journal.add(call, sync=not is_free)
            if is_free or was_given_up:
                return
        was_told = call.root_id != run.id and (run.row.created_at >= (call.ended_at or 0) or _was_cancelled(call))
        if not was_told and self._services.policy.uncertain_calls != "repeat":
            raise outcome_unknown(call, "it was cut off before its result was recorded")


def _next_move(call: Call) -> str | None:
    return load_json(call.failure_json).get("then") if call.failure_json else None


def _was_cancelled(call: Call) -> bool:
    return _next_move(call) == "cancelled"
