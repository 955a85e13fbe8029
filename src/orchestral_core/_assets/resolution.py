"""Resolves the handles in an input's `references` to assets for a pattern's slots."""

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_snake

from .._base.errors import UnresolvedReferences
from .._base.json import to_json
from .._base.schema import Maybe, WireModel
from .index import AssetIndex, AssetIndexEntry
from .types import AssetKind, AssetNeed, ResolvedAssetRef
from .uri import from_asset_uri

_BLANK = re.compile(r"[\s\ufeff]*")


class ResolutionError(WireModel):
    """Describes why references could not be resolved.

    `meta` holds JSON that helps a language model correct its call. It never contains an asset id.
    """

    code: Literal[
        "UNKNOWN_SLOT", "REQUIRED_ASSET_MISSING", "HANDLE_NOT_FOUND", "MODALITY_MISMATCH", "CARDINALITY_VIOLATION"
    ]
    slot: Maybe[str] = None
    handle: Maybe[str] = None
    modality: Maybe[AssetKind] = None
    meta: dict[str, Any]


class Resolution(WireModel):
    """The result of `resolve_asset_references`: the assets in slot order if `ok` is true, otherwise the first error."""

    ok: bool
    assets: list[ResolvedAssetRef] = Field(default_factory=list)
    error: Maybe[ResolutionError] = None


def resolve_asset_references(
    input: object, needs: Iterable[AssetNeed | Mapping[str, Any]], index: AssetIndex
) -> Resolution:
    """Resolve the handles in `input["references"]` to assets for the slots in `needs`.

    A required slot that is omitted receives the latest asset of its modality, or the latest batch if it accepts
    several. A bad reference is reported in the returned `Resolution`, not raised.
    """
    slots = [AssetNeed.model_validate(need) for need in needs]
    references = _references(input, slots)
    declared = [need.slot for need in slots]
    for key in references:
        if key not in declared:
            meta = {"declaredSlots": declared, "available": _snapshots(index)}
            return Resolution(ok=False, error=ResolutionError(code="UNKNOWN_SLOT", slot=str(key), meta=meta))
    assets = []
    for need in slots:
        found = _fill(need, references.get(need.slot), index)
        if isinstance(found, ResolutionError):
            return Resolution(ok=False, error=found)
        assets += [
            ResolvedAssetRef(slot=need.slot, asset_id=entry.asset_id, modality=entry.modality, handle=entry.handle)
            for entry in found
        ]
    return Resolution(ok=True, assets=assets)


def _references(input: object, needs: Sequence[AssetNeed]) -> dict[Any, Any]:
    if isinstance(input, BaseModel):
        input = to_json(input)
    given = input.get("references") if isinstance(input, Mapping) else None
    if not given:
        return {}
    if not isinstance(given, Mapping):
        # Report handles without a slot name as an unknown slot. Ignoring them would pay to process the wrong source.
        return {reprlib.repr(given): None}
    declared = {need.slot for need in needs}
    respelled = {to_snake(slot): slot for slot in declared.difference(given)}
    return {key if key in declared else respelled.get(key, key): value for key, value in given.items()}


def _fill(need: AssetNeed, given: object, index: AssetIndex) -> list[AssetIndexEntry] | ResolutionError:
    single = need.cardinality == "single"
    handles = _handles(given)
    found = []
    if given is None and need.required:
        found = index.query(need.modality, "latestOfModality" if single else "latestBatchOfModality")
    for handle in handles:
        entry = index.resolve(handle) if isinstance(handle, str) else None
        if entry is None:
            return _not_found(handle, index)
        if entry.modality != need.modality:
            alike = _snapshots(index, need.modality)
            meta: dict[str, Any] = {"expected": need.modality, "actual": entry.modality, "sameModalityAvailable": alike}
            return ResolutionError(code="MODALITY_MISMATCH", handle=entry.handle, slot=need.slot, meta=meta)
        found.append(entry)
    if need.required and not found:
        hint = "upload-or-generate" if given is None else "reference-from-history"
        meta = {"sameModalityAvailable": _snapshots(index, need.modality), "hint": hint}
        return ResolutionError(code="REQUIRED_ASSET_MISSING", slot=need.slot, modality=need.modality, meta=meta)
    most = 1 if single else need.max
    if most is not None and len(found) > most:
        meta = {"expected": "single" if single else {"max": most}, "got": len(found), "providedHandles": handles}
        return ResolutionError(code="CARDINALITY_VIOLATION", slot=need.slot, meta=meta)
    return found


def _handles(given: object) -> list[object]:
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    decoded = (from_asset_uri(item) if isinstance(item, str) else item for item in listed)
    return [item for item in decoded if not (isinstance(item, str) and _BLANK.fullmatch(item))]


def _not_found(handle: object, index: AssetIndex) -> ResolutionError:
    available = _snapshots(index)
    by_modality: dict[str, list[dict[str, Any]]] = {}
    for snapshot in available:
        by_modality.setdefault(snapshot["modality"], []).append(snapshot)
    return ResolutionError(
        code="HANDLE_NOT_FOUND",
        handle=handle if isinstance(handle, str) else reprlib.repr(handle),
        meta={"available": available, "byModality": by_modality},
    )


def _snapshots(index: AssetIndex, modality: AssetKind | None = None) -> list[dict[str, Any]]:
    return [entry.model_dump(exclude={"asset_id"}) for entry in index.all() if modality in (None, entry.modality)]


def resolution_failure(error: ResolutionError) -> UnresolvedReferences:
    """Build the `InputError` for references that could not be resolved, with the error's JSON as its `details`."""
    failure = UnresolvedReferences(_describe(error), code=error.code, details=to_json(error))
    failure.error = error
    return failure


def _describe(error: ResolutionError) -> str:
    meta = error.meta
    newest = [snapshot["handle"] for snapshot in meta.get("sameModalityAvailable", meta.get("available", []))[-10:]]
    remedy = f"Use a handle such as {', '.join(newest)}." if newest else "Upload or generate the asset first."
    match error.code:
        case "UNKNOWN_SLOT":
            return f"{error.slot!r:.200} is not a slot. references maps the slots {meta['declaredSlots']} to handles."
        case "REQUIRED_ASSET_MISSING":
            return f"the slot {error.slot!r} is required, but no {error.modality} was provided. {remedy}"
        case "HANDLE_NOT_FOUND":
            return f"no asset here has the handle {error.handle!r:.200}. {remedy}"
        case "MODALITY_MISMATCH":
            return f"the slot {error.slot!r} takes {meta['expected']}, but {error.handle} is {meta['actual']}. {remedy}"
        case "CARDINALITY_VIOLATION":
            most = 1 if meta["expected"] == "single" else meta["expected"]["max"]
            return f"the slot {error.slot!r} got {meta['got']} assets. Name at most {most} in references."
