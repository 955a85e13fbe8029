"""Reading structured data out of what a language model wrote."""

import json
import re
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, Field

from orchestral_core import OutputError, Schema, to_json_schema, validate

T = TypeVar("T")

_OPENING = re.compile(r'\{\s*["}]|\[')
_MAX_OPENINGS = 200
# Some chat templates put the opening tag in the prompt, so that the reply has only the closing one.
_REASONING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)|.*?^</think>", re.DOTALL | re.MULTILINE)


class UnusableReply(OutputError, ValueError, tag="unusable-reply"):
    """A reply that the model may put right if it is told what is wrong."""

    code = "REPLY_UNUSABLE"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is blank")
    return text


Words: TypeAlias = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
"""Planned text that a later step is paid to draw or to speak, so it cannot be blank."""


def without_reasoning(reply: str) -> str:
    """A reply less the `<think>` block that reasoning models open with, whose drafts are not the answer."""
    return reply[reasoning.end() :].lstrip() if (reasoning := _REASONING.match(reply)) else reply


def parse_json_with_schema(text: str, schema: type[T], label: str) -> T:
    """The JSON in a reply, which may stand in a code fence or among sentences.

    Of several values, the longest that fits is taken. Malformed JSON raises `UnusableReply`, naming `label`; JSON
    that misses the schema raises pydantic's `ValidationError`.
    """
    errors: list[ValueError] = []
    for _, found in sorted(_json_values(without_reasoning(text)), key=lambda candidate: -candidate[0]):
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


def _json_values(text: str) -> list[tuple[int, object]]:
    """The outermost objects and lists in `text`, each with its length. A broken one is given as its error."""
    decoder = json.JSONDecoder(strict=False)  # models often leave a line break unescaped
    found: list[tuple[int, object]] = []
    end = 0
    while len(found) < _MAX_OPENINGS and (opening := _OPENING.search(text, end)):
        try:
            value, end = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            value, end = error, max(error.pos, opening.start() + 1)
        except (RecursionError, ValueError):
            value, end = json.JSONDecodeError("Too deep or too large", text, opening.start()), len(text)
        found.append((end - opening.start(), value))
    return found


_rendered = lru_cache(maxsize=256)(to_json_schema)


def to_json_schema_cached(schema: Schema) -> dict[str, Any]:
    """`to_json_schema`, rendered once for each schema. Do not change the result."""
    return _rendered(schema)
