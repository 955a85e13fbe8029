"""Placeholders of other template languages, which a model would be paid to take literally."""

import re
from collections.abc import Iterator
from typing import Any

from ._document import PlanFile
from ._graph import Graph
from ._problems import PlanProblem, brief, problem
from ._references import Path

_PLACEHOLDER = re.compile(
    r"(?:\$\{\{?|\{\{) ?(?:(?:inputs?|parameters|params|steps)\.)?(?P<name>[\w-]{1,128})(?:\.[\w.\[\]]{1,128})? ?\}\}?"
)


def placeholder_problems(file: PlanFile, graph: Graph) -> Iterator[PlanProblem]:
    """Each string with a `${name}` or `{{ name }}` that names a parameter or a step of this plan."""
    spellings = {node.id: f"${node.id}.<field>" for node in graph.nodes}
    spellings |= {name: f"$input.{name}" for name in file.parameters or ()}
    for node in graph.nodes:
        for path, text in _strings(node.template, ("steps", node.index, "input")):
            if meant := next((found for found in _PLACEHOLDER.finditer(text) if found["name"] in spellings), None):
                hint = f"Write {spellings[meant['name']]} as the whole string, with other words in another field."
                found = problem("PLACEHOLDER", path, f"{brief(meant[0])} would not be replaced.", hint)
                found.step_id = node.id
                yield found


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*path, key))
