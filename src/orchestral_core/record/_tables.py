"""What the record holds. Fields that end in `_json` are JSON text, which a store keeps as it is."""

from typing import Literal, NamedTuple, TypeAlias

from .._jobs.job import JobKind, JobStatus


class Row(NamedTuple):
    """A job. A root job is its own `root_id`; the jobs that its steps start name it."""

    id: str
    root_id: str
    parent_id: str | None
    pattern_id: str
    key: str
    status: JobStatus
    input_json: str
    spec_json: str | None
    """All else that is needed to run it again."""
    session_id: str | None
    kind: JobKind
    created_at: int
    updated_at: int
    output_json: str | None = None
    error_json: str | None = None
    notes_json: str | None = None
    """Further fields of the public `Job`."""
    retired: bool = False
    """Its result is not to be reused, so it no longer holds its key against `Admit`."""


class Entry(NamedTuple):
    """One `ctx` call of one meta, and its result once there is one. Keyed by `job_id` and `call`."""

    job_id: str
    call: str
    data_json: str


CallStatus: TypeAlias = Literal["open", "billed", "failed", "uncertain", "reused"]


class Call(NamedTuple):
    """A line of the ledger. It is `open` from just before the call leaves until its end is known."""

    id: str
    account: str
    """The first root job of a chain of resumes: whose budget this counts against."""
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
    """A paid output that no finished row holds yet."""
    failure_json: str | None = None
    session_id: str | None = None
    """The session that pays. Like `metadata_json` and `started_at`, it never changes."""
    metadata_json: str | None = None
    """An object of strings. A store reads it, to group calls."""

    def ended(
        self,
        status: CallStatus,
        at: int,
        cost: float | None,
        request_id: str | None,
        checkpoint_json: str | None,
        output_json: str | None,
    ) -> "Call":
        """The same call, once its end is known."""
        return Call(
            self.id, self.account, self.root_id, self.job_id, self.key, self.pattern_id, self.step, self.model, status,
            self.started_at, self.price, cost, at, request_id, checkpoint_json, output_json, self.failure_json,
            self.session_id, self.metadata_json,
        )  # fmt: skip


QuestionState: TypeAlias = Literal["open", "proposed", "answered", "withdrawn"]


class Question(NamedTuple):
    """A question. An answer is only `proposed` while it waits for the meta's own schema to check it."""

    id: str
    root_id: str
    state: QuestionState
    data_json: str
    answer_json: str | None = None
    rejection_json: str | None = None
    """Why the last proposed answer was turned down."""


class StoredEvent(NamedTuple):
    """An event. `seq` counts each job's events from 1, without gaps."""

    job_id: str
    seq: int
    type: str
    at: int
    data_json: str | None


class Lease(NamedTuple):
    """The right to run a root job and write to its tree. Every unfinished root job has a lease, held or not."""

    job_id: str
    token: int
    claims: int = 0
    """Claims since the job last made progress or was released."""
    pokes: int = 0


class Pulse(NamedTuple):
    """Enough of a job's state to tell whether it changed. All but the first two fields are of its root's lease."""

    status: JobStatus
    last_seq: int
    pokes: int = 0
    token: int = 0
    owned: bool = False
    """A live process holds the lease."""
    parked: bool = False
    wake_at: int | None = None
    """When a parked job must go on even with no answer."""


class Join(NamedTuple):
    """The meta `waiter_id` waits for the call `job_id`, which another started."""

    job_id: str
    waiter_id: str


class Delivery(NamedTuple):
    """A webhook that its receiver has not yet accepted. It outlives its job."""

    id: str
    body_json: str
    created_at: int
    due_at: int
    attempts: int = 0
