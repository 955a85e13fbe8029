"""Builds models from `provider:model` settings. API keys come only from the environment."""

import os
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from orchestral_core import InputError, ModelCapability

from ._reading import ConfigFile
from ._settings import ModelSettings, nearest

_HTTP = ("base_url", "defaults", "billed")
PROVIDERS = {
    "openai": (*_HTTP, "voice", "api", "background"),
    "gemini": (*_HTTP, "voice"),
    "elevenlabs": (*_HTTP, "voice"),
    "fal": (*_HTTP, "fields", "output"),
    "replicate": (*_HTTP, "fields", "output"),
    "comfyui": (*_HTTP, "fields", "output"),
    "piper": ("speed", "speaker"),
    "whisper": ("device", "compute_type"),
    "fake": (),
}
"""The options that each provider accepts. Any other provider is treated as an OpenAI-compatible server."""

_LOCAL = {"piper": "text-to-speech", "whisper": "automatic-speech-recognition"}


def build_models(config: ConfigFile) -> list[ModelCapability]:
    models = []
    for capability, entries in config.settings.models.items():
        for index, entry in enumerate(entries):
            with config.blaming("models", capability, index):
                models.append(_build(config, capability, entry))
    return models


def _build(config: ConfigFile, capability: str, entry: ModelSettings) -> ModelCapability:
    provider, _, name = entry.model.partition(":")
    options = entry.model_dump(exclude_unset=True, exclude={"model"})
    taken = PROVIDERS.get(provider, PROVIDERS["openai"])
    if spare := [option for option in options if option not in taken]:
        raise _refusal(f"{provider} does not take {spare[0]}. It takes {', '.join(taken) or 'no options'}.")
    if provider == "fake":
        from orchestral_adapters.fake import fake_chat, fake_model

        is_chat = capability == "chat"
        return fake_chat(reply="A fake reply.", id=entry.model) if is_chat else fake_model(capability, id=entry.model)
    if provider in _LOCAL:
        if capability != _LOCAL[provider]:
            raise _refusal(f"{provider} serves only {_LOCAL[provider]}.")
        path = config.resolve(name)
        return _call("local", provider, path if path.exists() or path.suffix == ".onnx" else name, **options)
    options |= _server(provider, entry.base_url)
    if provider == "comfyui":
        return _call(provider, provider, config.resolve(name), capability, **{"fields": {}, **options})
    if provider == "elevenlabs" and capability == "text-to-speech" and entry.voice is None:
        raise _refusal(f'ElevenLabs needs a voice. Write {{ model = "{entry.model}", voice = "VOICE_ID" }}.')
    if provider in PROVIDERS:
        return _call(provider, provider, name, capability, **options)
    if "base_url" not in options:
        advice = "For a server with OpenAI's API, set its base_url."
        raise _refusal(f"there is no provider {provider}. {nearest(provider, PROVIDERS)} {advice}")
    return _call("openai", "openai", name, capability, provider=provider, **options)


def _server(provider: str, url_in_file: str | None) -> dict[str, str]:
    """Return a provider's URL and key. The file may be untrusted, so a server that only it names is sent no key."""
    prefix = f"ORCHESTRAL_PROVIDER_{re.sub(r'[^A-Z0-9]', '_', provider.upper())}"
    url, key = (os.environ.get(name, "").strip() for name in (f"{prefix}_BASE_URL", f"{prefix}_API_KEY"))
    if url:
        return {"base_url": url, "api_key": key} if key else {"base_url": url}
    if key:
        raise _refusal(f"{prefix}_API_KEY goes only to the server in {prefix}_BASE_URL. Set that too.")
    return {"base_url": url_in_file, "api_key": ""} if url_in_file else {}


def _call(adapter: str, provider: str, /, *arguments: str | Path, **options: Any) -> ModelCapability:
    model: ModelCapability = resolve_name(f"orchestral_adapters.{adapter}:{provider}_model")(*arguments, **options)
    return model


def _refusal(message: str) -> InputError:
    return InputError(message, code="CONFIG_INVALID")
