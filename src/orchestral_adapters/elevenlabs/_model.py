"""The factory, and ElevenLabs' errors."""

import re
from typing import Unpack

import httpx

from orchestral_core import ModelCapability

from .._providers.catalog import Handler, as_path, look_up
from ..http import Fault, Options, Provider, Reason, api_key_from
from ._speech import speak

BASE_URL = "https://api.elevenlabs.io/v1"

_HANDLERS = {"text-to-speech": Handler(speak)}
_BY_CODE: dict[str, Reason] = {
    "quota_exceeded": "no_credit",  # it comes as a 401
    "insufficient_credits": "no_credit",
    "invalid_api_key": "bad_key",
    "model": "unknown_model",
    "voice_not_found": "unknown_model",
    "max_character_limit_exceeded": "invalid_input",
    # The vendor does not say how it words a refusal, and taken for a bad key one would go to the next model.
    "policy|moderat|terms_of": "refused",
}


def elevenlabs_model(
    model_id: str,
    capability: str,
    *,
    voice: str,
    api_key: str | None = None,
    base_url: str | None = None,
    **options: Unpack[Options],
) -> ModelCapability:
    """A `text-to-speech` model whose output has `words`: the text's own words, each with its time.

    `voice` is a voice's id, not its name. `api_key` defaults to `ELEVENLABS_API_KEY`.
    """
    handler = look_up("elevenlabs", _HANDLERS, capability)
    options["defaults"] = {**options.get("defaults", {}), "voice": as_path(voice, "JBFqnCBsd6RMkjVDRZzb")}
    api = Provider(
        "elevenlabs",
        base_url or BASE_URL,
        key=api_key_from(api_key, "ELEVENLABS_API_KEY", required=not base_url),
        auth=("xi-api-key", "{key}"),
        read_fault=_read_fault,
        request_id_header="request-id",
        **options,
    )
    return api.model(model_id, capability)(handler.serve)


def _read_fault(response: httpx.Response) -> Fault:
    detail = response.json()["detail"]
    if not isinstance(detail, dict):
        return Fault(str(detail))
    codes = [str(detail[name]) for name in ("status", "code") if detail.get(name)]
    reason = next((reason for pattern, reason in _BY_CODE.items() if re.search(pattern, " ".join(codes))), None)
    return Fault(f"{detail.get('message', '')} ({', '.join(dict.fromkeys(codes))})", reason)
