"""What is recorded of one `ctx` call."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from orchestral_core._internal import load_json
from orchestral_core.record import Entry

AGENT_ENVELOPE = "agent-envelope"
"""The entry of an agent's job that holds its envelope."""

RECORD_PREFIX = "#"
"""Starts the `call` of every record, as against a job's other entries."""


@dataclass
class StepRecord:
    """One `ctx` call of a meta (a step, a submitted job, a compute or a question), and its result once it has one.

    It is stored as an `Entry` under `call`: a JSON object of the fields that are set. Their names are a stored format.
    """

    call: str
    kind: Literal["step", "job", "compute", "ask"]
    name: str
    """The effective id."""
    path: str = ""
    key: str | None = None
    child: str | None = None
    """The latest attempt's job, or the question."""
    attempts: int = 0
    order: int | None = None
    """Its turn among the results of its `compose`, once it has a result."""
    value: str | None = None
    error: str | None = None
    handled: bool = False
    """The task that received its error went on to another `ctx` call."""
    asked: bool = False
    duration_ms: int = 0
    deadline: int | None = None
    inherited: Literal["", "resume", "resubmit"] = ""
    """Set until this job comes to the call itself."""
    origin: str | None = None
    """The earlier job that its child resumes."""
    redo: list[str] | None = None
    reached: int = -1
    """When this job came to an inherited call, on the scale of `order`, which stays the earlier job's for replay."""

    @property
    def position(self) -> float:
        """Where its result stands among this job's, old and new."""
        return math.inf if self.order is None else max(self.order, self.reached)

    def to_json(self) -> str:
        return to_json({name: value for name, value in vars(self).items() if value is not None}).decode()


_FIELDS_OF_0_1_0 = (
    *("kind", "name", "path", "key", "child", "attempts", "order", "value", "error", "handled", "asked"),
    *("duration_ms", "deadline", "inherited", "origin", "redo", "reached"),
)
"""Release 0.1.0 stored a record as a list of these."""


def read_records(entries: Iterable[Entry]) -> dict[str, StepRecord]:
    """The records among a job's entries, by `call`."""
    records = {}
    for _, call, text in entries:
        if call.startswith(RECORD_PREFIX):
            stored = load_json(text)
            fields = dict(zip(_FIELDS_OF_0_1_0, stored, strict=False)) if isinstance(stored, list) else stored
            records[call] = StepRecord(**fields | {"call": call})
    return records
