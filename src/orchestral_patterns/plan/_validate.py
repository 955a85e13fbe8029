"""The rules that a plan must follow, in the order in which their problems are reported."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypedDict, Unpack

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from orchestral_core import AssetNeed, Pattern, Schema, input_schema, resolve_exposure, validate
from orchestral_core._internal import Issue, describe_issues

from ._graph import ONLY_JSON, Graph, StepNode, graph_of, map_references, parse_plan, written_path
from ._pattern import GetPattern, Lookup, getter, is_one_shot, slots_of
from ._problems import PlanInvalid, PlanProblem, brief, problem, suggest
from ._references import (
    ESCAPE,
    FRAGMENT,
    PARAMETERS,
    AssetRef,
    CallerRef,
    Path,
    ProducerRef,
    Reference,
    ValueRef,
    format_path,
)
from ._shapes import ANY_TYPE, UNKNOWN, Shape, describe_types, shape_of


class PlanOptions(TypedDict, total=False):
    """The options of `validate_plan` and related functions. Each is optional."""

    audience: str | None
    """Require every step's pattern to be exposed to this audience, such as `agent-loop`."""
    allow: Collection[str] | None
    """The only pattern ids that steps may name."""
    self_id: str | None
    """The id of the meta that runs the plan, which its steps may not call."""
    inputs: Schema | None
    """The schema of the plan's parameters. Without it, `$input.name` is an error."""
    asset_needs: Sequence[AssetNeed | Mapping[str, Any]] | None
    """The plan's own slots. Without them, `$input.assets[slot=name]` is an error."""


def validate_plan(plan: object, lookup: Lookup, **options: Unpack[PlanOptions]) -> list[PlanProblem]:
    """Return every problem with a plan, or an empty list if it is valid.

    `plan` may be any untrusted data. If its structure is invalid, only the structural problems are returned. `lookup`
    is a registry, a mapping or a function that finds a pattern by id.
    """
    graph = parse_plan(plan)
    return graph if isinstance(graph, list) else graph_problems(graph, getter(lookup), options)


def assert_plan_valid(plan: object, lookup: Lookup, **options: Unpack[PlanOptions]) -> None:
    """Raise `PlanInvalid` if `validate_plan` finds any problems."""
    valid_graph(plan, getter(lookup), options)


def valid_graph(plan: object, get_pattern: GetPattern, options: PlanOptions) -> Graph:
    graph = graph_of(plan)
    if problems := graph_problems(graph, get_pattern, options):
        raise PlanInvalid(problems)
    return graph


def graph_problems(graph: Graph, get_pattern: GetPattern, options: PlanOptions) -> list[PlanProblem]:
    scope = _ReferenceScope(graph, get_pattern, options.get("inputs"), options.get("asset_needs") or ())
    rules = [_StepRules(node, scope.patterns[node.index], scope, options) for node in graph.nodes]
    read = {reference.head for reference in graph.references()} - {PARAMETERS}
    return [
        *(step.node.own(found) for step in rules for found in step.naming()),
        *(step.node.own(found) for step in rules for found in step.content()),
        *_output_problems(graph, scope),
        *(node.own(_unused(node)) for node in graph.nodes if node.id not in read),
    ]


def _unused(node: StepNode) -> PlanProblem:
    message = f"Nothing reads step {node.id!r}, so it would be paid for but never used."
    return problem("STEP_UNUSED", ("steps", node.index), message, "Read it in a later step or in output, or remove it.")


