"""What can be written. A batch is a list of these, applied in order, all or none.

An `Entry`, `Call` or `Join` in a batch is stored as it is, replacing one with the same key. A write's result is
`None` unless its docstring names one.
"""

from typing import NamedTuple, TypeAlias

from .._jobs.job import JobStatus
from ._ledger import Cap
from ._tables import Call, Delivery, Entry, Join, Question, QuestionState, Row


class Admit(NamedTuple):
    """Add a row unless another holds its key. The result is an `Admission`.

    In order:

    1. If the row has a parent and that is missing or has ended, nothing happens: `refused`. The same if it
       `continues` a job that its session does not have.
    2. The holder is the newest row with the key (by `created_at`, the first added among equals) that is not retired
       and is `done` (if `reuse`) or queued or running (if `join`). If there is one, nothing happens: `holder`.
    3. A row with the same id raises `JOB_STORE_DUPLICATE_ID`.
    4. `previous` is the row with the key that was added last; failing that, if `family` is set, the last whose key
       starts with it.
    5. The row is added. An unfinished root row gets a lease, held by this store with token 1 if `claim` is set.

    The job is about to read the holder or the previous row. So if the row's root exists, it *pins* the tree of that
    other row, which cannot be erased for as long as the root has a lease.
    """

    row: Row
    reuse: bool = True
    join: bool = True
    family: str | None = None
    claim: bool = False
    continues: str | None = None
    """The root job whose record this one reads, which cannot be erased without it."""


class Admission(NamedTuple):
    """What became of an `Admit`."""

    holder: Row | None = None
    previous: Row | None = None
    refused: bool = False


class Move(NamedTuple):
    """Change the status of an unfinished row, and add the event of that change, with `data_json`.

    `output_json` and `error_json` replace the row's, and `notes_json` does if it is set. A root that ends while nobody
    holds its lease loses the lease. The result is the event's `seq`, or `None` if nothing was written because the row
    is missing, has ended or has that status already.
    """

    job_id: str
    status: JobStatus
    at: int
    output_json: str | None = None
    error_json: str | None = None
    notes_json: str | None = None
    data_json: str | None = None

    def applied_to(self, row: Row) -> Row:
        """The row after this write."""
        # It runs three times for each step, and `_replace` is three times slower.
        return Row(
            row.id, row.root_id, row.parent_id, row.pattern_id, row.key, self.status, row.input_json, row.spec_json,
            row.session_id, row.kind, row.created_at, self.at, self.output_json, self.error_json,
            self.notes_json or row.notes_json, row.retired,
        )  # fmt: skip


class Emit(NamedTuple):
    """Add an event to an unfinished row. The result is its `seq`, or `None` if the row is missing or has ended."""

    job_id: str
    type: str
    at: int
    data_json: str | None = None


class Replace(NamedTuple):
    """Overwrite a row if it still equals `old`, with no event. The result says whether it did.

    As with `Move`, a root that ends while nobody holds its lease loses the lease.
    """

    old: Row
    new: Row


class Retire(NamedTuple):
    """Mark every row that has this key as retired."""

    key: str


class Intent(NamedTuple):
    """Store a call that is about to leave, unless its job has ended. The result says whether it may leave.

    If its charge would take a total above one of `caps`, it is not stored, and the result is an `Overspend`.
    """

    call: Call
    caps: tuple[Cap, ...] = ()


class Settle(NamedTuple):
    """Overwrite a call if it still equals `old`. The result says whether it did."""

    old: Call
    new: Call


class Reply(NamedTuple):
    """Store a question if its stored state is `expected`, `None` for absent, and then emit `event`.

    The result is `None` if nothing was stored; otherwise the event's `seq`, or 0 if there is none.
    """

    question: Question
    expected: QuestionState | None
    event: Emit | None = None


class Poke(NamedTuple):
    """Tell a root's owner that its tree was changed from outside: count one poke, and end any parking."""

    root_id: str


class Progress(NamedTuple):
    """Set the count of claims on a root's lease to 0."""

    root_id: str


class Release(NamedTuple):
    """Give up a root's lease, and set its count of claims to 0. The lease of a root that has ended is deleted.

    With `parked_at`, an unfinished root is parked until `wake_at` or a poke, provided that its count of pokes is still
    `parked_at`. The result says whether it was parked.
    """

    root_id: str
    parked_at: int | None = None
    wake_at: int | None = None


class Enqueue(NamedTuple):
    """Store a delivery if the job has that status, unless one with its id is stored."""

    delivery: Delivery
    job_id: str
    status: JobStatus


class Reschedule(NamedTuple):
    """Give a delivery a new `due_at` and count of attempts or, with no `due_at`, delete it.

    Nothing happens unless its `due_at` and `attempts` are still those of `old`. The result says whether they were.
    """

    old: Delivery
    due_at: int | None
    attempts: int = 0


Write: TypeAlias = (
    Admit | Move | Emit | Replace | Retire | Intent | Settle | Reply | Poke | Progress | Release | Entry | Call | Join
    | Enqueue | Reschedule
)  # fmt: skip
