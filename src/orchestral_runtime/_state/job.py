"""The in-memory state of a running job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from orchestral_core import DispatchContext, JobSpec, JobStatus, SpendLimit
from orchestral_core._internal import load_json, verify_media
from orchestral_core.record import Entry, Row

from .._base.budget import Budget
from .._base.cancellation import StopScope
from .._base.failures import Failure
from .._base.occurrences import Occurrences
from .._base.requests import ValidatedRequest
from .._base.validation import ValidatedJson

if TYPE_CHECKING:
    from orchestral_core._internal import CallListener

    from .._base.overrides import Overrides
    from .tree import JobTree


@dataclass(slots=True, eq=False, repr=False)
class StepPath:
    """A job's position in its tree. For the root, every field is empty."""

    name: str = ""
    """Its effective id, such as `outer/inner`."""
    key_name: str = ""
    """The id as it is used in keys, where `ctx.submit_job` restarts from empty."""
    scope: str = ""
    """The nearest step at or above it that has `identity="id"`. Identical steps are counted within that scope."""
    old_position: str = ""
    """The position that release 0.1.0 used in keys: a count or a name for each level."""


class ReplaySource(NamedTuple):
    """The earlier jobs whose record a meta may start from. It uses the first of them that started running."""

    job_ids: tuple[str, ...]
    how: Literal["resume", "resubmit", "replace"]
    redo: tuple[str, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class Outcome:
    """How a job ended."""

    status: JobStatus
    output: ValidatedJson | None = None
    failure: Failure | None = None

    @staticmethod
    def of(row: Row) -> Outcome:
        if row.status == "done":
            return Outcome("done", ValidatedJson(row.output_json or "null", None))
        return Outcome(row.status, failure=Failure.from_json(row.error_json) if row.error_json else None)


@dataclass(slots=True, eq=False, repr=False)
class RunningJob:
    """One job of a tree, the root or a step, from its admission or its recovery until its row has ended."""

    tree: JobTree
    row: Row
    request: ValidatedRequest
    scope: StopScope
    path: StepPath
    parent: RunningJob | None
    audience_id: str
    """The job whose events report this job's steps: the root, or one started by `ctx.submit_job`."""
    ancestors: tuple[str, ...] = ()
    """The pattern ids of the jobs above this one."""
    budgets: tuple[Budget, ...] = ()
    spend_limits: Sequence[SpendLimit] = ()
    fresh: bool = False
    allow: Sequence[str] | None = None
    """The only patterns that its steps may run."""
    overrides: Overrides | None = None
    """The changes that the meta around it makes to its steps."""
    source: ReplaySource | None = None
    basis: str = ""
    """A hash of the results that the enclosing metas had received when this job was called."""
    occurrences: Occurrences | None = None
    """Shared with the parent, unless the job counts its steps independently, as a root does."""
    standing_failure: Failure | None = None
    """The uncertain call that stopped this request earlier, and still blocks it."""
    follows_a_change: bool = False
    was_told_of_doubt: bool = False
    """Whether an earlier attempt at this same step failed with `CALL_OUTCOME_UNKNOWN`."""
    has_history: bool = False
    """Whether calls may have been made under this key before."""
    entries: dict[str, Entry] | None = None
    """The job's entries, if it is being continued."""
    notes: dict[str, Any] | None = None
    receipt: dict[str, Any] | None = None
    """The model that served the job, the cost, and the reason that the model was chosen."""
    made_with: dict[str, Any] | None = None
    taken_occurrences: list[str] | None = None
    is_unbilled: bool = False
    calls_made: int = 0
    asked: bool = False
    is_cut_short: bool = False
    produced: list[str] | None = None

    def emit(self, type: str, **fields: Any) -> None:
        self.tree.recorder.event(self.row.id, type, fields)

    def emit_to_audience(self, type: str, **fields: Any) -> None:
        self.tree.recorder.event(self.audience_id, type, fields)

    def report_progress(self, fraction: object, message: object) -> None:
        if self.tree.allows_progress():
            is_number = isinstance(fraction, int | float) and fraction == fraction
            fields: dict[str, Any] = {"fraction": min(max(float(fraction), 0), 1) if is_number else 0}  # type: ignore[arg-type]
            if message:
                fields["message"] = str(message)[:4096].encode(errors="replace").decode()
            self.emit("job:progress", **fields)
            if self.audience_id != self.row.id:
                self.emit_to_audience("job:step-progress", path=self.path.name, **fields)

    def recall(self, name: str) -> Any:
        """Return a decision that this job saved with `remember` before it was interrupted."""
        entry = self.entries.get(name) if self.entries else None
        return entry and load_json(self.tree.config.redactor.unseal(entry.data_json))

    def remember(self, name: str, decision: Any) -> None:
        self.tree.recorder.note(self.row.id, name, decision)

    def record_reuse(self, job_id: str, pattern_id: str, step: str, model: str | None) -> None:
        self.tree.recorder.reuse(self.tree.account, job_id, pattern_id, step, model)

    async def verify_media(self, json_text: str | None) -> None:
        """Raise if the JSON refers to media that the media store accepted, but that is now missing or damaged."""
        if json_text and "sha256-" in json_text:
            await self.tree.recorder.read(lambda: verify_media(self.tree.config.media, json_text))

    def note_provenance(self, made_with: Mapping[str, Any]) -> None:
        """Add to the job's provenance. An existing entry is kept, because it is older."""
        noted = self.made_with = {**made_with, **(self.made_with or {})}
        for name, value in made_with.items():
            if noted[name] != value and name.startswith(("pin:", "version:")):
                noted[name] = ""  # made under two pins or versions, so it matches neither

    def mark_asked(self) -> None:
        job: RunningJob | None = self
        while job is not None and not job.asked:
            job.asked, job = True, job.parent

    def dispatch_context(self, spec: JobSpec, listener: CallListener | None = None) -> DispatchContext:
        return self.tree.config.dispatch_context(spec, self.audience_id, self.scope.signal, listener)
