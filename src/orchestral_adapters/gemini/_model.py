"""The `gemini_model` factory."""

from typing import Unpack

from orchestral_core import ModelCapability

from .._providers.catalog import Handler, as_path, look_up
from .._providers.keys import Vendor
from ..http import Options, Provider
from ._chat import chat
from ._faults import read_fault
from ._image import draw
from ._speech import speaker
from ._text import write
from ._video import film

# Not v1, which lacks aliases such as gemini-flash-latest.
BASE_URL = "https://generativelanguage.googleapis.com/v1beta"

_VENDOR = Vendor(["generativelanguage.googleapis.com"], ["GOOGLE_API_KEY", "GEMINI_API_KEY"], "GOOGLE_GEMINI_BASE_URL")


def gemini_model(
    model_id: str,
    capability: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    voice: str = "Kore",
    **options: Unpack[Options],
) -> ModelCapability:
    """Create a Gemini model for an agent's chat, text, vision, images, image edits, speech or video.

    `api_key` defaults to `GOOGLE_API_KEY`, and then to `GEMINI_API_KEY`, as in Google's SDK. `options` are the
    `Options` that every factory accepts.
    """
    handlers = {
        "chat": Handler(chat),
        "text-generation": Handler(write),
        "image-to-text": Handler(write, ["source"]),
        "text-to-image": Handler(draw, ["reference"]),
        "image-to-image": Handler(draw, ["source"]),
        "text-to-speech": Handler(speaker(voice)),
        "text-to-video": Handler(film, ["reference"]),
        "image-to-video": Handler(film, ["startFrame"]),
    }
    handler = look_up("gemini", handlers, capability)
    model_id = as_path(model_id.removeprefix("models/"), "gemini-3.1-flash-image")
    key = _VENDOR.key(api_key, base_url or BASE_URL)
    auth = "x-goog-api-key", "{key}"
    api = Provider("gemini", base_url or BASE_URL, key=key, auth=auth, read_fault=read_fault, **options)
    return api.model(model_id, capability, slots=handler.slots)(handler.serve)
