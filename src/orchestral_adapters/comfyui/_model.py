"""The `comfyui_model` factory."""

import os
import random
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from pydantic import BaseModel

from orchestral_core import InputError, ModelCapability
from orchestral_core._internal import MODALITIES

from .._marketplace.field_map import Target
from .._marketplace.model import Capability, MarketplaceModel
from .._providers.fields import edges
from ..http import Call, Options, Provider
from . import _server
from ._workflow import Workflow

_CAPABILITIES: Mapping[str, Mapping[str, Target]] = {id: {} for id, it in MODALITIES.items() if it.output != "text"}


def comfyui_model(
    workflow: Mapping[str, Any] | str | os.PathLike[str],
    capability: Capability,
    *,
    fields: Mapping[str, Target],
    name: str | None = None,
    output: str | None = None,
    base_url: str = "http://127.0.0.1:8188",
    api_key: str = "",
    poll_interval: float = 1.0,
    **options: Unpack[Options],
) -> ModelCapability:
    """Create a model that runs a ComfyUI workflow.

    The model counts as free. If the workflow has paid nodes, pass `billed=True`.

    Args:
        workflow: The workflow in API format, or the path of its file.
        capability: The id of a built-in pattern, or an `AtomicPattern` of your own.
        fields: Maps each input key and slot to `node.input`, where `node` is an id or a title. `size` maps to a pair,
            for the width and the height.
        name: The model's id is `comfyui:<name>`. Defaults to the file's name.
        output: The node whose files are the result. By default, the files of every node that saves.
        base_url: The server's URL.
        api_key: A bearer token, if the server needs one.
        poll_interval: The seconds between polls, after a few quicker ones.
        **options: The `Options` that every factory accepts.
    """
    graph, fields = Workflow(workflow), dict(fields)
    for key, target in fields.items():
        if unknown := [each for each in _names(target) if each not in graph.inputs]:
            raise InputError(f"fields[{key!r}] names {unknown[0]!r}, which is not a node.input of the workflow.")
    if output is not None and output not in graph.nodes:
        raise InputError(f"output={output!r} is not the id or the title of one node of the workflow.")
    if len(pair := _names(fields.get("size"))) == 2:
        fields["size"] = lambda size: dict(zip(pair, edges(size), strict=True))
    schema: dict[str, Any] = {"properties": {each: {} for each in graph.inputs}}
    model = MarketplaceModel(capability, _CAPABILITIES, "", None, fields, None, schema)
    options.setdefault("billed", False)
    api = Provider("comfyui", base_url, key=api_key, read_fault=_server.read_fault, **options)

    async def serve(input: BaseModel, call: Call) -> Any:
        async def build_graph() -> Any:
            # With the workflow's own seed, every new take would be the server's cached copy of the first.
            seeds = dict.fromkeys(_names(fields.get("seed")), random.getrandbits(32))
            values = await model.order(input, call, partial(_server.upload, call), can_inline=False)
            try:
                return graph.filled(seeds | values)
            except KeyError as error:
                raise call.error("unsupported", f"the workflow has no input {error}") from None

        outputs = await _server.run(call, build_graph, poll_interval)
        wanted = {id: files for id, files in outputs.items() if output is None or id == graph.nodes[output]}
        return await model.results.output(input, call, _server.links_in(call, wanted))

    return model.serve(api, name or ("workflow" if isinstance(workflow, Mapping) else Path(workflow).stem), serve)


def _names(target: Target) -> Sequence[str]:
    return [target] if isinstance(target, str) else target if isinstance(target, Sequence) else []
