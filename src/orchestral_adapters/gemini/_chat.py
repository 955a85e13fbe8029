"""One streamed turn with tools, by `streamGenerateContent`."""

import base64
import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from orchestral_core import ChatInput, ChatMessage

from .._providers.fields import present, request_body
from .._providers.streams import StreamedText, interrupted_error, json_events
from .._providers.text import Completion, chat_output, without_dialect
from ..http import Call
from ._content import FINISHES, first_candidate, model_path, usage_of

# Gemini 3 refuses a history whose calls lack their signatures. This stands for one when another model made the call.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


async def chat(input: ChatInput, call: Call) -> dict[str, Any]:
    body = request_body(input, call, _fields(input))
    text, finish = StreamedText(call), None
    tool_calls: list[dict[str, Any]] = []
    usage: dict[str, Any] = {}
    async with call.stream_order(f"{model_path(call)}:streamGenerateContent?alt=sse", json=body) as response:
        async for event in json_events(call, response):
            if event.get("error"):
                raise await interrupted_error(call, event["error"])
            candidate = first_candidate(call, event)
            finish, usage = candidate.get("finishReason", finish), usage_of(event) or usage
            for part in (candidate.get("content") or {}).get("parts") or ():
                if function := part.get("functionCall"):
                    fields = {"id": function.get("id"), "signature": part.get("thoughtSignature")}
                    arguments = json.dumps(function.get("args") or {}, ensure_ascii=False)
                    tool_calls.append({"name": function["name"], "arguments": arguments, **present(fields)})
                elif part.get("text") and not part.get("thought"):
                    text.add(part["text"])
    if finish is None:
        raise await interrupted_error(call)
    reply = Completion(str(text), FINISHES.get(finish, finish), usage, tool_calls)
    if finish not in FINISHES:  # such as MALFORMED_FUNCTION_CALL
        raise call.no_result(f"the turn ended early ({finish})", code="PROVIDER_RESULT_CUT", rawOutput=reply.answer)
    return chat_output(call, reply)


def _fields(input: ChatInput) -> dict[str, Any]:
    tools = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": without_dialect(tool.input_schema)}
        for tool in input.tools
    ]
    config: dict[str, Any] = present({"maxOutputTokens": input.max_output_tokens})
    if input.json_schema:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": without_dialect(input.json_schema)}
    return {
        "contents": _contents(input.messages),
        "systemInstruction": {"parts": [{"text": input.system}]} if input.system else None,
        "tools": [{"functionDeclarations": tools}] if tools else None,
        "generationConfig": config or None,
    }


def _contents(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    """Convert the history. All the tool results of one turn must be in one content, with no text."""
    return [
        {"role": "model" if role == "assistant" else "user", "parts": [part for it in run for part in _parts(it)]}
        for role, run in groupby(messages, key=lambda message: message.role)
    ]


def _parts(message: ChatMessage) -> list[dict[str, Any]]:
    if message.role == "tool":
        try:
            output = json.loads(message.content)
        except ValueError:  # a modifier may have put plain text there
            output = message.content
        response = {"id": message.tool_call_id, "name": message.name, "response": {"output": output}}
        return [{"functionResponse": present(response)}]
    parts: list[dict[str, Any]] = [{"text": message.content}] if message.content else []
    for index, each in enumerate(message.tool_calls or ()):
        function = present({"id": each.id or None, "name": each.name, "args": each.parsed() or {}})
        own = None if ":" in (each.signature or "") else each.signature  # ours are base64, unlike another adapter's
        signature = own or (None if index else _NO_SIGNATURE)
        parts.append(present({"functionCall": function, "thoughtSignature": signature}))
    return parts
