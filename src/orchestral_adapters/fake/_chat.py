"""A scripted language model, for testing agents."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from orchestral_core import (
    ChatInput,
    ChatOutput,
    ChatToolCall,
    ChatUsage,
    DispatchContext,
    DispatchResult,
    InputError,
    to_json,
)
from orchestral_core._internal import CHAT_PATTERN_ID

from ._models import FakeCall, FakeModel, _play

_CHARS_PER_TOKEN = 4


def tool_call(name: str, arguments: Mapping[str, Any] | str | None = None, /, **more: Any) -> ChatToolCall:
    """Build a tool call for a script, as in `tool_call("text-to-image", prompt="a fox")`.

    If `arguments` is a string, it is sent unchanged, even if it is not valid JSON.
    """
    text = arguments if isinstance(arguments, str) else json.dumps(to_json({**(arguments or {}), **more}))
    return ChatToolCall(name=name, arguments=text)


def fake_chat(
    script: Iterable[Any] = (), *, reply: Any = None, id: str = "fake:chat", cost: float | None = None, **options: Any
) -> FakeModel:
    """Create a fake `chat` model, for testing agents. It streams its text, and counts four characters as a token.

    `script` has one entry for each turn, and `reply` is used once it runs out. The entry is chosen by the number of
    replies in the history, so a restarted conversation continues at the right one.

    An entry can be text, a `tool_call`, a list of those, an exception to raise or `HANG`. It can also be a sync or
    async function of `(input, ctx)` that returns any of these.
    """
    if isinstance(script, str | ChatToolCall):
        raise InputError("script must be a list with one entry for each turn. To repeat one answer, pass reply.")
    provider, _, model_id = id.rpartition(":")
    provider = provider or "fake"
    name, entries = f"{provider}:{model_id}", deque(script)
    calls: list[FakeCall] = []

    async def answer(input: ChatInput, ctx: DispatchContext) -> ChatOutput:
        turn = sum(message.role == "assistant" for message in input.messages)
        entry = await _play(entries[turn] if turn < len(entries) else reply, input, ctx)
        if entry is None:
            raise InputError(f"the script of {name} has no entry for turn {turn + 1}. Add one, or pass reply.")
        parts = entry if isinstance(entry, list | tuple) else [entry]
        text = "".join(part for part in parts if isinstance(part, str))
        asked = [ChatToolCall.model_validate(part) for part in parts if not isinstance(part, str)]
        for word in re.findall(r"\s*\S+\s*|\s+", text):
            ctx.delta(word)
        read, written = len(input.model_dump_json()), len(text) + sum(len(call.arguments) for call in asked)
        usage = ChatUsage(input_tokens=read // _CHARS_PER_TOKEN, output_tokens=written // _CHARS_PER_TOKEN)
        return ChatOutput(
            text=text, tool_calls=asked, usage=usage, cost=cost, latency_ms=0, model=name, provider=provider
        )

    async def recorded(input: ChatInput, ctx: DispatchContext) -> DispatchResult:
        calls.append(call := FakeCall(name, CHAT_PATTERN_ID, to_json(input), []))
        try:
            call.output = to_json(await answer(input, ctx))
        except BaseException as error:
            call.status = "cancelled" if isinstance(error, asyncio.CancelledError) else "failed"
            raise
        call.status = "done"
        return DispatchResult(call.output)

    fields: dict[str, Any] = {"inputs": ["text"], "outputs": ["text"], "capabilities": [CHAT_PATTERN_ID], **options}
    return FakeModel(provider=provider, model_id=model_id, call=recorded, calls=calls, script=entries, **fields)
