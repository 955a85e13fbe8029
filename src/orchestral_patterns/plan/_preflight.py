"""Preflight, which reports the model that each step of a plan would use without calling or pricing it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from orchestral_core import (
    AtomicPattern,
    AvailableAlternative,
    CapabilityRouter,
    JobSpec,
    MetaPattern,
    PatternRegistry,
    ResolveContext,
    RoutingError,
    RoutingExplanation,
    WireModel,
    pick_alternative,
    read_requires_semantics,
    to_available_alternative,
    validate,
)
from orchestral_core._internal import Maybe

from ._graph import StepNode, parse_plan
from ._pattern import PlanPattern
from ._problems import PlanProblem, counted
from ._validate import PlanOptions, graph_problems


class PlanAlternative(AvailableAlternative):
    """The alternative that applies to a step. `would_fire` is whether the runtime would actually use it."""

    would_fire: bool


class PlanRouting(WireModel):
    """How a step would be routed.

    The `kind` is `selected` if a `model` was found, `unsatisfiable` with a `reason` if none was, or `opaque` if the
    step is a meta.
    """

    kind: Literal["selected", "unsatisfiable", "opaque"]
    model: Maybe[str] = None
    by: Maybe[str] = None
    reason: Maybe[str] = None
    explanation: Maybe[RoutingExplanation] = None
    alternative: Maybe[PlanAlternative] = None
    planned_dispatches: Maybe[list[str]] = None
    nested: Maybe[PlanPreflight] = None
    """If the step is itself a plan, its report. Only one level of nesting is expanded."""


class PreflightStep(WireModel):
    """One step of a preflight report."""

    id: str
    pattern: str
    kind: str
    level: int
    routing: PlanRouting


class PlanPreflight(WireModel):
    """The result of `preflight_plan`.

    `ok` is true if the plan has no problems, and every atomic step has a model or an alternative that would be used.
    """

    ok: bool
    problems: list[PlanProblem] = []  # noqa: RUF012
    steps: list[PreflightStep] = []  # noqa: RUF012
    levels: list[list[str]] = []  # noqa: RUF012
    unsatisfiable: list[str] = []  # noqa: RUF012


def preflight_plan(
    plan: object,
    *,
    registry: PatternRegistry,
    router: CapabilityRouter,
    resolve_ctx: Callable[[JobSpec], ResolveContext | Mapping[str, Any] | None] | None = None,
    session_id: str | None = None,
    alternatives: Literal["off", "auto"] = "off",
    **options: Unpack[PlanOptions],
) -> PlanPreflight:
    """Validate a plan and find the model for each step, without calling any.

    Use `format_plan_preflight` to print the report. `resolve_ctx` receives each step's input with its `$` references
    unresolved.
    """
    return _Preflight(registry, router, resolve_ctx, session_id, alternatives == "auto").report(plan, options, True)


@dataclass(frozen=True)
class _Preflight:
    registry: PatternRegistry
    router: CapabilityRouter
    resolve_ctx: Callable[[JobSpec], ResolveContext | Mapping[str, Any] | None] | None
    session_id: str | None
    takes_alternatives: bool

    def report(self, plan: object, options: PlanOptions, outermost: bool) -> PlanPreflight:
        graph = parse_plan(plan)
        if isinstance(graph, list):
            return PlanPreflight(ok=False, problems=graph)
        if problems := graph_problems(graph, self.registry.get, options):
            return PlanPreflight(ok=False, problems=problems)
        depths = graph.levels()
        steps = [self._step(node, depths[node.id], options, outermost) for node in graph.nodes]
        stuck = [step for step in steps if step.routing.kind == "unsatisfiable"]
        return PlanPreflight(
            ok=all(step.routing.alternative and step.routing.alternative.would_fire for step in stuck),
            steps=steps,
            levels=[[step.id for step in steps if step.level == level] for level in range(max(depths.values()) + 1)],
            unsatisfiable=[step.id for step in stuck],
        )

    def _step(self, node: StepNode, level: int, options: PlanOptions, outermost: bool) -> PreflightStep:
        pattern = self.registry.get(node.step.pattern)
        if isinstance(pattern, AtomicPattern):
            routing = self._route(pattern, node.step.input, node.step.model)
        else:
            assert isinstance(pattern, MetaPattern)  # a valid plan names no agent
            routing = PlanRouting(kind="opaque", planned_dispatches=_dispatches(pattern, node.step.input))
            if outermost and isinstance(pattern, PlanPattern):
                own = PlanOptions(
                    self_id=pattern.id,
                    inputs=pattern.parameters,
                    asset_needs=pattern.asset_needs,
                    allow=options.get("allow"),
                )
                routing.nested = self.report(pattern.plan, own, False)
        return PreflightStep(id=node.id, pattern=pattern.id, kind=pattern.kind, level=level, routing=routing)

    def _route(self, pattern: AtomicPattern[Any, Any], input: dict[str, Any], pin: str | None) -> PlanRouting:
        spec = JobSpec(pattern_id=pattern.id, input=input, session_id=self.session_id, model=pin)
        ctx = ResolveContext.model_validate((self.resolve_ctx and self.resolve_ctx(spec)) or {})
        ctx = ctx if pin is None else ctx.model_copy(update={"pinned_model": pin})
        tags = pattern.primary.model_tags
        explain = getattr(self.router, "explain", None)
        explanation: RoutingExplanation | None = explain(pattern.id, tags, ctx) if explain else None
        satisfiable = self.router.check_satisfiable(pattern.id, tags, ctx)
        if satisfiable.ok:
            with suppress(RoutingError):
                model = self.router.resolve(pattern.id, tags, ctx)
                is_first = [each.id for each in satisfiable.candidates[:1]] == [model.id]
                by = explanation.outcome.by if explanation else "checkSatisfiable" if is_first else "resolve"
                return PlanRouting(kind="selected", model=model.id, by=by, explanation=explanation)
        reason = satisfiable.reason or "all-excluded"
        routing = PlanRouting(kind="unsatisfiable", reason=reason, explanation=explanation)
        semantics = read_requires_semantics(input)
        if pin is None and (found := pick_alternative(self.registry, self.router, pattern, ctx, tags, semantics)):
            # The job fails outright if the pinned model is excluded, or if the alternative's target is unregistered.
            fires = self.takes_alternatives and not satisfiable.ok and found.via.pattern_id in self.registry
            routing.alternative = PlanAlternative(**dict(to_available_alternative(found)), would_fire=fires)
        return routing


def _dispatches(pattern: MetaPattern[Any, Any], input: dict[str, Any]) -> list[str] | None:
    if isinstance(pattern, PlanPattern):
        return [step.pattern for step in pattern.plan.steps]
    if pattern.planned_dispatches is not None:
        with suppress(Exception):  # it may need the value of a reference
            return list(pattern.planned_dispatches(validate(pattern.tool.inputs, input)))
    return None


def format_plan_preflight(report: PlanPreflight) -> str:
    """Format a preflight report as text: a summary, a line for each step, and the stages.

    For an invalid plan, it lists up to 20 problems instead.
    """
    return "\n".join(_lines(report))


def _lines(report: PlanPreflight) -> Iterator[str]:
    if report.problems:
        yield f"The plan is invalid: {counted(len(report.problems), 'problem')}."
        yield from (f"  {problem.code} at {problem}" for problem in report.problems[:20])
        if len(report.problems) > 20:
            yield f"  and {len(report.problems) - 20} more"
        return
    size = f"{counted(len(report.steps), 'step')} in {counted(len(report.levels), 'stage')}"
    stuck = f", {len(report.unsatisfiable)} without a model" if report.unsatisfiable else ""
    yield f"The plan {'can' if report.ok else 'cannot'} run: {size}{stuck}."
    id_width = max(len(step.id) for step in report.steps)
    pattern_width = max(len(step.pattern) for step in report.steps)
    for step in report.steps:
        yield f"  {step.id:{id_width}}  {step.pattern:{pattern_width}}  {_destination(step.routing)}"
        if step.routing.nested:
            yield from (f"    {line}" for line in _lines(step.routing.nested))
    yield "Stages: " + " -> ".join(", ".join(level) for level in report.levels)


def _destination(routing: PlanRouting) -> str:
    if routing.kind == "selected":
        return f"{routing.model} (by {routing.by})"
    if routing.kind == "opaque":
        return "meta" + (
            f": {', '.join(dict.fromkeys(routing.planned_dispatches))}" if routing.planned_dispatches else ""
        )
    if (alternative := routing.alternative) is None:
        return f"no model ({routing.reason})"
    taken = "falls back to" if alternative.would_fire else 'with alternatives="auto", would fall back to'
    losses = f", losing {', '.join(alternative.losses)}" if alternative.losses else ""
    return f"no model ({routing.reason}); {taken} {alternative.target_pattern_id}{losses}"
