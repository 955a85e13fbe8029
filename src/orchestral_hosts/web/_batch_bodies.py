"""The request and response bodies of the batch routes."""

from typing import Annotated, Literal

from pydantic import Field

from orchestral_core import AskRequest, Asset, WireModel
from orchestral_core.quote import PriceRange

from ..projection import Media
from ._bodies import _Budget, _StrictBody


class SeenRow(_StrictBody):
    """A row, with the job that the caller last saw in it. The request is rejected if that job has been replaced."""

    key: str
    job_id: str | None


class DecisionRequest(_StrictBody):
    """One decision for several finished rows. `null` clears their decisions."""

    rows: list[SeenRow]
    decision: Literal["approved", "rejected"] | None
    note: Annotated[str, Field(max_length=2000)] = ""


class SheetMapping(_StrictBody):
    """How the rows of the uploaded sheet become jobs."""

    pattern_id: str
    key: str
    templates: dict[str, str] = Field(default_factory=dict)


class BatchWork(_StrictBody):
    """The work to do: `start` the uploaded sheet, or `remake` rows to generate them again or finish them."""

    start: SheetMapping | None = None
    remake: list[SeenRow] = Field(default_factory=list)


class RunRequest(BatchWork):
    """A request to pay for work. It is rejected if the known price is now higher than `quoted`."""

    budget: _Budget | None = None
    quoted: _Budget


class BatchQuote(WireModel):
    """What some rows would cost in USD, along with the batch's spending so far and its budget."""

    rows: int
    total: float | None
    known: float
    estimate: PriceRange | None
    spent: float
    budget: float | None


class UploadedSheet(WireModel):
    """A new batch whose sheet has been uploaded, but which has not started."""

    id: str
    columns: list[str]
    """The cells of the row that is most likely the sheet's header."""


class UploadedFile(WireModel):
    """An uploaded media file that the sheet can refer to by name."""

    name: str


class ResultFile(WireModel):
    """A result file of a row."""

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
    """Whether the row's call may have been billed, in which case a retry may pay twice."""
    files: list[ResultFile]
    questions: list[AskRequest]
    decision: str | None
    note: str


class QuestionMedia(WireModel):
    """Media that gives context to a question, in addition to the assets that the question names."""

    handles: dict[str, Asset]
    made: list[Media]
    """The job's latest media, each labelled with its step."""


class BatchInfo(WireModel):
    """A summary of a batch, as it appears in a list."""

    id: str
    name: str
    pattern_id: str


class BatchList(WireModel):
    """The caller's batches, and whether this server accepts uploaded sheets."""

    batches: list[BatchInfo]
    can_start: bool


class BatchDetail(BatchInfo):
    """A batch with all of its rows."""

    budget: float | None
    spent: float
    running: bool
    """Whether this process is running the batch."""
    error: str | None
    """Why this process's last run of the batch stopped early, if it did."""
    rows: list[GridRow]
