"""What a reasoning model needs back in later turns, carried in the `signature` of its tool calls."""

import json
from collections.abc import Mapping
from typing import Any

from orchestral_core import ChatToolCall

from ..http import Call

RESPONSES_ONLY = "_responses"
"""The key under which a message or a call holds what only the Responses API takes."""


def signed(call: Call, tool_call: dict[str, Any], own: Mapping[str, Any], turn: Mapping[str, Any]) -> dict[str, Any]:
    """A tool call that carries fields to send back: its `own`, and those of the message of its `turn`."""
    if not (own or turn):
        return tool_call
    return tool_call | {"signature": _prefix(call) + json.dumps({"call": own, "message": turn})}


def carried(call: Call, tool_call: ChatToolCall, part: str) -> dict[str, Any]:
    """The fields for the `call` or its `message`. Another model's mean nothing to this one."""
    signature, prefix = tool_call.signature or "", _prefix(call)
    return dict(json.loads(signature.removeprefix(prefix))[part]) if signature.startswith(prefix) else {}


def _prefix(call: Call) -> str:
    return f"{call.provider.name}:{call.model_id} "
