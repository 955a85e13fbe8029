"""One streamed turn with tools, by `/chat/completions`."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestral_core import ChatInput, ChatMessage

from .._providers.fields import present, request_body
from .._providers.streams import interrupted_error, json_events
from .._providers.text import without_dialect
from ..http import Call
from ._compatibility import send_with_fallbacks, text_of, without_large_bounds


@dataclass
class _PartialToolCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


async def chat(input: ChatInput, call: Call) -> dict[str, Any]:
    body = request_body(input, call, _fields(input)) | {"model": call.model_id}
    return await send_with_fallbacks(partial(_turn, call), body)


async def _turn(call: Call, body: dict[str, Any]) -> dict[str, Any]:
    texts: list[str] = []
    refusals: list[str] = []
    tool_calls: list[_PartialToolCall] = []
    by_index: dict[object, _PartialToolCall] = {}
    usage: dict[str, Any] = {}
    finish = None
    async with call.stream_order("chat/completions", json=body) as response:
        async for event in json_events(response):
            if event.get("error"):
                raise interrupted_error(call, event["error"])
            usage = event.get("usage") or usage
            for choice in event.get("choices") or ():
                if choice.get("index"):
                    continue
                finish = choice.get("finish_reason") or finish
                delta = choice.get("delta") or choice.get("message") or {}
                if text := text_of(delta.get("content")):
                    texts.append(text)
                    call.ctx.delta(text)
                refusals.append(delta.get("refusal") or "")
                for piece in delta.get("tool_calls") or ():
                    _extend(tool_calls, by_index, piece)
    if any(refusals) or finish == "content_filter":
        raise call.error("refused", "".join(refusals) or "content_filter")
    if finish is None:
        raise interrupted_error(call)
    calls = [{"id": each.id, "name": each.name, "arguments": "".join(each.arguments)} for each in tool_calls]
    tokens = {"inputTokens": usage.get("prompt_tokens"), "outputTokens": usage.get("completion_tokens")}
    return {"text": "".join(texts), "toolCalls": calls} | ({} if None in tokens.values() else {"usage": tokens})


def _extend(
    tool_calls: list[_PartialToolCall], by_index: dict[object, _PartialToolCall], piece: dict[str, Any]
) -> None:
    """Pieces of one call share an index. Some servers give every call the same one, so a new id starts a new call."""
    index, id, function = piece.get("index"), piece.get("id") or "", piece.get("function") or {}
    current = by_index.get(index)
    if current is None or (id and current.id and id != current.id):
        tool_calls.append(current := _PartialToolCall())
        by_index[index] = current
    current.id, current.name = current.id or id, current.name or function.get("name") or ""
    arguments = function.get("arguments") or ""
    current.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def _fields(input: ChatInput) -> dict[str, Any]:
    system = [{"role": "system", "content": input.system}] if input.system else []
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": _schema(tool.input_schema)}
        for tool in input.tools
    ]
    shape = input.json_schema and {"name": "reply", "schema": _schema(input.json_schema)}
    return {
        "messages": [*system, *map(_message, input.messages)],
        "tools": [{"type": "function", "function": tool} for tool in tools] or None,
        "response_format": {"type": "json_schema", "json_schema": shape} if shape else None,
        "max_completion_tokens": input.max_output_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _schema(schema: dict[str, Any]) -> Any:
    return without_large_bounds(without_dialect(schema))


def _message(message: ChatMessage) -> dict[str, Any]:
    calls = [
        # llama.cpp refuses a history with arguments that are not JSON, and the result says what was wrong with them.
        {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": _arguments(each.parsed())}}
        for each in message.tool_calls or ()
    ]
    optional = {"tool_calls": calls or None, "tool_call_id": message.tool_call_id}
    return {"role": message.role, "content": message.content, **present(optional)}


def _arguments(parsed: dict[str, Any] | None) -> str:
    return json.dumps(parsed or {}, ensure_ascii=False)
