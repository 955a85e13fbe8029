"""The writes that a store applies. A batch is a list of them, applied in order and atomically.

An `Entry`, `Call` or `Join` in a batch is stored as it is, replacing any with the same key. A write's result is `None`
unless its docstring says otherwise.
"""

from typing import NamedTuple, TypeAlias

from .._jobs.job import JobStatus
from ._ledger import Cap
from ._tables import Call, Delivery, Entry, Join, Question, QuestionState, Row


class Admit(NamedTuple):
    """Add a row unless another holds its key. The result is an `Admission`.

    The store must follow these steps in order:

    1. If the row's parent is missing or has ended, or if it `continues` a job that is not in its session, write
       nothing and set `refused`.
    2. Look for a holder: the newest row with the same key that is not retired, and is either `done` (if `reuse`) or
       queued or running (if `join`). Compare by `created_at`, and prefer the first added among equals. If there is one,
       write nothing and set `holder`.
    3. If a row has the same id, raise `JOB_STORE_DUPLICATE_ID`.
    4. Set `previous` to the last row that was added with the same key. If there is none and `family` is set, use the
       last row whose key starts with `family`.
    5. Add the row. An unfinished root gets a lease, which this store holds with token 1 if `claim` is set.

    The job is about to read the holder or the previous row. So if the row's root exists, it *pins* that other row's
    tree, which then cannot be erased while the root has a lease.
    """

    row: Row
    reuse: bool = True
    join: bool = True
    family: str | None = None
    claim: bool = False
    continues: str | None = None
    """The root job whose record this one reads. That job cannot be erased without this one."""


class Admission(NamedTuple):
    """The result of an `Admit`."""

    holder: Row | None = None
    previous: Row | None = None
    refused: bool = False


class Move(NamedTuple):
    """Change the status of an unfinished row, and add the event for that change with `data_json`.

    `output_json` and `error_json` replace the row's values, and so does `notes_json` if it is set. If a root ends while
    nobody holds its lease, the lease is deleted.

    The result is the event's `seq`. It is `None`, and nothing is written, if the row is missing, has ended or already
    has that status.
    """

    job_id: str
    status: JobStatus
    at: int
    output_json: str | None = None
    error_json: str | None = None
    notes_json: str | None = None
    data_json: str | None = None

    def applied_to(self, row: Row) -> Row:
        """Return the row as it is after this write."""
        # This runs three times for each step, and `_replace` is three times slower.
        _, status, at, output, error, new_notes, _ = self
        id, root, parent, pattern, key, _, input, spec, session, kind, created_at, _, _, _, notes, retired = row
        return Row(
            id, root, parent, pattern, key, status, input, spec, session, kind, created_at, at, output, error,
            new_notes or notes, retired,
        )  # fmt: skip


class Emit(NamedTuple):
    """Add an event to an unfinished row. The result is its `seq`, or `None` if the row is missing or has ended."""

    job_id: str
    type: str
    at: int
    data_json: str | None = None


class Replace(NamedTuple):
    """Overwrite a row if it still equals `old`, without adding an event. The result is whether it was overwritten.

    As with `Move`, if a root ends while nobody holds its lease, the lease is deleted.
    """

    old: Row
    new: Row


class Retire(NamedTuple):
    """Mark every row that has this key as retired."""

    key: str


class Intent(NamedTuple):
    """Store a call that is about to be sent, unless its job has ended. The result is whether it may be sent.

    If its charge would take a total above one of `caps`, the call is not stored and the result is an `Overspend`.
    """

    call: Call
    caps: tuple[Cap, ...] = ()


class Settle(NamedTuple):
    """Overwrite a call if it still equals `old`. The result is whether it was overwritten."""

    old: Call
    new: Call


class Reply(NamedTuple):
    """Store a question if its current state is `expected` (`None` if it must be new), and then emit `event`.

    The result is `None` if nothing was stored. Otherwise it is the event's `seq`, or 0 if there is no event.
    """

    question: Question
    expected: QuestionState | None
    event: Emit | None = None


class Poke(NamedTuple):
    """Signal to a root's owner that its tree was changed from outside, by incrementing `pokes` and ending parking."""

    root_id: str


class Progress(NamedTuple):
    """Reset the count of claims on a root's lease to 0."""

    root_id: str


class Release(NamedTuple):
    """Release a root's lease, and reset its count of claims. If the root has ended, the lease is deleted.

    With `parked_at`, an unfinished root is parked until `wake_at` or a `Poke`, provided that its count of pokes still
    equals `parked_at`. The result is whether it was parked.
    """

    root_id: str
    parked_at: int | None = None
    wake_at: int | None = None


class Enqueue(NamedTuple):
    """Store a webhook delivery if the job has this status, unless a delivery with the same id already exists."""

    delivery: Delivery
    job_id: str
    status: JobStatus


class Reschedule(NamedTuple):
    """Set a delivery's `due_at` and `attempts`, or delete it if `due_at` is `None`.

    Nothing happens unless its stored `due_at` and `attempts` still match `old`. The result is whether they matched.
    """

    old: Delivery
    due_at: int | None
    attempts: int = 0


Write: TypeAlias = (
    Admit | Move | Emit | Replace | Retire | Intent | Settle | Reply | Poke | Progress | Release | Entry | Call | Join
    | Enqueue | Reschedule
)  # fmt: skip
