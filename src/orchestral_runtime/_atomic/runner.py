"""Runs an atomic pattern: acts on the decision whether to pay, then tries each model in turn."""

import random
from functools import partial
from typing import Any

from orchestral_core import (
    AtomicPattern,
    CallOutcomeUnknown,
    ModelCapability,
    ResolveContext,
    RoutingError,
    assert_supported_model_spec_version,
)
from orchestral_core._internal import is_amount, now_ms, resolved, token_of_call
from orchestral_core.record import Call

from .._base.cancellation import Stopped, StopReason
from .._base.config import Attempt
from .._base.failures import Failure
from .._base.outages import observe
from .._base.provenance import provenance_of
from .._base.records import FAKES_CALLED
from .._base.requests import ValidatedRequest
from .._base.routing import first_choice, model_named, select
from .._base.validation import ValidatedJson
from .._state.job import RunningJob
from .._state.recorder import NextMove
from .call import CallFailed, CallWithdrawn, ModelCall, outcome_unknown, retry_delay
from .classification import is_outage
from .decision import Action, Asker, Facts, decide, may_repeat, next_move, was_asked_again
from .facts import asker_of, read_call_facts, stored_output
from .recovery import find_lost_call

_OUTAGE_POLL_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 5.0


class ModelsExhausted(Exception):
    """No model is left, so an alternative may run. `last_error` is `None` if no model was available at all."""

    def __init__(self, last_error: Exception | None) -> None:
        self.last_error = last_error


