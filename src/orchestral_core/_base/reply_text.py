"""Extracts the answer from a language model's reply."""

import json
import re

_OPENING = re.compile(r'\{\s*["}]|\[')
_MAX_OPENINGS = 200
# Some chat templates put the opening tag in the prompt, so that the reply has only the closing one.
_REASONING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)|.*?^</think>", re.DOTALL | re.MULTILINE)


def without_reasoning(reply: str) -> str:
    """Remove the `<think>` block that reasoning models start with, so that their drafts are not taken as the answer."""
    return reply[reasoning.end() :].lstrip() if (reasoning := _REASONING.match(reply)) else reply


def json_values(text: str) -> list[tuple[int, object]]:
    """Return `(length, value)` for each outermost JSON object or list in `text`.

    For malformed JSON, the value is the `JSONDecodeError`.
    """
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
