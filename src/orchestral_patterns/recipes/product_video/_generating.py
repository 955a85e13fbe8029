"""Paid media, each piece opened and checked before it is accepted."""

from collections.abc import Sequence
from typing import Any

from orchestral_core import OrchestralError, OutputError, ProviderError, RoutingError, SlotAssets
from orchestral_patterns.moves import MediaOps, Order, Production, check_media, first_asset, shorten

from ._schemas import MadeAsset


async def generate(work: Production, ops: MediaOps, order: Order, assets: SlotAssets | None = None) -> MadeAsset:
    """Place an order, and return its first asset under the step's name. One that fails `check_media` is rejected."""
    output = await work.run(order, lambda output: output, assets, check=check_media(ops))
    # The provider's link is left behind: it may have expired by the time of the pick.
    asset = first_asset(output, order.step_id)
    return MadeAsset(asset_id=asset.asset_id, modality=asset.modality, label=order.step_id, model=output.model)


def is_final(error: OrchestralError) -> bool:
    """Whether nothing can come of a call. After any other error a resume may still fetch what was paid for."""
    if isinstance(error, ProviderError):
        return error.kind not in ("transient", "uncertain") and not error.details.get("resumable")
    return isinstance(error, OutputError | RoutingError) and error.code != "CHECKPOINT_MODEL_MISSING"


def as_notes(notes: Sequence[str]) -> list[str]:
    return [shorten(note, 512) for note in sorted(notes)]


def with_options(input: dict[str, Any], provider_options: dict[str, Any]) -> dict[str, Any]:
    return {**input, "providerOptions": provider_options} if provider_options else input
