"""An in-memory transcript store."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._agents.transcripts import TranscriptMessage, parse_transcript_message
from .._base.json import dump_json


class InMemoryTranscriptStore:
    """A `TranscriptStore` that lasts as long as the process."""

    def __init__(self) -> None:
        self._runs: dict[str, dict[tuple[str, int], str]] = {}

    async def append(self, run_id: str, agent_id: str, message: TranscriptMessage | Mapping[str, Any]) -> None:
        parsed = TranscriptMessage.model_validate(message)
        self._runs.setdefault(run_id, {})[agent_id, parsed.seq] = dump_json(parsed)

    async def read(self, run_id: str, agent_id: str) -> list[TranscriptMessage]:
        found = await self.read_all(run_id, agent_id)
        return [message.model_copy(update={"agent_id": None}) for message in found if message.agent_id == agent_id]

    async def read_all(self, run_id: str, agent_id_prefix: str = "") -> list[TranscriptMessage]:
        return [
            parse_transcript_message(text, agent_id)
            for (agent_id, _), text in sorted(self._runs.get(run_id, {}).items())
            if agent_id.startswith(agent_id_prefix)
        ]

    async def clear(self, run_id: str) -> None:
        self._runs.pop(run_id, None)

    def texts(self) -> Iterator[str]:
        """Return every message as JSON, so that the media it refers to is not deleted."""
        return iter([text for run in self._runs.values() for text in run.values()])
