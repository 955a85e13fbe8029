"""The JSON that the routes for batches take and give."""

from typing import Annotated, Literal

from pydantic import Field

from orchestral_core import AskRequest, Asset, WireModel
from orchestral_core.quote import PriceRange

from ..projection import Media
from ._bodies import _Budget, _StrictBody


class SeenRow(_StrictBody):
    """A row, with the job that the caller saw in it. A request about a take that has been replaced is refused."""

    key: str
    job_id: str | None


class DecisionRequest(_StrictBody):
    """One decision for some finished rows. `None` takes a decision back."""

    rows: list[SeenRow]
    decision: Literal["approved", "rejected"] | None
    note: Annotated[str, Field(max_length=2000)] = ""


class SheetMapping(_StrictBody):
    """How the rows of the uploaded sheet become jobs."""

    pattern_id: str
    key: str
    templates: dict[str, str] = Field(default_factory=dict)


class BatchWork(_StrictBody):
    """Either the uploaded sheet, or rows to make again or to finish."""

    start: SheetMapping | None = None
    remake: list[SeenRow] = Field(default_factory=list)


class RunRequest(BatchWork):
    """Work to pay for. It is refused if its known price is now above `quoted`."""

    budget: _Budget | None = None
    quoted: _Budget


class BatchQuote(WireModel):
    """What some rows would cost in USD, beside what the batch has spent and may spend."""

    rows: int
    total: float | None
    known: float
    estimate: PriceRange | None
    spent: float
    budget: float | None


class UploadedSheet(WireModel):
    """A batch that has a sheet and has not started."""

    id: str
    columns: list[str]
    """Those of the row that is most likely its header."""


class UploadedFile(WireModel):
    """Media that the sheet can name."""

    name: str


class ResultFile(WireModel):
    """A file of a row."""

    name: str
    modality: str


class GridRow(WireModel):
    """A row of a batch, with its result and the decision on it."""

    key: str
    cells: dict[str, str]
    status: str
    job_id: str | None
    cost: float | None
    error: str | None
    uncertain: bool
    """Its call may have been charged, so a retry may pay twice."""
    files: list[ResultFile]
    questions: list[AskRequest]
    decision: str | None
    note: str


class QuestionMedia(WireModel):
    """What a question is about, besides the assets that it names."""

    handles: dict[str, Asset]
    made: list[Media]
    """The job's latest media, each labelled with its step."""


class BatchInfo(WireModel):
    """A batch in a list."""

    id: str
    name: str
    pattern_id: str


class BatchList(WireModel):
    """The caller's batches, and whether this server takes sheets."""

    batches: list[BatchInfo]
    can_start: bool


class BatchDetail(BatchInfo):
    """A batch with all of its rows."""

    budget: float | None
    spent: float
    running: bool
    """This process is running it."""
    error: str | None
    """Why this process's last run of it stopped early."""
    rows: list[GridRow]
