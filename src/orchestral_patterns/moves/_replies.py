"""Reading structured data out of what a language model wrote."""

import json
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, Field

from orchestral_core import OutputError, Schema, to_json_schema, validate
from orchestral_core._internal import json_values, without_reasoning

T = TypeVar("T")


class UnusableReply(OutputError, ValueError, tag="unusable-reply"):
    """A reply that the model may put right if it is told what is wrong."""

    code = "REPLY_UNUSABLE"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is blank")
    return text


Words: TypeAlias = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
"""Planned text that a later step is paid to draw or to speak, so it cannot be blank."""


def parse_json_with_schema(text: str, schema: type[T], label: str) -> T:
    """The JSON in a reply, which may stand in a code fence or among sentences.

    Of several values, the longest that fits is taken. Malformed JSON raises `UnusableReply`, naming `label`; JSON
    that misses the schema raises pydantic's `ValidationError`.
    """
    errors: list[ValueError] = []
    for _, found in sorted(json_values(without_reasoning(text)), key=lambda candidate: -candidate[0]):
        if isinstance(found, json.JSONDecodeError):
            # What can be read beside a longer broken value is a scrap of it, or an example.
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
    """`to_json_schema`, rendered once for each schema. Do not change the result."""
    return _rendered(schema)
