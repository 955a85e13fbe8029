"""Job ids, and the idempotency keys that identify equal requests."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from orchestral_core import InputError, JobSpec, Pattern
from orchestral_core._internal import dump_json, json_encoder, model_as_json

KEY_LENGTH = 64
_ORDERED_VERSION = re.compile(r"v?(\d{1,20}(?:[.-]\d{1,20})*)(?:\+.*)?")

_write_sorted = json_encoder(sort_keys=True).encode


class IdempotencyNotSerialisableError(InputError, tag="not-serialisable"):
    """Raised when a request cannot be serialized as JSON, so the job can be neither keyed nor stored."""

    code = "IDEMPOTENCY_NOT_SERIALISABLE"

    def __init__(self, problem: object) -> None:
        super().__init__(f"the request is not JSON ({problem}). Store bytes with media.put, and pass them as assets.")


def new_id() -> str:
    """Return a version 7 UUID. It starts with the time, so new ids go to one end of an index.

    The time includes a fraction of the millisecond, because stores order the rows of one millisecond by id.
    """
    ticks, random = (time.time_ns() * 4096 // 1_000_000).to_bytes(8).hex(), os.urandom(8).hex()
    return f"{ticks[1:9]}-{ticks[9:13]}-7{ticks[13:]}-a{random[:3]}-{random[4:]}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def canonical(value: Any) -> str:
    """Return JSON that is the same for equal values, with keys sorted and `1.0` written as `1`."""
    try:
        text = _write_sorted(value)
        if not text.isascii():
            text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise IdempotencyNotSerialisableError(error) from None
    return _write_sorted(json.loads(text, parse_float=_whole_if_possible)) if ".0" in text else text


def _whole_if_possible(literal: str) -> float:
    return int(literal[:-2]) if literal.endswith(".0") else float(literal)


def as_written(input: Any) -> Any:
    """Return an input without its unset defaults, so that a model has the same key as the equivalent dict."""
    if type(input) is dict or not isinstance(input, BaseModel) or input.__pydantic_root_model__:
        return input
    unwritten = {
        name
        for name, field in type(input).model_fields.items()
        if name not in input.model_fields_set
        and getattr(input, name)
        == (field.default_factory() if field.default_factory in (list, dict) else field.default)
    }
    return model_as_json(input, unwritten)


def derive_idempotency_key(spec: JobSpec | Mapping[str, Any]) -> str:
    """Return the key that identifies a request which has no `idempotency_key` of its own.

    It is a hash of everything in the spec that can change the result.

    Raises:
        IdempotencyNotSerialisableError: If the spec cannot be serialized as JSON.
    """
    spec = spec if isinstance(spec, JobSpec) else JobSpec.model_validate(spec)
    text = (
        f'{{"patternId":{dump_json(spec.pattern_id)},"input":{canonical(as_written(spec.input))}'
        f',"assets":{"null" if spec.assets is None else canonical(spec.assets)}'
        f',"sessionId":{"null" if spec.session_id is None else canonical(spec.session_id)}'
        f',"stepIndex":{0 if spec.step_key else spec.step_index or 0}'
    )
    for name, value in (
        ("stepKey", spec.step_key),
        ("providerOptions", spec.provider_options),
        ("excludeModel", spec.resolve_hints and spec.resolve_hints.exclude_model),
        ("resumeFromRunId", spec.resume_from_run_id),
        ("model", spec.model),
    ):
        if value:
            text += f',"{name}":{canonical(value)}'
    return digest(text + "}")


def step_content(pattern_id: str, input: Any, assets: Any, provider_options: Any, model: str | None) -> str:
    """Return a hash of what a step requests."""
    content = [pattern_id, as_written(input), assets or None, provider_options or None]
    return digest(canonical(content if model is None else [*content, model]))


def named_path(effective_id: str) -> str:
    """Return the path of a step under `identity="id"`."""
    return f"={effective_id}"


def with_version(key: str, pattern: Pattern) -> str:
    """Return a derived key for the pattern's current version. All versions share the first 64 characters."""
    return key[:KEY_LENGTH] if pattern.version is None else f"{key[:KEY_LENGTH]}@{digest(str(pattern.version))[:12]}"


def is_older(version: str | int | None, other: str | int | None) -> bool:
    """Compare two versions. Return false unless both are numbers joined by dots or dashes, like `v1.2` or a date."""
    parts = [_ORDERED_VERSION.fullmatch(str(each)) for each in (version or 0, other)]
    if parts[0] is None or parts[1] is None:
        return False
    first, second = ([int(number) for number in re.split("[.-]", part[1])] for part in parts if part)
    return first < second


def join_path(outer: str, name: str) -> str:
    """Return the effective id of a step, such as `outer/inner`."""
    return f"{outer}/{name}" if outer else name


def is_within(step: str, outer: str) -> bool:
    """Whether an effective id is `outer` or lies below it. Every id lies below the root's, which is empty."""
    return not outer or step == outer or step.startswith(f"{outer}/")
