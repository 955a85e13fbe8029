"""Calling a language model. Requests are built for chat completions, and translated for the Responses API."""

from functools import partial
from typing import Any, Literal, TypeAlias

from .._providers.text import Completion
from ..http import Call
from . import _completions, _responses
from ._compatibility import send_with_fallbacks

Api: TypeAlias = Literal["chat", "responses", "background"]


async def complete(call: Call, api: Api, body: dict[str, Any]) -> Completion:
    if call.checkpoint is not None:
        api = "background"
    elif not _responses.can_take(body):
        api = "chat"
    send = {"chat": _completions.send, "responses": _responses.send, "background": _responses.send_in_background}[api]
    return await send_with_fallbacks(partial(send, call), body | {"model": call.model_id})
