"""The `replicate_model` factory."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from pydantic import BaseModel

from orchestral_core import ModelCapability

from .._marketplace.field_map import Target
from .._marketplace.model import Capability, MarketplaceModel, SchemaOption
from .._providers.keys import Vendor
from ..http import Call, Options, Provider, RemoteJob, run_queued
from . import _predictions
from ._fields import USUAL_FIELDS

BASE_URL = "https://api.replicate.com/v1"

_VENDOR = Vendor(["api.replicate.com"], ["REPLICATE_API_TOKEN"], "REPLICATE_BASE_URL")


def replicate_model(
    model_id: str,
    capability: Capability,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    fields: Mapping[str, Target] | None = None,
    output: str | None = None,
    schema: SchemaOption = None,
    poll_interval: float = 2.0,
    **options: Unpack[Options],
) -> ModelCapability:
    """Create a model that runs on Replicate.

    The adapter fetches the model's input schema once, and uses it to map each input to the model's own fields.

    Args:
        model_id: `owner/name` for an official model, `owner/name:version`, or `deployments/owner/name`.
        capability: The id of a built-in pattern, or an `AtomicPattern` of your own.
        api_key: Defaults to `REPLICATE_API_TOKEN`.
        base_url: The URL of a gateway.
        fields: Maps input keys and slots to the model's fields, overriding the automatic mapping.
        output: The dotted path of the media in the result. By default, the result is searched.
        schema: The schema to use instead of fetching it, or `False` to send the usual field names unchecked.
        poll_interval: The seconds between polls, after a few quicker ones.
        **options: The `Options` that every factory accepts.
    """
    model = MarketplaceModel(capability, USUAL_FIELDS, "{}", _predictions.fetch_schema, fields, output, schema)
    route, version = _predictions.route_of(model_id)
    base_url = base_url or BASE_URL
    api = Provider(
        "replicate",
        base_url,
        key=_VENDOR.key(api_key, base_url),
        read_fault=_predictions.read_fault,
        media_domains=["replicate.delivery"],
        **options,
    )

    async def serve(input: BaseModel, call: Call) -> Any:
        finished: list[Any] = []

        async def submit() -> RemoteJob:
            body = await model.order(input, call, partial(_predictions.upload, call))
            await _predictions.save_order(call, body)
            # No `Prefer: wait`, which would hold back the id for as long as the job runs.
            prediction = (await call.order(route, json={**version, "input": body})).json()
            if prediction.get("status") == "succeeded" and prediction.get("output"):
                finished.append(prediction["output"])
            return {"id": prediction["id"]}

        async def poll(job: RemoteJob) -> Any:
            return finished[0] if finished else await _predictions.poll(call, job)

        result = await run_queued(call, submit, poll, partial(_predictions.cancel, call), poll_interval=poll_interval)
        return await model.results.output(input, call, result)

    return model.serve(api, model_id, serve, _predictions.search)
