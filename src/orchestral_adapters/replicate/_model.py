"""The factory."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from pydantic import BaseModel

from orchestral_core import ModelCapability

from .._providers.catalog import look_up
from .._providers.mapping import FieldMap, Target
from ..http import Call, Options, Provider, RemoteJob, api_key_from, run_queued
from . import _predictions
from ._fields import USUAL_FIELDS

BASE_URL = "https://api.replicate.com/v1"


def replicate_model(
    model_id: str,
    capability: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    fields: Mapping[str, Target] | None = None,
    output: str | None = None,
    poll_interval: float = 2.0,
    **options: Unpack[Options],
) -> ModelCapability:
    """The model `owner/name`, `owner/name:version` or `deployments/owner/name`.

    `fields` maps input keys and slots to the model's fields where it does not use the usual names, and `output` is
    the dotted path of the media in its output. `api_key` defaults to `REPLICATE_API_TOKEN`.
    """
    field_map = FieldMap(capability, look_up("replicate", USUAL_FIELDS, capability), fields, output)
    route, version = _predictions.route_of(model_id)
    key = api_key_from(api_key, "REPLICATE_API_TOKEN", required=not base_url)
    api = Provider("replicate", base_url or BASE_URL, key=key, read_fault=_predictions.read_fault, **options)

    @api.model(model_id, capability, slots=field_map.slots)
    async def serve(input: BaseModel, call: Call) -> Any:
        async def submit() -> RemoteJob:
            body = await field_map.body(input, call, partial(_predictions.upload, call))
            # No `Prefer: wait`, which would hold back the id for as long as the job runs.
            return {"id": (await call.order(route, json={**version, "input": body})).json()["id"]}

        poll, cancel = partial(_predictions.poll, call), partial(_predictions.cancel, call)
        result = await run_queued(call, submit, poll, cancel, poll_interval=poll_interval)
        return await field_map.output(input, call, result)

    return serve
