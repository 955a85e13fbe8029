"""The parts of an output other than its content: missing items and token usage."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from orchestral_core import StoredAsset

from ..http import Call


def media_output(input: BaseModel, call: Call, modality: str, assets: Sequence[StoredAsset]) -> dict[str, Any]:
    """Build the output for these assets, and report any that were ordered or billed but are missing."""
    output: dict[str, Any] = {
        "modality": modality,
        "assets": [{"assetId": asset.asset_id, "modality": modality} for asset in assets],
    }
    ordered = str(getattr(input, "n", 1))
    if missing := max(call.lost_results, int(ordered) - len(assets) if ordered.isdecimal() else 0):
        output["missingAssets"] = missing
        call.warn(f"{missing} of {missing + len(assets)} results were filtered out, lost or never made")
    return output


def usage_output(usage: Any, read: str, *written: str) -> dict[str, Any]:
    """Return the `usage` field from the counts under these keys, or an empty dict if the reply lacks them."""
    if not isinstance(usage, Mapping):
        return {}
    counts = [usage.get(read), *(usage.get(name) or 0 for name in written)]
    if not all(isinstance(count, int) and count >= 0 for count in counts):
        return {}
    return {"usage": {"inputTokens": counts[0], "outputTokens": sum(counts[1:])}}
