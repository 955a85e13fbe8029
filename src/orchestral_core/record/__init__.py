"""The replay record: what a store keeps so that a job can be continued. Only authors of stores need this."""

from .._assets.store import AssetContext
from .._jobs.state import ENTRY_EVENTS
from ._references import references
from ._store import LIVE, CallLimiter, RecordStore, RowFilter, duplicate_id, ownership_lost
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
    "ownership_lost",
    "references",
]
