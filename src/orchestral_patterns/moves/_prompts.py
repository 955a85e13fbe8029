"""Putting prompts together, and letting a host replace them."""

import hashlib
import json
from collections.abc import Mapping


def resolve_prompts(defaults: Mapping[str, str], overrides: Mapping[str, str] | None) -> dict[str, str]:
    """The defaults with the overrides laid over them. Keys may be in snake_case, and unknown ones are ignored."""
    given = {_spelling(key): text for key, text in (overrides or {}).items() if text is not None}
    return {key: given.get(_spelling(key), text) for key, text in defaults.items()}


def _spelling(key: str) -> str:
    return key.replace("_", "").lower()


def prompts_version(defaults: Mapping[str, str], prompts: Mapping[str, str]) -> str | None:
    """A `version` for a meta, so that a job with changed prompts does not get the result of the old ones."""
    changed = sorted((key, text) for key, text in prompts.items() if text != defaults.get(key))
    return f"prompts-{hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:16]}" if changed else None


def tagged(**values: object) -> str:
    """Each value in an element named for it, so that a model can tell material from instructions.

    Values that are `None` or blank are left out.
    """
    given = {name.upper(): str(value) for name, value in values.items() if value is not None}
    return "\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in given.items() if text.strip())


def style_tag(style: str | None) -> str:
    """A `<STYLE>` element to append to a prompt, or nothing if there is no style."""
    return f"\n<STYLE>\n{style}\n</STYLE>" if style else ""


def paragraphs(*parts: str | None) -> str:
    """The parts that are not blank, with an empty line between them."""
    return "\n\n".join(part for part in parts if part and part.strip())


def shorten(text: str, limit: int) -> str:
    """`text`, cut with an ellipsis if it is longer than `limit` characters."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def preview(text: str) -> str:
    """The start of `text`, as one line of a question."""
    return shorten(" ".join(text.split()), 80)


def format_usd(amount: float) -> str:
    """An amount with two decimals, or up to six where it needs them."""
    whole, _, fraction = f"{amount:.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
