"""The plan interpreter, an ordinary `compose` that starts each step as soon as its dependencies have finished."""

import asyncio
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast, get_args

from pydantic import BaseModel

from orchestral_core import (
    AssetKind,
    AssetNeed,
    CallOutcomeUnknown,
    ExecutionContext,
    InputError,
    OrchestralError,
    OutputError,
    Pattern,
    ResolvedAssetRef,
    Schema,
    input_schema,
    sum_costs,
    to_json,
    validate,
)
from orchestral_core._internal import (
    RECORDED_ERROR,
    describe_issues,
    first_error,
    is_amount,
    issues_of,
    now_ms,
    to_job_error,
)
from orchestral_core.media import MEDIA_ID
from orchestral_core.quote import PENDING, PartialInput, PlannedStep, PlannedSteps, is_pending

from ._graph import Graph, StepNode, map_references
from ._pattern import GetPattern, Lookup, getter, reached, slots_of
from ._problems import brief
from ._references import PARAMETERS, CallerRef, Path, ProducerRef, Reference, ValueRef
from ._validate import PlanOptions, valid_graph
from ._wire import MAX_OUTPUT_VALUE, PlanOutput, PlanStep

KeyFor: TypeAlias = Callable[[PlanStep, dict[str, Any], Sequence[ResolvedAssetRef]], str | None]
"""Returns a step's idempotency key from the step, its resolved input and its assets, or `None` for the derived key."""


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
    """Validate a plan and run its steps from inside the `compose` of the meta `self_id`.

    A failed step stops only the steps that depend on it. When the others have finished, the first failure in list order
    is raised, with `planStepId` and `planPatternId` in its details. See `plan_to_meta` for the other arguments.
    """
    options = PlanOptions(self_id=self_id, inputs=inputs, asset_needs=asset_needs)
    return await Interpreter(getter(lookup), options, concurrency, idempotency_key_for).run(plan, input, ctx)


def _parameters_of(input: Any) -> Any:
    """Return a plan's input as JSON with defaults applied. An omitted field with no default is absent, not null."""
    if isinstance(input, PartialInput):
        known, pending = input.split()
        return {**_parameters_of(known), **pending}
    if not isinstance(input, BaseModel):
        return to_json(input)
    absent = {name for name, value in input if value is None and name not in input.model_fields_set}
    return input.model_dump(mode="json", by_alias=True, exclude=absent)


