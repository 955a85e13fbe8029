"""Helpers for building prompts and for letting an application override them."""

import hashlib
import json
from collections.abc import Mapping


def resolve_prompts(defaults: Mapping[str, str], overrides: Mapping[str, str] | None) -> dict[str, str]:
    """Return the default prompts with the overrides applied.

    Override keys may be in snake_case. Unknown keys are ignored.
    """
    given = {_spelling(key): text for key, text in (overrides or {}).items() if text is not None}
    return {key: given.get(_spelling(key), text) for key, text in defaults.items()}


def _spelling(key: str) -> str:
    return key.replace("_", "").lower()


def prompts_version(defaults: Mapping[str, str], prompts: Mapping[str, str]) -> str | None:
    """Return a meta `version` that identifies the overridden prompts, or `None` if there are none.

    With it, a job that uses new prompts does not reuse a result that was made with the old ones.
    """
    changed = sorted((key, text) for key, text in prompts.items() if text != defaults.get(key))
    return f"prompts-{hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:16]}" if changed else None


def tagged(**values: object) -> str:
    """Wrap each value in a tag named after its keyword, so that a model can tell content from instructions.

    Values that are `None` or blank are left out.

    ```python
    assert tagged(topic="tides", style=None).splitlines() == ["<TOPIC>", "tides", "</TOPIC>"]
    ```
    """
    given = {name.upper(): str(value) for name, value in values.items() if value is not None}
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in given.items() if text.strip())


def style_tag(style: str | None) -> str:
    """Return a `<STYLE>` element to append to a prompt, or an empty string if there is no style."""
    return f"\n<STYLE>\n{style}\n</STYLE>" if style else ""


def paragraphs(*parts: str | None) -> str:
    """Join the parts with blank lines, leaving out any that are blank or `None`."""
    return "\n\n".join(part for part in parts if part and part.strip())


def shorten(text: str, limit: int) -> str:
    """Return `text` truncated to `limit` characters, ending in an ellipsis if it was cut."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def preview(text: str) -> str:
    """Return `text` as a single line of at most 80 characters, for showing in a question."""
    return shorten(" ".join(text.split()), 80)


def format_usd(amount: float) -> str:
    """Format an amount in dollars with two decimal places, or up to six if it needs them."""
    whole, _, fraction = f"{amount:.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
