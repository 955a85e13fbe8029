"""The models: those that the environment names, and local stand-ins for the rest."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import stand_ins

from orchestral_adapters.elevenlabs import elevenlabs_model
from orchestral_adapters.fake import fake_model
from orchestral_adapters.fal import fal_model
from orchestral_adapters.gemini import gemini_model
from orchestral_adapters.local import DEFAULT_VOICE, fetch_voice, piper_model
from orchestral_adapters.openai import openai_model
from orchestral_adapters.replicate import replicate_model
from orchestral_core import InputError, ModelCapability

ROLES = {
    "TEXT": "text-generation",
    "VISION": "image-to-text",
    "IMAGE": "image-to-image",
    "VIDEO": "image-to-video",
    "SPEECH": "text-to-speech",
    "MUSIC": "text-to-audio",
}
FACTORIES: dict[str, Callable[..., ModelCapability]] = {
    "openai": openai_model,
    "gemini": gemini_model,
    "fal": fal_model,
    "replicate": replicate_model,
    "elevenlabs": elevenlabs_model,
}
KEYS = {
    "openai": ["OPENAI_API_KEY"],
    "gemini": ["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    "fal": ["FAL_KEY"],
    "replicate": ["REPLICATE_API_TOKEN"],
    "elevenlabs": ["ELEVENLABS_API_KEY"],
}


@dataclass
class Lineup:
    by_role: dict[str, ModelCapability] = field(default_factory=dict)
    prices: dict[str, float] = field(default_factory=dict)

    @property
    def models(self) -> list[ModelCapability]:
        return list(self.by_role.values())

    @property
    def films(self) -> bool:
        return "VIDEO" in self.by_role

    def __str__(self) -> str:
        return "\n".join(f"{role}_MODEL: {self.by_role[role].id if role in self.by_role else 'none'}" for role in ROLES)


def read_lineup() -> Lineup:
    """Reads `<ROLE>_MODEL`, `<ROLE>_PRICE` and `<ROLE>_BASE_URL`. Each adapter reads its vendor's key itself."""
    lineup = Lineup()
    for role in ROLES:
        if named := os.environ.get(f"{role}_MODEL"):
            lineup.by_role[role] = model = _provider_model(role, named)
            if price := os.environ.get(f"{role}_PRICE"):
                lineup.prices[model.id] = _usd(role, price)
    if not lineup.by_role:
        lineup.by_role["MUSIC"] = fake_model("text-to-audio", id="stand-in:music", cost=0, billed=False)
    lineup.by_role.setdefault("TEXT", stand_ins.write)
    lineup.by_role.setdefault("IMAGE", stand_ins.frame)
    if "SPEECH" not in lineup.by_role:
        voice = os.environ.get("SPEECH_VOICE") or DEFAULT_VOICE
        fetch_voice(voice)  # now, and not after a video is paid for
        lineup.by_role["SPEECH"] = piper_model(voice)
    return lineup


def _provider_model(role: str, named: str) -> ModelCapability:
    provider, _, model_id = named.partition(":")
    if provider not in FACTORIES or not model_id:
        raise InputError(f"write {role}_MODEL as provider:model, where the provider is one of {', '.join(FACTORIES)}.")
    options: dict[str, object] = {}
    if base_url := os.environ.get(f"{role}_BASE_URL"):  # adapters send no key to another server unless it is passed
        options = {"base_url": base_url, "api_key": next(filter(None, map(os.environ.get, KEYS[provider])), None)}
    if role == "SPEECH" and (voice := os.environ.get("SPEECH_VOICE")):
        options |= {"defaults": {"voice": voice}} if provider in ("fal", "replicate") else {"voice": voice}
    elif provider == "elevenlabs":
        raise InputError("ElevenLabs serves SPEECH_MODEL only, and needs a voice's id in SPEECH_VOICE.")
    return FACTORIES[provider](model_id, ROLES[role], **options)


def _usd(role: str, price: str) -> float:
    try:
        return float(price)
    except ValueError:
        raise InputError(f"write {role}_PRICE as USD for one call, such as 0.04.") from None