@dataclass(frozen=True, slots=True)
class _Sources:
    """The values that references read: the plan's input and assets, and its steps' outputs by id.

    In a quote, a value that is not known yet is `PENDING`, and so is anything that is read from it.
    """

    parameters: Any
    assets: Sequence[ResolvedAssetRef] | None
    slots: Mapping[str, AssetNeed]
    outputs: Mapping[str, Any]

    def bind(self, node: StepNode, pattern: Pattern) -> tuple[dict[str, Any], list[ResolvedAssetRef] | None]:
        """Return a step's validated input and its assets. The assets are `None` while any of them is pending."""
        at = ("steps", node.index)
        input = map_references(node.template, self._value, (*at, "input"))
        needs = slots_of(pattern.asset_needs)
        assets: list[ResolvedAssetRef] = []
        pending = False
        for slot, bound in node.bindings.items():
            for path, reference in bound:
                filled = self._fill(needs[slot], reference, (*at, "assets", *path))
                pending = pending or filled is None
                assets += filled or ()
            _check_count(needs[slot], sum(asset.slot == slot for asset in assets))
        if not is_pending(input):
            _check_input(pattern, input)
        return input, None if pending else assets

    def exports(self, graph: Graph) -> dict[str, Any]:
        """Return the `assets` and `values` of the plan's output."""
        assets = []
        for index, (reference, label) in enumerate(graph.assets):
            made = self._produced(reference, ("output", "assets", index, "from"))
            kept = {key: made[key] for key in ("assetId", "modality", "url") if made is not PENDING and made.get(key)}
            assets.append({**(kept or {"assetId": PENDING}), "label": label})
        return {"assets": assets, "values": {name: self._text(name, value) for name, value in graph.values.items()}}

    def _text(self, name: str, reference: ValueRef) -> Any:
        value = self._value(reference, ("output", "values", name))
        details = {"name": name, "ref": reference.text}
        if not (isinstance(value, str) or value is PENDING):
            message = f"output value {name!r} must be a string, but {reference.text} is not. Read a text field."
            raise OrchestralError(message, code="PLAN_OUTPUT_NOT_SCALAR", details=details)
        if isinstance(value, str) and len(value) > MAX_OUTPUT_VALUE:
            message = f"output value {name!r} is over {MAX_OUTPUT_VALUE:,} characters. Read it from its step's own job."
            raise OutputError(message, details=details)
        return value

    def _value(self, reference: ValueRef, at: Path) -> Any:
        value = self.parameters if reference.head == PARAMETERS else self.outputs.get(reference.head, PENDING)
        for segment in reference.segments:
            if value is PENDING:
                break
            if isinstance(segment, int):
                found = isinstance(value, list) and segment < len(value)
            else:
                found = isinstance(value, dict) and segment in value
            if not found:
                raise _unresolved(reference, at)
            value = value[segment]
        is_text_of_step = reference.head != PARAMETERS and reference.segments[0] != "assets"
        if is_text_of_step and MEDIA_ID.search(repr(value)):
            # The application authorizes the asset ids in a request, but cannot check one that a model writes later.
            message = f"{reference.text} holds the id of stored media. Pass media between steps in `assets`."
            raise _failure("PLAN_REF_INTO_ASSETS", message, reference, at)
        return value

    def _produced(self, reference: ProducerRef, at: Path) -> Any:
        made = self._value(ValueRef(reference.text, reference.head, ("assets",)), at)
        if made is PENDING:
            return PENDING
        asset = next(
            (
                asset
                for index, asset in enumerate(made if isinstance(made, list) else ())
                if isinstance(asset, dict) and reference.selector in (index, asset.get("label"))
            ),
            {},
        )
        if asset.get("assetId") is PENDING:
            return PENDING
        if not isinstance(asset.get("assetId"), str):
            raise _unresolved(reference, at)
        if asset.get("modality") not in get_args(AssetKind):
            message = f"{reference.text} has no known modality. Its pattern must return one of {get_args(AssetKind)}."
            raise _failure("PLAN_ASSET_MODALITY_UNKNOWN", message, reference, at, modality=asset.get("modality"))
        return asset

    def _fill(self, need: AssetNeed, reference: ProducerRef | CallerRef, at: Path) -> list[ResolvedAssetRef] | None:
        if isinstance(reference, ProducerRef):
            if (made := self._produced(reference, at)) is PENDING:
                return None
            filled = [ResolvedAssetRef(slot=need.slot, asset_id=made["assetId"], modality=made["modality"])]
        elif self.assets is None:
            return None
        else:
            given = [asset for asset in self.assets if asset.slot == reference.slot]
            filled = [asset.model_copy(update={"slot": need.slot}) for asset in given]
            if not filled and self.slots[reference.slot].required:
                message = f"the plan's slot {reference.slot!r} is empty. Submit the job with an asset in it."
                raise _failure("PLAN_INPUT_ASSET_MISSING", message, reference, at, slot=reference.slot)
        for asset in filled:
            if asset.modality != need.modality:
                message = f"slot {need.slot!r} takes {need.modality}, but {reference.text} is {asset.modality}."
                details = {"expected": need.modality, "got": asset.modality}
                raise _failure("PLAN_SLOT_MODALITY", f"{message} Bind another asset.", reference, at, **details)
        return filled


def _unresolved(reference: Reference, at: Path) -> OrchestralError:
    if reference.head == PARAMETERS:
        why = "The job's input has nothing there. Submit it with that parameter."
    else:
        why = f"The output of step {reference.head!r} has nothing there. Read what that step does produce."
    return _failure("PLAN_REF_UNRESOLVED", f"{brief(reference.text)} has no value. {why}", reference, at)


def _failure(code: str, message: str, reference: Reference, at: Path, **details: Any) -> OrchestralError:
    return OrchestralError(message, code=code, details={"ref": reference.text, "path": list(at), **details})


def _check_count(need: AssetNeed, count: int) -> None:
    most = 1 if need.cardinality == "single" else need.max
    if most is not None and count > most:
        message = f"slot {need.slot!r} takes at most {most}, but would get {count} assets. Submit fewer."
        details = {"slot": need.slot, "cardinality": need.cardinality, "count": count, "max": most}
        raise OrchestralError(message, code="PLAN_SLOT_CARDINALITY", details=details)


def _check_input(pattern: Pattern, input: dict[str, Any]) -> None:
    try:
        validate(input_schema(pattern), input)
    except ValueError as error:
        issues = issues_of(error)
        message = f"with its references filled in, the input is invalid for {pattern.id}: {describe_issues(issues)}."
        details = {"patternId": pattern.id, "issues": issues}
        raise OrchestralError(message, code="PLAN_STEP_INPUT_INVALID", details=details) from None


