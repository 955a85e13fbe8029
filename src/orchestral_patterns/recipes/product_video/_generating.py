"""Generates paid media, and checks each result before accepting it."""

from collections.abc import Sequence
from typing import Any

from orchestral_core import OrchestralError, OutputError, ProviderError, RoutingError, SlotAssets
from orchestral_patterns.moves import MediaOps, Order, Production, check_media, first_asset, shorten

from ._schemas import MadeAsset


async def generate(work: Production, ops: MediaOps, order: Order, assets: SlotAssets | None = None) -> MadeAsset:
    """Run an order, and return its first asset labelled with the step's name. `check_media` may reject it."""
    output = await work.run(order, lambda output: output, assets, check=check_media(ops))
    # Drop the provider's URL, which may have expired by the time the customer picks.
    asset = first_asset(output, order.step_id)
    return MadeAsset(asset_id=asset.asset_id, modality=asset.modality, label=order.step_id, model=output.model)


def is_final(error: OrchestralError) -> bool:
    """Return whether a call has failed for good. After any other error, a resume may still fetch its result."""
    if isinstance(error, ProviderError):
        return error.kind not in ("transient", "uncertain") and not error.details.get("resumable")
    return isinstance(error, OutputError | RoutingError) and error.code != "CHECKPOINT_MODEL_MISSING"


def as_notes(notes: Sequence[str]) -> list[str]:
    return [shorten(note, 512) for note in sorted(notes)]


def with_options(input: dict[str, Any], provider_options: dict[str, Any]) -> dict[str, Any]:
    return {**input, "providerOptions": provider_options} if provider_options else input
