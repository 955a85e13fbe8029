"""Turns a job's events into a view for a user interface, without any I/O."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic import Field

from orchestral_core import (
    JOB_TERMINAL_STATUSES,
    Artifact,
    AskRequest,
    JobError,
    JobEvent,
    JobStatus,
    WireModel,
    sum_costs,
)
from orchestral_core._internal import listed_assets

__all__ = ["JobView", "Media", "Message", "Projection", "StepStatus", "StepView", "project"]

StepStatus: TypeAlias = Literal["running", "waiting", "done", "failed", "stopped"]
"""`waiting` means that the step needs an answer, and `stopped` that the job ended before the step did."""

_ROOT = ""


class Media(WireModel):
    """An asset to display."""

    asset_id: str
    modality: str
    label: str | None = None
    url: str | None = None


class Message(WireModel):
    """An agent's text from one turn, or one of its tool calls together with the result once it arrives."""

    kind: Literal["text", "tool"]
    path: str
    """The full id of the agent's step. It is empty if the agent is the job itself."""
    status: StepStatus = "done"
    text: str | None = None
    tool: str | None = None
    input: Any = None
    output: Any = None
    code: str | None = None
    """The error code, if the tool call failed."""
    assets: list[Media] = Field(default_factory=list)


class _WorkView(WireModel):
    fraction: float | None
    message: str | None
    """The latest progress message."""
    text: str
    """The text that is being streamed. Only live events provide it."""
    assets: list[Media]
    model: str | None
    why: str | None
    """Why that model was chosen."""
    cost: float | None
    """The cost of its finished calls in USD, or `None` if there are none or a cost is unknown.

    Failed calls are not included. They are in the ledger.
    """
    tokens: int | None
    """For an agent, the number of tokens that its own turns have used so far."""
    error: JobError | None
    started_at: int | None
    ended_at: int | None
    steps: list[StepView]


class StepView(_WorkView):
    """A step, with its nested steps in the order in which they started."""

    path: str
    """The step's full id, such as `outer/inner`, which can be passed to `redo`."""
    step_id: str
    pattern_id: str | None
    status: StepStatus
    reused: bool


class JobView(_WorkView):
    """A snapshot of a job for display, with its steps, questions and messages."""

    status: JobStatus
    seq: int
    """The last stored event that the view includes. Continue with `events(after=seq)`."""
    questions: list[AskRequest]
    """The questions that are waiting for an answer."""
    messages: list[Message]
    """The messages of the job's agents and their sub-agents, in order."""
    previews: list[Artifact]
    notes: list[str]
    """Sentences that describe fallbacks, alternatives and rejected tool calls."""


def project(events: Iterable[JobEvent]) -> JobView:
    """Build a `JobView` from a job's events, in linear time. Events of unknown types are ignored."""
    projection = Projection()
    for event in events:
        projection.apply(event)
    return projection.view()


@dataclass(slots=True)
class _WorkState:
    step_id: str = ""
    parent: str = _ROOT
    pattern_id: str | None = None
    status: StepStatus = "running"
    fraction: float | None = None
    message: str | None = None
    text: list[str] = field(default_factory=list)
    assets: list[Media] = field(default_factory=list)
    model: str | None = None
    why: str | None = None
    cost: float | None = None
    tokens: int | None = None
    reused: bool = False
    error: JobError | None = None
    started_at: int | None = None
    ended_at: int | None = None

    def finish(self, event: JobEvent, assets: list[Media]) -> None:
        self.status, self.ended_at, self.assets, self.error = "done", event.at, assets, None
        self.model, self.why, self.cost, self.reused = event.model, event.why, event.cost, bool(event.reused)
        self.fraction, self.message, self.text = 1.0, None, []


