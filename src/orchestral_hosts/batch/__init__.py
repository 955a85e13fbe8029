"""Runs one job for each row of a sheet, and saves the results in a folder.

Reading XLSX files needs the `xlsx` extra.
"""

from ._batch import Batch, run_batch
from ._faults import SheetError
from ._planning import BatchPlan
from ._rows import BatchProgress
from ._sheets import sheet_columns
from ._state import BatchRow, BatchSettings

__all__ = [
    "Batch",
    "BatchPlan",
    "BatchProgress",
    "BatchRow",
    "BatchSettings",
    "SheetError",
    "run_batch",
    "sheet_columns",
]
