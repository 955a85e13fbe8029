"""Executes one job from queued to ended. Root jobs and steps take the same path."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from orchestral_core import (
    AgentPattern,
    Alternative,
    AtomicPattern,
    JobSpec,
    MetaPattern,
    OrchestralError,
    RoutingError,
    to_available_alternative,
    to_json,
)
from orchestral_core._internal import load_json, resolved
from orchestral_core.record import Admission, Row

from .._atomic.facts import alternative_named, asker_of, begun_alternative
from .._atomic.runner import AtomicRunner, ModelsExhausted
from .._base.cancellation import Stopped, StopReason
from .._base.config import Config
from .._base.failures import Failure
from .._base.outputs import accept_output
from .._base.records import REDIRECT
from .._base.requests import ValidatedRequest, check_permissions, validate_request
from .._base.routing import check_alternative, check_model, choose_alternative, redirected, resolve_context
from .._base.validation import ValidatedJson
from .._replay.child import NEVER_RETRIED
from .._replay.context import run_compose
from .._replay.handles import check_own_slots
from .._replay.replayer import Replayer
from .._state.job import Outcome, RunningJob
from .middleware import HookFailed, after_dispatch, apply_rewrite, before_dispatch, on_error

if TYPE_CHECKING:
    from orchestral_core.tracing import Tracer

_REWRITTEN_SPEC = "spec"


class JobExecutor:
    """Runs a job through the middleware and the runner for its pattern's kind, and records how it ended.

    Every error becomes the job's failure. The only exception that escapes is `Stopped`, when the job is left unfinished
    for its next owner.
    """

    __slots__ = ("_config", "_job", "_tree")

    def __init__(self, job: RunningJob) -> None:
        self._job = job
        self._tree = job.tree
        self._config = job.tree.config

    def execute(self, admission: Admission | None) -> Awaitable[Outcome]:
        """Run a job that was just admitted or, if `admission` is `None`, one that is being continued."""
        tracer = self._config.tracer
        return self._execute(admission) if tracer is None else self._execute_traced(tracer, admission)

    async def _execute_traced(self, tracer: "Tracer", admission: Admission | None) -> Outcome:
        from .._state.tracing import job_traced, without_cause  # most programs have no tracer

        with job_traced(tracer, self._job) as trace:
            outcome = await self._execute(admission)
            trace.outcome, trace.error = outcome.status, without_cause(outcome.failure) if outcome.failure else None
            return outcome

    async def _execute(self, admission: Admission | None) -> Outcome:
        job = self._job
        try:
            try:
                job.has_history = admission is None or admission.previous is not None
                if admission is None:
                    await self._load()
                elif self._config.on_job_created is not None:
                    await announce(self._config, job.request, job.row)
                self._prepare()
                running = self._run_with_middleware() if self._config.middleware else self._run()
                outcome = Outcome("done", await running)
            except Stopped as stopped:
                if stopped.leaves_job_unfinished:
                    raise
                outcome = Outcome("cancelled")
            except Exception as error:
                outcome = await self._fail(error)
            return await self._end(outcome)
        finally:
            del self._tree.jobs[job.row.id]

    async def _load(self) -> None:
        job, store = self._job, self._config.store
        job.entries = {entry.call: entry for entry in await self._tree.recorder.read(lambda: store.entries(job.row.id))}

    def _prepare(self) -> None:
        """Stop a new job that must not start, or restore the request that middleware rewrote for a continued job."""
        job = self._job
        if job.row.status == "queued":
            job.scope.check()
            if job.standing_failure is not None:
                raise job.standing_failure.to_exception()
        elif rewritten := job.recall(_REWRITTEN_SPEC):
            original, spec = job.request, JobSpec.model_validate(rewritten)
            job.request = validate_request(self._config, spec, pattern=original.pattern)
            apply_rewrite(job, original)

    async def _run_with_middleware(self) -> ValidatedJson:
        job, original = self._job, self._job.request
        if job.row.status == "queued" and (answer := await before_dispatch(job)) is not None:
            return answer
        if job.request is not original:
            apply_rewrite(job, original)
            job.remember(_REWRITTEN_SPEC, job.request.public_spec())
        output = await self._run()
        return output if job.scope.reason is StopReason.CANCELLED else await after_dispatch(job, output)

    def _run(self) -> Awaitable[ValidatedJson]:
        job = self._job
        if job.row.status == "queued":  # not if it is being continued, or was cancelled in the meantime
            job.row = self._tree.recorder.job_started(job.row)
        return self._run_by_kind(job.request, (*job.ancestors, job.row.pattern_id), 0)

    def _run_by_kind(
        self, request: ValidatedRequest, visited: tuple[str, ...], redirects: int
    ) -> Awaitable[ValidatedJson]:
        """`visited` lists the pattern ids from the root to this job, and `redirects` counts the alternatives taken."""
        if isinstance(pattern := request.pattern, AtomicPattern):
            return self._run_atomic(request, pattern, visited, redirects)
        return self._run_composed(request, pattern, visited, redirects)

    async def _run_composed(
        self,
        request: ValidatedRequest,
        pattern: MetaPattern[Any, Any] | AgentPattern[Any, Any],
        visited: tuple[str, ...],
        redirects: int,
    ) -> ValidatedJson:
        job = self._job
        await check_permissions(self._config, request, job.audience_id)
        check_model(self._config, request)
        if pattern.asset_needs and not redirects and not job.entries and job.source is None:
            await self._tree.recorder.read(lambda: check_own_slots(self._config, request))
        if not isinstance(pattern, MetaPattern):
            from ..agents._runner import run_agent  # slow to import, and most programs have no agent

            return await run_agent(job, request, pattern, visited)
        if pattern.compose is None:
            raise OrchestralError(f"{pattern.id} has no compose function. Give it one.", code="META_PATTERN_NO_COMPOSE")
        if not redirects and any(id.startswith("agent_") for id in visited):
            from ..agents._runner import check_nested_meta

            check_nested_meta(job, request)
        output = await run_compose(Replayer(job, request, visited), pattern.compose)
        accepted = await accept_output(self._config, pattern, output)
        if job.has_history:  # its media may have been stored long ago
            await job.verify_media(accepted.json)
        return accepted

    async def _run_atomic(
        self, request: ValidatedRequest, pattern: AtomicPattern[Any, Any], visited: tuple[str, ...], redirects: int
    ) -> ValidatedJson:
        job, config = self._job, self._config
        if pattern.check_permissions is not None:
            await check_permissions(config, request, job.audience_id)
        if job.entries and (taken := alternative_named(config, pattern.id, job.recall(f"{REDIRECT}{redirects}"))):
            return await self._run_alternative(request, taken, visited, redirects, is_new=False)
        if job.has_history and config.takes_alternatives:
            find = partial(begun_alternative, config, pattern, job.row.key, asker_of(job))
            if (begun := await self._tree.recorder.read(find)) and begun.via.pattern_id not in visited:
                return await self._run_alternative(request, begun, visited, redirects, is_new=True)
        routing = await resolve_context(config, request)
        if config.resolve_ctx_provider is not None and request.spec.model is None:
            job.note_provenance({f"pin:{pattern.id}": routing.pinned_model})
        try:
            return await AtomicRunner(job, request, pattern, routing).run()
        except ModelsExhausted as exhausted:
            error = exhausted.last_error
        alternative = choose_alternative(config, pattern, routing, request, error)
        job.scope.check()
        return await self._run_alternative(request, alternative, visited, redirects, is_new=True)

    async def _run_alternative(
        self,
        request: ValidatedRequest,
        alternative: Alternative,
        visited: tuple[str, ...],
        redirects: int,
        *,
        is_new: bool,
    ) -> ValidatedJson:
        job, config, via = self._job, self._config, alternative.via
        check_alternative(config, alternative, visited)
        shown = to_json(to_available_alternative(alternative))
        job.notes = {"alternatives": [*(job.notes or {}).get("alternatives", ()), shown]}
        if is_new:
            job.remember(f"{REDIRECT}{redirects}", alternative.id)
            fields = {name: value for name, value in shown.items() if name != "id"}
            job.emit("job:alternative-selected", alternativeId=alternative.id, **fields)
        if redirects >= config.max_alternative_depth:
            message = f"more than {config.max_alternative_depth} alternatives in a row. Raise max_alternative_depth."
            raise RoutingError(message, code="ALTERNATIVE_DEPTH_EXCEEDED")
        inner = await redirected(config, request, alternative)
        output = await self._run_by_kind(inner, (*visited, via.pattern_id), redirects + 1)
        return await accept_output(
            config, request.pattern, await resolved(via.map_output(load_json(config.redactor.unseal(output.json))))
        )

    async def _fail(self, raised: Exception) -> Outcome:
        job = self._job
        if job.scope.reason is StopReason.CANCELLED:
            return Outcome("cancelled")
        failure = raised.failure if isinstance(raised, HookFailed) else Failure.of(raised, self._config.redactor)
        doubt = next((step.error for step in self._tree.doubts if not step.handled), None)
        if doubt and job.parent is None and self._tree.resume.resumes and _may_follow_from_doubt(failure):
            failure = Failure.from_json(doubt).in_place_of(failure)
        if job.produced:
            produced = dict.fromkeys([*job.produced, *(failure.error.produced_assets or ())])
            failure = failure.changed(produced_assets=list(produced))
        await on_error(job, failure, raised.first_told if isinstance(raised, HookFailed) else 0)
        return Outcome("error", failure=replace(failure, is_cut_short=job.is_cut_short))

    async def _end(self, outcome: Outcome) -> Outcome:
        job, tree, output = self._job, self._tree, outcome.output
        # One person's choice or refusal must not be reused as the answer to the next request.
        retires = job.asked and output is not None and job.request.spec.idempotency_key is None
        if retires and (own := await self._stored_row()) and own.retired:
            retires = False  # the key now belongs to a new take, which may still be running
        # If no task outlives the job, release its lease in the same commit.
        if job.parent is None and len(tree.tasks) == 1 and not tree.lease.claims:
            tree.is_released = True
        ended = await tree.recorder.job_ended(
            job.row,
            outcome.status,
            output.json if output else None,
            outcome.failure,
            notes=_notes_of(job),
            receipt=job.receipt if output else None,
            retires=retires,
            releases=job.parent is None and tree.is_released,
        )
        if ended is not None:
            if job.parent is None:  # a step's state is discarded immediately
                job.row = ended.applied_to(job.row)
            tree.owner.notifier.wake(job.row.id)
            return outcome
        tree.ended_outside(job, await self._stored_row() or job.row._replace(status="cancelled"))
        return Outcome("cancelled")

    async def _stored_row(self) -> Row | None:
        return await self._tree.recorder.read(lambda: self._config.store.row(self._job.row.id))


def _may_follow_from_doubt(failure: Failure) -> bool:
    """A resume that fails for want of an uncertain call must report that call, or no later resume could repeat it."""
    is_other_call = "failedModel" in (failure.error.details or {}) and failure.error.code != "PROVIDER_INVALID_INPUT"
    return not (failure.is_doubt or is_other_call or failure.error.code in NEVER_RETRIED)


def _notes_of(job: RunningJob) -> dict[str, Any] | None:
    if job.made_with is None and not job.taken_occurrences:
        return job.notes
    return {**(job.notes or {}), "madeWith": job.made_with, "occurrences": job.taken_occurrences}


async def announce(config: Config, request: ValidatedRequest, row: Row) -> None:
    if config.on_job_created is not None:
        try:
            await resolved(config.on_job_created(row.id, request.public_spec()))
        except Exception as error:
            config.log.warn(f"on_job_created raised for job {row.id}", error)