class Projection:
    """Builds a `JobView` incrementally, for a live display. Call `apply` for each event, and `view` to draw.

    A stored event that was already applied is ignored, so it is safe to reconnect from an earlier `seq`.
    """

    def __init__(self) -> None:
        self.seq = 0
        self._status: JobStatus = "queued"
        self._work = {_ROOT: _WorkState()}
        self._questions: dict[str, tuple[AskRequest, str]] = {}
        self._messages: list[Message] = []
        self._open_calls: defaultdict[tuple[str, str | None], deque[int]] = defaultdict(deque)
        self._previews: list[Artifact] = []
        self._notes: list[str] = []

    def apply(self, event: JobEvent) -> None:
        """Update the projection with the next event."""
        if event.seq is not None:
            if event.seq <= self.seq:
                return
            self.seq = event.seq
        self._status = event.job.status
        root, path = self._work[_ROOT], event.path or _ROOT
        match event.type.removeprefix("job:"):
            case "started":
                root.started_at = event.at
            case "completed":
                root.finish(event, _assets_of(event.job.output))
            case "failed" | "cancelled" | "stale":
                root.error, root.ended_at = event.job.error, event.at
            case "step-started" if path:
                self._work[path] = _begin(event, path)
            case "step" if path:
                self._step(event, path).finish(event, _assets_in(event))
            case "step-failed" if path:
                step = self._step(event, path)
                step.status, step.error, step.ended_at = "failed", event.error, event.at
            case "progress" | "step-progress" if path in self._work:
                self._work[path].fraction, self._work[path].message = event.fraction, event.message
            case "delta" if path in self._work and self._work[path].status == "running":
                self._work[path].text.append(event.text or "")
            case "artifact" if event.artifact:
                self._previews.append(event.artifact)
            case "question" if event.question:
                self._questions[event.question.id] = event.question, path
            case "question-closed":
                self._questions.pop(event.ask_id or "", None)
            case "agent-started" if path:
                self._step(event, path).tokens = 0
            case "usage":
                if path in self._work:
                    self._work[path].tokens = event.total_tokens
                if event.text:
                    self._messages.append(Message(kind="text", path=path, text=event.text))
            case "tool-call":
                self._open_call(event, path)
            case "tool-result":
                self._close_call(event, path)
            case "model-fallback":
                why = f": {event.error.message}" if event.error else "."
                self._notes.append(f"Gave up on {event.failed_model}{why}")
            case "alternative-selected":
                lost = f" This loses: {', '.join(event.losses)}." if event.losses else ""
                self._notes.append(f"Used {event.target_pattern_id} instead. {event.description or ''}".strip() + lost)
            case "tool-rejected":
                self._notes.append(f"{event.caller_pattern_id} may not call {event.pattern_id} ({event.code}).")

    def _step(self, event: JobEvent, path: str) -> _WorkState:
        """Return a step's state, creating it if necessary, because a reused step ends without a start event."""
        if path not in self._work:
            self._work[path] = _begin(event, path)
        return self._work[path]

    def _open_call(self, event: JobEvent, path: str) -> None:
        self._open_calls[path, event.call_id].append(len(self._messages))  # a model may give two calls one id
        self._messages.append(Message(kind="tool", path=path, status="running", tool=event.tool, input=event.input))

    def _close_call(self, event: JobEvent, path: str) -> None:
        if not self._open_calls[path, event.call_id]:
            self._open_call(event, path)
        place = self._open_calls[path, event.call_id].popleft()
        result = {"output": event.output, "code": event.code, "assets": _assets_in(event)}
        status = "failed" if event.code else "done"
        self._messages[place] = self._messages[place].model_copy(update={"status": status, **result})

    def view(self) -> JobView:
        """Return a view of the job after the events so far. It takes time linear in the size of the view."""
        has_ended = self._status in JOB_TERMINAL_STATUSES
        questions = [] if has_ended else list(self._questions.values())
        asking = {path for _, path in questions}
        inside: defaultdict[str, list[str]] = defaultdict(list)
        for path, work in self._work.items():
            if path != _ROOT:
                inside[work.parent if work.parent in self._work else _ROOT].append(path)

        def status_of(path: str, work: _WorkState) -> StepStatus:
            if work.status != "running":
                return work.status
            return "stopped" if has_ended else "waiting" if path in asking else "running"

        def shown(path: str) -> tuple[dict[str, Any], list[float | None]]:
            work, steps = self._work[path], []
            costs = [work.cost] if work.why or work.cost is not None else []  # only a model call has a `why`
            for inner in inside[path]:
                step, (fields, spent) = self._work[inner], shown(inner)
                costs += [fields["cost"]] if spent else []
                fields |= {"step_id": step.step_id, "pattern_id": step.pattern_id, "reused": step.reused}
                steps.append(StepView(path=inner, status=status_of(inner, step), **fields))
            made = {"text": "".join(work.text), "cost": sum_costs(costs) if costs else None, "steps": steps}
            return {name: getattr(work, name) for name in _WorkView.model_fields.keys() - made.keys()} | made, costs

        return JobView(
            status=self._status,
            seq=self.seq,
            questions=[question for question, _ in questions],
            messages=[
                message.model_copy(update={"status": "stopped"})
                if has_ended and message.status == "running"
                else message
                for message in self._messages
            ],
            previews=self._previews,
            notes=self._notes,
            **shown(_ROOT)[0],
        )


def _begin(event: JobEvent, path: str) -> _WorkState:
    step_id = event.step_id or path.rpartition("/")[2]
    return _WorkState(step_id, path[: -len(step_id)].removesuffix("/"), event.pattern_id, started_at=event.at)


def _assets_in(event: JobEvent) -> list[Media]:
    return [Media.model_validate(dict(asset)) for asset in event.assets or ()]


def _assets_of(output: Any) -> list[Media]:
    texts = ({key: value for key, value in asset.items() if isinstance(value, str)} for asset in listed_assets(output))
    return [Media.model_validate(asset) for asset in texts]
