"""The replay record: what a store keeps so that a job can be continued. Only authors of stores need this."""

from .._assets.minting import AssetContext
from .._jobs.state import ENTRY_EVENTS
from ._rows import job_to_row, row_before_its_end, row_to_job
from ._store import LIVE, CallLimiter, RecordStore, RowFilter, duplicate_id, job_not_found, ownership_lost
from ._tables import Call, CallStatus, Entry, Join, Lease, Pulse, Question, QuestionState, Row, StoredEvent
from ._writes import (
    Admission,
    Admit,
    Emit,
    Intent,
    Move,
    Poke,
    Progress,
    Release,
    Replace,
    Reply,
    Retire,
    Settle,
    Write,
)

__all__ = [
    "ENTRY_EVENTS",
    "LIVE",
    "Admission",
    "Admit",
    "AssetContext",
    "Call",
    "CallLimiter",
    "CallStatus",
    "Emit",
    "Entry",
    "Intent",
    "Join",
    "Lease",
    "Move",
    "Poke",
    "Progress",
    "Pulse",
    "Question",
    "QuestionState",
    "RecordStore",
    "Release",
    "Replace",
    "Reply",
    "Retire",
    "Row",
    "RowFilter",
    "Settle",
    "StoredEvent",
    "Write",
    "duplicate_id",
    "job_not_found",
    "job_to_row",
    "ownership_lost",
    "row_before_its_end",
    "row_to_job",
]
