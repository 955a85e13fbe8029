"""Resolves the handles in a step's `references` to assets."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import orchestral_core as core
from orchestral_core import AssetNeed, InputError, JobSpec, Pattern, ResolvedAssetRef
from orchestral_core._internal import load_json, off_loop_if_large, resolved

from .._base.config import Config
from .._base.requests import ValidatedRequest

_IS_REQUIRED = attrgetter("required")


def resolve_assets(input: Mapping[str, Any], asset_needs: Sequence[AssetNeed], events: Iterable[Any]) -> Any:
    """Resolve the handles in an input's `references` against asset events that your application keeps itself.

    Use it before submitting a job. The result has either the resolved `assets` or an `error`.
    """
    return core.resolve_asset_references(input, asset_needs, core.build_asset_index(events))


async def resolve_references(
    config: Config, spec: JobSpec, input: Mapping[str, Any], needs: Sequence[AssetNeed]
) -> list[ResolvedAssetRef]:
    """Resolve an input's handles. Raise for an invalid handle or an empty required slot."""
    context_id = spec.asset_context_id or spec.session_id
    records = await config.store.assets.list_context(context_id) if context_id else []
    is_agents = bool(spec.asset_context_id and records)  # an agent's handles are in the store, not with the host
    if config.asset_bridge is not None and context_id and not is_agents:
        refs = await resolved(config.asset_bridge.resolve_for_dispatch(context_id, input, needs))
        return [ResolvedAssetRef.model_validate(ref) for ref in refs]
    index = await off_loop_if_large(core._internal.index_from_records, records)
    resolution = core.resolve_asset_references(input, needs, index)
    if resolution.error is not None:
        raise core._internal.resolution_failure(resolution.error)
    return list(resolution.assets)


def may_use_handles(config: Config, request: ValidatedRequest) -> bool:
    """Return whether `resolve_step_assets` is needed. For most jobs it is not."""
    return _needs_media(request.pattern) or '"references"' in request.input_json or config.asset_bridge is not None


def _needs_media(pattern: Pattern) -> bool:
    return any(map(_IS_REQUIRED, pattern.asset_needs))


async def resolve_step_assets(config: Config, request: ValidatedRequest) -> list[ResolvedAssetRef] | None:
    """Return the assets of a step's handles followed by its own, or `None` if it has no handles."""
    input, passed = load_json(request.input_json), request.spec.assets or []
    mentioned, filled = _references_in(input), {ref.slot for ref in passed}
    needs = [need for need in request.pattern.asset_needs if need.slot not in filled or need.slot in mentioned]
    if not needs or not (mentioned or config.asset_bridge or any(need.required for need in needs)):
        return None
    refs = await resolve_references(config, request.spec, input, needs)
    for need in needs:
        if need.cardinality == "single" and need.slot in filled and any(ref.slot == need.slot for ref in refs):
            message = f"the slot {need.slot} takes one asset, but has both a handle and an asset. Pass only one."
            raise InputError(message, code="DUAL_SOURCE_SINGLE_SLOT")
    return [*refs, *passed] if refs else None


async def fill_slots(config: Config, request: ValidatedRequest) -> None:
    """Check the media of an atomic that was submitted as a spec, and add the assets that its handles name.

    A slot that has assets counts as resolved by the host. An empty slot means "the latest asset" only in a step or a
    tool call.
    """
    spec = request.spec
    if request.pattern.kind == "atomic" and (spec.assets or may_use_handles(config, request)):
        check_slots(request.pattern, spec.assets, is_complete=False)
        if refs := await _resolve_open_slots(config, request, takes_latest=False):
            request.spec = spec.model_copy(update={"assets": [*refs, *(spec.assets or ())]})
        check_slots(request.pattern, request.spec.assets, is_complete=True)


async def check_own_slots(config: Config, request: ValidatedRequest) -> None:
    """Check the media of a meta or an agent before its first step. It resolves its handles itself."""
    if not getattr(request.pattern, "checks_slots_itself", False) and request.pattern.origin != "plan":
        check_slots(request.pattern, request.spec.assets, is_complete=False)
        await _resolve_open_slots(config, request, takes_latest=True)


async def _resolve_open_slots(
    config: Config, request: ValidatedRequest, *, takes_latest: bool
) -> list[ResolvedAssetRef]:
    if not may_use_handles(config, request):
        return []
    filled = {ref.slot for ref in request.spec.assets or ()}
    named = {slot: each for slot, each in _references_in(load_json(request.input_json)).items() if slot not in filled}
    needs = [need for need in request.pattern.asset_needs if need.slot in named or (takes_latest and need.required)]
    needs = [need for need in needs if need.slot not in filled]
    return await resolve_references(config, request.spec, {"references": named}, needs) if needs else []


def check_slots(pattern: Pattern, assets: Sequence[ResolvedAssetRef] | None, *, is_complete: bool) -> None:
    """Reject media that a pattern cannot take. A pattern that declares no slots accepts anything."""
    if not pattern.asset_needs or not (assets or (is_complete and _needs_media(pattern))):
        return
    needs, counts = {need.slot: need for need in pattern.asset_needs}, Counter(ref.slot for ref in assets or ())
    for ref in assets or ():
        if (need := needs.get(ref.slot)) is None:
            message = f"{pattern.id} has no slot {ref.slot!r:.200}. Its slots are {', '.join(needs)}."
            raise InputError(message, code="UNKNOWN_SLOT", details={"slot": ref.slot, "declaredSlots": list(needs)})
        # Audio recordings are often saved in a video container.
        if need.modality not in (ref.modality, "other") and (need.modality, ref.modality) != ("audio", "video"):
            message = f"the slot {ref.slot} of {pattern.id} takes {need.modality}, not {ref.modality}. Pass that kind."
            raise InputError(message, code="MODALITY_MISMATCH", details={"slot": ref.slot})
        if (most := 1 if need.cardinality == "single" else need.max) is not None and counts[ref.slot] > most:
            message = f"the slot {ref.slot} of {pattern.id} got {counts[ref.slot]} assets. Pass at most {most}."
            raise InputError(message, code="CARDINALITY_VIOLATION", details={"slot": ref.slot})
    for need in needs.values() if is_complete else ():
        if need.required and not counts[need.slot]:
            message = (
                f"{pattern.id} needs {need.modality} in its slot {need.slot}. Pass assets={{{need.slot!r}: asset}}."
            )
            raise InputError(message, code="REQUIRED_ASSET_MISSING", details={"slot": need.slot})


def _references_in(input: Any) -> dict[str, Any]:
    references = input.get("references") if isinstance(input, dict) else None
    return references if isinstance(references, dict) else {}
