"""Parses structured data from a language model's reply."""

import json
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, Field

from orchestral_core import OutputError, Schema, to_json_schema, validate
from orchestral_core._internal import json_values, without_reasoning

T = TypeVar("T")


class UnusableReply(OutputError, ValueError, tag="unusable-reply"):
    """Raised for a reply that the model may be able to correct. `Production.plan` then asks again."""

    code = "REPLY_UNUSABLE"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is blank")
    return text


Words: TypeAlias = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
"""A string field that must not be blank, for planned text that a later step pays to draw or speak."""


def parse_json_with_schema(text: str, schema: type[T], label: str) -> T:
    """Find the JSON in a model's reply, and parse it with `schema`.

    The JSON may be inside a code fence or surrounded by prose. If there are several values, the longest one that
    matches the schema is returned.

    Raises:
        UnusableReply: If the reply has no JSON, or it is malformed. The message starts with `label`.
        pydantic.ValidationError: If the JSON does not match the schema.
    """
    errors: list[ValueError] = []
    for _, found in sorted(json_values(without_reasoning(text)), key=lambda candidate: -candidate[0]):
        if isinstance(found, json.JSONDecodeError):
            # Any shorter value next to a malformed one is only a fragment of it, or an example.
            errors.append(UnusableReply(f"{label}: the JSON is malformed ({found})."))
            break
        try:
            value: T = validate(schema, found)
        except ValueError as error:
            errors.append(error)
        else:
            return value
    raise errors[0] if errors else UnusableReply(f"{label}: the reply holds no JSON.")


_rendered = lru_cache(maxsize=256)(to_json_schema)


def to_json_schema_cached(schema: Schema) -> dict[str, Any]:
    """Return the cached result of `to_json_schema`. The dict is shared, so do not modify it."""
    return _rendered(schema)
