"""From references to values. What a quote cannot know yet is `PENDING`, and so is whatever is read from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel

from orchestral_core import (
    AssetKind,
    AssetNeed,
    OrchestralError,
    OutputError,
    Pattern,
    ResolvedAssetRef,
    input_schema,
    to_json,
    validate,
)
from orchestral_core._internal import describe_issues, issues_of
from orchestral_core.media import MEDIA_ID
from orchestral_core.quote import PENDING, PartialInput, is_pending

from ._graph import Graph, StepNode
from ._problems import brief
from ._reference_rules import slots_of
from ._references import PARAMETERS, CallerRef, Path, ProducerRef, Reference, ValueRef
from ._wire import MAX_OUTPUT_VALUE


def map_references(template: Any, replace: Callable[[Any, Path], Any], path: Path = ()) -> Any:
    """A copy of a template, with each reference replaced. What replaces it is not looked into."""
    if isinstance(template, dict):
        return {key: map_references(item, replace, (*path, key)) for key, item in template.items()}
    if isinstance(template, list):
        return [map_references(item, replace, (*path, at)) for at, item in enumerate(template)]
    return replace(template, path) if isinstance(template, Reference) else template


def parameters_of(input: Any) -> Any:
    """A plan's input as JSON, with its defaults. A field that was left out and has no default is absent, not null."""
    if isinstance(input, PartialInput):
        known, pending = input.split()
        return {**parameters_of(known), **pending}
    if not isinstance(input, BaseModel):
        return to_json(input)
    absent = {name for name, value in input if value is None and name not in input.model_fields_set}
    return input.model_dump(mode="json", by_alias=True, exclude=absent)


@dataclass(frozen=True, slots=True)
class Sources:
    """What references read: the plan's input and assets, and the outputs of its steps by id."""

    parameters: Any
    assets: Sequence[ResolvedAssetRef] | None
    slots: Mapping[str, AssetNeed]
    outputs: Mapping[str, Any]

    def bind(self, node: StepNode, pattern: Pattern) -> tuple[dict[str, Any], list[ResolvedAssetRef] | None]:
        """A step's checked input, and its assets, which are `None` while any is pending."""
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
        """The `assets` and `values` of the plan's output."""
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
            # A host checks who may use the ids in a request, and cannot check one that a model spells out later.
            message = f"{reference.text} holds the id of stored media. Pass media between steps in `assets`."
            raise OrchestralError(
                message, code="PLAN_REF_INTO_ASSETS", details={"ref": reference.text, "path": list(at)}
            )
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
            message = f"{reference.text} has no known modality. Its pattern must give one of {get_args(AssetKind)}."
            details = {"ref": reference.text, "path": list(at), "modality": asset.get("modality")}
            raise OrchestralError(message, code="PLAN_ASSET_MODALITY_UNKNOWN", details=details)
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
                details = {"ref": reference.text, "slot": reference.slot, "path": list(at)}
                raise OrchestralError(message, code="PLAN_INPUT_ASSET_MISSING", details=details)
        for asset in filled:
            if asset.modality != need.modality:
                message = f"slot {need.slot!r} takes {need.modality}, but {reference.text} is {asset.modality}."
                details = {"ref": reference.text, "path": list(at), "expected": need.modality, "got": asset.modality}
                raise OrchestralError(f"{message} Bind another asset.", code="PLAN_SLOT_MODALITY", details=details)
        return filled


def _unresolved(reference: Reference, at: Path) -> OrchestralError:
    if reference.head == PARAMETERS:
        why = "The job's input has nothing there. Submit it with that parameter."
    else:
        why = f"The output of step {reference.head!r} has nothing there. Read what that step does produce."
    details = {"ref": reference.text, "path": list(at)}
    return OrchestralError(f"{brief(reference.text)} has no value. {why}", code="PLAN_REF_UNRESOLVED", details=details)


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
        message = f"with its references filled in, the input does not suit {pattern.id}: {describe_issues(issues)}."
        details = {"patternId": pattern.id, "issues": issues}
        raise OrchestralError(message, code="PLAN_STEP_INPUT_INVALID", details=details) from None
