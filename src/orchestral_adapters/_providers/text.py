"""Building prompts for a language model, and extracting its answer."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from orchestral_core._internal import json_values, without_reasoning
from orchestral_patterns.atomics import ImageToTextInput, TextGenerationInput

from ..http import Call
from ..http._bodies import with_whole_characters
from .json_schema import violation

_TASKS = {
    "caption": "Write a one-line caption for this.",
    "describe": "Describe this fully: the subjects, setting, composition, colours, light and any writing.",
    "judge": "Assess this: say what works and what does not, and give a verdict.",
    "extract-style": "Describe only the visual style: medium, palette, light, texture and mood. Leave out the subject.",
}


@dataclass(frozen=True)
class Completion:
    """A language model's answer, independent of the API."""

    text: str
    finish: str
    """`stop`, `length`, `tool_calls`, or the provider's own word for any other end."""
    usage: dict[str, Any]
    """The output's `usage` field, or an empty dict."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)

    @property
    def answer(self) -> str:
        return without_reasoning(with_whole_characters(self.text))


def question_of(input: TextGenerationInput | ImageToTextInput) -> str:
    if isinstance(input, TextGenerationInput):
        return input.prompt
    question = input.prompt or _TASKS[input.mode]
    if input.response_format == "json":  # its schema gives the shape, and a length would only cut it short
        return question
    return f"{question}\n\nAnswer in at most {input.max_length} characters."


def schema_of(input: TextGenerationInput | ImageToTextInput, call: Call) -> Any:
    """Return the schema for a JSON reply, if there is one."""
    schema = input.json_schema if input.response_format == "json" else None
    if not isinstance(schema, dict | None):
        raise call.error("invalid_input", 'jsonSchema must be an object, such as {"type": "object"}')
    return None if schema is None else without_dialect(schema)


def without_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema without `$schema`, which providers do not accept."""
    return {key: value for key, value in schema.items() if key != "$schema"}


def text_output(input: TextGenerationInput | ImageToTextInput, call: Call, reply: Completion) -> dict[str, Any]:
    text, is_json = reply.answer, input.response_format == "json"
    is_generation = isinstance(input, TextGenerationInput)
    # Prose that ran out of tokens is a result only where `finishReason` can say so.
    if reply.finish == "length" and (is_json or not text.strip() or not is_generation):
        raise _cut_off(call, reply)
    if not text.strip():
        raise call.no_result("the reply contains no text", rawOutput=with_whole_characters(reply.text))
    output = {"modality": "text", "text": _json_in(call, text, input.json_schema) if is_json else text, **reply.usage}
    if is_generation:
        output["finishReason"] = reply.finish if reply.finish in ("stop", "length", "tool_calls") else "other"
    return output


def chat_output(call: Call, reply: Completion) -> dict[str, Any]:
    if reply.finish == "length":
        raise _cut_off(call, reply)
    if not (reply.answer.strip() or reply.tool_calls):
        problem = f"the turn ({reply.finish}) has no text and no tool call"
        raise call.no_result(problem, rawOutput=with_whole_characters(reply.text))
    return {"text": reply.answer, "toolCalls": reply.tool_calls, **reply.usage}


def refusal_of(call: Call, reason: str, text: str) -> Exception:
    """Build the error for a refused or filtered reply, keeping any text that arrived first."""
    details = {"rawOutput": with_whole_characters(text)} if text else None
    return call.error("refused", reason or "content_filter", details=details)


def _cut_off(call: Call, reply: Completion) -> Exception:
    problem = "the reply was cut off, so raise maxOutputTokens"
    return call.no_result(problem, code="PROVIDER_RESULT_CUT", rawOutput=with_whole_characters(reply.text))


def _json_in(call: Call, text: str, schema: Any) -> str:
    """Extract the JSON from a code fence or from prose. Of several values, take the longest that fits."""
    try:
        found: list[object] = [json.loads(text)]
        is_bare = True
    except (ValueError, RecursionError):
        found, is_bare = [value for _, value in sorted(json_values(text), key=lambda each: -each[0])], False
    problems = []
    for value in found:
        if isinstance(value, json.JSONDecodeError):  # what can be read beside a longer broken value is a scrap of it
            problems.append(f"its JSON is malformed ({value})")
            break
        if problem := violation(value, schema):
            problems.append(f"its JSON does not fit the schema: {problem}")
        elif is_bare or schema or isinstance(value, dict) or "```" in text:  # or "[1]" in a sentence would pass
            with suppress(ValueError):
                written = json.dumps(value, ensure_ascii=False, allow_nan=False)
                return text if is_bare else written
    raise call.no_result(next(iter(problems), "the reply contains no JSON"), code="REPLY_UNUSABLE", rawOutput=text)
