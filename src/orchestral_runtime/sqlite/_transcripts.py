"""Transcripts in the job store's file."""

from collections.abc import Mapping
from typing import Any

from orchestral_core import TranscriptMessage
from orchestral_core._internal import parse_transcript_message

from ._database import SqliteDatabase


class SqliteTranscriptStore:
    """The `TranscriptStore` of a `SqliteJobStore`."""

    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    async def append(self, run_id: str, agent_id: str, message: TranscriptMessage | Mapping[str, Any]) -> None:
        parsed = TranscriptMessage.model_validate(message)
        sql = "REPLACE INTO transcripts VALUES (?, ?, ?, ?)"
        values = (run_id, agent_id, parsed.seq, parsed.model_dump_json())
        await self._database.write(lambda tables: tables.cursor.execute(sql, values).rowcount, sync=False)

    async def read(self, run_id: str, agent_id: str) -> list[TranscriptMessage]:
        sql = "SELECT message_json FROM transcripts WHERE run_id = ? AND agent_id = ? ORDER BY seq"
        return [parse_transcript_message(text, None) for (text,) in await self._database.select(sql, run_id, agent_id)]

    async def read_all(self, run_id: str, agent_id_prefix: str = "") -> list[TranscriptMessage]:
        # No UTF-8 text holds the byte FF, so the range ends after every id with the prefix.
        sql = """SELECT message_json, agent_id FROM transcripts
            WHERE run_id = ? AND agent_id >= ? AND agent_id < ? || x'ff' ORDER BY agent_id, seq"""
        return [
            parse_transcript_message(*found)
            for found in await self._database.select(sql, run_id, *[agent_id_prefix] * 2)
        ]

    async def clear(self, run_id: str) -> None:
        await self._database.delete("DELETE FROM transcripts WHERE run_id = ?", run_id)
