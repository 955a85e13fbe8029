"""The factory, and what it serves."""

import os
from typing import Unpack

from orchestral_core import ModelCapability

from .._providers.catalog import Handler, look_up
from ..http import Options, Provider, api_key_from
from ._chat import chat
from ._faults import read_fault
from ._image import draw
from ._speech import speak
from ._text import write
from ._transcription import transcribe

BASE_URL = "https://api.openai.com/v1"

_HANDLERS = {
    "chat": Handler(chat),
    "text-generation": Handler(write),
    "image-to-text": Handler(write, ["source"]),
    "text-to-image": Handler(draw, ["reference"]),
    "image-to-image": Handler(draw, ["source", "mask"]),
    "text-to-speech": Handler(speak),
    "automatic-speech-recognition": Handler(transcribe, ["source"]),
}


def openai_model(
    model_id: str,
    capability: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    provider: str = "openai",
    voice: str | None = None,
    **options: Unpack[Options],
) -> ModelCapability:
    """A model for an agent's chat, text, vision, images, image edits, speech or transcription.

    `api_key` defaults to `OPENAI_API_KEY`, and `base_url` to `OPENAI_BASE_URL` or else OpenAI's own. For another
    server, `provider` gives it a name of its own for prices and limits, and keeps `OPENAI_API_KEY` from it.
    """
    handler = look_up("openai", _HANDLERS, capability)
    base_url = base_url or os.environ.get("OPENAI_BASE_URL") or BASE_URL
    is_openai = base_url.rstrip("/") == BASE_URL
    variables = ["OPENAI_API_KEY"] if is_openai or provider == "openai" else []
    key = api_key_from(api_key, *variables, required=is_openai)
    if handler.serve is speak:
        options["defaults"] = {"voice": voice or "alloy", **options.get("defaults", {})}
    api = Provider(provider, base_url, key=key, read_fault=read_fault, **options)
    return api.model(model_id, capability, slots=handler.slots)(handler.serve)
