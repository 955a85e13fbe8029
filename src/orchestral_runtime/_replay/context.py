"""The `ctx` that a meta is given."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from orchestral_core import AskUser, AssetNeed, ExecutionContext, JobSpec, OrchestralError, ResolvedAssetRef

from .._base.budget import check_priced
from .._base.requests import make_order
from .._base.routing import first_model
from .._state.scheduler import COMPOSING
from .computes import Computes
from .handles import resolve_references
from .questions import Questions, check_can_ask
from .steps import Steps

if TYPE_CHECKING:
    from .replayer import Frame

_PROGRESS_COUNT = "progress"


class Context:
    """An `ExecutionContext`, which has the documentation."""

    def __init__(self, frame: Frame) -> None:
        node, spec = frame.node, frame.order.spec
        self._frame = frame
        self._services = frame.services
        self._loop = asyncio.get_running_loop()
        self._progress_calls = 0
        self._progress_reported = node.recall(_PROGRESS_COUNT) or 0
        self.step = Steps(frame)
        self.submit_job = self.step.submit_job
        self.compute = Computes(frame)
        self.ask_user = AskUser(Questions(frame, self.step.next_number))
        self.media = frame.services.media
        self.assets = list(spec.assets or ())
        self.signal = node.brake.signal
        self.session_id = spec.session_id
        self.root_job_id = node.tree_id
        self.provider_options = spec.provider_options

    def assets_in(self, slot: str) -> list[ResolvedAssetRef]:
        return [ref for ref in self.assets if ref.slot == slot]

    def progress(self, fraction: float, message: str | None = None) -> None:
        frame, node = self._frame, self._frame.node
        if COMPOSING.get() is not frame.turnstile:  # from a compute, which is not replayed and may be on a thread
            self._loop.call_soon_threadsafe(node.report_progress, fraction, message)
        elif not frame.is_closed:
            self._progress_calls += 1
            if self._progress_calls > self._progress_reported:
                frame.run.journal.add(node.remember(_PROGRESS_COUNT, self._progress_calls))
                node.report_progress(fraction, message)

    async def require(self, *pattern_ids: str, ask_user: bool = False) -> None:
        if self._frame.is_replay:
            return  # it passed before the first step, and what has been paid for since needs no model
        policy = self._services.policy
        for pattern_id in pattern_ids:
            model = await first_model(self._services, self._spec(pattern_id))
            if (
                any(purse.needs_prices for purse in self._frame.node.purses)
                and model
                and model.billed
                and not {model.id, model.provider} & policy.prices.keys()
            ):
                check_priced(model.id, None)
        if ask_user:
            check_can_ask(self._services)

    async def can_run(self, pattern_id: str) -> bool:
        try:
            await first_model(self._services, self._spec(pattern_id))
        except OrchestralError:
            return False
        return True

    async def price(self, pattern_id: str, input: Any) -> float | None:
        try:
            order = make_order(self._services, self._spec(pattern_id, input))
            model = await first_model(self._services, order.spec, order.input_json)
        except OrchestralError:
            return None
        if model is None or not model.billed:
            return None if model is None else 0.0
        return await self._services.policy.price_of(model.id, order.input)

    async def resolve_references(
        self, references: Mapping[str, Any], needs: Sequence[AssetNeed]
    ) -> list[ResolvedAssetRef]:
        input = {"references": dict(references)}
        return await self._frame.run.journal.read(
            lambda: resolve_references(self._services, self._frame.order.spec, input, needs, must_fill=True)
        )

    def _spec(self, pattern_id: str, input: Any = None) -> JobSpec:
        return JobSpec(pattern_id=pattern_id, input=input or {}, session_id=self.session_id)


def fork_execution_context(parent: ExecutionContext, **overrides: Any) -> ExecutionContext:
    """A context that shares the parent's steps but not its assets: for calling another meta's `compose` inline."""
    fork = copy.copy(cast(Context, parent))
    vars(fork).update({"assets": [], **overrides})
    return cast(ExecutionContext, fork)
