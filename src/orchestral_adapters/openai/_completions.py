"""`/chat/completions`, streamed or not."""

import json
from dataclasses import dataclass, field
from typing import Any

from .._providers.streams import StreamedText, interrupted_error, json_events
from .._providers.text import Completion, refusal_of
from ..http import Call
from ._compatibility import text_of
from ._faults import result_of
from ._history import RESPONSES_ONLY, signed
from ._usage import read_usage

_FINISHES = {"function_call": "tool_calls", "model_length": "length", "max_tokens": "length"}


@dataclass
class _PartialToolCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class _Accumulator:
    """Accumulates the events of a stream. A complete reply counts as one event."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.finish: str | None = None
        self._texts: list[str] = []
        self._refusal = ""
        self._usage: dict[str, Any] = {}
        self._reasoning: dict[str, list[Any]] = {}
        self._tool_calls: list[_PartialToolCall] = []
        self._by_index: dict[object, _PartialToolCall] = {}

    def add(self, event: dict[str, Any]) -> str:
        """Add an event, and return its new text."""
        self._usage = read_usage(self._call, event.get("usage"), "prompt_tokens", "completion_tokens") or self._usage
        choice: dict[str, Any] = next((each for each in event.get("choices") or () if not each.get("index")), {})
        self.finish = choice.get("finish_reason") or self.finish
        delta = choice.get("delta") or choice.get("message") or {}
        self._refusal += delta.get("refusal") or ""
        for name in ("reasoning_content", "reasoning_details"):  # DeepSeek's and its peers', and OpenRouter's
            if delta.get(name) is not None:
                self._reasoning.setdefault(name, []).append(delta[name])
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
        self._texts.append(text_of(delta.get("content")))
        return self._texts[-1]

    def completion(self) -> Completion:
        if self._refusal or self.finish == "content_filter":
            raise refusal_of(self._call, self._refusal, "".join(self._texts))
        turn = {
            name: "".join(pieces) if name == "reasoning_content" else [item for piece in pieces for item in piece]
            for name, pieces in self._reasoning.items()
        }
        tool_calls = []
        for index, each in enumerate(self._tool_calls):
            fields = {"id": each.id, "name": each.name, "arguments": "".join(each.arguments)}
            tool_calls.append(signed(self._call, fields, each.extra, {} if index else turn))
        finish = self.finish or "other"
        return Completion("".join(self._texts), _FINISHES.get(finish, finish), self._usage, tool_calls)

    def _add_to_call(self, piece: dict[str, Any]) -> None:
        """Pieces of one call share an index. Some servers give every call the same one, so a new id starts a call."""
        index, id, function = piece.get("index"), piece.get("id") or "", piece.get("function") or {}
        current = self._by_index.get(index)
        if current is None or (id and current.id and id != current.id):
            self._tool_calls.append(current := _PartialToolCall())
            self._by_index[index] = current
        current.id, current.name = current.id or id, current.name or function.get("name") or ""
        arguments = function.get("arguments") or ""
        current.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if piece.get("extra_content"):  # Gemini's thought signature
            current.extra["extra_content"] = piece["extra_content"]


async def send(call: Call, body: dict[str, Any]) -> Completion:
    body, reply = body | {"messages": [_plain(message) for message in body["messages"]]}, _Accumulator(call)
    if not body.get("stream"):
        whole = result_of(call, await call.order("chat/completions", json=body))
        reply.add(whole | {"choices": whole["choices"]})  # a reply of another shape is not an empty one
        return reply.completion()
    shown = StreamedText(call)
    async with call.stream_order("chat/completions", json=body) as response:
        async for event in json_events(call, response):
            if event.get("error"):
                raise await interrupted_error(call, event["error"])
            shown.add(reply.add(event))
    completion = reply.completion()
    if reply.finish is None:
        raise await interrupted_error(call)
    return completion


def _plain(item: dict[str, Any]) -> dict[str, Any]:
    return {
        key: [_plain(each) for each in value] if key == "tool_calls" else value
        for key, value in item.items()
        if key != RESPONSES_ONLY
    }
