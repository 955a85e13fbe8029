"""One streamed turn with tools."""

import json
from typing import Any

from orchestral_core import ChatInput, ChatMessage

from .._providers.fields import present, request_body
from .._providers.text import chat_output, without_dialect
from ..http import Call
from ._compatibility import without_large_bounds
from ._history import carried
from ._language import Api, complete


async def chat(api: Api, input: ChatInput, call: Call) -> dict[str, Any]:
    return chat_output(call, await complete(call, api, request_body(input, call, _fields(input, call))))


def _fields(input: ChatInput, call: Call) -> dict[str, Any]:
    system = [{"role": "system", "content": input.system}] if input.system else []
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": _schema(tool.input_schema)}
        for tool in input.tools
    ]
    shape = input.json_schema and {"name": "reply", "schema": _schema(input.json_schema)}
    return {
        "messages": [*system, *(_message(message, call) for message in input.messages)],
        "tools": [{"type": "function", "function": tool} for tool in tools] or None,
        "response_format": {"type": "json_schema", "json_schema": shape} if shape else None,
        "max_completion_tokens": input.max_output_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _schema(schema: dict[str, Any]) -> Any:
    return without_large_bounds(without_dialect(schema))


def _message(message: ChatMessage, call: Call) -> dict[str, Any]:
    fields = present({"role": message.role, "content": message.content, "tool_call_id": message.tool_call_id})
    for each in message.tool_calls or ():
        # llama.cpp refuses a history with arguments that are not JSON, and the result says what was wrong with them.
        function = {"name": each.name, "arguments": _arguments(each.parsed())}
        tool_call = {"id": each.id, "type": "function", "function": function, **carried(call, each, "call")}
        fields.setdefault("tool_calls", []).append(tool_call)
        fields |= carried(call, each, "message")
    return fields


def _arguments(parsed: dict[str, Any] | None) -> str:
    return json.dumps(parsed or {}, ensure_ascii=False)
