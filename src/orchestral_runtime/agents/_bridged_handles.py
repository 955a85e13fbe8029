"""The handles of an agent's run, for a host that keeps them in its own ledger."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from orchestral_core import AssetIndex, AssetNeed, AssetRecord, Deliverable, ResolvedAssetRef, to_json
from orchestral_core._internal import assets_within, resolved

from .._base.asset_bridge import AgentAssetBridge
from .._replay.replayer import Replayer
from ._handles import HandleTable


class BridgedHandles(HandleTable):
    """A handle table backed by the host's `AgentAssetBridge`.

    The host creates and resolves every handle, but we still hide ids and URLs from the model.
    """

    def __init__(self, replayer: Replayer, context_id: str) -> None:
        super().__init__(replayer.config.store, context_id, replayer.tree.recorder.read)
        self.bridge = cast(AgentAssetBridge, replayer.config.asset_bridge)
        self._session_id = replayer.request.spec.session_id

    async def records(self) -> list[AssetRecord]:
        """Return the assets as one batch, because a bridge does not distinguish batches.

        As a result, every asset that a meta might use becomes part of that meta's key.
        """
        ids = await resolved(self.bridge.recorded_asset_ids(self.context_id))
        handles = await resolved(self.bridge.handles_for(self.context_id, ids))
        found = map(Deliverable.model_validate, await resolved(self.bridge.resolve_handles(self.context_id, handles)))
        return [
            AssetRecord(
                **each.model_dump(include={"asset_id", "modality", "label"}, by_alias=False),
                context_id=self.context_id,
                handle=handle,
                seq=seq,
                origin="generated",
                batch_id=self.context_id,
                referenceable=True,
                created_at=seq,
            )
            for seq, (handle, each) in enumerate(zip(handles, found, strict=True), 1)
        ]

    async def resolve(
        self, input: Mapping[str, Any], needs: Sequence[AssetNeed], index: AssetIndex
    ) -> list[ResolvedAssetRef] | dict[str, Any]:
        try:
            refs = await resolved(self.bridge.resolve_for_dispatch(self.context_id, input, needs))
        except Exception as error:
            if (reason := getattr(error, "error", None)) is None:
                raise  # the ledger's own failure is not a mistake of the model's
            return await self.mask_error({"message": str(error), "error": to_json(reason)})
        return [ResolvedAssetRef.model_validate(ref) for ref in refs]

    async def _with_handles(self, output: Any, sources: Sequence[ResolvedAssetRef], batch: str, tool: str) -> Any:
        if not any(assets_within(output)):
            return output
        recorded = self.bridge.record_output(
            self.context_id,
            session_id=self._session_id,
            tool_call_id=batch,
            pattern_id=tool,
            resolved_inputs=sources,
            output=output,
        )
        return to_json(await resolved(recorded))


def handles_of_run(replayer: Replayer, run_id: str) -> HandleTable:
    if hasattr(replayer.config.asset_bridge, "record_output"):
        return BridgedHandles(replayer, run_id)
    return HandleTable(replayer.config.store, run_id, replayer.tree.recorder.read)