class _ReferenceScope:
    """Checks a plan's references against the schemas of what they read.

    `reader` is the index of the step that contains the reference. The plan's output counts as coming after every step.
    """

    def __init__(
        self, graph: Graph, get_pattern: GetPattern, inputs: Schema, needs: Iterable[AssetNeed | Mapping[str, Any]]
    ) -> None:
        self.patterns = [get_pattern(node.step.pattern) for node in graph.nodes]
        self.indexes: dict[str, int] = {}
        for node in graph.nodes:
            self.indexes.setdefault(node.id, node.index)
        self._parameters = None if inputs is None else shape_of(inputs)
        self._slots = slots_of(needs)

    def types_of(self, reference: ValueRef, reader: int) -> frozenset[str]:
        """Return the JSON types that a reference may have. An invalid one, which is reported separately, has any."""
        root = UNKNOWN
        if reference.head == PARAMETERS:
            root = self._parameters or UNKNOWN
        elif self.indexes.get(reference.head, reader) < reader and reference.segments[0] != "assets":
            root = self._output_of(reference.head)
        return (root.follow(reference.segments) or UNKNOWN).types or ANY_TYPE

    def string_problems(self, found: Reference | str, at: Path, reader: int) -> Iterator[PlanProblem]:
        if isinstance(found, str):
            yield from self._literal_problems(found, at)
        elif isinstance(found, ValueRef) and found.head == PARAMETERS:
            yield from self._parameter_problems(found, at)
        elif not isinstance(found, ValueRef) or found.segments[0] == "assets":
            hint = "Media goes to a step through its assets, and out through output.assets."
            yield problem("REF_INTO_ASSETS", at, f"{brief(found.text)} is media, not a value.", hint)
        else:
            yield from self._head_problems(found, at, reader) or self._path_problems(found, at)

    def asset_problems(self, found: AssetRef, at: Path, reader: int, need: AssetNeed | None) -> Iterator[PlanProblem]:
        """`need` is the slot that the reference fills, if that is known."""
        if isinstance(found, CallerRef):
            yield from self._caller_problems(found, at, need)
        else:
            yield from self._head_problems(found, at, reader) or self._producer_problems(found, at, need)

    def _output_of(self, id: str) -> Shape:
        pattern = self.patterns[self.indexes[id]]
        return shape_of(pattern and pattern.outputs)

    def _literal_problems(self, text: str, at: Path) -> Iterator[PlanProblem]:
        for match in FRAGMENT.finditer(text, len(ESCAPE) if text.startswith(ESCAPE) else 0):
            if match[1] == PARAMETERS or match[1] in self.indexes:
                message = f"{match[0]} is inside other text, where it would not be replaced."
                hint = "Make the reference the whole string, and put the other words in another field or step."
                yield problem("REF_IN_LITERAL", at, message, hint, fragment=match[0])
                return
        if re.match(r"\$[A-Za-z]", text):
            hint = "Write $step.field, or start with $$ for a literal dollar sign."
            yield problem("REF_SYNTAX", at, f"{brief(text)} starts like a reference, but is not one.", hint)

    def _parameter_problems(self, reference: ValueRef, at: Path) -> Iterator[PlanProblem]:
        name = reference.segments[0]
        if self._parameters is None:
            message = f"{brief(reference.text)} reads a parameter, but this plan has none."
            yield problem("REF_INPUT_NOT_ALLOWED", at, message, "Write the value itself, or declare the parameter.")
        elif self._parameters.child(name) is None:
            names = self._parameters.fields or []
            hint = _suggest(name, tuple(names), "parameters")
            yield problem("PARAM_UNKNOWN", at, f"There is no parameter {name!r}.", hint, available=names)

    def _head_problems(self, reference: ValueRef | ProducerRef, at: Path, reader: int) -> list[PlanProblem]:
        head = reference.head
        if head not in self.indexes:
            hint = _suggest(head, (*self.indexes, *([PARAMETERS] if self._parameters else [])), "steps")
            return [problem("REF_UNKNOWN_STEP", at, f"There is no step {head!r}.", hint)]
        if self.indexes[head] == reader:
            return [problem("REF_FORWARD", at, f"Step {head!r} reads its own output.", "Read an earlier step.")]
        if self.indexes[head] > reader:
            return [problem("REF_FORWARD", at, f"Step {head!r} comes later.", "Move it above the steps that read it.")]
        return []

    def _path_problems(self, reference: ValueRef, at: Path) -> Iterator[PlanProblem]:
        root = shape = self._output_of(reference.head)
        for depth, segment in enumerate(reference.segments):
            if (child := shape.child(segment)) is None:
                parent = brief("$" + format_path((reference.head, *reference.segments[:depth])))
                hint = f"It is of type {describe_types(shape.types)}."
                if shape.fields is not None:
                    hint = _suggest(segment, tuple(shape.fields), "fields") or hint
                message = f"{parent} has no {format_path((segment,))!r}."
                yield problem("REF_PATH_UNKNOWN", at, message, hint, available=root.fields or [])
                return
            shape = child

    def _producer_problems(self, reference: ProducerRef, at: Path, need: AssetNeed | None) -> Iterator[PlanProblem]:
        head = reference.head
        asset = self._output_of(head).follow(("assets", 0))
        if asset is None:
            hint = f"Read one of its values in input, such as ${head}.text, or name a step that makes media."
            yield problem("ASSET_PRODUCER_NONE", at, f"Step {head!r} makes no assets.", hint)
            return
        if isinstance(reference.selector, str) and asset.child("label") is None:
            message = f"The assets of step {head!r} have no labels."
            yield problem("ASSET_LABEL_UNSUPPORTED", at, message, f"Choose by position: ${head}.assets[0].")
        modality = (asset.child("modality") or UNKNOWN).constant
        if need is not None and modality not in (None, need.modality):
            yield _wrong_modality(reference, at, need, modality)

    def _caller_problems(self, reference: CallerRef, at: Path, need: AssetNeed | None) -> Iterator[PlanProblem]:
        own = self._slots.get(reference.slot)
        if not self._slots:
            message = f"{reference.text} reads a slot, but this plan has none."
            yield problem(
                "INPUT_ASSET_NOT_ALLOWED", at, message, "Put a handle in input.references, or declare the slot."
            )
        elif own is None:
            hint = _suggest(reference.slot, tuple(self._slots), "slots")
            yield problem(
                "INPUT_SLOT_UNKNOWN", at, f"The plan has no slot {reference.slot!r}.", hint, slot=reference.slot
            )
        elif need is not None:
            if own.modality != need.modality:
                yield _wrong_modality(reference, at, need, own.modality)
            if own.cardinality == "array" and need.cardinality == "single":
                message = f"The plan's slot {own.slot!r} may hold several assets, but {need.slot!r} takes one."
                yield problem("SLOT_CARDINALITY", at, message, "Make the plan's slot single.", cardinality="single")
            if need.required and not own.required:
                message = f"The plan's slot {own.slot!r} may be empty, but {need.slot!r} is required."
                yield problem("SLOT_REQUIRED_UNBOUND", at, message, "Make the plan's slot required.", slot=need.slot)