@dataclass(frozen=True)
class Interpreter:
    """Runs plans on behalf of one meta."""

    get_pattern: GetPattern
    options: PlanOptions
    concurrency: int | None
    key_for: KeyFor | None = None
    require_models: bool = False

    def __post_init__(self) -> None:
        if self.concurrency is not None and not (isinstance(self.concurrency, int) and self.concurrency >= 1):
            message = (
                f"the concurrency of {self.options['self_id']} is {self.concurrency!r}. Use a whole number, 1 or more."
            )
            raise InputError(message, code="PARALLEL_LIMIT_INVALID")

    async def run(self, plan: object, input: Any, ctx: ExecutionContext) -> PlanOutput:
        graph = valid_graph(plan, self.get_pattern, self.options)
        outputs: dict[str, Any] = {}
        sources = self._sources(input, ctx.assets, outputs)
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
        """Return the steps that `run` would execute, for a quote."""
        graph = valid_graph(plan, self.get_pattern, self.options)
        unbound = self._sources(input, None, {})

        def bind(node: StepNode, outputs: Mapping[str, Any], assets: Sequence[ResolvedAssetRef] | None) -> PlannedStep:
            with self._stamping(node):
                return self._bind(node, replace(unbound, outputs=outputs, assets=assets))

        def output(outputs: Mapping[str, Any]) -> Any:
            exports = replace(unbound, outputs=outputs).exports(graph)
            return {**exports, "steps": PENDING, "cost": PENDING, "latencyMs": PENDING}

        return PlannedSteps((replace(bind(node, {}, None), bind=partial(bind, node)) for node in graph.nodes), output)

    def _sources(self, input: Any, assets: Sequence[ResolvedAssetRef] | None, outputs: Mapping[str, Any]) -> _Sources:
        parameters = {} if self.options.get("inputs") is None else _parameters_of(input)
        return _Sources(parameters, assets, slots_of(self.options.get("asset_needs") or ()), outputs)

    def _bind(self, node: StepNode, sources: _Sources) -> PlannedStep:
        input, assets = sources.bind(node, cast(Pattern, self.get_pattern(node.step.pattern)))
        key = None
        if self.key_for is not None and assets is not None and not is_pending(input):
            key = self.key_for(node.step, input, assets)
        return PlannedStep(
            step_id=node.id,
            pattern_id=node.step.pattern,
            input=input,
            assets=assets,
            idempotency_key=key,
            model=node.step.model,
        )

    async def _refuse_the_knowable(self, graph: Graph, sources: _Sources, ctx: ExecutionContext) -> None:
        """Fail early if the job's input, handles or models would make a step fail whatever earlier steps produce."""
        required: set[str] = set()
        for node in graph.nodes:
            with self._stamping(node):
                pattern = cast(Pattern, self.get_pattern(node.step.pattern))
                handles = sources.bind(node, pattern)[0].get("references")
                if isinstance(handles, dict) and not is_pending(handles) and len(graph.nodes) > 1:
                    await _check_handles(node, pattern, handles, ctx)
                if node.step.model is not None:
                    await ctx.require(pattern.id, model=node.step.model)
                elif self.require_models and (more := list(reached(node.step.pattern, self.get_pattern, required))):
                    await ctx.require(*more)

    async def _run_steps(self, graph: Graph, sources: _Sources, outputs: dict[str, Any], ctx: ExecutionContext) -> None:
        ended = {node.id: asyncio.Event() for node in graph.nodes}
        places = asyncio.Semaphore(self.concurrency or len(graph.nodes))
        failures: dict[int, Exception] = {}

        # Each step needs its own task, because a resume retries a failed step only if its task made no later call.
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
            doubts = [index for index, error in failures.items() if to_job_error(error).code == CallOutcomeUnknown.code]
            raise failures[min(doubts or failures)]

    async def _call(self, node: StepNode, sources: _Sources, ctx: ExecutionContext) -> Any:
        step = self._bind(node, sources)
        return await ctx.step(
            step.pattern_id,
            step.input,
            step_id=node.id,
            identity="id",
            assets=step.assets or None,
            idempotency_key=step.idempotency_key,
            model=step.model,
            retry=to_json(node.step.retry),
        )

    @contextmanager
    def _stamping(self, node: StepNode) -> Iterator[None]:
        """Add the step's id and the plan's id to the details of any error that the block raises."""
        try:
            yield
        except Exception as error:
            if _is_cancel(error):
                raise
            found = to_job_error(error)
            details = {**(found.details or {}), "planStepId": node.id, "planPatternId": self.options["self_id"]}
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
    return now_ms()
