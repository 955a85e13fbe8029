"""The `openai_model` factory."""

import math
import os
from functools import partial
from typing import Literal, Unpack

from orchestral_core import InputError, ModelCapability

from .._providers.catalog import Handler, look_up
from .._providers.keys import Vendor
from ..http import Options, Provider
from ._chat import chat
from ._faults import read_fault
from ._image import draw
from ._language import Api
from ._speech import speak
from ._text import write
from ._transcription import transcribe

BASE_URL = "https://api.openai.com/v1"

_VENDOR = Vendor(["api.openai.com"], ["OPENAI_API_KEY"], "OPENAI_BASE_URL")
_MAX_SPEECH_CHARACTERS = 4096
_MAX_RECORDING_BYTES = 25_000_000


def openai_model(
    model_id: str,
    capability: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    provider: str = "openai",
    voice: str | None = None,
    api: Literal["responses", "chat"] | None = None,
    background: bool = False,
    **options: Unpack[Options],
) -> ModelCapability:
    """Create a model on OpenAI or a compatible server.

    Args:
        model_id: The server's id for the model.
        capability: `chat`, `text-generation`, `image-to-text`, `text-to-image`, `image-to-image`, `text-to-speech` or
            `automatic-speech-recognition`.
        api_key: Defaults to `OPENAI_API_KEY`, which is sent only to OpenAI or to `OPENAI_BASE_URL`.
        base_url: Defaults to `OPENAI_BASE_URL`, or to OpenAI's own URL.
        provider: A name for another server, used in the model's id, prices and limits.
        voice: The default voice for speech.
        api: The API for text. Defaults to `"responses"` for OpenAI, and to `"chat"` for other servers.
        background: Whether OpenAI stores each response, so that it can be fetched after a crash.
        **options: The `Options` that every factory accepts.
    """
    base_url = base_url or os.environ.get("OPENAI_BASE_URL") or BASE_URL
    is_openai = _VENDOR.hosts(base_url)
    api = api or ("responses" if is_openai or background else "chat")
    if api not in ("responses", "chat") or (background and api == "chat"):
        raise InputError('api must be "responses" or "chat", and background needs "responses".')
    route: Api = "background" if background else api
    # A server with a name of its own has its own key and its own limits.
    serves_openai = is_openai or provider == "openai"
    max_characters, max_bytes = (_MAX_SPEECH_CHARACTERS, _MAX_RECORDING_BYTES) if serves_openai else (None, math.inf)
    handlers = {
        "chat": Handler(partial(chat, route)),
        "text-generation": Handler(partial(write, route)),
        "image-to-text": Handler(partial(write, route), ["source"]),
        "text-to-image": Handler(draw, ["reference"]),
        "image-to-image": Handler(draw, ["source", "mask"]),
        "text-to-speech": Handler(partial(speak, max_characters)),
        "automatic-speech-recognition": Handler(partial(transcribe, max_bytes), ["source"]),
    }
    handler = look_up("openai", handlers, capability)
    key = _VENDOR.key(api_key if serves_openai else api_key or "", base_url)
    if capability == "text-to-speech":
        options["defaults"] = {"voice": voice or "alloy", **options.get("defaults", {})}
    if not is_openai:  # a LiteLLM proxy would otherwise repeat a request that may have been billed
        options["headers"] = {"x-litellm-num-retries": "0", **options.get("headers", {})}
    server = Provider(
        provider, base_url, key=key, read_fault=read_fault, cost_header="x-litellm-response-cost", **options
    )
    return server.model(model_id, capability, slots=handler.slots)(handler.serve)
