"""Whether a reference can be resolved, judged from schemas alone."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from orchestral_core import AssetNeed, Schema

from ._graph import Graph
from ._pattern import GetPattern
from ._problems import PlanProblem, brief, problem, suggest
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


def slots_of(needs: Iterable[AssetNeed | Mapping[str, Any]]) -> dict[str, AssetNeed]:
    return {need.slot: need for need in map(AssetNeed.model_validate, needs)}


class ReferenceScope:
    """What a plan's references can name. `reader` is the index of the step that reads; the output comes after all."""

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
        """The JSON types that a reference may give. A faulty one, which is reported as such, may give any."""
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
