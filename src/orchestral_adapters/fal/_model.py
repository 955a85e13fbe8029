"""The factory."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from pydantic import BaseModel

from orchestral_core import ModelCapability

from .._providers.catalog import as_path, look_up
from .._providers.mapping import FieldMap, Target
from ..http import Call, Options, Provider, RemoteJob, api_key_from, run_queued
from . import _queue
from ._fields import USUAL_FIELDS

BASE_URL = "https://queue.fal.run"
STORAGE_URL = "https://rest.fal.ai"


def fal_model(
    model_id: str,
    capability: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    storage_url: str | None = None,
    fields: Mapping[str, Target] | None = None,
    output: str | None = None,
    poll_interval: float = 2.0,
    **options: Unpack[Options],
) -> ModelCapability:
    """The model at an endpoint such as `fal-ai/flux/dev`.

    `fields` maps input keys and slots to the model's fields where it does not use the usual names, and `output` is
    the dotted path of the media in its result. `api_key` defaults to `FAL_KEY`. Large inputs are uploaded through
    `storage_url`, which follows `base_url` if only that is given.
    """
    field_map = FieldMap(capability, look_up("fal", USUAL_FIELDS, capability), fields, output)
    as_path(model_id, "fal-ai/flux/dev")
    base_url = (base_url or BASE_URL).rstrip("/")
    storage_url = (storage_url or (STORAGE_URL if base_url == BASE_URL else base_url)).rstrip("/")
    api = Provider(
        "fal",
        base_url,
        key=api_key_from(_key_from_halves() if api_key is None else api_key, "FAL_KEY", required=base_url == BASE_URL),
        auth=("Authorization", "Key {key}"),
        origins=[storage_url],
        read_fault=_queue.read_fault,
        request_id_header="x-fal-request-id",
        **options,
    )

    @api.model(model_id, capability, slots=field_map.slots)
    async def serve(input: BaseModel, call: Call) -> Any:
        async def submit() -> RemoteJob:
            body = await field_map.body(input, call, partial(_queue.upload, call, storage_url))
            return await _queue.submit(call, body)

        poll, cancel = partial(_queue.poll, call), partial(_queue.cancel, call)
        result = await run_queued(call, submit, poll, cancel, poll_interval=poll_interval)
        return await field_map.output(input, call, _queue.without_flagged(call, result))

    return serve


def _key_from_halves() -> str | None:
    key_id, secret = os.environ.get("FAL_KEY_ID"), os.environ.get("FAL_KEY_SECRET")
    return f"{key_id}:{secret}" if key_id and secret and not os.environ.get("FAL_KEY") else None
