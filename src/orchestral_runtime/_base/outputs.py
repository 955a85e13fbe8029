"""Taking in an output, wherever it came from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from orchestral_core import Pattern

from .inline_media import may_hold_media, store_inline_media
from .validation import Checked, check_output, output_text

if TYPE_CHECKING:
    from orchestral_core._internal import CallListener

    from .config import Services


async def accept_output(
    services: Services, pattern: Pattern, output: Any, listener: CallListener | None = None
) -> Checked:
    """The output as it is stored: without media bytes or secrets, and checked. Raises `OutputError`."""
    text = output_text(pattern, output)
    if may_hold_media(text):
        text = await store_inline_media(text, services.media, listener)
    return check_output(pattern, services.redactor.json(text), strict=services.checks_outputs)


def assets_of(output: Any) -> list[dict[str, str]]:
    """The assets that a JSON output lists, as events show them."""
    listed = output.get("assets") if isinstance(output, dict) else None
    assets = []
    for asset in listed if isinstance(listed, list) else ():
        if isinstance(asset, dict) and type(asset.get("assetId")) is type(asset.get("modality")) is str:
            shown = {"assetId": asset["assetId"], "modality": asset["modality"]}
            assets.append(shown | {"url": asset["url"]} if type(asset.get("url")) is str else shown)
    return assets
