"""The state of one agent run."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orchestral_core import AgentPattern, AssetIndex, AssetRecord, Deliverable, ExecutionContext, ToolDescriptor
from orchestral_core._internal import assets_within, index_from_records

from .._base.keys import join_path
from .._replay.replayer import Replayer
from ._catalog import Catalog
from ._handles import HandleTable
from ._limits import UsageMeter
from ._transcript import Transcript

_EVENT_COUNT = "agent-events"
_BATCH_OF_A_CALL = re.compile(r"(.+):[0-9a-f]{16}\.\d+")  # a job's id and a call's identity


class Finish(NamedTuple):
    payload: Any
    deliverables: list[Deliverable]


@dataclass(kw_only=True, eq=False)
class AgentState:
    """The state that an agent's loop and its tool calls share during one run."""

    agent: AgentPattern[Any, Any]
    replayer: Replayer
    ctx: ExecutionContext
    catalog: Catalog
    tools: list[ToolDescriptor]
    handles: HandleTable
    meter: UsageMeter
    transcript: Transcript
    streams: bool
    """Whether tool calls are reported as events. A host's loop reports its own."""
    first_handles: int | None
    superseded_handles: set[tuple[str | None, str]]
    text: str = ""
    successes: int = 0
    finish: Finish | None = None
    _events: int = field(default=0, init=False)
    _shown: dict[str, None] = field(default_factory=dict, init=False)
    """The ids of the assets in this take's results, in the order of the calls."""

    def emit(self, type: str, *, own: bool = False, **fields: Any) -> None:
        """Emit an event, unless this is a replay of one. It is reported on the root job, or with `own` on this one."""
        job = self.replayer.job
        self._events += 1
        if self._events > (job.recall(_EVENT_COUNT) or 0) and not self.replayer.is_closed:
            job.remember(_EVENT_COUNT, self._events)
            if own:
                job.emit(type, **fields)
            else:
                job.emit_to_audience(type, path=job.path.name, **fields)

    def note_shown(self, result: Any) -> None:
        """Note that a result's assets belong to this take, even if an earlier job gave them their handles."""
        self._shown |= dict.fromkeys(asset["assetId"] for asset in assets_within(result))

    async def index(self) -> AssetIndex:
        """Return the handles, ordered so that a redo does not change which asset is the latest.

        Those that only a discarded take has made come first, and this take's own follow the order of its calls.
        """
        records = await self.handles.records()
        first = len(records) if self.first_handles is None else self.first_handles
        discarded = {each.asset_id for n, each in enumerate(records) if self._is_discarded(each, is_new=n >= first)}
        if discarded:
            own = {each.asset_id: each for each in records[first:] if each.asset_id in self._shown}
            in_order = (own[id] for id in self._shown if id in own)
            records = [next(in_order) if each.asset_id in own else each for each in records]
        return index_from_records(sorted(records, key=lambda record: record.asset_id not in discarded))

    def _is_discarded(self, record: AssetRecord, *, is_new: bool) -> bool:
        batch = _BATCH_OF_A_CALL.fullmatch(record.batch_id or "")
        if batch is None or batch[1] == self.replayer.job.row.id or record.asset_id in self._shown:
            return False
        return is_new or (batch[1], record.handle) in self.superseded_handles

    def name(self, step_id: str) -> str:
        """Return a step's effective id."""
        return join_path(self.replayer.job.path.name, step_id)
