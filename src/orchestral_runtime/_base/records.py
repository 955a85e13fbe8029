"""The stored record of one `ctx` call."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from pydantic_core import SchemaSerializer, core_schema

from orchestral_core._internal import load_json
from orchestral_core.record import Entry

from .keys import digest

AGENT_ENVELOPE = "agent-envelope"
"""The entry of an agent's job that holds its envelope."""

REPLAY_CONTEXT = "context"
"""The entry that is written when a `compose` starts. It identifies the code and the results that preceded it."""

FAKES_CALLED = "fakes"
"""The entry of an atomic's job that holds the provenance of its calls to fakes, which its row has only once it ends."""

REDIRECT = "redirect:"
"""With a count from 0, the entry of an atomic's job that holds the id of an alternative that it took."""

LOOP_STARTED = "loop-started"
"""The id of the compute that marks the start of a host's agent loop."""

LOOP_TURN = "turn#"
"""With a count from 0, the id of a turn that a host's agent loop has recorded."""

RECORD_PREFIX = "#"
"""The prefix that distinguishes the `call` of a record from a job's other entries."""

_SERIALIZER = SchemaSerializer(core_schema.any_schema())


def record_json(fields: dict[str, Any]) -> str:
    """Serialize fields that the runtime made itself. This is faster than `dump_json`, and checks less."""
    return _SERIALIZER.to_json(fields, by_alias=True).decode()


class StepRecord:
    """One `ctx` call of a meta (a step, a submitted job, a compute or a question), and its result once it has one.

    It is stored as an `Entry` under `call`: a JSON object of the fields that are set. Their names are a stored format.
    """

    __slots__ = ("__dict__", "call")  # `call` is the key of the entry, and is not stored again in it

    call: str
    kind: Literal["step", "job", "compute", "ask"]
    name: str
    """The effective id."""
    path: str = ""
    """The basis of its key under `identity="id"`, and for a step that 0.1.0 stored."""
    occurrence: str = ""
    """The basis of its key otherwise: its position among the identical steps of the whole job."""
    key: str | None = None
    child: str | None = None
    """The id of the latest attempt's job, or of the question."""
    attempts: int = 0
    order: int | None = None
    """Its position among the results of its `compose`, once it has a result."""
    value: str | None = None
    error: str | None = None
    handled: bool = False
    """Whether the task that received its error continued to another `ctx` call."""
    asked: bool = False
    duration_ms: int = 0
    deadline: int | None = None
    inherited: Literal["", "resume", "resubmit", "deploy"] = ""
    """How it was inherited from an earlier job or earlier code. It is cleared when `compose` reaches the call."""
    origin: str | None = None
    """The earlier job that its child resumes, or the earlier question that this one replaces."""
    older_origins: list[str] | None = None
    """Where to look next, if `origin` ended before its `compose` began."""
    replaces: str | None = None
    """The job of the meta that had this step id with a different input. Its draws are kept."""
    redo: list[str] | None = None
    reached: int = -1
    """When this job reached an inherited call, on the scale of `order`. `order` keeps the earlier job's value."""
    lapsed: bool = False
    """Whether something before it changed. If so, a step is no longer expected, and a non-draw compute runs again."""
    needs_same_basis: bool = False
    """Whether something before it may have changed. If so, its answers are valid only for the same `basis`."""
    previous: str | None = None
    """The `summary` of the result that it had before it was run again."""
    is_change: bool = False
    """Whether its result differs from the one in the earlier record."""
    began_at: int = 0
    """For a call with an intent but no ledger entry: when it was last made."""
    basis: str | None = None
    """For a question or a meta: a hash of the results that had been received when it was called."""
    draw: str | None = None
    """For a draw: a hash of its code and of the values that it captures."""
    is_meta: bool = False
    is_unbilled: bool = False
    is_rejected: bool = False
    made_with: dict[str, Any] | None = None
    """See `provenance`."""
    occurrences: list[str] | None = None
    """For a finished meta: the occurrences that the steps inside it took."""

    def __init__(self, call: str, kind: Literal["step", "job", "compute", "ask"], name: str, **fields: Any) -> None:
        """Leave the defaults on the class, so that a record holds and stores only the fields that were set."""
        self.call, self.kind, self.name = call, kind, name
        if fields:
            vars(self).update(fields)

    @property
    def position(self) -> float:
        """The position of its result among this job's results, both inherited and new."""
        return math.inf if self.order is None else max(self.order, self.reached)

    @property
    def is_step(self) -> bool:
        return self.kind in ("step", "job")

    @property
    def may_hold_answers(self) -> bool:
        return self.kind == "ask" or self.is_meta or self.asked

    @property
    def error_code(self) -> str | None:
        return load_json(self.error)["code"] if self.error else None

    @property
    def received(self) -> str | None:
        """What it adds to a basis: its value, or the code of a handled error. A resume retries any other error."""
        return self.value or (self.error_code if self.handled else None)

    @property
    def summary(self) -> str | None:
        """A hash of the value, or the code of the error. It is equal for equal results."""
        return self.error_code if self.value is None else f"hash {digest(self.value)[:16]}"

    @property
    def may_have_cost(self) -> bool:
        """Whether a different step in its place could be a second payment."""
        if not self.is_step or self.is_unbilled or self.key is None:
            return False
        result = self.summary or self.previous
        has_failed = result is not None and result.isupper()
        return (
            self.is_meta
            or not has_failed
            or result in ("CALL_OUTCOME_UNKNOWN", "CALL_DEADLINE_EXCEEDED", "STEP_TIMED_OUT")
        )

    def reset(self, *, resumes: bool = False) -> None:
        """Drop the result, so that the call is made again. With `resumes`, a meta continues from its earlier job."""
        origins = [id for id in (self.child, self.origin, *(self.older_origins or ())) if id] if resumes else []
        self.origin, self.older_origins = next(iter(origins), None), origins[1:] or None
        is_cut_off = self.began_at and self.attempts and self.order is None  # an older outcome would hide its doubt
        self.previous = None if is_cut_off else self.summary or self.previous
        self.replaces = None
        self.order = self.value = self.error = self.child = self.deadline = self.made_with = self.occurrences = None
        self.handled = self.asked = self.is_rejected = self.is_change = False
        self.attempts = self.duration_ms = 0

    def to_json(self) -> str:
        return record_json(self.__dict__)


_FIELDS_OF_0_1_0 = (
    *("kind", "name", "path", "key", "child", "attempts", "order", "value", "error", "handled", "asked"),
    *("duration_ms", "deadline", "inherited", "origin", "redo", "reached"),
)
"""Release 0.1.0 stored a record as a list of these."""


def read_records(entries: Iterable[Entry]) -> dict[str, StepRecord]:
    """Return the records among a job's entries, by `call`."""
    records = {}
    for _, call, text in entries:
        if call.startswith(RECORD_PREFIX):
            stored = load_json(text)
            fields = dict(zip(_FIELDS_OF_0_1_0, stored, strict=False)) if isinstance(stored, list) else stored
            records[call] = StepRecord(**fields | {"call": call})
    return records


def has_begun(entries: Iterable[Entry]) -> bool:
    """Return whether a job's `compose` has started, and so has inherited everything that earlier jobs recorded."""
    return any(entry.call == REPLAY_CONTEXT or entry.call.startswith(RECORD_PREFIX) for entry in entries)


def ran_unrecorded(records: Iterable[StepRecord]) -> bool:
    """Return whether the records belong to a host's loop that has started and has recorded no turns."""
    names = {record.name.rpartition("/")[2] for record in records}
    return LOOP_STARTED in names and f"{LOOP_TURN}0" not in names
