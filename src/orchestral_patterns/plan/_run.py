"""The interpreter: an ordinary `compose`, in which each step starts as soon as the steps that it reads have ended."""

import asyncio
import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast

from orchestral_core import (
    AssetNeed,
    ExecutionContext,
    InputError,
    OrchestralError,
    Pattern,
    ResolvedAssetRef,
    Schema,
    sum_costs,
    to_json,
)
from orchestral_core._internal import RECORDED_ERROR, first_error, is_amount, to_job_error
from orchestral_core.quote import PENDING, PlannedStep, PlannedSteps, is_pending

from ._binding import Sources, parameters_of
from ._graph import Graph, StepNode
from ._pattern import GetPattern, Lookup, getter, reached
from ._reference_rules import slots_of
from ._validate import valid_graph
from ._wire import PlanOutput, PlanStep

KeyFor: TypeAlias = Callable[[PlanStep, dict[str, Any], Sequence[ResolvedAssetRef]], str | None]
"""A step's own idempotency key, from the step, its filled-in input and its assets; or `None` for the derived one."""


async def run_plan(
    plan: object,
    lookup: Lookup,
    input: Any,
    ctx: ExecutionContext,
    *,
    self_id: str,
    inputs: Schema | None = None,
    asset_needs: Sequence[AssetNeed | Mapping[str, Any]] | None = None,
    concurrency: int | None = None,
    idempotency_key_for: KeyFor | None = None,
) -> PlanOutput:
    """Validate a plan and run it as the steps of the meta `self_id`, from inside that meta's `compose`.

    A failed step stops only the steps that depend on it. The first failure in list order is then raised, with
    `planStepId` and `planPatternId` in its details.
    """
    slots = slots_of(asset_needs or ())
    return await Interpreter(getter(lookup), self_id, inputs, slots, concurrency, idempotency_key_for).run(
        plan, input, ctx
    )


