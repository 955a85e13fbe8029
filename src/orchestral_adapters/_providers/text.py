"""What to ask a language model, and what counts as its answer."""

import re
from typing import Any

from orchestral_patterns.atomics import ImageToTextInput, TextGenerationInput

from ..http import Call

_TASKS = {
    "caption": "Write a one-line caption for this.",
    "describe": "Describe this fully: the subjects, setting, composition, colours, light and any writing.",
    "judge": "Assess this: say what works and what does not, and give a verdict.",
    "extract-style": "Describe only the visual style: medium, palette, light, texture and mood. Leave out the subject.",
}
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def question_of(input: TextGenerationInput | ImageToTextInput) -> str:
    if isinstance(input, TextGenerationInput):
        return input.prompt
    question = input.prompt or _TASKS[input.mode]
    if input.response_format == "json":  # its schema gives the shape, and a length would only cut it short
        return question
    return f"{question}\n\nAnswer in at most {input.max_length} characters."


def schema_of(input: TextGenerationInput | ImageToTextInput) -> Any:
    """The schema for a JSON reply, if there is one."""
    schema = input.json_schema if input.response_format == "json" else None
    return without_dialect(schema) if isinstance(schema, dict) else None


def without_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema without its `$schema`, which providers do not know."""
    return {key: value for key, value in schema.items() if key != "$schema"}


def text_output(
    input: TextGenerationInput | ImageToTextInput, call: Call, text: str, finish: str, tokens: tuple[Any, Any]
) -> dict[str, Any]:
    """The output for a reply. `tokens` are those read and written, where the provider counts them."""
    is_json = input.response_format == "json"
    if finish == "length" and (is_json or not text.strip()):
        raise call.no_result("the reply was cut off, so raise maxOutputTokens", code="PROVIDER_RESULT_CUT")
    if not text.strip():
        raise call.no_result("the reply holds no text")
    if is_json and (fenced := _FENCED.fullmatch(text.strip())):
        text = fenced[1].strip()
    output: dict[str, Any] = {"modality": "text", "text": text}
    if isinstance(input, TextGenerationInput):
        output["finishReason"] = finish
        if all(isinstance(count, int) and count >= 0 for count in tokens):
            output["usage"] = {"inputTokens": tokens[0], "outputTokens": tokens[1]}
    return output
