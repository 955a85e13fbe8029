"""The `remember` and `recall` tools.

Facts are rows of the job store's transcripts, under the session's `memory_id`. Each row's agent id is a hash of its
topic, so writing a topic again replaces the fact, and concurrent jobs need no lock.
"""

import base64
import math
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

from pydantic import Field

from orchestral_core import HostTool, InputError, ToolContext, TranscriptMessage, tool
from orchestral_core._internal import MaybeAwaitable, call_off_loop, now_ms

from .._base.keys import digest
from .._base.session_memory import memory_id
from ._host_tools import RuntimeToolContext
from ._ranking import score, terms_of

MAX_FACTS = 1000
MAX_FACT_CHARS = 2000
_MAX_TOPIC_CHARS = 100
_FACTS_RECALLED = 10
_TOPICS_LISTED = 100
_TOPIC_WEIGHT = 2.0
_EMBEDDING_BATCH = 64

Embed: TypeAlias = Callable[[list[str]], MaybeAwaitable[Sequence[Sequence[float]]]]
"""Returns one vector for each text. It may be sync or async."""

_Topic = Annotated[
    str, Field(pattern=r"\S", max_length=_MAX_TOPIC_CHARS, description="A short name, such as 'brand colours'.")
]
_Text = Annotated[str, Field(max_length=MAX_FACT_CHARS)]


class _Fact(NamedTuple):
    key: str
    topic: str
    text: str

    @property
    def content(self) -> str:
        return f"{self.topic}: {self.text}"


def memory_tools(*, embed: Embed | None = None, embedding_model: str = "") -> list[HostTool[..., Any]]:
    """Return the `remember` and `recall` tools, with which an agent keeps facts between conversations.

    ```python
    AgentLoop(system="Recall the brand's style before you draw.", tools=memory_tools())
    ```

    Facts belong to the job's session, and are kept in the job store until `delete_session`. In a job without a session,
    both tools fail.

    Args:
        embed: Makes `recall` search by meaning rather than by keyword. Each fact is embedded once.
        embedding_model: A name for the model behind `embed`. When it changes, facts are embedded again.
    """

    @tool(concurrent=False)
    async def remember(topic: _Topic, fact: _Text, ctx: ToolContext) -> str:
        """Save a lasting fact for later conversations with this user. It replaces any earlier fact on the same topic,
        and an empty fact makes you forget the topic."""
        await _SessionMemory.of(ctx).save(topic, fact.strip())
        return "Remembered." if fact.strip() else "Forgotten."

    # A fact may have been copied from a web page, and must not become an instruction in a later conversation.
    @tool(external=True)
    async def recall(query: _Text, ctx: ToolContext) -> dict[str, Any]:
        """Search the facts that were saved about this user. An empty query returns the newest."""
        memory = _SessionMemory.of(ctx)
        found = facts = await memory.facts()
        if facts and query.strip():
            if embed is None:
                scores = await call_off_loop(_keyword_scores, query, facts)
            else:
                scores = await memory.similarities(query, facts, embed, embedding_model)
            found = sorted((fact for fact in facts if fact in scores), key=lambda fact: -scores[fact])
        if not found:
            return {"facts": [], "savedTopics": [fact.topic for fact in facts[:_TOPICS_LISTED]]}
        return {"facts": [{"topic": fact.topic, "fact": fact.text} for fact in found[:_FACTS_RECALLED]]}

    return [remember, recall]


@dataclass(frozen=True)
class _SessionMemory:
    ctx: RuntimeToolContext
    run_id: str

    @staticmethod
    def of(ctx: ToolContext) -> "_SessionMemory":
        if not isinstance(ctx, RuntimeToolContext) or not ctx.session_id:
            message = "this job has no session, so it has no memory. The host must give the job a session_id."
            raise InputError(message, code="SESSION_REQUIRED")
        return _SessionMemory(ctx, memory_id(ctx.session_id))

    async def facts(self) -> list[_Fact]:
        """Return the session's facts, newest first."""
        rows = sorted((await self._read("fact:")).items(), key=lambda item: -item[1].ts)
        return [_Fact(key, row.raw["topic"], row.raw["fact"]) for key, row in rows if row.raw]

    async def save(self, topic: str, text: str) -> None:
        redacted, topic = self.ctx.config.redactor.text, " ".join(topic.split())
        key, known = digest(topic.casefold())[:32], {fact.key for fact in await self.facts()}
        if key in known:
            await self._write(f"vector:{key}", None)
        elif not text:
            raise InputError(f"nothing is saved under the topic {topic!r}. Use recall to find the topic's name.")
        elif len(known) >= MAX_FACTS:
            message = f"this session already has {MAX_FACTS:,} facts. Replace one, or forget one first."
            raise InputError(message, code="MEMORY_FULL")
        await self._write(f"fact:{key}", {"topic": redacted(topic), "fact": redacted(text)} if text else None)

    async def similarities(self, query: str, facts: Sequence[_Fact], embed: Embed, model: str) -> dict[_Fact, float]:
        """Return each fact's cosine similarity to the query, and store any vectors that were missing."""
        (wanted,) = await _unit_vectors(embed, [query])
        layout = struct.Struct(f"<{len(wanted)}f")
        sources = {fact: digest(f"{model} {len(wanted)} {fact.content}") for fact in facts}
        stored = {row.raw["of"]: row.raw["vector"] for row in (await self._read("vector:")).values() if row.raw}
        missing = [fact for fact in facts if sources[fact] not in stored]
        for start in range(0, len(missing), _EMBEDDING_BATCH):
            batch = missing[start : start + _EMBEDDING_BATCH]
            for fact, vector in zip(batch, await _unit_vectors(embed, [each.content for each in batch]), strict=True):
                stored[sources[fact]] = packed = base64.b64encode(layout.pack(*vector)).decode()
                await self._write(f"vector:{fact.key}", {"of": sources[fact], "vector": packed})

        def compare() -> dict[_Fact, float]:
            vectors = ((fact, layout.unpack(base64.b64decode(stored[sources[fact]]))) for fact in facts)
            return {fact: sum(map(operator.mul, wanted, vector)) for fact, vector in vectors}

        scores: dict[_Fact, float] = await call_off_loop(compare)
        return scores

    async def _read(self, prefix: str) -> dict[str, TranscriptMessage]:
        rows = await self.ctx.read(lambda: self.ctx.config.store.transcripts.read_all(self.run_id, prefix))
        return {row.agent_id.removeprefix(prefix): row for row in rows}

    async def _write(self, name: str, raw: Any) -> None:
        row = TranscriptMessage(seq=0, ts=now_ms(), kind="tool-result", raw=raw)
        await self.ctx.read(lambda: self.ctx.config.store.transcripts.append(self.run_id, name, row))


def _keyword_scores(query: str, facts: Sequence[_Fact]) -> dict[_Fact, float]:
    documents = {
        fact: dict.fromkeys(terms_of(fact.text), 1.0) | dict.fromkeys(terms_of(fact.topic), _TOPIC_WEIGHT)
        for fact in facts
    }
    return score(query, documents)


async def _unit_vectors(embed: Embed, texts: list[str]) -> list[list[float]]:
    vectors = [list(map(float, vector)) for vector in await call_off_loop(embed, texts)]
    if len(vectors) != len(texts):
        raise InputError(f"embed returned {len(vectors)} vectors for {len(texts)} texts. Return one for each text.")
    lengths = [math.hypot(*vector) or 1.0 for vector in vectors]
    return [[part / length for part in vector] for vector, length in zip(vectors, lengths, strict=True)]
