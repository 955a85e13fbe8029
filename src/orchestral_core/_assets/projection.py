"""Prepares assets for a language model, which sees their handles but never their ids."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import BaseModel

from .._base.json import to_json
from .._base.schema import Maybe, WireModel
from .index import AssetIndexEntry
from .types import AssetKind
from .uri import to_asset_uri

_ID_KEYS = ("assetId", "asset_id")


class ProjectedAsset(WireModel):
    """An asset as it is shown to a language model: with a handle and a URI, but no asset id."""

    handle: str
    uri: str
    modality: AssetKind
    label: Maybe[str] = None


def project_assets_for_model(entries: Iterable[AssetIndexEntry]) -> list[ProjectedAsset]:
    """Convert index entries to the form that is shown to a language model, without their asset ids."""
    return [
        ProjectedAsset(handle=entry.handle, uri=to_asset_uri(entry.handle), modality=entry.modality, label=entry.label)
        for entry in entries
    ]


def project_tool_output_for_model(output: Any) -> Any:
    """Return a copy of a tool's output that is safe to show to a language model.

    Every `assetId` is removed, at any depth, and the top-level `assets` list keeps only the assets that have a handle.
    An id stored under any other key is not recognized, and stays in the output.
    """
    shown = _without_ids(output)
    if isinstance(shown, dict) and isinstance(shown.get("assets"), list):
        shown["assets"] = [
            _project(asset)
            for asset in shown["assets"]
            if _has_strings(asset, "handle") and asset.get("modality") in get_args(AssetKind)
        ]
    return shown


def _without_ids(value: Any) -> Any:
    if isinstance(value, BaseModel):
        value = to_json(value)
    if isinstance(value, Mapping):
        return {key: _without_ids(item) for key, item in value.items() if key not in _ID_KEYS}
    return [_without_ids(item) for item in value] if isinstance(value, list | tuple) else value


def _project(asset: dict[str, Any]) -> dict[str, Any]:
    shown = {"handle": asset["handle"], "uri": to_asset_uri(asset["handle"]), "modality": asset["modality"]}
    if _has_strings(asset, "label"):
        shown["label"] = asset["label"]
    if asset.get("origin") == "generated":
        shown["origin"] = "generated"
    sources = asset["from"] if isinstance(asset.get("from"), list) else []
    if lineage := [{"handle": s["handle"], "role": s["role"]} for s in sources if _has_strings(s, "handle", "role")]:
        shown["from"] = lineage
    return shown


def _has_strings(value: object, *keys: str) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in keys)
