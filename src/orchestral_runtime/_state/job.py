"""A job while it runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic_core import to_json

from orchestral_core import DispatchContext, JobSpec, JobStatus
from orchestral_core._internal import dump_json, load_json, now_ms
from orchestral_core.record import Emit, Entry, Row

from .._base.budget import Purse
from .._base.cancellation import Brake
from .._base.failures import Failure
from .._base.requests import Order
from .._base.validation import Checked

if TYPE_CHECKING:
    from orchestral_core._internal import CallListener

    from .tree import Run


class Place(NamedTuple):
    """Where a job stands in its tree. The root has three empty strings."""

    name: str = ""
    """Its effective id, such as `outer/inner`."""
    key_name: str = ""
    """The same as keys see it: `ctx.submit_job` starts again from empty."""
    path: str = ""
    """What the keys of its steps are built on: a count or a name for each level."""


class Origin(NamedTuple):
    """The earlier job whose record a meta starts from."""

    job_id: str
    how: Literal["resume", "resubmit"]
    redo: tuple[str, ...] = ()


class Outcome(NamedTuple):
    """How a job ended."""

    status: JobStatus
    output: Checked | None = None
    failure: Failure | None = None

    @staticmethod
    def of(row: Row) -> Outcome:
        if row.status == "done":
            return Outcome("done", Checked(row.output_json or "null", None))
        return Outcome(row.status, failure=Failure.from_json(row.error_json) if row.error_json else None)


@dataclass(slots=True, eq=False)
class Node:
    run: Run
    row: Row
    order: Order
    brake: Brake
    place: Place
    parent: Node | None
    tree_id: str
    """The job that hears of this job's steps: the root, or one started by `ctx.submit_job`."""
    ancestors: tuple[str, ...] = ()
    """The pattern ids of the jobs above."""
    purses: tuple[Purse, ...] = ()
    fresh: bool = False
    origin: Origin | None = None
    has_history: bool = False
    """Whether calls may have been made under this key before."""
    recorded: dict[str, str] | None = None
    """The job's entries, if it is being continued."""
    notes: dict[str, Any] | None = None
    receipt: dict[str, Any] | None = None
    """The model that served it, the cost, and why that model."""
    calls_made: int = 0
    asked: bool = False
    produced: list[str] | None = None

    def event(self, type: str, **fields: Any) -> Emit:
        return Emit(self.row.id, type, now_ms(), self._event_json(fields))

    def tree_event(self, type: str, **fields: Any) -> Emit:
        return Emit(self.tree_id, type, now_ms(), self._event_json(fields))

    def _event_json(self, fields: dict[str, Any]) -> str:
        return self.run.services.redactor.json(to_json(fields, by_alias=True).decode())

    def report_progress(self, fraction: object, message: object) -> None:
        if self.run.allows_progress():
            is_number = isinstance(fraction, int | float) and fraction == fraction
            fields: dict[str, Any] = {"fraction": min(max(float(fraction), 0), 1) if is_number else 0}  # type: ignore[arg-type]
            if message:
                fields["message"] = str(message)[:4096].encode(errors="replace").decode()
            self.run.journal.add(self.event("job:progress", **fields))
            if self.tree_id != self.row.id:
                self.run.journal.add(self.tree_event("job:step-progress", path=self.place.name, **fields))

    def recall(self, name: str) -> Any:
        """A decision that this job made before it was interrupted."""
        return load_json(self.recorded[name]) if self.recorded and name in self.recorded else None

    def remember(self, name: str, decision: Any) -> Entry:
        return Entry(self.row.id, name, dump_json(decision))

    def mark_asked(self) -> None:
        node: Node | None = self
        while node is not None and not node.asked:
            node.asked, node = True, node.parent

    def dispatch_context(self, spec: JobSpec, listener: CallListener | None = None) -> DispatchContext:
        return self.run.services.dispatch_context(spec, self.tree_id, self.brake.signal, listener)
