"""Streaming every stored text that may refer to media."""

import asyncio
from collections.abc import AsyncIterator

import psycopg

from ._database import ConnectionThread, PostgresDatabase
from ._escaping import unescape

# One statement has one snapshot, so a text that moves from a call to its job meanwhile is not missed.
_TEXTS = """COPY (SELECT text FROM (
    SELECT unnest(ARRAY[input_json, spec_json, output_json, error_json, notes_json]) AS text FROM jobs
    UNION ALL SELECT data_json FROM entries
    UNION ALL SELECT data_json FROM events
    UNION ALL SELECT unnest(ARRAY[checkpoint_json, output_json, failure_json]) FROM calls
    UNION ALL SELECT unnest(ARRAY[data_json, answer_json, rejection_json]) FROM questions
    UNION ALL SELECT asset_id::text COLLATE "default" FROM assets
    UNION ALL SELECT message_json FROM transcripts
) AS texts WHERE text IS NOT NULL) TO STDOUT"""
_PAGE_CHARACTERS = 2**20


async def all_texts(database: PostgresDatabase) -> AsyncIterator[str]:
    pages: asyncio.Queue[list[str] | None] = asyncio.Queue(1)

    async def produce(thread: ConnectionThread) -> None:
        try:
            await _copy_pages(thread, pages)
        except Exception:
            await pages.put(None)
            raise
        await pages.put(None)

    producing = database.call(produce)
    try:
        while (page := await database.call(lambda _: pages.get())) is not None:
            for text in page:
                yield text
        await producing
    finally:
        producing.cancel()


async def _copy_pages(thread: ConnectionThread, pages: asyncio.Queue[list[str] | None]) -> None:
    page, size = [], 0
    try:
        async with thread.session.connection() as connection, connection.cursor().copy(_TEXTS) as copy:
            async for (text,) in copy.rows():
                page.append(unescape(text))
                size += len(text)
                if size >= _PAGE_CHARACTERS:
                    await pages.put(page)
                    page, size = [], 0
    except psycopg.Error as error:
        raise thread.session.settings.explain(error) from None
    await pages.put(page)
