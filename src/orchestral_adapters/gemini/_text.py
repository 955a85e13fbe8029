"""Text and vision."""

from typing import Any

from orchestral_patterns.atomics import ImageToTextInput, TextGenerationInput

from .._providers.text import Completion, question_of, schema_of, text_output
from ..http import Call
from ._content import FINISHES, generate

_DEFAULT_TEMPERATURE = TextGenerationInput.model_fields["temperature"].default


async def write(input: TextGenerationInput | ImageToTextInput, call: Call) -> dict[str, Any]:
    config: dict[str, Any] = {
        "responseMimeType": "application/json" if input.response_format == "json" else None,
        "responseJsonSchema": schema_of(input, call) or None,
    }
    if isinstance(input, TextGenerationInput):
        config |= {
            "maxOutputTokens": input.max_output_tokens,
            # Google advises against setting it, so only a temperature that was chosen is sent.
            "temperature": None if input.temperature == _DEFAULT_TEMPERATURE else input.temperature,
            "topP": input.top_p,
            "topK": input.top_k,
            "stopSequences": input.stop_sequences or None,
        }
    reply = await generate(input, call, question_of(input), config, input.system)
    return text_output(input, call, Completion(reply.text, FINISHES.get(reply.finish, reply.finish), reply.usage))
