"""Envelopes. Each is an entry of its job, so any process can read it, and it goes when the job does."""

from orchestral_core import AgentEnvelope
from orchestral_core._internal import validate_text
from orchestral_core.record import Entry, RecordStore

ENVELOPE = "agent-envelope"


async def read_envelope(store: RecordStore, job_id: str) -> AgentEnvelope | None:
    row = await store.row(job_id)
    entries = await store.entries(job_id) if row is not None and row.status in ("done", "error") else []
    text = next((entry.data_json for entry in entries if entry.call == ENVELOPE), "null")
    envelope: AgentEnvelope | None = validate_text(AgentEnvelope | None, text)
    return envelope


async def dispose_envelope(store: RecordStore, job_id: str) -> None:
    if await read_envelope(store, job_id) is not None:
        await store.commit([Entry(job_id, ENVELOPE, "null")])
