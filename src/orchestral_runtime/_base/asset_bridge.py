"""The protocols for an application that keeps asset handles itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import orchestral_core as core
from orchestral_core import AssetNeed, ResolvedAssetRef
from orchestral_core._internal import MaybeAwaitable


class AssetBridge(Protocol):
    """Resolves the handles in a step's `references`, for an application that keeps asset handles itself."""

    def resolve_for_dispatch(
        self, context_id: str, input: Any, asset_needs: Sequence[AssetNeed], /
    ) -> MaybeAwaitable[Sequence[ResolvedAssetRef]]: ...


class AgentAssetBridge(AssetBridge, Protocol):
    """An `AssetBridge` that also keeps the handles of agent runs. Each run is one context.

    Handles must be stored for as long as their jobs, and recording an asset again must not change its handle. When the
    model makes a mistake, such as an unknown handle, `resolve_for_dispatch` should raise an exception whose `error`
    attribute is JSON that describes the problem.
    """

    def build_seed_announcement(
        self,
        context_id: str,
        /,
        *,
        session_id: str | None,
        passed_in: Sequence[ResolvedAssetRef],
        inherit_from_context_id: str | None,
    ) -> MaybeAwaitable[str | None]:
        """Record the job's own and inherited assets, and return the text that introduces them to the model."""

    def record_output(
        self,
        context_id: str,
        /,
        *,
        session_id: str | None,
        tool_call_id: str,
        pattern_id: str,
        resolved_inputs: Sequence[ResolvedAssetRef],
        output: Any,
    ) -> MaybeAwaitable[Any]:
        """Record the assets in a pattern's or a host tool's output, and return it with a `handle` on each."""

    def recorded_asset_ids(self, context_id: str, /) -> MaybeAwaitable[Sequence[str]]:
        """Return the ids of all the context's assets, oldest first."""

    def handles_for(self, context_id: str, asset_ids: Sequence[str], /) -> MaybeAwaitable[Sequence[str]]:
        """Return the handles of these assets, in the same order."""

    def resolve_handles(
        self, context_id: str, handles: Sequence[str], /
    ) -> MaybeAwaitable[Sequence[core.Deliverable | Mapping[str, Any]]]:
        """Return the assets with these handles, in the same order."""
