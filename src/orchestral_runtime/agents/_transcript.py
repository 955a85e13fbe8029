"""Reading and writing a conversation's messages in the transcript store.

Each job appends one block of messages, the first of which also has `jobId` and `exchange`. Every attempt at one request
has the same `exchange`, and only the last attempt counts as history.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestral_core import ChatMessage, InputError, TranscriptMessage, to_json
from orchestral_core._internal import dump_json, load_json, now_ms
from orchestral_core.record import LIVE, RowFilter

from .._base.keys import digest
from .._base.requests import read_spec
from .._state.job import RunningJob
from ._handles import refusal

_FORMAT = 1
_HANDLE = re.compile(r'"handle":"([^"]+)"')
_KINDS: dict[str, Any] = {"user": "user", "assistant": "assistant", "tool": "tool-result"}
_INTERRUPTED = dump_json(refusal("TOOL_INTERRUPTED", "The run ended before this call had a result."))


def transcript_id(pattern_id: str, run_id: str) -> str:
    return f"{pattern_id}#{run_id}"


@dataclass
class Block:
    job_id: str | None
    exchange: str | None
    rows: list[TranscriptMessage]

    def handles(self) -> set[str]:
        return {handle for row in self.rows for handle in _HANDLE.findall(str(row.raw.get("content")))}


def blocks_of(rows: Sequence[TranscriptMessage]) -> list[Block]:
    blocks: list[Block] = []
    for row in rows:
        if row.kind in _KINDS.values():
            if row.raw.get("format", _FORMAT) != _FORMAT:
                raise InputError("this conversation needs a newer release of orchestral-python.", code="RESUME_FAILED")
            if "jobId" in row.raw or not blocks:
                blocks.append(Block(row.raw.get("jobId"), row.raw.get("exchange"), []))
            blocks[-1].rows.append(row)
    return blocks


def with_every_result(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Add a result for each call that has none, as after a cancel. Providers reject a history without."""
    whole: list[ChatMessage] = []
    unanswered: dict[str | None, str] = {}
    for message in (*messages, None):
        if message is not None and message.role == "tool":
            unanswered.pop(message.tool_call_id, None)
        else:
            whole += [
                ChatMessage(role="tool", content=_INTERRUPTED, tool_call_id=id, name=name)
                for id, name in unanswered.items()
            ]
            unanswered = {call.id: call.name for call in (message and message.tool_calls) or ()}
        whole += [message] if message else []
    return whole


class Transcript:
    """The messages of one job, and the conversation's history before it.

    New messages are appended to `messages` and written by `flush`, which must not be called from `compose`.
    """

    def __init__(self, job: RunningJob, *, replays: bool) -> None:
        """`replays` says whether an interrupted run produces the same messages when it runs again."""
        self.messages: list[ChatMessage] = []
        self.run_id = job.request.spec.resume_from_run_id or job.row.id
        self._job = job
        self._config = job.tree.config
        self._replays = replays
        self._exchange = digest(job.row.key.partition("@")[0])[:16]
        self._rows: list[TranscriptMessage] = []
        self._first_seq: int | None = None
        self._written = 0

    @property
    def id(self) -> str:
        return transcript_id(self._job.row.pattern_id, self.run_id)

    @property
    def end(self) -> int:
        """The `seq` that follows the last loaded message."""
        return self._rows[-1].seq + 1 if self._rows else 0

    async def load(self) -> None:
        self._rows = await self._job.tree.recorder.read(partial(self._config.transcripts.read, self.run_id, self.id))

    def history(self, end: int) -> list[ChatMessage]:
        """Return the messages before the `seq` `end`, without attempts that were superseded."""
        kept, _ = self._attempts(end)
        return with_every_result([ChatMessage.model_validate(row.raw) for block in kept for row in block.rows])

    def superseded_handles(self, end: int) -> set[tuple[str | None, str]]:
        """Return the handles that only superseded attempts showed to the model, each with the attempt's job."""
        kept, superseded = self._attempts(end)
        if not superseded:
            return set()
        shown = {handle for block in kept for handle in block.handles()}
        shown.update(*(_HANDLE.findall(str(message.content)) for message in self.messages))  # attached to this one
        return {(block.job_id, handle) for block in superseded for handle in block.handles() - shown}

    def _attempts(self, end: int) -> tuple[list[Block], list[Block]]:
        """Split the blocks before `end` into those that are history and those that were superseded."""
        blocks = blocks_of([row for row in self._rows if row.seq < end])
        last_tries = {block.exchange: block for block in blocks if block.exchange != self._exchange}
        kept = [block for block in blocks if last_tries.get(block.exchange) is block]
        return kept, [block for block in blocks if last_tries.get(block.exchange) is not block]

    async def join(self) -> None:
        """Load the conversation that this job continues. Raises unless it belongs to this session and is idle."""
        job, store, read = self._job, self._config.store, self._job.tree.recorder.read
        row = job.row
        where = RowFilter(roots_only=True, pattern_id=row.pattern_id, session_id=row.session_id, statuses=LIVE)
        # Of two messages that are sent at once, neither has written yet, so the earlier one goes ahead.
        earlier = [other for other in await read(partial(store.rows, where)) if other.id < row.id]
        busy = [other.id for other in earlier if read_spec(self._config, other)[0].resume_from_run_id == self.run_id]
        first = await read(partial(store.row, self.run_id))
        await self.load()
        is_foreign = first is not None and (first.session_id, first.pattern_id) != (row.session_id, row.pattern_id)
        if is_foreign or (first is None and not self._rows):
            message = f"this session has no run {self.run_id[:200]!r} of {row.pattern_id}. Use an envelope's run_id."
            raise InputError(message, code="RESUME_TARGET_NOT_FOUND")
        writers = {self.run_id, *(block.job_id for block in blocks_of(self._rows)[-1:] if block.job_id)} - {row.id}
        busy += [other.id for other in await read(partial(store.rows, RowFilter(ids=writers, statuses=LIVE)))]
        if busy:
            message = f"job {busy[0]} is still running in this conversation. Wait for it, or cancel it first."
            raise InputError(message, code="CONVERSATION_BUSY", details={"jobId": busy[0]})
        await self.load()  # the last writer may have ended just now

    async def flush(self) -> None:
        """Write the new messages, waiting out any outage. Other failures are logged, and the next flush retries."""
        job, config = self._job, self._config
        try:
            if self.messages and self._first_seq is None:
                await self._find_place()
            while self._first_seq is not None and self._written < len(self.messages):
                message = self.messages[self._written]
                marks = {} if self._written else {"jobId": job.row.id, "exchange": self._exchange, "format": _FORMAT}
                raw = load_json(config.redactor.json(dump_json(to_json(message) | marks)))
                seq = self._first_seq + self._written
                row = TranscriptMessage(seq=seq, ts=now_ms(), kind=_KINDS[message.role], raw=raw)
                await job.tree.recorder.read(partial(config.transcripts.append, self.run_id, self.id, row))
                self._written += 1
        except Exception as error:
            config.log.warn(f"the transcript of job {job.row.id} could not be written", error)

    async def _find_place(self) -> None:
        await self.load()
        self._first_seq = self.end
        for last in blocks_of(self._rows)[-1:]:
            if self._replays and last.job_id == self._job.row.id:
                self._first_seq, self._written = last.rows[0].seq, len(last.rows)
