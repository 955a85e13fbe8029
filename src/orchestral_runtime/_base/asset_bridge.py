"""The contracts of a host that keeps handles itself."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from orchestral_core import AssetNeed, Deliverable, ResolvedAssetRef
from orchestral_core._internal import MaybeAwaitable


class AssetBridge(Protocol):
    """Resolves the handles in a step's `references`, for a host that keeps handles itself."""

    def resolve_for_dispatch(
        self, context_id: str, input: Any, asset_needs: Sequence[AssetNeed], /
    ) -> MaybeAwaitable[Sequence[ResolvedAssetRef]]: ...


class AgentAssetBridge(AssetBridge, Protocol):
    """A bridge that also keeps the handles of agents' runs, each of which is a context.

    The ledger must last as long as the jobs, and recording an asset again must leave its handle as it was. For a
    model's mistake, `resolve_for_dispatch` raises an exception whose `error` is JSON that says what is wrong.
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
        """Record the job's assets and any that it inherits, and return the text that tells the model of them."""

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
        """All of the context's assets, oldest first."""

    def handles_for(self, context_id: str, asset_ids: Sequence[str], /) -> MaybeAwaitable[Sequence[str]]:
        """The handles of these assets, in order."""

    def resolve_handles(
        self, context_id: str, handles: Sequence[str], /
    ) -> MaybeAwaitable[Sequence[Deliverable | Mapping[str, Any]]]:
        """The assets with these handles, in order."""
