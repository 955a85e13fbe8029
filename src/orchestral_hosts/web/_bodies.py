"""The request and response bodies of the job routes."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictBool

from orchestral_core import Asset, AssetNeed, Job, JobStatus, ResolvedAssetRef, Spend, StoredAsset, WireModel

from ..projection import JobView

_Budget = Annotated[float, Field(ge=0, strict=True)]


class _StrictBody(WireModel):
    model_config = ConfigDict(extra="forbid")


class JobRequest(_StrictBody):
    """The fields of a JobSpec that a caller may set."""

    pattern_id: str
    input: Any = Field(default_factory=dict)
    assets: list[ResolvedAssetRef] | dict[str, Asset | list[Asset]] | None = None
    idempotency_key: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    budget: _Budget | None = None
    fresh: StrictBool | None = None


class AnswerRequest(_StrictBody):
    """An answer to one of the questions in the job's `waiting`."""

    ask_id: str
    answer: Any


class CancelRequest(_StrictBody):
    """Why the job is cancelled."""

    reason: Annotated[str, Field(max_length=1000)] | None = None


class ResumeRequest(_StrictBody):
    """The steps to run again, and a new total budget for the job and its resumes."""

    redo: list[str] = Field(default_factory=list, max_length=1000)
    budget: _Budget | None = None


class JobDetail(Job):
    """A job, with a view of its steps for display and its ledger."""

    projection: JobView
    spend: Spend
    handles: dict[str, Asset]
    """The asset for each handle in the job's input and open questions."""


class Take(WireModel):
    """One job of a request: the original, a resume, a redo or a fresh take."""

    id: str
    status: JobStatus
    created_at: int
    resumed_from: str | None
    redo: list[str]
    budget: float | None
    assets: list[ResolvedAssetRef]
    """The assets that were passed in its slots."""
    total: float | None
    """The cost of this job's own calls in USD, or `None` if any cost is unknown."""
    known: float
    declined: bool
    """Whether it ended because its last question was answered with no."""


class ResumeQuote(WireModel):
    """What a resume would add to the ledger, in USD."""

    low: float
    high: float | None
    """The highest expected cost, or `None` if part of the work has no price."""
    spent: float
    """What already counts against the budget."""
    budget: float | None
    """The job's own budget."""


class UploadedAsset(StoredAsset):
    """Stored media, and the handle that refers to it in an input's `references`."""

    handle: str | None


class PatternInfo(WireModel):
    """A pattern that callers may start. The schemas are JSON Schema."""

    id: str
    kind: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    asset_needs: list[AssetNeed]


class Problem(WireModel):
    """The body of an error response."""

    code: str
    message: str
    details: dict[str, Any] = Field(default_factory=dict)
