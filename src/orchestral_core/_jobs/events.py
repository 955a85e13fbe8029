"""The events that a job emits while it runs."""

from typing import Any

from .._base.schema import Maybe, WireModel
from .._models.context import Artifact
from .job import AskRequest, Job, JobError


class StepAsset(WireModel):
    """An asset that a step produced."""

    asset_id: str
    modality: str
    url: Maybe[str] = None


class JobEvent(WireModel):
    """Something that happened in a job, as delivered by `runtime.events` and `runtime.subscribe`.

    The `type` determines which fields are set. Ignore types that you do not recognize, because more may be added.

    | `type`, after `job:` | Fields |
    |---|---|
    | `started`, `failed`, `cancelled`, `stale`, `paused` | none |
    | `completed` | `model`, `cost` and `why`, if it made a call |
    | `progress`, `artifact` | `fraction` and `message`; `artifact` |
    | `model-fallback` | `capability`, `failed_model`, `hop`, `attempts`, `error` |
    | `model-skipped` | `capability`, `model`, and a `message` that says why |
    | `outage-wait` | `capability`, `message` |
    | `alternative-selected` | `alternative_id`, `description`, `target_pattern_id`, `preserves`, `losses` |
    | `step-started` | `path`, `step_id`, `pattern_id`, `child_job_id` |
    | `step-progress` | `path`, `fraction`, `message` |
    | `step` | as `step-started`, with `assets`, `model`, `cost`, `why` and `reused` |
    | `step-failed` | as `step-started`, with `error` |
    | `question`, `question-closed` | `question`; `ask_id` and any `answer` |
    | `replay-diverged` | `path`: a recorded call that was not made again; `message`, if another takes its place |
    | `delta` | `path`, `text`. Live only: it has no `seq` |
    | `tool-rejected` | `pattern_id`, `caller_pattern_id`, `code`, `via`, and `ancestors`, `allowlist` or `matched` |
    | `tool-call` | `path`, `call_id`, `tool`, `input` |
    | `tool-result` | `path`, `call_id`, `tool`, `output`, and any `code`, `child_job_id`, `assets` |
    | `usage` | `path`, `turn`, `model`, `cost`, `tokens`, `total_tokens`, and any `text` of the turn |
    | `agent-started`, `agent-ended` | of a sub-agent: `path`, `pattern_id`, `child_job_id`, and any `code` |

    `path` is a step's effective id (`outer/inner`), and `step_id` is its last part.
    """

    type: str
    job: Job
    seq: Maybe[int] = None
    """The event's position in its job's stream, starting at 1. Pass it to `events(after=...)` to continue from here."""
    at: Maybe[int] = None
    fraction: Maybe[float] = None
    message: Maybe[str] = None
    artifact: Maybe[Artifact] = None
    path: Maybe[str] = None
    step_id: Maybe[str] = None
    pattern_id: Maybe[str] = None
    child_job_id: Maybe[str] = None
    assets: Maybe[list[StepAsset]] = None
    model: Maybe[str] = None
    cost: Maybe[float] = None
    why: Maybe[str] = None
    reused: Maybe[bool] = None
    capability: Maybe[str] = None
    failed_model: Maybe[str] = None
    hop: Maybe[int] = None
    attempts: Maybe[int] = None
    error: Maybe[JobError] = None
    alternative_id: Maybe[str] = None
    description: Maybe[str] = None
    target_pattern_id: Maybe[str] = None
    preserves: Maybe[list[str]] = None
    losses: Maybe[list[str]] = None
    question: Maybe[AskRequest] = None
    ask_id: Maybe[str] = None
    answer: Maybe[Any] = None
    text: Maybe[str] = None
    caller_pattern_id: Maybe[str] = None
    code: Maybe[str] = None
    via: Maybe[str] = None
    ancestors: Maybe[list[str]] = None
    allowlist: Maybe[list[str]] = None
    matched: Maybe[str] = None
    call_id: Maybe[str] = None
    tool: Maybe[str] = None
    input: Maybe[Any] = None
    output: Maybe[Any] = None
    turn: Maybe[int] = None
    tokens: Maybe[int] = None
    total_tokens: Maybe[int] = None
