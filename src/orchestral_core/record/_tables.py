"""The records that a store holds. Fields that end in `_json` are JSON text, which a store keeps unchanged."""

from typing import Literal, NamedTuple, TypeAlias

from .._jobs.job import JobKind, JobStatus


class Row(NamedTuple):
    """A stored job. `root_id` is the job's own id for a root, and the root's id for any step below it."""

    id: str
    root_id: str
    parent_id: str | None
    pattern_id: str
    key: str
    status: JobStatus
    input_json: str
    spec_json: str | None
    """Everything else that is needed to run the job again."""
    session_id: str | None
    kind: JobKind
    created_at: int
    updated_at: int
    output_json: str | None = None
    error_json: str | None = None
    notes_json: str | None = None
    """Additional fields of the public `Job`."""
    retired: bool = False
    """Whether its result must not be reused. A retired row no longer holds its key against `Admit`."""


class Entry(NamedTuple):
    """One `ctx` call that a meta made, with its result once there is one. It is keyed by `job_id` and `call`."""

    job_id: str
    call: str
    data_json: str


CallStatus: TypeAlias = Literal["open", "billed", "failed", "uncertain", "reused"]


class Call(NamedTuple):
    """A model call in the ledger. It is `open` from just before it is sent until its outcome is known."""

    id: str
    account: str
    """The id of the first root job in a chain of resumes, whose budget the call counts against."""
    root_id: str
    job_id: str
    key: str
    pattern_id: str
    step: str
    model: str | None
    status: CallStatus
    started_at: int
    price: float | None = None
    cost: float | None = None
    ended_at: int | None = None
    request_id: str | None = None
    checkpoint_json: str | None = None
    output_json: str | None = None
    """A paid output that is not yet stored in a finished row."""
    failure_json: str | None = None
    session_id: str | None = None
    """The session that pays. Like `metadata_json` and `started_at`, it never changes."""
    metadata_json: str | None = None
    """A JSON object of strings. A store parses it to group calls."""

    def ended(
        self,
        status: CallStatus,
        at: int,
        cost: float | None,
        request_id: str | None,
        checkpoint_json: str | None,
        output_json: str | None,
    ) -> "Call":
        """Return a copy of the call with its outcome filled in."""
        return Call(
            self.id, self.account, self.root_id, self.job_id, self.key, self.pattern_id, self.step, self.model, status,
            self.started_at, self.price, cost, at, request_id, checkpoint_json, output_json, self.failure_json,
            self.session_id, self.metadata_json,
        )  # fmt: skip


QuestionState: TypeAlias = Literal["open", "proposed", "answered", "withdrawn"]


class Question(NamedTuple):
    """A stored question. Its state is `proposed` while an answer waits to be checked against the meta's schema."""

    id: str
    root_id: str
    state: QuestionState
    data_json: str
    answer_json: str | None = None
    rejection_json: str | None = None
    """Why the last proposed answer was rejected."""


class StoredEvent(NamedTuple):
    """A stored event. `seq` numbers each job's events from 1, without gaps."""

    job_id: str
    seq: int
    type: str
    at: int
    data_json: str | None


class Lease(NamedTuple):
    """The right to run a root job and write to its tree. Every unfinished root has a lease, even if nobody holds it."""

    job_id: str
    token: int
    claims: int = 0
    """The number of claims since the job last made progress or was released."""
    pokes: int = 0


class Pulse(NamedTuple):
    """The few fields that are polled to detect a change in a job. All but the first two describe its root's lease."""

    status: JobStatus
    last_seq: int
    pokes: int = 0
    token: int = 0
    owned: bool = False
    """Whether a live process holds the lease."""
    parked: bool = False
    wake_at: int | None = None
    """When a parked job must continue even if it has no answer."""


class Join(NamedTuple):
    """Records that the meta `waiter_id` is waiting for the job `job_id`, which something else started."""

    job_id: str
    waiter_id: str


class Delivery(NamedTuple):
    """A webhook that its receiver has not yet accepted. It outlives its job."""

    id: str
    body_json: str
    created_at: int
    due_at: int
    attempts: int = 0
