"""The `ctx` that a meta's `compose` receives."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import orchestral_core as core
from orchestral_core import (
    AssetNeed,
    ExecutionContext,
    JobSpec,
    ModelCapability,
    OrchestralError,
    ResolvedAssetRef,
)

from .._base.budget import check_priced
from .._base.overrides import StepCall
from .._base.requests import ValidatedRequest, find_pattern, validate_request
from .._base.routing import check_model, first_model, inherited_model
from .._state.scheduler import COMPOSING
from .computes import Computes
from .handles import resolve_references
from .questions import Questions, check_can_ask
from .replayer import Replayer
from .steps import Steps

_PROGRESS_COUNT = "progress"


class MetaContext:
    """The implementation of `ExecutionContext`. See that protocol for the documentation."""

    def __init__(self, replayer: Replayer) -> None:
        job, spec = replayer.job, replayer.request.spec
        self._replayer = replayer
        self._config = replayer.config
        self._loop = asyncio.get_running_loop()
        self._progress_calls = 0
        self._progress_reported = job.recall(_PROGRESS_COUNT) or 0
        self.step = Steps(replayer)
        self.submit_job = self.step.submit_job
        self.compute = Computes(replayer)
        self._questions = Questions(replayer, self.step.next_number)  # made now, so that forks share it
        self.media = replayer.config.media
        self.assets = list(spec.assets or ())
        self.signal = job.scope.signal
        self.session_id = spec.session_id
        self.root_job_id = job.audience_id
        self.provider_options = spec.provider_options

    @cached_property
    def ask_user(self) -> "core.AskUser":
        return core.AskUser(self._questions)

    def assets_in(self, slot: str) -> list[ResolvedAssetRef]:
        return [ref for ref in self.assets if ref.slot == slot]

    def progress(self, fraction: float, message: str | None = None) -> None:
        replayer, job = self._replayer, self._replayer.job
        if COMPOSING.get() is not replayer.results:  # from a compute, which is not replayed and may be on a thread
            self._loop.call_soon_threadsafe(job.report_progress, fraction, message)
        elif not replayer.is_closed:
            self._progress_calls += 1
            if self._progress_calls > self._progress_reported:
                job.remember(_PROGRESS_COUNT, self._progress_calls)
                job.report_progress(fraction, message)

    async def require(self, *pattern_ids: str, ask_user: bool = False, model: str | None = None) -> None:
        if self._replayer.is_replay:
            return  # the check passed on the first run, and recorded steps need no model
        policy = self._config.policy
        for pattern_id in pattern_ids:
            spec, chosen = self._spec(StepCall(pattern_id, {}, model))
            chosen = chosen or await first_model(self._config, spec)
            if chosen is None:
                check_model(
                    self._config, ValidatedRequest(find_pattern(self._config, spec.pattern_id), spec, None, "{}")
                )
            if (
                any(budget.needs_prices for budget in self._replayer.job.budgets)
                and chosen
                and chosen.billed
                and not {chosen.id, chosen.provider} & policy.prices.keys()
            ):
                check_priced(chosen.id, None)
        if ask_user:
            check_can_ask(self._config)

    async def can_run(self, pattern_id: str) -> bool:
        try:
            spec, chosen = self._spec(StepCall(pattern_id, {}))
            if chosen is None:
                await first_model(self._config, spec)
        except OrchestralError:
            return False
        return True

    async def price(self, pattern_id: str, input: Any) -> float | None:
        try:
            spec, model = self._spec(StepCall(pattern_id, input or {}))
            request = validate_request(self._config, spec)
            model = model or await first_model(self._config, request.spec, request.input_json)
        except OrchestralError:
            return None
        if model is None or not model.billed:
            return None if model is None else 0.0
        return await self._config.policy.price_of(model.id, request.input, spec.provider_options)

    async def resolve_references(
        self, references: Mapping[str, Any], needs: Sequence[AssetNeed]
    ) -> list[ResolvedAssetRef]:
        input = {"references": dict(references)}
        return await self._replayer.tree.recorder.read(
            lambda: resolve_references(self._config, self._replayer.request.spec, input, needs)
        )

    def _spec(self, call: StepCall) -> tuple[JobSpec, ModelCapability | None]:
        """Return the spec of a future step, and the model of an override's function if one serves it."""
        replayer, named = self._replayer, {call.pattern_id: call.model}
        if replayer.overrides is not None:
            call = replayer.overrides.common_to(self._config, replayer.request.pattern, call.pattern_id, call.input)
        spec = JobSpec(
            pattern_id=call.pattern_id,
            input=call.input,
            session_id=self.session_id,
            provider_options=call.provider_options,
            model=call.model
            or named.get(call.pattern_id)
            or inherited_model(self._config, replayer.request.spec, call.pattern_id),
        )
        return spec, call.own_model


def fork_execution_context(parent: ExecutionContext, **overrides: Any) -> ExecutionContext:
    """Return a context that shares the parent's steps but not its assets.

    Use it to call another meta's `compose` inline. `overrides` replaces attributes of the context, such as `assets`.
    """
    fork = copy.copy(cast(MetaContext, parent))
    vars(fork).update({"assets": [], **overrides})
    return cast(ExecutionContext, fork)


async def run_compose(replayer: Replayer, compose: Callable[[Any, ExecutionContext], Awaitable[Any]]) -> Any:
    ctx = MetaContext(replayer)
    return await replayer.play(lambda: compose(replayer.request.input, ctx))