@dataclass(frozen=True)
class Interpreter:
    """How one meta runs plans."""

    get_pattern: GetPattern
    self_id: str
    inputs: Schema | None
    slots: Mapping[str, AssetNeed]
    concurrency: int | None
    key_for: KeyFor | None = None
    require_models: bool = False

    def __post_init__(self) -> None:
        if self.concurrency is not None and not (isinstance(self.concurrency, int) and self.concurrency >= 1):
            message = f"the concurrency of {self.self_id} is {self.concurrency!r}. Use a whole number, 1 or more."
            raise InputError(message, code="PARALLEL_LIMIT_INVALID")

    async def run(self, plan: object, input: Any, ctx: ExecutionContext) -> PlanOutput:
        graph = self._valid(plan)
        outputs: dict[str, Any] = {}
        sources = Sources(self._parameters(input), ctx.assets, self.slots, outputs)
        await self._refuse_the_knowable(graph, sources, ctx)
        started = await ctx.compute("plan:started", _now_ms)
        await self._run_steps(graph, sources, outputs, ctx)
        exports = sources.exports(graph)
        costs = [_cost_of(outputs[node.id]) for node in graph.nodes]
        steps = [
            {"id": node.id, "pattern": node.step.pattern, "cost": cost}
            for node, cost in zip(graph.nodes, costs, strict=True)
        ]
        latency = max(0, await ctx.compute("plan:ended", _now_ms) - started)
        return PlanOutput.model_validate({**exports, "steps": steps, "cost": sum_costs(costs), "latencyMs": latency})

    def planned(self, plan: object, input: Any) -> PlannedSteps:
        """The steps that `run` would take, for a quote."""
        graph = self._valid(plan)
        unbound = Sources(self._parameters(input), None, self.slots, {})

        def bind(node: StepNode, outputs: Mapping[str, Any], assets: Sequence[ResolvedAssetRef] | None) -> PlannedStep:
            with self._stamping(node):
                return self._bind(node, replace(unbound, outputs=outputs, assets=assets))

        def output(outputs: Mapping[str, Any]) -> Any:
            exports = replace(unbound, outputs=outputs).exports(graph)
            return {**exports, "steps": PENDING, "cost": PENDING, "latencyMs": PENDING}

        return PlannedSteps((replace(bind(node, {}, None), bind=partial(bind, node)) for node in graph.nodes), output)

    def _valid(self, plan: object) -> Graph:
        needs = list(self.slots.values())
        return valid_graph(
            plan, self.get_pattern, {"self_id": self.self_id, "inputs": self.inputs, "asset_needs": needs}
        )

    def _parameters(self, input: Any) -> Any:
        return {} if self.inputs is None else parameters_of(input)

    def _bind(self, node: StepNode, sources: Sources) -> PlannedStep:
        input, assets = sources.bind(node, cast(Pattern, self.get_pattern(node.step.pattern)))
        key = None
        if self.key_for is not None and assets is not None and not is_pending(input):
            key = self.key_for(node.step, input, assets)
        return PlannedStep(
            step_id=node.id, pattern_id=node.step.pattern, input=input, assets=assets, idempotency_key=key
        )

    async def _refuse_the_knowable(self, graph: Graph, sources: Sources, ctx: ExecutionContext) -> None:
        """Fail now for a step that the job's own input or handles doom, whatever the steps before it produce."""
        required: set[str] = set()
        for node in graph.nodes:
            with self._stamping(node):
                pattern = cast(Pattern, self.get_pattern(node.step.pattern))
                handles = sources.bind(node, pattern)[0].get("references")
                if isinstance(handles, dict) and not is_pending(handles) and len(graph.nodes) > 1:
                    await _check_handles(node, pattern, handles, ctx)
                if self.require_models and (more := list(reached(node.step.pattern, self.get_pattern, required))):
                    await ctx.require(*more)

    async def _run_steps(self, graph: Graph, sources: Sources, outputs: dict[str, Any], ctx: ExecutionContext) -> None:
        ended = {node.id: asyncio.Event() for node in graph.nodes}
        places = asyncio.Semaphore(self.concurrency or len(graph.nodes))
        failures: dict[int, Exception] = {}

        # One task for each step: a resume tries a failed step again only if its task made no later call.
        async def take(node: StepNode) -> None:
            try:
                for need in node.needs:
                    await ended[need].wait()
                    if need not in outputs:
                        return
                async with places:
                    with self._stamping(node):
                        outputs[node.id] = await self._call(node, sources, ctx)
            except Exception as error:
                if _is_cancel(error):
                    raise
                failures[node.index] = error
            finally:
                ended[node.id].set()

        try:
            async with asyncio.TaskGroup() as tasks:
                for node in graph.nodes:
                    tasks.create_task(take(node))
        except ExceptionGroup as group:
            raise first_error(group) from None
        if failures:
            raise failures[min(failures)]

    async def _call(self, node: StepNode, sources: Sources, ctx: ExecutionContext) -> Any:
        step = self._bind(node, sources)
        return await ctx.step(
            step.pattern_id,
            step.input,
            step_id=node.id,
            identity="id",
            assets=step.assets or None,
            idempotency_key=step.idempotency_key,
            retry=to_json(node.step.retry),
        )

    @contextmanager
    def _stamping(self, node: StepNode) -> Iterator[None]:
        """Add the step and the plan to an error's details, and change nothing else."""
        try:
            yield
        except Exception as error:
            if _is_cancel(error):
                raise
            found = to_job_error(error)
            details = {**(found.details or {}), "planStepId": node.id, "planPatternId": self.self_id}
            stamped = (
                copy.copy(error)
                if isinstance(error, OrchestralError)
                else OrchestralError(found.message, code=found.code)
            )
            stamped.details = details
            setattr(stamped, RECORDED_ERROR, found.model_copy(update={"details": details}))
            raise stamped from error


async def _check_handles(node: StepNode, pattern: Pattern, handles: dict[str, Any], ctx: ExecutionContext) -> None:
    needs = [need for slot, need in slots_of(pattern.asset_needs).items() if slot in handles]

    async def resolve() -> None:
        await ctx.resolve_references({need.slot: handles[need.slot] for need in needs}, needs)

    if needs:
        await ctx.compute(f"plan:handles:{node.id}", resolve)


def _is_cancel(error: Exception) -> bool:
    return getattr(error, "code", None) == "CANCELLED"


def _cost_of(output: Any) -> float | None:
    cost = output.get("cost") if isinstance(output, dict) else None
    return cost if is_amount(cost) else None


async def _now_ms() -> int:
    return time.time_ns() // 1_000_000
