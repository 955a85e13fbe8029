"""The protocol for storing agents' messages."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from .._base.schema import Maybe, WireModel


class TranscriptMessage(WireModel):
    """One stored message. `raw` is JSON that is stored unchanged, and only `read_all` sets `agent_id`."""

    seq: int
    ts: int
    kind: Literal["user", "assistant", "tool-result", "progress", "compact-boundary"]
    raw: Any
    agent_id: Maybe[str] = None


def parse_transcript_message(text: str, agent_id: str | None) -> TranscriptMessage:
    """Parse a message that a store kept as JSON."""
    return TranscriptMessage.model_validate_json(text).model_copy(update={"agent_id": agent_id})


class TranscriptStore(Protocol):
    """A store of agents' messages, organised by run and agent.

    Every job store has one, which also holds the facts that agents remember.
    """

    async def append(self, run_id: str, agent_id: str, message: TranscriptMessage | Mapping[str, Any]) -> None:
        """Add a message. A message with the same `seq` is replaced, so it is safe to append twice."""

    async def read(self, run_id: str, agent_id: str) -> list[TranscriptMessage]:
        """Return one agent's messages, ordered by `seq`."""

    async def read_all(self, run_id: str, agent_id_prefix: str = "") -> list[TranscriptMessage]:
        """Return a run's messages, ordered by agent id and then by `seq`."""

    async def clear(self, run_id: str) -> None:
        """Delete all of a run's messages."""
