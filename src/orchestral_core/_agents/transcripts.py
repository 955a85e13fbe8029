"""The contract of a store of agents' messages."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from .._base.schema import Maybe, WireModel


class TranscriptMessage(WireModel):
    """One message. `raw` is JSON, kept exactly. Only `read_all` sets `agent_id`."""

    seq: int
    ts: int
    kind: Literal["user", "assistant", "tool-result", "progress", "compact-boundary"]
    raw: Any
    agent_id: Maybe[str] = None


def parse_transcript_message(text: str, agent_id: str | None) -> TranscriptMessage:
    """Parses a message that a store kept as JSON."""
    return TranscriptMessage.model_validate_json(text).model_copy(update={"agent_id": agent_id})


class TranscriptStore(Protocol):
    """Messages by run and agent."""

    async def append(self, run_id: str, agent_id: str, message: TranscriptMessage | Mapping[str, Any]) -> None:
        """Add a message. One with the same `seq` is replaced, so that appending again is harmless."""

    async def read(self, run_id: str, agent_id: str) -> list[TranscriptMessage]:
        """One agent's messages, by `seq`."""

    async def read_all(self, run_id: str, agent_id_prefix: str = "") -> list[TranscriptMessage]:
        """A run's messages, by agent id and then `seq`."""

    async def clear(self, run_id: str) -> None:
        """Forget a run."""
