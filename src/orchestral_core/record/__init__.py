"""The interface for a durable store, which keeps everything needed to continue a job.

You need this module only to write your own store. Start with `RecordStore`.
"""

from .._assets.store import AssetContext
from .._jobs.state import ENTRY_EVENTS
from ._ledger import DIMENSIONS, CallTotals, Cap, Overspend, charge_of, group_of
from ._references import metadata_targets, references
from ._store import LIVE, CallLimiter, RecordStore, RowFilter, duplicate_id, ownership_lost
from ._tables import Call, CallStatus, Delivery, Entry, Join, Lease, Pulse, Question, QuestionState, Row, StoredEvent
from ._writes import (
    Admission,
    Admit,
    Emit,
    Enqueue,
    Intent,
    Move,
    Poke,
    Progress,
    Release,
    Replace,
    Reply,
    Reschedule,
    Retire,
    Settle,
    Write,
)

__all__ = [
    "DIMENSIONS",
    "ENTRY_EVENTS",
    "LIVE",
    "Admission",
    "Admit",
    "AssetContext",
    "Call",
    "CallLimiter",
    "CallStatus",
    "CallTotals",
    "Cap",
    "Delivery",
    "Emit",
    "Enqueue",
    "Entry",
    "Intent",
    "Join",
    "Lease",
    "Move",
    "Overspend",
    "Poke",
    "Progress",
    "Pulse",
    "Question",
    "QuestionState",
    "RecordStore",
    "Release",
    "Replace",
    "Reply",
    "Reschedule",
    "Retire",
    "Row",
    "RowFilter",
    "Settle",
    "StoredEvent",
    "Write",
    "charge_of",
    "duplicate_id",
    "group_of",
    "metadata_targets",
    "ownership_lost",
    "references",
]
