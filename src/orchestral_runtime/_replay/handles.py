"""Turning the handles in a step's `references` into assets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from orchestral_core import (
    AssetNeed,
    InputError,
    JobSpec,
    ResolvedAssetRef,
    build_asset_index,
    resolve_asset_references,
)
from orchestral_core._internal import index_from_records, load_json, resolution_failure, resolved

from .._base.config import Config
from .._base.requests import ValidatedRequest


def resolve_assets(input: Mapping[str, Any], asset_needs: Sequence[AssetNeed], events: Iterable[Any]) -> Any:
    """For a host that submits jobs: resolve an input's `references` against its own asset events."""
    return resolve_asset_references(input, asset_needs, build_asset_index(events))


async def resolve_references(
    config: Config, spec: JobSpec, input: Mapping[str, Any], needs: Sequence[AssetNeed], *, must_fill: bool
) -> list[ResolvedAssetRef]:
    """Unless `must_fill`, a job that has never been given a handle leaves its empty slots to the adapter."""
    context_id = spec.asset_context_id or spec.session_id
    records = await config.store.assets.list_context(context_id) if context_id else []
    is_agents = bool(spec.asset_context_id and records)  # an agent's handles are in the store, not with the host
    if config.asset_bridge is not None and context_id and not is_agents:
        refs = await resolved(config.asset_bridge.resolve_for_dispatch(context_id, input, needs))
        return [ResolvedAssetRef.model_validate(ref) for ref in refs]
    if not (must_fill or records or (input.get("references") and config.asset_bridge is None)):
        return []
    resolution = resolve_asset_references(input, needs, index_from_records(records))
    if resolution.error is not None:
        raise resolution_failure(resolution.error)
    return list(resolution.assets)


def may_use_handles(config: Config, request: ValidatedRequest) -> bool:
    """A quick test that spares most steps `resolve_step_assets`."""
    for need in request.pattern.asset_needs:
        if need.required:
            return True
    return '"references"' in request.input_json or config.asset_bridge is not None


async def resolve_step_assets(config: Config, request: ValidatedRequest) -> list[ResolvedAssetRef] | None:
    """A step's assets with those of its handles in front, or `None` if it has no handles."""
    input, passed = load_json(request.input_json), request.spec.assets or []
    mentioned = (input.get("references") if isinstance(input, dict) else None) or {}
    filled = {ref.slot for ref in passed}
    needs = [need for need in request.pattern.asset_needs if need.slot not in filled or need.slot in mentioned]
    if not needs or not (mentioned or config.asset_bridge or any(need.required for need in needs)):
        return None
    refs = await resolve_references(config, request.spec, input, needs, must_fill=False)
    for need in needs:
        if need.cardinality == "single" and need.slot in filled and any(ref.slot == need.slot for ref in refs):
            message = f"the slot {need.slot} takes one asset, but has both a handle and an asset. Give one of them."
            raise InputError(message, code="DUAL_SOURCE_SINGLE_SLOT")
    return [*refs, *passed] if refs else None
