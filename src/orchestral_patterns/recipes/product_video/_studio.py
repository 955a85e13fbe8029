"""Paid media, each piece checked before it is accepted, and the account of what went wrong."""

from collections.abc import Sequence
from typing import Any

from orchestral_core import (
    ExecutionContext,
    InputError,
    OrchestralError,
    OutputError,
    ProviderError,
    RoutingError,
    SlotAssets,
    sum_costs,
)
from orchestral_patterns.moves import Order, first_asset, shorten

from ._ops import ProductVideoOps
from ._schemas import MadeAsset


class Studio:
    """Unlike `Production.render`, it opens each file, so that one which cannot be edited is never reused."""

    def __init__(self, ctx: ExecutionContext, ops: ProductVideoOps) -> None:
        self.ctx = ctx
        self._ops = ops
        self._costs: list[float | None] = []
        self.skipped: list[str] = []
        self.degraded: list[str] = []

    @property
    def cost(self) -> float | None:
        # In a fixed order, since the rounding of a sum depends on it.
        return sum_costs(sorted(self._costs, key=lambda cost: cost or 0))

    async def make(self, order: Order, assets: SlotAssets | None = None) -> MadeAsset:
        """Place an order, and return its first asset under the step's name."""
        name = order.step_id

        async def check(output: Any) -> None:
            asset = first_asset(output, name)
            try:
                found = await self._ops.probe(asset.asset_id)
            except InputError:
                raise
            except Exception:
                return  # trouble with our own disk or store is no reason to pay again
            has_content = found.has_audio if asset.modality == "audio" else found.width
            if not has_content or (asset.modality != "image" and not found.duration):
                raise OutputError(f"its file holds no {asset.modality}.")

        try:
            output = await order.step(self.ctx, order.input, step_id=name, identity="id", assets=assets, check=check)
        except OrchestralError as error:
            if error.code == "OUTPUT_REJECTED":
                self._costs.append(error.details.get("rawOutput", {}).get("cost"))
            elif isinstance(error, ProviderError) and error.cost is not None:
                self._costs.append(error.cost)
            raise
        self._costs.append(output.cost)
        # The provider's link is left behind: it may have expired by the time of the pick.
        asset = first_asset(output, name)
        return MadeAsset(asset_id=asset.asset_id, modality=asset.modality, label=name, model=output.model)

    async def skip(self, name: str, error: OrchestralError) -> None:
        """Go on without a step. Await it in the task that caught the error."""
        # This call marks the failure as dealt with. Otherwise any redo would order the step again.
        self.skipped.append(await self.ctx.compute(f"{name}-skipped", lambda: f"{name}: {error.message}", returns=str))


def is_final(error: OrchestralError) -> bool:
    """Whether nothing can come of a call. After any other error a resume may still fetch what was paid for."""
    if isinstance(error, ProviderError):
        return error.kind not in ("transient", "uncertain") and not error.details.get("resumable")
    return isinstance(error, OutputError | RoutingError) and error.code != "CHECKPOINT_MODEL_MISSING"


def as_notes(notes: Sequence[str]) -> list[str]:
    return [shorten(note, 512) for note in sorted(notes)]


def with_options(input: dict[str, Any], provider_options: dict[str, Any]) -> dict[str, Any]:
    return {**input, "providerOptions": provider_options} if provider_options else input
