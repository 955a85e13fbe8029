"""One playing of an agent: what its loop and its tool calls share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from orchestral_core import AgentPattern, Deliverable, ExecutionContext, ToolDescriptor

from .._replay.child import Child
from .._replay.history import Memo
from .._replay.replayer import Frame, Operation
from .._replay.step_results import StepRequest, inherit
from ._catalog import Catalog
from ._handles import Ledger
from ._limits import Meter
from ._transcript import Transcript

_EVENT_COUNT = "agent-events"


class Finish(NamedTuple):
    payload: Any
    deliverables: list[Deliverable]


@dataclass(kw_only=True, eq=False)
class State:
    agent: AgentPattern[Any, Any]
    frame: Frame
    ctx: ExecutionContext
    catalog: Catalog
    tools: list[ToolDescriptor]
    ledger: Ledger
    meter: Meter
    transcript: Transcript
    streams: bool
    """Whether tool calls are told as events. A host's loop does its own telling."""
    text: str = ""
    successes: int = 0
    finish: Finish | None = None
    _events: int = field(default=0, init=False)

    def tell(self, type: str, *, own: bool = False, **fields: Any) -> None:
        """Emit an event, unless an earlier playing did. It goes to the job's tree, or to its `own` row."""
        node = self.frame.node
        self._events += 1
        if self._events > (node.recall(_EVENT_COUNT) or 0) and not self.frame.is_closed:
            event = node.event(type, **fields) if own else node.tree_event(type, path=node.place.name, **fields)
            node.run.journal.add(node.remember(_EVENT_COUNT, self._events), event)

    def name(self, step_id: str) -> str:
        """A step's effective id."""
        outer = self.frame.node.place.name
        return f"{outer}/{step_id}" if outer else step_id

    async def take_step(
        self, memo: Memo, request: StepRequest, complete: Callable[[], Awaitable[StepRequest]] | None = None
    ) -> str:
        """A step's output as JSON. `complete` gives the whole request, and is not called for a recorded step."""

        async def work(operation: Operation) -> None:
            await Child(operation, request if complete is None else await complete()).run()

        if memo.inherited and memo.order is not None:
            await inherit(self.frame, memo, request)
        return (await self.frame.result_of(memo, work)).memo.value or "null"
