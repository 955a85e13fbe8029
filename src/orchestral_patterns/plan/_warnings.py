"""What a plan may do, but its author is unlikely to mean."""

from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from orchestral_core import input_schema

from ._document import PlanFile
from ._graph import Graph
from ._pattern import GetPattern
from ._problems import PlanProblem, brief, problem, suggest
from ._references import PARAMETERS, CallerRef, ValueRef
from ._shapes import shape_of

_MOST_KEYS = 64  # looking for a near miss is slow, and an input with more keys was not typed


def warnings_of(file: PlanFile, graph: Graph, get_pattern: GetPattern) -> Iterator[PlanProblem]:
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
    for node in graph.nodes:
        if (pattern := get_pattern(node.step.pattern)) is None:
            continue
        declared = shape_of(input_schema(pattern)).fields or []
        for key in list(node.template)[:_MOST_KEYS]:
            if key not in declared and to_camel(key[:128]) not in declared and (close := suggest(key, declared)):
                message = f"{pattern.id} does not declare {brief(key)}, so it may have no effect."
                found = problem("INPUT_KEY_UNKNOWN", ("steps", node.index, "input", key), message, close, key=key)
                found.step_id = node.id
                yield found
