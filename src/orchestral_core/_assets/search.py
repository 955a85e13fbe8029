"""Finds assets in JSON values."""

from collections.abc import Iterator
from typing import Any


def json_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object in a JSON value, depth first. Within an object, `assets` is visited first."""
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            yield part
            part = [part[key] for key in sorted(part, key=lambda key: key != "assets")]
        if isinstance(part, list):
            pending += reversed(part)


def assets_within(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object that has an `assetId`, at any depth. The objects are not copied."""
    return (part for part in json_objects(value) if isinstance(part.get("assetId"), str))


def listed_assets(output: Any) -> list[dict[str, Any]]:
    """Return the entries of an output's top-level `assets` list that have an id and a modality."""
    listed = output.get("assets") if isinstance(output, dict) else None
    return [
        asset
        for asset in (listed if isinstance(listed, list) else ())
        if isinstance(asset, dict) and type(asset.get("assetId")) is type(asset.get("modality")) is str
    ]
