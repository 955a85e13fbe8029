"""Parses a plan into typed steps and references, for the validator, the interpreter and preflight."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestral_core import to_json, validate

from ._problems import PlanInvalid, PlanProblem, brief, problem, suggest
from ._references import (
    ESCAPE,
    PARAMETERS,
    AssetRef,
    Path,
    ProducerRef,
    Reference,
    ValueRef,
    format_path,
    parse_asset_ref,
    parse_value_ref,
)
from ._shapes import UNKNOWN, shape_of
from ._wire import Plan, PlanStep

MAX_INPUT_DEPTH = 64
MAX_VALUES = 50_000
ONLY_JSON = "Use strings, finite numbers, booleans, null, lists and objects."
_RETRY_KEYS = ["kind", "maxAttempts", "delayMs", "baseMs", "maxMs"]


@dataclass(slots=True)
class StepNode:
    """A parsed step. Its paths are relative to the step's `input` or `assets`."""

    index: int
    step: PlanStep
    template: dict[str, Any] = field(default_factory=dict)
    """The input, with references parsed and `$$` escapes removed."""
    strings: list[tuple[Path, Reference | str]] = field(default_factory=list)
    """The input's references, and its other strings that contain a `$`, in document order."""
    unserialisable: list[tuple[Path, str]] = field(default_factory=list)
    bindings: dict[str, list[tuple[Path, AssetRef]]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.step.id

    def own(self, found: PlanProblem) -> PlanProblem:
        """Attribute a problem to this step, and return it."""
        found.step_id = self.id
        return found

    def references(self) -> Iterator[Reference]:
        yield from (found for _, found in self.strings if not isinstance(found, str))
        yield from (ref for bound in self.bindings.values() for _, ref in bound)

    @property
    def needs(self) -> list[str]:
        """The ids of the steps that this step depends on."""
        return list(dict.fromkeys(ref.head for ref in self.references() if ref.head != PARAMETERS))


@dataclass(frozen=True, slots=True)
class Graph:
    """A plan with a valid structure. It may still break other rules."""

    plan: Plan
    nodes: list[StepNode]
    assets: list[tuple[ProducerRef, str]]
    """The exported assets, with their labels."""
    values: dict[str, ValueRef]

    def references(self) -> Iterator[Reference]:
        for node in self.nodes:
            yield from node.references()
        yield from (ref for ref, _ in self.assets)
        yield from self.values.values()

    def levels(self) -> dict[str, int]:
        """Return the length of the longest chain of dependencies before each step. The plan must be valid."""
        levels: dict[str, int] = {}
        for node in self.nodes:
            levels[node.id] = 1 + max((levels[need] for need in node.needs), default=-1)
        return levels


class _PlanTooLarge(Exception):
    """The plan holds more than `MAX_VALUES` values."""


def parse_plan(raw: object, schema: type[Plan] = Plan) -> Graph | list[PlanProblem]:
    """Parse untrusted data into a graph, or return the problems with its structure."""
    data, inputs = _set_inputs_aside(raw)
    try:
        _count(data, [MAX_VALUES])
        plan: Plan = validate(schema, data)
        budget = [MAX_VALUES]
        nodes = [_parse_step(index, step, inputs[index], budget) for index, step in enumerate(plan.steps)]
    except ValidationError as error:
        return [_shape_problem(data, schema, found) for found in error.errors(include_url=False)]
    except _PlanTooLarge:
        message = f"A plan may hold at most {MAX_VALUES:,} values."
        return [problem("SCHEMA", (), message, "Pass bulky data in as a parameter.")]
    except (ValueError, RecursionError) as error:
        return [problem("SCHEMA", (), f"The plan is not JSON: {ascii(str(error))[1:-1]}.", ONLY_JSON)]
    assets = [(cast(ProducerRef, parse_asset_ref(item.from_)), item.label) for item in plan.output.assets or ()]
    values = {name: cast(ValueRef, parse_value_ref(text)) for name, text in (plan.output.values or {}).items()}
    return Graph(plan, nodes, assets, values)


def graph_of(plan: object) -> Graph:
    """Parse a plan, unless it is already a graph. Raises `PlanInvalid` if its structure is invalid."""
    graph = plan if isinstance(plan, Graph) else parse_plan(plan)
    if isinstance(graph, list):
        raise PlanInvalid(graph)
    return graph


def _set_inputs_aside(raw: object) -> tuple[Any, dict[int, dict[Any, Any]]]:
    """Return the plan with empty step inputs, and the inputs. Non-JSON values in inputs are reported separately."""
    data = _shallow(raw)
    inputs: dict[int, dict[Any, Any]] = {}
    if isinstance(data, dict) and isinstance(data.get("steps"), list | tuple):
        data["steps"] = [_shallow(step) for step in data["steps"]]
        for index, step in enumerate(data["steps"]):
            if isinstance(step, dict) and isinstance(step.get("input"), dict | BaseModel):
                given, step["input"] = step["input"], {}
                inputs[index] = given
    return data, inputs


def _shallow(value: object) -> Any:
    if isinstance(value, Plan | PlanStep):
        return {name: item for name, item in value if item is not None}
    return dict(value) if isinstance(value, dict) else value


def _count(value: object, budget: list[int]) -> None:
    """Reject data whose shared parts would expand to an enormous size when serialized."""
    _spend(budget)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _count(item, budget)


def _spend(budget: list[int]) -> None:
    budget[0] -= 1
    if budget[0] < 0:
        raise _PlanTooLarge


def _parse_step(index: int, step: PlanStep, input: object, budget: list[int]) -> StepNode:
    node = StepNode(index, step)

    def copy(value: Any, path: Path) -> tuple[Any, Any]:
        """Return the value as written, and as a template."""
        _spend(budget)
        try:
            if len(path) > MAX_INPUT_DEPTH:
                raise ValueError(f"it is nested more than {MAX_INPUT_DEPTH} deep")
            if isinstance(value, BaseModel) or not isinstance(value, dict | list | tuple):
                value = to_json(value)
            if isinstance(value, dict) and to_json(list(value)) and not all(isinstance(key, str) for key in value):
                raise ValueError("it has a key that is not a string")
        except ValueError as error:
            node.unserialisable.append((path, ascii(str(error))[1:-1]))
            return ({}, {}) if not path else (None, None)
        if isinstance(value, dict):
            pairs = {key: copy(item, (*path, key)) for key, item in value.items()}
            return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
        if isinstance(value, list | tuple):
            items = [copy(item, (*path, at)) for at, item in enumerate(value)]
            return [pair[0] for pair in items], [pair[1] for pair in items]
        if not isinstance(value, str) or "$" not in value:
            return value, value
        reference = parse_value_ref(value) or parse_asset_ref(value)
        node.strings.append((path, reference or value))
        return value, reference or (value[1:] if value.startswith(ESCAPE) else value)

    step.input, node.template = copy(input, ())
    for slot, given in (step.assets or {}).items():
        texts = [((slot,), given)] if isinstance(given, str) else [((slot, at), text) for at, text in enumerate(given)]
        node.bindings[slot] = [(path, cast(AssetRef, parse_asset_ref(text))) for path, text in texts]
    return node


def map_references(template: Any, replace: Callable[[Any, Path], Any], path: Path = ()) -> Any:
    """Return a copy of a template with each reference replaced. Replacements are not searched for more."""
    if isinstance(template, dict):
        return {key: map_references(item, replace, (*path, key)) for key, item in template.items()}
    if isinstance(template, list):
        return [map_references(item, replace, (*path, at)) for at, item in enumerate(template)]
    return replace(template, path) if isinstance(template, Reference) else template


def written_path(data: Any, location: Path, *, missing: bool) -> Path:
    """Return a pydantic error's location without the names that pydantic adds for union members."""
    path: list[str | int] = []
    for at, part in enumerate(location):
        in_list = isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        if in_list or (isinstance(data, dict) and part in data):
            data = data[part]
            path.append(part)
        elif missing and at == len(location) - 1:
            path.append(part)
    return tuple(path)


def _shape_problem(data: Any, schema: type[Plan], error: ErrorDetails) -> PlanProblem:
    path = written_path(data, error["loc"], missing=error["type"] == "missing")
    if error["type"] == "missing":
        return problem("SCHEMA", path, f"{path[-1]!r} is missing.", "Add it.")
    if error["type"] == "extra_forbidden" and path:
        known = (shape_of(schema).follow(path[:-1]) or UNKNOWN).fields or _RETRY_KEYS
        hint = suggest(path[-1], [key for key in known if key != path[-1]], "keys")
        return problem("SCHEMA", path, f"Unknown key {brief(str(path[-1]))}.", hint, key=path[-1])
    hint = re.sub(r"^(Input|String|List|Dictionary) should", "It should", error["msg"][:300]) + "."
    if error["loc"][-1:] == ("[key]",):
        return problem("SCHEMA", path, f"{brief(str(path[-1]))} cannot be a name.", hint, key=path[-1])
    if path[-1:] == ("input",) and error["input"] is None:
        hint = "Write {} for an empty input."
    return problem("SCHEMA", path, f"{format_path(path) or 'The plan'} is not valid.", hint)
