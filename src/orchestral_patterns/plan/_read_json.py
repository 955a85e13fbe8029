"""JSON with positions. The standard parser judges the syntax, and a second pass notes where each token is."""

import json
import re
from contextlib import suppress

from ._source import Builder, Source, SourceError, integer

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}"]+')
_INTEGER = re.compile(r"-?[0-9]+")


def read_json(text: str) -> Source:
    try:
        with suppress(RecursionError):  # the builder's limit is lower, and it can say where
            json.loads(text, parse_int=len)
    except json.JSONDecodeError as error:
        message = f"This is not JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}."
        raise SourceError("SYNTAX", error.pos, message, _hint(text, error)) from None
    builder = Builder()
    for match in _TOKEN.finditer(text):
        token, offset = match[0], match.start()
        if token in ("{", "["):
            builder.open({} if token == "{" else [], offset)
        elif token in ("}", "]"):
            builder.close()
        elif builder.wants_key:
            builder.key(json.loads(token), offset)
        else:
            builder.scalar(integer(token, 10, offset) if _INTEGER.fullmatch(token) else json.loads(token), offset)
    assert builder.root is not None
    return Source(builder.root, builder.errors, [])


def _hint(text: str, error: json.JSONDecodeError) -> str:
    before, after = text[: error.pos].rstrip(), text[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove it, or write the plan in YAML."
    if re.match(r",\s*[\]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        return "Remove the comma after the last item."
    if after.startswith(("'", "\u2018", "\u201c")):
        return 'Use plain double quotes (").'
    if after.startswith("\xa0"):
        return "This is a no-break space. Replace it with a plain one."
    if error.msg.startswith("Invalid control"):
        return "Close the string, or write a line break inside it as \\n and a tab as \\t."
    if error.msg.startswith("Extra data"):
        return "A file holds one plan. Remove what follows it."
    return "Look for a missing comma, quote or bracket just before this."
