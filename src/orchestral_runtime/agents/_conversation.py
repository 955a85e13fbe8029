"""Conversations: several messages to one agent, each of which runs as a job."""

import asyncio
from typing import Any

from orchestral_core import AgentPattern, Job, JobSpec, SlotAssets, to_asset_refs
from orchestral_core.record import LIVE, Row, RowFilter

from .._base.auto_resume import resume_needs_consent
from .._base.job_client import JobClient
from .._base.keys import canonical, derive_idempotency_key, new_id
from ._transcript import blocks_of, transcript_id

_TITLE_LENGTH = 80


class Conversation:
    """A series of messages to one agent, in which each message sees the earlier ones.

    ```python
    conversation = Conversation(runtime, "agent_artist", session_id="ada")
    await conversation.send("Draw a fox.")
    job = await conversation.send("Make it warmer.")
    ```

    The first message sets `id`. Pass that to a new `Conversation` to continue in any process.

    Sending the same message again joins its job if it is still running, and resumes it if it failed, unless that could
    pay twice. Once it has been answered, the same words are a new message. While a message is running, a different one
    fails with `CONVERSATION_BUSY`.
    """

    def __init__(
        self,
        runtime: JobClient,
        agent: AgentPattern[Any, Any] | str,
        id: str | None = None,
        *,
        session_id: str | None = None,
    ) -> None:
        self.id = id
        self._runtime = runtime
        self._agent_id = agent if isinstance(agent, str) else agent.id
        self._session_id = session_id
        self._nonce = new_id()  # two conversations may open with the same words
        self._opening: str | None = None
        self._starting = asyncio.Lock()

    async def send(
        self, prompt: str, *, assets: SlotAssets | None = None, budget: float | None = None, **fields: Any
    ) -> Job:
        """Send a message, and wait until its job has ended or is parked."""
        return await self._runtime.wait_job((await self.start(prompt, assets=assets, budget=budget, **fields)).id)

    async def start(
        self, prompt: str, *, assets: SlotAssets | None = None, budget: float | None = None, **fields: Any
    ) -> Job:
        """Send a message, and return its job without waiting. `fields` are the rest of the agent's input."""
        input = {"description": prompt[:_TITLE_LENGTH] or "A message", "prompt": prompt, **fields}
        refs = to_asset_refs(assets) if assets else None
        content = canonical([input, refs])
        async with self._starting:
            jobs = await self._jobs()
            last_answered = next((row.id for row in reversed(jobs) if row.status == "done"), None)
            opens = self.id is None or (last_answered is None and content == self._opening)
            spec = JobSpec(
                pattern_id=self._agent_id,
                input=input,
                assets=refs,
                session_id=self._session_id,
                budget=budget,
                job_kind="agent",
                resume_from_run_id=None if opens else self.id,
                step_key=self._nonce if opens else last_answered,
            )
            for last in jobs[-1:]:
                if last.status not in (*LIVE, "done") and last.key.startswith(derive_idempotency_key(spec)):
                    if not await resume_needs_consent(self._runtime, last):
                        return await self._runtime.start_resume(last.id, budget=budget)  # a resubmit would ask again
                    if last.status != "stale":  # a stale job is resubmitted, which recovers its calls or reports them
                        return await self._runtime.poll_job(last.id)
            job = await self._runtime.start_job(spec)
            if opens:
                self.id, self._opening = job.id, content
            return job

    async def _jobs(self) -> list[Row]:
        """Return the jobs that have written to the conversation, oldest first."""
        if self.id is None:
            return []
        messages = await self._runtime._config.transcripts.read(self.id, transcript_id(self._agent_id, self.id))
        ids = [block.job_id for block in blocks_of(messages) if block.job_id]
        rows = {row.id: row for row in await self._runtime._config.store.rows(RowFilter(ids=ids))}
        return [rows[id] for id in ids if id in rows]