_suggest = lru_cache(maxsize=256)(suggest)  # one typo is often repeated


def _wrong_modality(reference: AssetRef, at: Path, need: AssetNeed, got: str) -> PlanProblem:
    message = f"Slot {need.slot!r} takes {need.modality}, but {reference.text} is {got}."
    return problem("SLOT_MODALITY", at, message, f"Give it {need.modality}.", expected=need.modality, got=got)


@dataclass(frozen=True)
class _StepRules:
    node: StepNode
    pattern: Pattern | None
    scope: _ReferenceScope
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
        if pattern and not (
            pattern.kind == "agent" or is_one_shot(pattern) or pattern.id == self.options.get("self_id")
        ):
            yield from self._unbound_slots(pattern)
            schema = input_schema(pattern)
            if issues := [*_literal_issues(node, schema), *_type_issues(node, schema, self.scope)]:
                message = f"The input is invalid for {pattern.id}: {describe_issues(issues)}."
                yield problem("STEP_INPUT_INVALID", self.at("input"), message, pattern=pattern.id, issues=issues)

    def _target(self) -> Iterator[PlanProblem]:
        id, at, pattern = self.node.step.pattern, self.at("pattern"), self.pattern
        if pattern is None:
            hint = "Use the full id of a registered pattern."
            yield problem("PATTERN_NOT_FOUND", at, f"There is no pattern {id!r}.", hint, pattern=id)
            return
        if pattern.kind == "agent":
            yield problem("PATTERN_KIND_AGENT", at, f"{id} is an agent.", "A step runs an atomic or a meta.")
        if id == self.options.get("self_id"):
            yield problem("PATTERN_SELF", at, f"{id} is this plan, which cannot run itself.", "Inline the steps.")
        elif is_one_shot(pattern):
            yield problem("PATTERN_ONE_SHOT", at, f"{id} cannot be a step of a plan.", "Inline its steps.")
        audience, allow = self.options.get("audience"), self.options.get("allow")
        if audience is not None and not dict(resolve_exposure(pattern.exposure)).get(to_snake(audience)):
            message = f"{id} is not exposed to {audience}."
            yield problem("PATTERN_NOT_EXPOSED", at, message, "Choose another pattern.", audience=audience)
        if audience is not None and self.node.step.model is not None:
            yield problem("PATTERN_NOT_EXPOSED", (*at[:-1], "model"), "Only the host may name a model.", "Remove it.")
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


def _output_problems(graph: Graph, scope: _ReferenceScope) -> Iterator[PlanProblem]:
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


def _literal_issues(node: StepNode, schema: Schema) -> Iterator[Issue]:
    """Yield the issues with a step's input that would remain whatever values its references have."""
    unknown = {path for path, found in node.strings if not isinstance(found, str | CallerRef)}
    unknown.update(path for path, _ in node.unserialisable)
    above = {path[:depth] for path in unknown for depth in range(len(path))}
    written = map_references(node.template, lambda reference, _: reference.text)
    try:
        validate(schema, written)
    except ValidationError as error:
        for found in error.errors(include_url=False, include_context=False, include_input=False):
            location: Path = found["loc"]
            path = written_path(written, location, missing=found["type"] == "missing")
            at_or_below = any(path[:depth] in unknown for depth in range(len(path) + 1))
            # A custom validator or a union looks at a whole object, part of which is still unknown.
            by_code = found["type"] in ("value_error", "assertion_error") and path in above
            by_union = path != location and _common_start(path, location) in above
            if not (at_or_below or by_code or by_union):
                yield {"path": list(path), "message": found["msg"]}
    except Exception as error:  # raised by one of the pattern's own validators
        if not unknown:
            yield {"path": [], "message": f"its schema raised {type(error).__name__}"}


def _common_start(path: Path, location: Path) -> Path:
    return path[: next((at for at, part in enumerate(path) if part != location[at]), len(path))]


def _type_issues(node: StepNode, schema: Schema, scope: _ReferenceScope) -> Iterator[Issue]:
    for path, found in node.strings:
        if isinstance(found, ValueRef):
            given, wanted = scope.types_of(found, node.index), (shape_of(schema).follow(path) or UNKNOWN).types
            if wanted and not given & wanted:
                message = f"{found.text} is of type {describe_types(given)}, not {describe_types(wanted)}"
                yield {"path": list(path), "message": message}
