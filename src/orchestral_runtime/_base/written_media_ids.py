"""Removes the media ids that a model writes in its text.

Media is shared between sessions, and any code that holds an id can read the bytes. A host checks the ids in a request,
but a user could also have a model write one ("reverse this string") for a pattern that takes an asset from the reply.
"""

import re
from typing import Any

from orchestral_core import to_json
from orchestral_core.media import MEDIA_ID

_ID_IN_ANY_CASE = re.compile(MEDIA_ID.pattern, re.IGNORECASE)
_ESCAPED_ID_CHARACTER = re.compile(r"\\u00(2d|3[0-9]|[46][1-68]|[57]3)", re.IGNORECASE)  # as JSON may write it


def without_written_media_ids(reply: Any, input_json: str) -> Any:
    """Return a model's reply with `[asset]` in place of each id in its `text` that was not in its input."""
    text = reply.get("text") if isinstance(reply, dict) else getattr(reply, "text", None)
    if not isinstance(text, str) or ("256-" not in text and "\\u00" not in text):
        return reply
    plain = _ESCAPED_ID_CHARACTER.sub(lambda escape: chr(int(escape[1], 16)), text)
    given = set(MEDIA_ID.findall(input_json))
    masked = _ID_IN_ANY_CASE.sub(lambda found: found[0] if found[0] in given else "[asset]", plain)
    if masked == plain:
        return reply
    return {**(reply if isinstance(reply, dict) else to_json(reply)), "text": masked}
