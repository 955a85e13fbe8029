"""Text and vision, by `/chat/completions`."""

from typing import Any

from orchestral_patterns.atomics import ImageToTextInput, TextGenerationInput

from .._providers.fields import extras, request_body
from .._providers.text import question_of, schema_of, text_output
from ..http import Call
from ._compatibility import send_with_fallbacks, text_of, without_large_bounds
from ._faults import result_of

_FINISHES = {"stop": "stop", "length": "length", "tool_calls": "tool_calls", "function_call": "tool_calls"}


async def write(input: TextGenerationInput | ImageToTextInput, call: Call) -> dict[str, Any]:
    fields = {"messages": await _messages(input, call), "response_format": _response_format(input)}
    if isinstance(input, TextGenerationInput):
        fields |= {
            "max_completion_tokens": input.max_output_tokens,
            "temperature": input.temperature,
            "top_p": input.top_p,
            "stop": input.stop_sequences or None,
        }
    body = request_body(input, call, fields | extras(input, "seed", "reasoningEffort")) | {"model": call.model_id}
    reply = result_of(call, await send_with_fallbacks(lambda body: call.order("chat/completions", json=body), body))
    if not reply["choices"]:
        raise call.no_result("the reply holds no text")
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    message, finish = choice.get("message") or {}, choice.get("finish_reason")
    if message.get("refusal") or finish == "content_filter":
        raise call.error("refused", message.get("refusal") or "content_filter")
    tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return text_output(input, call, text_of(message.get("content")), _FINISHES.get(finish, "other"), tokens)


async def _messages(input: TextGenerationInput | ImageToTextInput, call: Call) -> list[dict[str, Any]]:
    instructions = [input.system] if input.system else []
    if input.response_format == "json" and not schema_of(input):
        instructions.append("Reply with one JSON object.")  # JSON mode is refused unless a message has the word
    question = question_of(input)
    urls = [(await call.file(ref)).data_url for ref in call.ctx.assets_in("source")]
    parts = [{"type": "text", "text": question}, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
    system = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
    return [*system, {"role": "user", "content": parts if urls else question}]


def _response_format(input: TextGenerationInput | ImageToTextInput) -> Any:
    if schema := schema_of(input):
        # Not `strict`, which refuses any schema that has an optional property.
        return {"type": "json_schema", "json_schema": {"name": "reply", "schema": without_large_bounds(schema)}}
    return {"type": "json_object"} if input.response_format == "json" else None
