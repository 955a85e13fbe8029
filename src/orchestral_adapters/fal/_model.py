"""The `fal_model` factory."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from pydantic import BaseModel

from orchestral_core import ModelCapability

from .._marketplace.field_map import Target
from .._marketplace.model import Capability, MarketplaceModel, SchemaOption
from .._providers.catalog import as_path
from .._providers.keys import Vendor
from ..http import Call, Options, Provider, RemoteJob, run_queued
from . import _queue
from ._fields import USUAL_FIELDS
from ._pricing import UnitPrice

BASE_URL = "https://queue.fal.run"
STORAGE_URL = "https://rest.fal.ai"

_SITE_URL = "https://fal.ai"
_API_URL = "https://api.fal.ai"
_VENDOR = Vendor(["fal.run", "fal.ai"], ["FAL_KEY"], "FAL_QUEUE_RUN_HOST")


def fal_model(
    model_id: str,
    capability: Capability,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    storage_url: str | None = None,
    fields: Mapping[str, Target] | None = None,
    output: str | None = None,
    schema: SchemaOption = None,
    poll_interval: float = 2.0,
    **options: Unpack[Options],
) -> ModelCapability:
    """Create a model that runs on fal's queue.

    The adapter fetches the model's input schema once, and uses it to map each input to the model's own fields.

    Args:
        model_id: The endpoint, such as `fal-ai/flux/dev`.
        capability: The id of a built-in pattern, or an `AtomicPattern` of your own.
        api_key: Defaults to `FAL_KEY`.
        base_url: The URL of a gateway. Uploads, schemas, prices and searches for lost calls then use it too.
        storage_url: The URL for uploads.
        fields: Maps input keys and slots to the model's fields, overriding the automatic mapping.
        output: The dotted path of the media in the result. By default, the result is searched.
        schema: The schema to use instead of fetching it, or `False` to send the usual field names unchecked.
        poll_interval: The seconds between polls, after a few quicker ones.
        **options: The `Options` that every factory accepts.
    """
    base_url = (base_url or BASE_URL).rstrip("/")
    own_urls = (STORAGE_URL, _SITE_URL, _API_URL) if base_url == BASE_URL else (base_url,) * 3
    storage_url, site_url, api_url = (storage_url or own_urls[0]).rstrip("/"), own_urls[1], own_urls[2]

    async def fetch_schema(call: Call) -> Any:
        url = f"{site_url}/api/openapi/queue/openapi.json"
        return (await call.get_public(url, params={"endpoint_id": model_id})).json()

    model = MarketplaceModel(capability, USUAL_FIELDS, "{}_url", fetch_schema, fields, output, schema)
    as_path(model_id, "fal-ai/flux/dev")
    if api_key is None and _VENDOR.trusts(base_url, storage_url):
        api_key = _key_from_halves()
    api = Provider(
        "fal",
        base_url,
        key=_VENDOR.key(api_key, base_url, storage_url),
        auth=("Authorization", "Key {key}"),
        origins=[storage_url, api_url],
        read_fault=_queue.read_fault,
        request_id_header="x-fal-request-id",
        media_domains=["fal.media"],
        **options,
    )
    price = UnitPrice(api_url)

    async def serve(input: BaseModel, call: Call) -> Any:
        async def submit() -> RemoteJob:
            return await _queue.submit(call, await model.order(input, call, partial(_queue.upload, call, storage_url)))

        poll, cancel = partial(_queue.poll, call, price), partial(_queue.cancel, call)
        result = await run_queued(call, submit, poll, cancel, poll_interval=poll_interval)
        return await model.results.output(input, call, await _queue.without_flagged(input, call, result))

    return model.serve(api, model_id, serve, partial(_queue.search, api_url))


def _key_from_halves() -> str | None:
    key_id, secret = os.environ.get("FAL_KEY_ID"), os.environ.get("FAL_KEY_SECRET")
    return f"{key_id}:{secret}" if key_id and secret and not os.environ.get("FAL_KEY") else None
