"""A workflow in ComfyUI's API format, whose inputs are named `node.input`."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestral_core import InputError


class Workflow:
    """A workflow's graph. A node is named by its id, or by its title if that is unique."""

    def __init__(self, source: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        try:
            graph = source if isinstance(source, Mapping) else json.loads(Path(source).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"the workflow {source} cannot be read as JSON ({error}).") from None
        nodes = graph.values() if isinstance(graph, Mapping) else ()
        if not (nodes and all(isinstance(node, Mapping) and {"class_type", "inputs"} <= node.keys() for node in nodes)):
            raise InputError("the workflow is not in API format. In ComfyUI, save it with File, Export (API).")
        self._graph = copy.deepcopy(dict(graph))
        titles = {id: node.get("_meta", {}).get("title") for id, node in graph.items()}
        self.nodes = {title: id for id, title in titles.items() if title and [*titles.values()].count(title) == 1}
        self.nodes |= {id: id for id in graph}
        self.inputs = {f"{name}.{key}": (id, key) for name, id in self.nodes.items() for key in graph[id]["inputs"]}

    def filled(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the graph with these inputs set. Raises `KeyError` for an unknown input."""
        graph = copy.deepcopy(self._graph)
        for name, value in values.items():
            id, key = self.inputs[name]
            graph[id]["inputs"][key] = value
        return graph
