"""The catalog as a pattern package: its manifest, and one call that registers all of it."""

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
"""The 19 patterns, for `PatternRegistry.add_from_manifest` and `load_package`."""


class FirstPartyPatternIds(NamedTuple):
    """The catalog's ids, by kind."""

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
    """Register all 19: `register_catalog(runtime.registry, FfmpegOps(runtime.media), assets=runtime.assets)`.

    `ops` has the five media operations, as attributes or keys. `assets` stands for `record_session_asset`, which the
    product ad needs. If anything is missing, the error names it and nothing is registered.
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
