"""A plan's rules, in the order in which their problems are reported."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from pydantic.alias_generators import to_snake

from orchestral_core import AssetNeed, Pattern, Schema, input_schema, resolve_exposure
from orchestral_core._internal import describe_issues

from ._graph import ONLY_JSON, Graph, StepNode, parse_plan
from ._inputs import input_issues
from ._pattern import GetPattern, Lookup, getter, is_one_shot
from ._problems import PlanInvalid, PlanProblem, problem, suggest
from ._reference_rules import ReferenceScope, slots_of
from ._references import PARAMETERS, Path, format_path
from ._shapes import describe_types


class PlanOptions(TypedDict, total=False):
    """What a plan is judged against. A rule whose option is absent is off."""

    audience: str | None
    """Every step must be exposed to it."""
    allow: Collection[str] | None
    """The only pattern ids that steps may name."""
    self_id: str | None
    inputs: Schema | None
    """The schema of the plan's parameters. Without it, `$input.name` is refused."""
    asset_needs: Sequence[AssetNeed | Mapping[str, Any]] | None
    """The plan's own slots. Without them, `$input.assets[slot=name]` is refused."""


def validate_plan(plan: object, lookup: Lookup, **options: Unpack[PlanOptions]) -> list[PlanProblem]:
    """Every problem of a plan, which may be any untrusted data. If its shape is wrong, only those problems."""
    graph = parse_plan(plan)
    return graph if isinstance(graph, list) else graph_problems(graph, getter(lookup), options)


def assert_plan_valid(plan: object, lookup: Lookup, **options: Unpack[PlanOptions]) -> None:
    """Raise `PlanInvalid` unless `validate_plan` finds nothing."""
    valid_graph(plan, getter(lookup), options)


def valid_graph(plan: object, get_pattern: GetPattern, options: PlanOptions) -> Graph:
    graph = plan if isinstance(plan, Graph) else parse_plan(plan)
    if isinstance(graph, list):
        raise PlanInvalid(graph)
    if problems := graph_problems(graph, get_pattern, options):
        raise PlanInvalid(problems)
    return graph


def graph_problems(graph: Graph, get_pattern: GetPattern, options: PlanOptions) -> list[PlanProblem]:
    scope = ReferenceScope(graph, get_pattern, options.get("inputs"), options.get("asset_needs") or ())
    rules = [_StepRules(node, scope.patterns[node.index], scope, options) for node in graph.nodes]
    read = {reference.head for reference in graph.references()} - {PARAMETERS}
    return [
        *(_stamped(found, step.node) for step in rules for found in step.naming()),
        *(_stamped(found, step.node) for step in rules for found in step.content()),
        *_output_problems(graph, scope),
        *(_stamped(_unused(node), node) for node in graph.nodes if node.id not in read),
    ]


def _stamped(found: PlanProblem, node: StepNode) -> PlanProblem:
    found.step_id = node.id
    return found


def _unused(node: StepNode) -> PlanProblem:
    message = f"Nothing reads step {node.id!r}, so it would be paid for in vain."
    return problem("STEP_UNUSED", ("steps", node.index), message, "Read it in a later step or in output, or remove it.")


