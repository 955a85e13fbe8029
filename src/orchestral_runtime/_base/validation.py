"""Validates inputs and outputs against their pattern's schemas, and converts them to the JSON that is stored."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from orchestral_core import InputError, OutputError, Pattern, Policy, input_schema
from orchestral_core._internal import (
    adapter_for,
    describe_issues,
    dump_json,
    issues_of,
    load_json,
    repaired,
    storable,
    validate_text,
)

from .input_limits import check_limits, too_large
from .keys import IdempotencyNotSerialisableError

_SNAKE_KEY = re.compile(r'_\w*":')
_RAW_OUTPUT_LIMIT = 2**20


@dataclass(slots=True, eq=False, repr=False)
class ValidatedJson:
    """A value as it is stored, and as its schema parses it."""

    json: str
    parsed: Any


def input_text(input: Any, policy: Policy) -> str:
    """Serialize an input as JSON, or raise if it exceeds the policy's limits."""
    check_limits(input, policy)
    return bounded_json(input, policy)


def bounded_json(input: Any, policy: Policy) -> str:
    """Like `input_text`, for a value that is known not to be deeply nested."""
    try:
        text = dump_json(input)
    except ValueError as error:
        raise IdempotencyNotSerialisableError(error) from None
    if len(text) * 4 > policy.max_input_bytes and len(text.encode()) > policy.max_input_bytes:
        raise too_large(policy)
    return text


def check_input(pattern: Pattern, text: str) -> ValidatedJson:
    """Parse an input. The JSON has its defaults filled in, so that a replay sees exactly the same values."""
    schema = input_schema(pattern)
    try:
        parsed = validate_text(schema, text)
    except ValidationError as error:
        issues = issues_of(error)
        lacks_only_prompt = pattern.kind == "agent" and all(issue["path"] == ["prompt"] for issue in issues)
        if lacks_only_prompt and not load_json(text).get("prompt"):
            return ValidatedJson(text, load_json(text))  # the agent fails the job with a more specific code
        message = f"the input of {pattern.id} does not fit its schema ({describe_issues(issues)})."
        raise InputError(message, details={"patternId": pattern.id, "issues": issues}) from None
    if not isinstance(parsed, BaseModel):
        return ValidatedJson(text, parsed)
    filled = parsed.__pydantic_serializer__.to_json(parsed, by_alias=True, round_trip=True, warnings=False).decode()
    if filled == text or parsed.__pydantic_root_model__:
        return ValidatedJson(text, parsed)
    try:
        filled = dump_json(_with_defaults(_with_aliases(load_json(text), parsed), load_json(filled)))
        again = validate_text(schema, filled)
    except ValueError:
        return ValidatedJson(text, parsed)
    # A user's validators or serializers may not round-trip. If they do, use `again`, whose defaults count as set, as
    # they do in a replay.
    return ValidatedJson(filled, again) if again == parsed else ValidatedJson(text, parsed)


def _with_defaults(written: Any, filled: Any) -> Any:
    """Add the missing defaults to what was written. A field whose default is `None` stays absent."""
    if isinstance(written, list) and isinstance(filled, list) and len(written) == len(filled):
        return list(map(_with_defaults, written, filled))
    if not (isinstance(written, dict) and isinstance(filled, dict)):
        return written
    defaults = {key: value for key, value in filled.items() if key not in written and value is not None}
    return {key: _with_defaults(value, filled.get(key)) for key, value in written.items()} | defaults


def output_text(pattern: Pattern, output: Any) -> str:
    """Serialize an output as JSON. Types such as dates and dataclasses follow the pattern's schema."""
    try:
        return dump_json(output)
    except ValueError as error:
        try:
            if pattern.outputs is not None:
                adapter = adapter_for(pattern.outputs)
                return adapter.dump_json(adapter.validate_python(output, strict=True), by_alias=True).decode()
        except ValueError:
            pass
        with suppress(ValueError, RecursionError):
            return dump_json(repaired(output))
        raise _mismatch(pattern, error, output) from None


def check_output(pattern: Pattern, text: str, *, strict: bool) -> ValidatedJson:
    """Validate an output. Unknown keys are kept and no defaults are added. Only snake_case keys are renamed."""
    if not strict or pattern.outputs is None:
        return ValidatedJson(text, None)
    try:
        parsed = validate_text(pattern.outputs, text)
    except ValidationError as error:
        raw = load_json(text) if len(text) <= _RAW_OUTPUT_LIMIT else text[:_RAW_OUTPUT_LIMIT]
        raise _mismatch(pattern, error, raw) from None
    if "_" in text and _SNAKE_KEY.search(text):
        text = dump_json(_with_aliases(load_json(text), parsed))
    return ValidatedJson(text, parsed)


def _mismatch(pattern: Pattern, error: ValueError, raw: Any) -> OutputError:
    issues = issues_of(error)
    return OutputError(
        f"the output of {pattern.id} does not fit its schema ({describe_issues(issues)}). It is in details.rawOutput.",
        details={"patternId": pattern.id, "kind": pattern.kind, "issues": issues, "rawOutput": storable(raw)},
    )


def _with_aliases(raw: Any, parsed: Any) -> Any:
    """Return `raw` with each field's Python name replaced by its JSON name."""
    if isinstance(raw, list) and isinstance(parsed, list | tuple) and len(raw) == len(parsed):
        return [_with_aliases(item, twin) for item, twin in zip(raw, parsed, strict=True)]
    if not (isinstance(raw, dict) and isinstance(parsed, BaseModel)):
        return raw
    fields = type(parsed).model_fields
    names = {field.alias or name: name for name, field in fields.items()}
    spelled = {}
    for key, value in raw.items():
        alias = (fields[key].alias or key) if key in fields and key not in names else key
        if alias == key or alias not in raw:
            spelled[alias] = _with_aliases(value, getattr(parsed, names[alias])) if alias in names else value
    return spelled
