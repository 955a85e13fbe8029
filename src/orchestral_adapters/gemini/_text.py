"""Text and vision."""

from typing import Any

from orchestral_patterns.atomics import ImageToTextInput, TextGenerationInput

from .._providers.text import question_of, schema_of, text_output
from ..http import Call
from ._content import generate

_FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}


async def write(input: TextGenerationInput | ImageToTextInput, call: Call) -> dict[str, Any]:
    config: dict[str, Any] = {
        "responseMimeType": "application/json" if input.response_format == "json" else None,
        "responseJsonSchema": schema_of(input) or None,
    }
    if isinstance(input, TextGenerationInput):
        config |= {
            "maxOutputTokens": input.max_output_tokens,
            "temperature": input.temperature,
            "topP": input.top_p,
            "topK": input.top_k,
            "stopSequences": input.stop_sequences or None,
        }
    reply = await generate(input, call, question_of(input), config, input.system)
    # Thoughts are billed as output.
    written = sum(reply.usage.get(name) or 0 for name in ("candidatesTokenCount", "thoughtsTokenCount"))
    tokens = reply.usage.get("promptTokenCount"), written
    return text_output(input, call, reply.text, _FINISHES.get(reply.finish, "other"), tokens)