class AtomicRunner:
    """Produces the output of one atomic job. Every provider call in the library goes through `_attempt`.

    A call is made only if `decide` finds no earlier work to continue from, or after a failure that `classify_failure`
    allows to be retried or passed to the next model. Each failure is recorded with the move that followed it, so a
    recovered job continues where it was and gains no extra attempts. `decide` is skipped only for a key that the store
    has never seen. When no model is left the runner raises `ModelsExhausted`. The executor may then run the pattern's
    alternative, if the host has enabled alternatives, and that pattern's calls come through here again.

    A model whose circuit breaker is open is skipped if there is a next one. With `outage_wait` the last model is
    skipped too, and the models that are down, which cost nothing, are tried again until the wait is over. `SlowStart`
    gives the breaker time to open before a whole burst of calls has been sent.
    """

    def __init__(
        self, job: RunningJob, request: ValidatedRequest, pattern: AtomicPattern[Any, Any], routing: ResolveContext
    ) -> None:
        self._job = job
        self._config = job.tree.config
        self._recorder = job.tree.recorder
        self._request = request
        self._pattern = pattern
        self._routing = routing
        self._given_up: list[str] = []
        self._depth = self._config.fallback_depth if routing.fallback_depth is None else routing.fallback_depth
        self._breaker = job.tree.owner.breaker
        self._slow_start = job.tree.owner.slow_start
        self._down: list[str] = []
        """The models in `_given_up` that were skipped, or that refused because of an outage."""
        self._may_wait = bool(self._config.policy.outage_wait)
        self._wait_ends_at: int | None = None
        self._waits = 0
        self._attempts = 0
        self._unaccepted: Call | None = None
        """The last attempt, if the next attempt on the same model must reuse its token."""
        self._last_error: Exception | None = None

    async def run(self) -> ValidatedJson:
        config = self._config
        if self._job.has_history and (output := await self._continue_earlier_work()) is not None:
            return output
        try:
            while choice := self._next_model(self._given_up) or await self._model_after_outage():
                model, why = choice
                assert_supported_model_spec_version(model)
                if model.secrets:
                    config.redactor.learn([model])
                if self._is_skipped(model):
                    self._skip(model)
                elif not self._slow_start.admits(model.id) and self._may_go_around(model):
                    with self._job.scope.at(StopReason.HALTED):
                        await self._slow_start.wait(model.id)
                elif (output := await self._attempt(model, why)) is not None:
                    return output
        except Stopped as stopped:
            if stopped.reason is not StopReason.HALTED or self._last_error is None:
                raise
            self._job.is_cut_short = True
            raise self._last_error from self._last_error.__cause__
        raise ModelsExhausted(self._last_error)

    async def _continue_earlier_work(self) -> ValidatedJson | None:
        """Carry out the decision. `None` means that a model is to be called."""
        job, tree = self._job, self._job.tree
        asker = asker_of(job)
        action, facts = await self._decide(asker)
        if (call := facts.call) is None:
            return None
        if action in (Action.REUSE, Action.ATTACH, Action.RESEND):
            self._note_provenance_of(call)
        if action is Action.RESEND:
            try:
                return await self._attempt(self._model_of(call), "sent again under its token", call)
            except CallOutcomeUnknown:
                if not may_repeat(call, facts.row, asker):
                    raise
                return None
        if action is Action.REUSE:
            job.receipt = {"model": call.model, "cost": call.cost, "why": "already paid for"}
            if call.account != tree.account:
                job.record_reuse(job.row.id, self._pattern.id, job.path.name, call.model)
            if facts.row is not None:
                job.note_provenance(provenance_of(facts.row))
            await job.verify_media(call.output_json)
            return stored_output(self._config, self._pattern, call)
        if action is Action.ATTACH:
            return await self._attempt(
                self._model_of(call), "attached to its checkpoint", call, may_repeat=may_repeat(call, facts.row, asker)
            )
        if action is Action.FAIL:
            raise Failure.from_json(call.failure_json or "").to_exception()
        if call.status == "open" and call.checkpoint_json is None and not facts.is_in_flight:
            is_replaced = facts.row is not None and facts.row.retired  # its own job must still see it as uncertain
            self._close_abandoned(call, is_given_up=is_replaced or was_asked_again(call, facts.row, asker))
        if action is Action.UNCERTAIN:
            raise outcome_unknown(call, "it was cut off before its result was recorded")
        return None

    def _note_provenance_of(self, call: Call) -> None:
        """Describe an earlier call whose row may not have ended. It may have been a fake's, or made before the pin."""
        job, id = self._job, self._pattern.id
        if (model := model_named(self._config, id, call.model)) is not None and model.fake:
            job.note_provenance({f"fake:{model.id}": id})
        if job.made_with and job.made_with.get(f"pin:{id}") not in (None, call.model):
            job.made_with[f"pin:{id}"] = None

    async def _decide(self, asker: Asker) -> tuple[Action, Facts]:
        """Decide again after each wait or search, since the call may have been settled meanwhile."""
        job, has_searched, pause = self._job, False, 0.05
        while True:
            facts = await self._read_facts()
            action = decide(facts := facts._replace(recovery=None) if has_searched else facts, asker)
            if action is Action.WAIT:
                await job.scope.sleep(pause)  # its job is cancelled, but the call may still return a result
                pause = min(pause * 1.2, _LONGEST_PAUSE_SECONDS)
            elif action is not Action.SEARCH or facts.call is None:
                return action, facts
            elif found := await find_lost_call(job.tree, job.scope, facts.call):
                facts = facts._replace(call=found, recovery=None)
                return decide(facts, asker), facts
            else:
                has_searched = True

    async def _read_facts(self) -> Facts:
        job = self._job
        calls = await self._recorder.read(partial(self._config.store.calls, key=job.row.key))
        self._recount([call for call in calls if call.job_id == job.row.id and call.pattern_id == self._pattern.id])
        facts = await self._recorder.read(partial(read_call_facts, self._config, self._pattern, calls, job.row.id))
        if facts.call is not None and facts.call.root_id == job.tree.id and facts.call.job_id not in job.tree.jobs:
            return facts._replace(is_in_flight=False)  # an earlier owner of this same tree made the call
        return facts

    def _recount(self, own: list[Call]) -> None:
        """Restore the attempts that this job had used before it was interrupted."""
        for call in own:
            self._unaccepted = None
            if (move := next_move(call)) in ("retry", "next", "wait"):
                self._last_error = Failure.from_json(call.failure_json or "").to_exception()
                self._attempts = self._attempts + 1 if move == "retry" else 0
                self._unaccepted = call if move != "next" and _was_not_accepted(call, self._last_error) else None
                if move == "next" and call.model is not None:
                    self._given_up.append(call.model)

    def _close_abandoned(self, call: Call, *, is_given_up: bool) -> None:
        """Close the ledger entry of a call whose process died. Unless it is given up, this job takes it over."""
        is_free = call.cost == 0
        self._unaccepted = call if is_free else None
        call = call._replace(status="failed" if is_free else "uncertain", ended_at=now_ms())
        if not (is_free or is_given_up):
            call = call._replace(root_id=self._job.tree.id, job_id=self._job.row.id)
        self._recorder.call_ended(call, billed=not is_free)

    def _model_of(self, call: Call) -> ModelCapability:
        if (model := self._request.own_model or model_named(self._config, self._pattern.id, call.model)) is not None:
            self._config.redactor.learn([model])
            return model
        raise RoutingError(
            f"{call.model} holds a paid job for this step, but is not among the models. Add it back and resume;"
            " or redo the step, which pays again.",
            code="CHECKPOINT_MODEL_MISSING",
            details={"model": call.model, "callId": call.id},
        )

    def _next_model(self, given_up: list[str]) -> tuple[ModelCapability, str] | None:
        if len(given_up) > self._depth:
            return None
        if (own := self._request.own_model) is not None:
            return None if given_up else (own, "overridden")
        if not given_up:
            return first_choice(self._config, self._pattern, self._routing)
        excluded = [*(self._routing.exclude_model or ()), *given_up]
        try:
            model, _ = select(self._config, self._pattern, self._routing.model_copy(update={"exclude_model": excluded}))
        except Exception:
            return None  # the provider's error is more useful than the router's
        return model, f"fallback after {given_up[-1]}"

    def _is_skipped(self, model: ModelCapability) -> bool:
        return self._breaker.is_open(model.id) and self._may_go_around(model)

    def _may_go_around(self, model: ModelCapability) -> bool:
        return self._may_wait or self._next_model([*self._given_up, model.id]) is not None

    def _skip(self, model: ModelCapability) -> None:
        if not self._waits:
            message = f"{model.id} is skipped: {self._breaker.outage(model.id)}."
            self._job.emit("job:model-skipped", capability=self._pattern.id, model=model.id, message=message)
        self._given_up.append(model.id)
        self._down.append(model.id)
        self._attempts = 0

    async def _model_after_outage(self) -> tuple[ModelCapability, str] | None:
        """Wait until a model that is down may be tried again, or until it is time for the last try."""
        if not (self._may_wait and self._down):
            return None
        job, seconds = self._job, self._config.policy.outage_wait or 0
        if self._wait_ends_at is None:
            self._wait_ends_at = job.recall("outage") or now_ms() + round(seconds * 1000)
            job.remember("outage", self._wait_ends_at)
            message = f"waiting up to {seconds:g} s for {' or '.join(self._down)} to recover."
            job.emit("job:outage-wait", capability=self._pattern.id, message=message)
            job.report_progress(0, message)  # hosts show progress, even for a step
        # An open breaker paces the calls of all jobs. Without one, this job backs off by itself.
        turns = 1 if all(map(self._breaker.is_open, self._down)) else min(2 ** min(self._waits, 5), 30)
        asked = getattr(self._last_error, "retry_after", None)
        pause = max(turns * _OUTAGE_POLL_SECONDS, 2 * asked if is_amount(asked) else 0)
        while (left := (self._wait_ends_at - now_ms()) / 1000) > 0:
            await job.scope.sleep(min(pause * random.uniform(0.5, 1), left))
            if not all(map(self._breaker.is_open, self._down)):
                break
            pause = _OUTAGE_POLL_SECONDS
        self._may_wait, self._waits = now_ms() < self._wait_ends_at, self._waits + 1
        self._given_up, self._down = [id for id in self._given_up if id not in self._down], []
        return self._next_model(self._given_up)

    async def _attempt(
        self, model: ModelCapability, why: str, attach_to: Call | None = None, *, may_repeat: bool = False
    ) -> ValidatedJson | None:
        """Make one call. `None` means that it failed, and that this model or the next should be tried."""
        self._job.is_unbilled = not model.billed
        if model.fake:
            self._job.note_provenance({f"fake:{model.id}": self._pattern.id})
            self._job.remember(FAKES_CALLED, self._job.made_with)
        earlier, self._unaccepted = self._unaccepted, None
        token = token_of_call(earlier.id) if earlier is not None and earlier.model == model.id else None
        is_probe = attach_to is None and self._breaker.begin_probe(model.id)
        is_withdrawn = self._is_skipped if attach_to is None and not is_probe else None
        try:
            call = ModelCall(self._job, self._request, model, why, token)
            output = await call.make(attach_to, is_withdrawn, may_repeat=may_repeat)
        except CallWithdrawn:
            self._unaccepted = earlier
            return None
        except CallFailed as caught:
            failed = caught
        else:
            self._breaker.succeeded(model.id)
            self._slow_start.answered(model.id)
            return output
        finally:
            if is_probe:
                self._breaker.end_probe(model.id)

        await self._follow_failure(failed, model, attach_to)
        return None

    async def _follow_failure(self, failed: CallFailed, model: ModelCapability, attach_to: Call | None) -> None:
        """Record the failure with the next move: the same model again, the next model, or an error."""

        def record_failure(then: NextMove) -> None:
            observe(self._breaker, self._recorder.call_failed(failed.call, failed.failure, then))
            self._slow_start.failed(model.id, is_down=self._breaker.is_open(model.id))

        self._attempts += 1
        self._last_error = failed.failure.to_exception()
        if attach_to is not None and failed.failure_class.status == "failed" and next_move(attach_to) == "cancelled":
            record_failure("retry")  # the cancel ended the remote job, as intended
        elif (delay := await self._retry_delay(failed, model)) is not None:
            record_failure("retry")
            self._unaccepted = failed.call if _was_not_accepted(failed.call, failed.raised) else None
            await self._job.scope.sleep(delay)
        elif failed.failure_class.may_fall_back:
            is_down = self._may_wait and failed.call.cost == 0 and is_outage(failed.raised)
            record_failure("wait" if is_down else "next")
            if is_down:
                self._down.append(model.id)
                self._unaccepted = failed.call
            fields = {"capability": self._pattern.id, "failedModel": model.id, "hop": len(self._given_up)}
            self._job.emit("job:model-fallback", **fields, attempts=self._attempts, error=failed.failure.error)
            self._given_up.append(model.id)
            self._attempts = 0
        else:
            record_failure("stop")
            raise self._last_error

    async def _retry_delay(self, failed: CallFailed, model: ModelCapability) -> float | None:
        host, retry = self._config.transient_retry, failed.failure_class.retry
        if retry == "yes":
            return retry_delay(host.policy if host else self._config.policy.retry, self._attempts, failed.raised)
        if retry != "if-transient" or host is None:
            return None
        try:
            verdict = await resolved(
                host.is_transient(failed.raised, Attempt(self._pattern.id, model.id, self._attempts))
            )
        except Exception as error:
            self._config.log.warn("is_transient raised, which counts as not transient", error)
            return None
        return host.policy.delay_after(self._attempts) if verdict is True else None


def _was_not_accepted(retried: Call, error: Exception) -> bool:
    """Return whether the provider refused the call, unlike a repeated uncertain call or a cancelled remote job."""
    return retried.status == "failed" and getattr(error, "kind", None) != "failed"
