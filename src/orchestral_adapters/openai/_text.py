"""Text and vision."""

from dataclasses import replace
from typing import Any

from orchestral_patterns.atomics import ImageToTextInput, TextGenerationInput

from .._providers.fields import extras, request_body
from .._providers.inputs import PICTURE_FORMATS, input_file
from .._providers.text import question_of, schema_of, text_output
from ..http import Call
from ._compatibility import without_large_bounds
from ._language import Api, complete

_FORMATS = PICTURE_FORMATS | {"image/gif"}
_MAX_PICTURE_BYTES = 20_000_000


async def write(api: Api, input: TextGenerationInput | ImageToTextInput, call: Call) -> dict[str, Any]:
    fields = {"messages": await _messages(input, call), "response_format": _response_format(input, call)}
    if isinstance(input, TextGenerationInput):
        fields |= {
            "max_completion_tokens": input.max_output_tokens,
            "temperature": input.temperature,
            "top_p": input.top_p,
            "stop": input.stop_sequences or None,
        }
    reply = await complete(call, api, request_body(input, call, fields | extras(input, "seed", "reasoningEffort")))
    for stop in filter(None, getattr(input, "stop_sequences", None) or ()):
        if stop in reply.answer:  # the model does not take `stop`
            reply = replace(reply, text=reply.answer.partition(stop)[0], finish="stop")
    return text_output(input, call, reply)


async def _messages(input: TextGenerationInput | ImageToTextInput, call: Call) -> list[dict[str, Any]]:
    instructions = [input.system] if input.system else []
    if input.response_format == "json" and not schema_of(input, call):
        instructions.append("Reply with one JSON object.")  # JSON mode is refused unless a message has the word
    question = question_of(input)
    urls = [(await input_file(call, ref, _FORMATS, _MAX_PICTURE_BYTES)).data_url for ref in call.ctx.assets]
    parts = [*({"type": "image_url", "image_url": {"url": url}} for url in urls), {"type": "text", "text": question}]
    system = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
    return [*system, {"role": "user", "content": parts if urls else question}]


def _response_format(input: TextGenerationInput | ImageToTextInput, call: Call) -> Any:
    if schema := schema_of(input, call):
        # Not `strict`, which refuses any schema that has an optional property.
        return {"type": "json_schema", "json_schema": {"name": "reply", "schema": without_large_bounds(schema)}}
    return {"type": "json_object"} if input.response_format == "json" else None
