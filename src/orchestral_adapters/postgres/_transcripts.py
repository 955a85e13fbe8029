"""Transcripts in PostgreSQL."""

from collections.abc import Mapping
from typing import Any

from orchestral_core import TranscriptMessage
from orchestral_core._internal import parse_transcript_message

from ._database import PostgresDatabase


class PostgresTranscriptStore:
    """The `TranscriptStore` of a `PostgresJobStore`."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    async def append(self, run_id: str, agent_id: str, message: TranscriptMessage | Mapping[str, Any]) -> None:
        parsed = TranscriptMessage.model_validate(message)
        query = """INSERT INTO transcripts VALUES (%s, %s, %s, %s)
            ON CONFLICT (run_id, agent_id, seq) DO UPDATE SET message_json = excluded.message_json"""
        await self._database.execute(query, run_id, agent_id, parsed.seq, parsed.model_dump_json())

    async def read(self, run_id: str, agent_id: str) -> list[TranscriptMessage]:
        query = "SELECT message_json FROM transcripts WHERE run_id = %s AND agent_id = %s ORDER BY seq"
        return [
            parse_transcript_message(text, None) for (text,) in await self._database.execute(query, run_id, agent_id)
        ]

    async def read_all(self, run_id: str, agent_id_prefix: str = "") -> list[TranscriptMessage]:
        query = """SELECT message_json, agent_id FROM transcripts
            WHERE run_id = %s AND starts_with(agent_id, %s) ORDER BY agent_id, seq"""
        return [
            parse_transcript_message(*found) for found in await self._database.execute(query, run_id, agent_id_prefix)
        ]

    async def clear(self, run_id: str) -> None:
        await self._database.execute("DELETE FROM transcripts WHERE run_id = %s", run_id)
