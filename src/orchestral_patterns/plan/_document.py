"""The model of a plan file, which adds an id, parameters and slots to a plan, and the rules specific to files."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from orchestral_core import AssetKind, AssetNeed, Omittable, to_json_schema, validate
from orchestral_core._internal import describe_issues, issues_of

from ._graph import Graph
from ._problems import PlanProblem, brief, problem
from ._references import FIELD, PARAMETERS, SLOT, CallerRef, Path, ValueRef
from ._wire import Closed, FieldName, Plan, SlotName, keyed_by, written_as

_Description = Annotated[str, Field(min_length=1, max_length=512)]
_PLACEHOLDER = re.compile(
    r"(?:\$\{\{?|\{\{) ?(?:(?:inputs?|parameters|params|steps)\.)?(?P<name>[\w-]{1,128})(?:\.[\w.\[\]]{1,128})? ?\}\}?"
)
_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list[Any],
    "object": dict[str, Any],
}


class PlanParameter(Closed):
    """A value that the caller gives, read as $input.name. Without a default it is required."""

    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    description: Omittable[_Description] = None
    default: Annotated[Any, Field(exclude_if=lambda value: value is None)] = None
    enum: Omittable[Annotated[list[str | int], Field(min_length=1, max_length=256)]] = None
    """The only values that are allowed."""
    minimum: Omittable[int | float] = None
    maximum: Omittable[int | float] = None

    def annotation(self) -> Any:
        if self.enum is not None:
            return Literal[tuple(self.enum)]
        return Annotated[_TYPES[self.type], Field(ge=self.minimum, le=self.maximum)]


class PlanSlot(Closed):
    """Media that the caller gives, read as $input.assets[slot=name]."""

    modality: AssetKind
    cardinality: Literal["single", "array"] = "single"
    required: bool = False
    description: Omittable[_Description] = None
    max: Omittable[Annotated[int, Field(ge=1)]] = None


class PlanFile(Plan):
    """An Orchestral plan: steps joined by $ references."""

    schema_: Annotated[Omittable[str], Field(alias="$schema")] = None
    """For editors. It is not read."""
    format: Literal[1] = 1
    """The version of this file format."""
    id: Omittable[Annotated[str, *written_as(r"meta_[A-Za-z0-9_-]{1,120}", "meta_, then letters, digits, _ or -")]] = (
        None
    )
    """The pattern id to run under. The default is made from the file's name."""
    parameters: Omittable[Annotated[dict[FieldName, PlanParameter], Field(max_length=256), keyed_by(FIELD)]] = None
    slots: Omittable[Annotated[dict[SlotName, PlanSlot], Field(max_length=64), keyed_by(SLOT)]] = None
    concurrency: Omittable[Annotated[int, Field(ge=1)]] = None
    """The most steps that run at once."""

    def bare(self) -> Plan:
        """Return the plan without the file's other fields, as `validate_plan` and `plan_to_meta` expect it."""
        return Plan(description=self.description, steps=self.steps, output=self.output)

    def asset_needs(self) -> list[AssetNeed]:
        """Return the slots as `AssetNeed` objects, sorted by name."""
        return [AssetNeed(slot=name, **dict(slot)) for name, slot in sorted((self.slots or {}).items())]

    def inputs(self) -> type[BaseModel] | None:
        """Return a pydantic model of the parameters that rejects unknown names, or `None` if there are none."""
        if not self.parameters:
            return None
        # Use aliases, because a field cannot have a name such as `_x` or `model_dump`.
        fields: dict[str, Any] = {
            f"parameter {name}": (
                parameter.annotation(),
                Field(
                    ... if parameter.default is None else parameter.default,
                    alias=name,
                    description=parameter.description,
                ),
            )
            for name, parameter in sorted(self.parameters.items())
        }
        config = ConfigDict(extra="forbid", allow_inf_nan=False, serialize_by_alias=True)
        return create_model("Parameters", __config__=config, **fields)


def declaration_problems(file: PlanFile) -> Iterator[PlanProblem]:
    """Yield a problem for each parameter whose declaration is inconsistent."""
    for name, parameter in (file.parameters or {}).items():
        at, kind = ("parameters", name), parameter.type
        bounds = [bound for bound in (parameter.minimum, parameter.maximum) if bound is not None]
        if name == "references" and file.slots:
            yield problem("PARAM_INVALID", at, "In a plan with slots, 'references' holds their handles.", "Rename it.")
        elif bounds and (kind not in ("integer", "number") or parameter.enum):
            message = "Only a number without an enum can have a minimum or a maximum."
            yield problem("PARAM_INVALID", at, message, "Set its type to integer or number, or remove the bound.")
        elif bounds != sorted(bounds):
            yield problem("PARAM_INVALID", (*at, "minimum"), "The minimum is above the maximum.", "Swap them.")
        elif not all(isinstance(choice, _TYPES[kind]) for choice in parameter.enum or ()):
            yield problem(
                "PARAM_INVALID", (*at, "enum"), f"Each choice must be of type {kind}.", "Set the type to match."
            )
        elif parameter.default is not None:
            try:
                validate(parameter.annotation(), parameter.default)
            except ValueError as error:
                message = f"The default is not allowed: {describe_issues(issues_of(error)).removeprefix('(root): ')}."
                yield problem("PARAM_INVALID", (*at, "default"), message, "Change the default, or the type.")


def plan_file_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a plan file, for use in editors.

    It covers only the file's structure. Use `check_plan` for the other rules.
    """
    schema = to_json_schema(PlanFile)
    model = {"type": "string", "description": "The model to use, as provider:model_id. It has no fallback."}
    schema["$defs"]["PlanStep"]["properties"]["model"] = model
    return schema


def placeholder_problems(file: PlanFile, graph: Graph) -> Iterator[PlanProblem]:
    """Yield a problem for each `${name}` or `{{ name }}` that names one of the plan's parameters or steps.

    These are placeholders from other template languages. They are not replaced, so a paid call would receive them as
    is.
    """
    spellings = {node.id: f"${node.id}.<field>" for node in graph.nodes}
    spellings |= {name: f"$input.{name}" for name in file.parameters or ()}
    for node in graph.nodes:
        for path, text in _strings(node.template, ("steps", node.index, "input")):
            if meant := next((found for found in _PLACEHOLDER.finditer(text) if found["name"] in spellings), None):
                hint = f"Write {spellings[meant['name']]} as the whole string, with other words in another field."
                yield node.own(problem("PLACEHOLDER", path, f"{brief(meant[0])} would not be replaced.", hint))


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*path, key))


def warnings_of(file: PlanFile, graph: Graph) -> Iterator[PlanProblem]:
    """Yield warnings for things that are allowed, but are probably mistakes."""
    own = [reference for reference in graph.references() if reference.head == PARAMETERS]
    parameters = {reference.segments[0] for reference in own if isinstance(reference, ValueRef)}
    slots = {reference.slot for reference in own if isinstance(reference, CallerRef)}
    for name in file.parameters or ():
        if name not in parameters:
            hint = f"Read it as $input.{name}, or remove it."
            yield problem("PARAM_UNUSED", ("parameters", name), f"Nothing reads parameter {name!r}.", hint)
    for name in file.slots or ():
        if name not in slots:
            hint = f"Read it as $input.assets[slot={name}], or remove it."
            yield problem("SLOT_UNUSED", ("slots", name), f"Nothing reads slot {name!r}.", hint)
