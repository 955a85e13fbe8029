"""The `elevenlabs_model` factory, and ElevenLabs' errors."""

import re
from typing import Unpack

import httpx

from orchestral_core import ModelCapability

from .._providers.catalog import Handler, as_path, look_up
from .._providers.keys import Vendor
from ..http import Fault, Options, Provider, Reason
from ._sound import compose
from ._speech import find_speech, speak
from ._transcription import transcribe

BASE_URL = "https://api.elevenlabs.io/v1"

_HANDLERS = {
    "text-to-speech": Handler(speak),
    "text-to-audio": Handler(compose),
    "automatic-speech-recognition": Handler(transcribe, ["source"]),
}
_VENDOR = Vendor(["elevenlabs.io"], ["ELEVENLABS_API_KEY"], "ELEVENLABS_BASE_URL")
_BY_CODE: dict[str, Reason] = {
    "quota_exceeded": "no_credit",  # it comes as a 401
    "insufficient_credits": "no_credit",
    "invalid_api_key": "bad_key",
    "model": "unknown_model",
    "voice_not_found": "unknown_model",
    "max_character_limit_exceeded": "invalid_input",
    # The wording of a refusal is undocumented. One that was mistaken for a bad key would go to the next model.
    "policy|moderat|terms_of": "refused",
}


def elevenlabs_model(
    model_id: str,
    capability: str,
    *,
    voice: str | None = None,
    api_key: str | None = None,
    base_url: str | None = None,
    **options: Unpack[Options],
) -> ModelCapability:
    """Create an ElevenLabs model.

    The output of speech includes `words`, which has the time of each word of the text.

    Args:
        model_id: ElevenLabs' id for the model, such as `eleven_multilingual_v2`.
        capability: `text-to-speech`, `automatic-speech-recognition`, or `text-to-audio` for music and effects.
        voice: The id of a voice, not its name. Required for speech.
        api_key: Defaults to `ELEVENLABS_API_KEY`.
        base_url: The URL of a gateway or a regional server.
        **options: The `Options` that every factory accepts.
    """
    handler, base_url = look_up("elevenlabs", _HANDLERS, capability), base_url or BASE_URL
    if handler.serve is speak:
        options["defaults"] = {**options.get("defaults", {}), "voice": as_path(voice or "", "JBFqnCBsd6RMkjVDRZzb")}
    api = Provider(
        "elevenlabs",
        base_url,
        key=_VENDOR.key(api_key, base_url),
        auth=("xi-api-key", "{key}"),
        read_fault=_read_fault,
        request_id_header="request-id",
        **options,
    )
    search = find_speech if handler.serve is speak else None  # the history holds nothing else
    return api.model(model_id, capability, slots=handler.slots, search=search)(handler.serve)


def _read_fault(response: httpx.Response) -> Fault:
    detail = response.json()["detail"]
    if not isinstance(detail, dict):
        return Fault(str(detail))
    codes = [str(detail[name]) for name in ("status", "code") if detail.get(name)]
    reason = next((reason for pattern, reason in _BY_CODE.items() if re.search(pattern, " ".join(codes))), None)
    return Fault(f"{detail.get('message', '')} ({', '.join(dict.fromkeys(codes))})", reason)