@dataclass(frozen=True)
class _StepRules:
    node: StepNode
    pattern: Pattern | None
    scope: ReferenceScope
    options: PlanOptions

    def at(self, *path: str | int) -> Path:
        return ("steps", self.node.index, *path)

    def naming(self) -> Iterator[PlanProblem]:
        id = self.node.id
        if id == PARAMETERS:
            yield problem("STEP_ID_RESERVED", self.at("id"), f"{id!r} names the plan's parameters.", "Rename the step.")
        if self.scope.indexes[id] != self.node.index:
            yield problem("STEP_ID_DUPLICATE", self.at("id"), f"An earlier step is called {id!r}.", "Rename this one.")

    def content(self) -> Iterator[PlanProblem]:
        node, pattern = self.node, self.pattern
        yield from self._target()
        if pattern is None or not is_one_shot(pattern):  # the strings of a nested plan are its own
            for path, found in node.strings:
                yield from self.scope.string_problems(found, self.at("input", *path), node.index)
        for path, why in node.unserialisable:
            message = f"The value is not JSON: {why}."
            yield problem("INPUT_NOT_SERIALISABLE", self.at("input", *path), message, ONLY_JSON, path=format_path(path))
        yield from self._bound_slots()
        if pattern and not (pattern.kind == "agent" or is_one_shot(pattern) or pattern.id == self._self_id):
            yield from self._unbound_slots(pattern)
            if issues := input_issues(node, input_schema(pattern), self.scope):
                message = f"The input does not suit {pattern.id}: {describe_issues(issues)}."
                yield problem("STEP_INPUT_INVALID", self.at("input"), message, pattern=pattern.id, issues=issues)

    @property
    def _self_id(self) -> str | None:
        return self.options.get("self_id")

    def _target(self) -> Iterator[PlanProblem]:
        id, at, pattern = self.node.step.pattern, self.at("pattern"), self.pattern
        if pattern is None:
            hint = "Use the full id of a registered pattern."
            yield problem("PATTERN_NOT_FOUND", at, f"There is no pattern {id!r}.", hint, pattern=id)
            return
        if pattern.kind == "agent":
            yield problem("PATTERN_KIND_AGENT", at, f"{id} is an agent.", "A step runs an atomic or a meta.")
        if id == self._self_id:
            yield problem("PATTERN_SELF", at, f"{id} is this plan, which cannot run itself.", "Inline the steps.")
        elif is_one_shot(pattern):
            yield problem("PATTERN_ONE_SHOT", at, f"{id} cannot be a step of a plan.", "Inline its steps.")
        audience, allow = self.options.get("audience"), self.options.get("allow")
        if audience is not None and not dict(resolve_exposure(pattern.exposure)).get(to_snake(audience)):
            message = f"{id} is not exposed to {audience}."
            yield problem("PATTERN_NOT_EXPOSED", at, message, "Choose another pattern.", audience=audience)
        if allow is not None and id not in allow:
            allowed = suggest("", allow, "allowed patterns")
            yield problem("PATTERN_NOT_ALLOWED", at, f"{id} is not allowed here.", allowed, allowlist=list(allow))

    def _has_handle(self, slot: str) -> bool:
        handles = self.node.template.get("references")
        return isinstance(handles, dict) and (slot in handles or to_snake(slot) in handles)

    def _bound_slots(self) -> Iterator[PlanProblem]:
        needs = slots_of(self.pattern.asset_needs) if self.pattern else {}
        for slot, bound in self.node.bindings.items():
            at, need = self.at("assets", slot), needs.get(slot)
            if self.pattern and need is None:
                message = f"{self.pattern.id} has no slot {slot!r}."
                yield problem("SLOT_UNKNOWN", at, message, suggest(slot, needs, "slots"), slot=slot, declared=[*needs])
            if self._has_handle(slot):
                message = f"Slot {slot!r} is filled both here and in input.references."
                yield problem("SLOT_DUAL_SOURCE", at, message, "Keep one of them.", slot=slot)
            if need is not None:
                details = {"cardinality": need.cardinality, "count": len(bound), "max": need.max}
                if need.cardinality == "single" and len(bound[0][0]) > 1:
                    message = f"Slot {slot!r} takes one asset."
                    yield problem("SLOT_CARDINALITY", at, message, "Write one reference, not a list.", **details)
                elif need.max is not None and len(bound) > need.max:
                    message = f"Slot {slot!r} is given {len(bound)} assets."
                    yield problem("SLOT_CARDINALITY", at, message, f"Give it at most {need.max}.", **details)
            for path, reference in bound:
                yield from self.scope.asset_problems(reference, self.at("assets", *path), self.node.index, need)

    def _unbound_slots(self, pattern: Pattern) -> Iterator[PlanProblem]:
        for slot, need in slots_of(pattern.asset_needs).items():
            if need.required and slot not in self.node.bindings and not self._has_handle(slot):
                message = f"{pattern.id} needs {need.modality} in slot {slot!r}."
                hint = f"Set assets.{slot} to $step.assets[0], or input.references.{slot} to a handle."
                yield problem("SLOT_REQUIRED_UNBOUND", self.at("assets"), message, hint, slot=slot)


def _output_problems(graph: Graph, scope: ReferenceScope) -> Iterator[PlanProblem]:
    after_all = len(graph.nodes)
    labels = set()
    for index, (asset, label) in enumerate(graph.assets):
        yield from scope.asset_problems(asset, ("output", "assets", index, "from"), after_all, None)
        if label in labels:
            message = f"An earlier asset is labelled {label!r}."
            yield problem("OUTPUT_LABEL_DUPLICATE", ("output", "assets", index, "label"), message, "Rename this one.")
        labels.add(label)
    for name, value in graph.values.items():
        at = ("output", "values", name)
        yield from scope.string_problems(value, at, after_all)
        if "string" not in (types := scope.types_of(value, after_all)):
            message = f"{value.text} is of type {describe_types(types)}."
            yield problem(
                "OUTPUT_NOT_SCALAR", at, message, "An output value must be a string.", name=name, ref=value.text
            )
