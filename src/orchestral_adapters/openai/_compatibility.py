"""Workarounds for differences among OpenAI's models and compatible servers."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from orchestral_core import ProviderError
from orchestral_patterns.atomics import TextGenerationInput

T = TypeVar("T")

_DEFAULT_TEMPERATURE = TextGenerationInput.model_fields["temperature"].default
_MAX_BOUND = 1000
_UNKNOWN_FIELD = re.compile("unknown|unrecogni|unexpected|unsupported|not (supported|permitted|allowed)", re.IGNORECASE)


async def send_with_fallbacks(send: Callable[[dict[str, Any]], Awaitable[T]], body: dict[str, Any]) -> T:
    """Send a paid request. If the server rejects a field that we added, which is free, send it again without."""
    while True:
        try:
            return await send(body)
        except ProviderError as error:
            rejection = f"{error.details.get('field')} {error.message}"
            if error.kind != "invalid_input" or (plainer := _without_rejected_field(body, rejection)) is None:
                raise
            body = plainer


def _without_rejected_field(body: dict[str, Any], rejection: str) -> dict[str, Any] | None:
    """Return the body without the rejected field. Each rule removes its own trigger, so the retries end."""

    def is_rejected(name: str) -> bool:
        return name in body and name in rejection

    def without(*names: str) -> dict[str, Any]:
        return {name: value for name, value in body.items() if name not in names}

    if is_rejected("temperature") and body["temperature"] == _DEFAULT_TEMPERATURE:  # by reasoning models
        return without("temperature")
    if is_rejected("max_completion_tokens") and _UNKNOWN_FIELD.search(rejection):  # and not just too large
        return {"max_tokens": body["max_completion_tokens"], **without("max_completion_tokens")}
    if is_rejected("stream_options"):
        return without("stream_options")
    if is_rejected("stop") and _UNKNOWN_FIELD.search(rejection):  # the text is then cut here instead
        return without("stop")
    format = body.get("response_format")
    if isinstance(format, dict) and "json_schema" in format and re.search("response_format|json_schema", rejection):
        schema = json.dumps(format["json_schema"].get("schema"), ensure_ascii=False)
        messages = _with_instruction(body["messages"], f"Reply with JSON that fits this JSON Schema: {schema}")
        return body | {"response_format": {"type": "json_object"}, "messages": messages}
    return None


def _with_instruction(messages: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    """Many chat templates take one system message, at the start."""
    first, *rest = messages
    if first["role"] == "system":
        return [first | {"content": f"{first['content']}\n\n{text}"}, *rest]
    return [{"role": "system", "content": text}, *messages]


def without_large_bounds(schema: Any) -> Any:
    """llama.cpp writes each bound out in its grammar, and fails on large ones."""
    if isinstance(schema, list):
        return [without_large_bounds(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: without_large_bounds(value)
        for key, value in schema.items()
        if not (key in ("maxLength", "maxItems") and isinstance(value, int) and value > _MAX_BOUND)
    }


def text_of(content: Any) -> str:
    """Return a message's text, which some servers send as a list of parts."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
