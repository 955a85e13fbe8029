"""Carrying the state that a reasoning model needs in later turns, in the `signature` of its tool calls."""

import json
from collections.abc import Mapping
from typing import Any

from orchestral_core import ChatToolCall

from ..http import Call

RESPONSES_ONLY = "_responses"
"""The key under which a message or a call holds what only the Responses API takes."""


def signed(call: Call, tool_call: dict[str, Any], own: Mapping[str, Any], turn: Mapping[str, Any]) -> dict[str, Any]:
    """Return a tool call whose signature holds its `own` fields and those of its `turn`'s message."""
    if not (own or turn):
        return tool_call
    return tool_call | {"signature": _prefix(call) + json.dumps({"call": own, "message": turn})}


def carried(call: Call, tool_call: ChatToolCall, part: str) -> dict[str, Any]:
    """Return the saved fields for the `call` or its `message`. Fields from another model are ignored."""
    signature, prefix = tool_call.signature or "", _prefix(call)
    return dict(json.loads(signature.removeprefix(prefix))[part]) if signature.startswith(prefix) else {}


def _prefix(call: Call) -> str:
    return f"{call.provider.name}:{call.model_id} "
