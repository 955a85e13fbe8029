"""The catalog's manifest, and a function that registers all of its patterns."""

from collections.abc import Collection
from functools import partial
from typing import Literal, NamedTuple

import orchestral_patterns
from orchestral_core import (
    AssetKind,
    AssetRecord,
    AssetStore,
    ManifestError,
    ManifestResult,
    NewAsset,
    PatternRegistry,
)
from orchestral_core._internal import host_operation
from orchestral_core.packages import read_manifest

__all__ = ["FIRST_PARTY_PATTERN_IDS", "MANIFEST", "FirstPartyPatternIds", "register_catalog"]


MANIFEST = read_manifest("orchestral_patterns")
"""The manifest of the catalog's 19 patterns, for `PatternRegistry.add_from_manifest` and `load_package`."""


class FirstPartyPatternIds(NamedTuple):
    """The ids of the catalog's patterns, grouped by kind."""

    atomic: tuple[str, ...]
    meta: tuple[str, ...]


FIRST_PARTY_PATTERN_IDS = FirstPartyPatternIds(
    *(
        tuple(entry["id"] for entry in MANIFEST["patterns"] if entry["kind"] == kind)
        for kind in FirstPartyPatternIds._fields
    )
)
"""The ids of the ten atomics and the nine metas."""


def register_catalog(
    registry: PatternRegistry,
    ops: object,
    *,
    assets: AssetStore | None = None,
    only: Collection[str] | None = None,
    missing_ops: Literal["throw", "skip"] = "throw",
) -> ManifestResult:
    """Register the catalog's 19 patterns, and return which were registered and which were skipped.

    A typical call is `register_catalog(runtime.registry, FfmpegOps(runtime.media), assets=runtime.assets)`.

    Args:
        registry: The registry to add the patterns to.
        ops: An object or a mapping with the five media operations that the metas use, such as `FfmpegOps`.
        assets: The runtime's asset store. `meta_product-ad-short` needs it, unless `ops` has `record_session_asset`.
        only: The ids of the patterns to register. The default is all of them.
        missing_ops: Whether to raise (`"throw"`) or to `"skip"` a pattern whose operations are missing.

    Raises:
        ManifestError: If an operation is missing. Nothing is registered in that case.
    """
    given = {name: host_operation(ops, name) for entry in MANIFEST["patterns"] for name in entry["requiredOps"]}
    given["getPattern"] = given["getPattern"] or registry.get
    if assets is not None:
        given["recordSessionAsset"] = given["recordSessionAsset"] or partial(_record_session_asset, assets)
    try:
        return registry.add_from_manifest(MANIFEST, orchestral_patterns, given, only=only, missing_ops=missing_ops)
    except ManifestError as error:
        if not any("recordSessionAsset" in entry["missingOps"] for entry in error.details.get("missing", ())):
            raise
        message = f"{error.message} For recordSessionAsset, pass assets=runtime.assets."
        raise ManifestError(message, code=error.code, details=error.details) from None


async def _record_session_asset(assets: AssetStore, session_id: str, asset_id: str, modality: AssetKind) -> AssetRecord:
    return await assets.record(session_id, NewAsset(asset_id=asset_id, modality=modality, origin="generated"))
