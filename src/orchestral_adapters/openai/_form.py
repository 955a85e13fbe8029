"""Encoding fields in a multipart form, as OpenAI expects them."""

from collections.abc import Mapping
from typing import Any


def form_of(body: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    form: dict[str, Any] = {}
    for key, value in body.items():
        name = f"{prefix}[{key}]" if prefix else key
        if isinstance(value, Mapping):
            form |= form_of(value, name)
        else:
            form[f"{name}[]" if isinstance(value, list | tuple) else name] = value
    return form
