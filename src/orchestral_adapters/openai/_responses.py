"""The `/responses` endpoint: translating a chat completions request, and reading the reply."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from .._providers.fields import present
from .._providers.streams import StreamedText, interrupted_error, json_events
from .._providers.text import Completion, refusal_of
from ..http import Call, RemoteJob, run_queued
from ._history import RESPONSES_ONLY, signed
from ._usage import read_usage

_CHAT_ONLY = {
    *("seed", "stop", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "prediction"),
    *("audio", "modalities", "functions", "function_call", "web_search_options"),
}
_MIN_OUTPUT_TOKENS = 16
_ENDS = ("response.completed", "response.incomplete", "response.failed")


def can_take(body: Mapping[str, Any]) -> bool:
    return not body.keys() & _CHAT_ONLY and body.get("max_completion_tokens", _MIN_OUTPUT_TOKENS) >= _MIN_OUTPUT_TOKENS


async def send(call: Call, body: dict[str, Any]) -> Completion:
    request = {"store": False} | _translated(body)
    if not request.get("stream"):
        return _completion(call, (await call.order("responses", json=request)).json())
    shown = StreamedText(call)
    async with call.stream_order("responses", json=request) as response:
        async for event in json_events(call, response):
            if event.get("type") == "response.output_text.delta":
                shown.add(event["delta"])
            elif event.get("type") in _ENDS or event.get("object") == "response":
                return _completion(call, event.get("response", event))
            elif event.get("type") == "error" or event.get("error"):
                raise await interrupted_error(call, event.get("error") or event)
    raise await interrupted_error(call)


async def send_in_background(call: Call, body: dict[str, Any]) -> Completion:
    async def submit() -> RemoteJob:
        request = _translated(body) | {"background": True, "store": True, "stream": False}
        return {"id": (await call.order("responses", json=request)).json()["id"]}

    async def poll(job: RemoteJob) -> Completion | None:
        response = (await call.request("GET", f"responses/{quote(job['id'], safe='')}")).json()
        return None if response["status"] in ("queued", "in_progress") else _completion(call, response)

    async def cancel(job: RemoteJob) -> None:
        await call.request("POST", f"responses/{quote(job['id'], safe='')}/cancel")

    return await run_queued(call, submit, poll, cancel)


def _translated(chat: dict[str, Any]) -> dict[str, Any]:
    """Translate a chat completions request. Options may use either API's names."""
    body = {name: value for name, value in chat.items() if name != "stream_options"}
    body["input"] = [item for message in body.pop("messages") for item in _items(message)]
    limits = [body.pop(name) for name in ("max_output_tokens", "max_completion_tokens", "max_tokens") if name in body]
    body["max_output_tokens"] = next(iter(limits), None)
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {"effort": effort, **body.get("reasoning", {})}
    format = body.pop("response_format", None)
    if format and "json_schema" in format:
        format = {"type": "json_schema", "strict": False, **format["json_schema"]}
    body["text"] = present({"format": format, "verbosity": body.pop("verbosity", None)}) | body.get("text", {}) or None
    # Here a tool is strict unless it says otherwise, which rules out optional arguments.
    body["tools"] = [_flat(tool, strict=False) for tool in body.get("tools", ())] or None
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _flat(body["tool_choice"])
    return present(body)


def _flat(tool: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    return {"type": "function", **defaults, **tool["function"]} if "function" in tool else tool


def _items(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    role, content, kept = message["role"], message["content"], message.get(RESPONSES_ONLY, {})
    yield from kept.get("reasoning", ())
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    elif isinstance(content, list):
        yield {"role": role, "content": [_part(part) for part in content]}
    elif content and kept.get("message"):
        text = {"type": "output_text", "text": content, "annotations": []}
        yield {"type": "message", "role": role, "status": "completed", "content": [text], **kept["message"]}
    elif content or role != "assistant":
        yield {"role": role, "content": content}
    for each in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": each["id"], **each["function"], **each.get(RESPONSES_ONLY, {})}


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}


def _completion(call: Call, response: dict[str, Any]) -> Completion:
    usage, status = read_usage(call, response.get("usage")), response["status"]
    reason = (response.get("incomplete_details") or {}).get("reason")
    if status in ("failed", "cancelled"):
        error = response.get("error") or {}
        is_refusal = "policy" in str(error.get("code")) or error.get("code") == "invalid_prompt"
        raise call.error("refused" if is_refusal else "failed", f"it ended as {status}. {error.get('message', '')}")
    reasoning, messages, functions = (
        [item for item in response["output"] if item["type"] == kind]
        for kind in ("reasoning", "message", "function_call")
    )
    answers = [message for message in messages if functions or message.get("phase") != "commentary"]
    parts = [part for message in answers for part in message["content"]]
    if (refusal := "".join(part.get("refusal", "") for part in parts)) or reason == "content_filter":
        raise refusal_of(call, refusal, "".join(part.get("text", "") for part in parts))
    # A reasoning item goes back only together with the ids of the items that followed it.
    reasoning = [present(item | {"status": None}) for item in reasoning if item.get("encrypted_content")]
    ids = {name: messages[0][name] for name in ("id", "phase") if messages[0].get(name)} if messages else {}
    turn = {RESPONSES_ONLY: {"reasoning": reasoning, "message": ids}}
    tool_calls = []
    for index, item in enumerate(functions):
        fields = {"id": item["call_id"], "name": item["name"], "arguments": item["arguments"]}
        own = {RESPONSES_ONLY: present({"id": item.get("id")})}
        tool_calls.append(signed(call, fields, own, {} if index else turn) if reasoning else fields)
    finish = "length" if status != "completed" else "tool_calls" if functions else "stop"
    return Completion("".join(part.get("text", "") for part in parts), finish, usage, tool_calls)
