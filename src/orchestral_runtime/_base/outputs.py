"""Prepares an output for storage, whatever its source."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from orchestral_core import Pattern
from orchestral_core._internal import listed_assets

from .config import Config
from .inline_media import may_hold_media, store_inline_media
from .validation import ValidatedJson, check_output, output_text

if TYPE_CHECKING:
    from orchestral_core._internal import CallListener


async def accept_output(
    config: Config, pattern: Pattern, output: Any, listener: CallListener | None = None
) -> ValidatedJson:
    """Validate an output and return it as it is stored, without media bytes or secrets. Raises `OutputError`."""
    text = output_text(pattern, output)
    if may_hold_media(text):
        text = await store_inline_media(text, config.media, listener)
    checked = check_output(pattern, text, strict=config.checks_outputs)
    sealed = config.redactor.seal(checked.json)
    return checked if sealed is checked.json else ValidatedJson(sealed, checked.parsed)


def assets_of(output: Any) -> list[dict[str, str]]:
    """Return the assets that a JSON output lists, in the form that events use."""
    shown = []
    for asset in listed_assets(output):
        shown.append(fields := {"assetId": asset["assetId"], "modality": asset["modality"]})
        if type(asset.get("url")) is str:
            fields["url"] = asset["url"]
    return shown
