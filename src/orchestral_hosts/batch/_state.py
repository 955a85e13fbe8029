"""A batch's state, in an SQLite file in its folder: its settings, and each row's request and job.

A record belongs to a key and a request, and is kept when its row is edited or deleted, so restoring a row costs
nothing. It follows its row to a new key. The runtime's store remains the source of truth for jobs and costs.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestral_core import AskRequest, StoreError, to_json

Decision = Literal["approved", "rejected"]

STATE_FILE = ".batch.db"
_VERSION = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (one INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS records (
    key TEXT, digest TEXT, number INTEGER, cells TEXT NOT NULL, json TEXT NOT NULL, PRIMARY KEY (key, digest)
);
CREATE TABLE IF NOT EXISTS sources (signature TEXT PRIMARY KEY, asset TEXT NOT NULL);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class BatchSettings:
    """The settings that a batch was last run with."""

    id: str
    """The batch's id, which its jobs have as the metadata value `batch`."""
    pattern_id: str
    columns: list[str]
    key: str
    """The column that identifies each row."""
    budget: float | None
    """The most that all runs together may cost, in USD."""
    session_id: str | None
    created: float = 0.0
    """When the batch was first prepared, in epoch seconds. Older parts of the ledger need not be read."""
    store: dict[str, str] | None = None
    """The identity of the job store that has the batch's jobs and costs, or `None` if it was in memory."""
    is_real: bool | None = None
    """Whether the batch has run on real models, as opposed to only fakes. `None` if the folder does not record it."""


@dataclass(frozen=True, kw_only=True)
class BatchRow:
    """A row of the sheet, with its status and its results."""

    key: str
    number: int
    """The row number that a spreadsheet shows."""
    cells: dict[str, str]
    status: Literal["done", "error", "waiting"] = "waiting"
    """A row is `waiting` before it starts, while it runs, and while it needs an answer."""
    job_id: str | None = None
    cost: float | None = 0.0
    """The cost of the current take in USD, or `None` if it is unknown. A reused result costs 0."""
    error: str | None = None
    error_code: str | None = None
    files: list[str] = field(default_factory=list)
    """The paths of the saved results, relative to the batch's folder."""
    questions: list[AskRequest] = field(default_factory=list)
    take: int = 1
    decision: Decision | None = None
    note: str = ""


@dataclass(frozen=True)
class RowRecord:
    row: BatchRow
    digest: str
    request: dict[str, Any]
    """The fields of its `JobSpec` that describe what to generate."""
    stem: str = ""
    """The name of its files, without the extension."""
    fakes: dict[str, str] = field(default_factory=dict)
    """The fake models that produced its result, each with its capability."""
    origin: str = ""
    """The key that it was created with, which identifies its jobs even after the key has changed."""
    aside: list[str] = field(default_factory=list)
    """Where each of the row's files is while they are in `replaced/`, with `""` for one that was missing."""
    version: str | None = None
    """The pattern's version when its job was started, or `None` if that is unknown."""


Records = dict[tuple[str, str], RowRecord]
"""Records by their key and digest."""


class BatchState:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @contextmanager
    def transaction(self, *, is_synced: bool = True) -> Iterator[None]:
        """Run a write transaction. Data that can be rebuilt from the runtime's store does not need to be synced."""
        self._db.execute(f"PRAGMA synchronous = {'FULL' if is_synced else 'NORMAL'}")
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def settings(self) -> BatchSettings | None:
        found = self._db.execute("SELECT json FROM settings").fetchone()
        return BatchSettings(**json.loads(found[0])) if found else None

    def put_settings(self, settings: BatchSettings) -> None:
        self._db.execute("REPLACE INTO settings VALUES (1, ?)", [json.dumps(vars(settings))])

    def current(self) -> list[RowRecord]:
        """Return the records of the sheet as it was last run, in sheet order."""
        return self._select("WHERE number IS NOT NULL ORDER BY number")

    def find(self, key: str) -> RowRecord | None:
        return next(iter(self._select("WHERE key = ? AND number IS NOT NULL", key)), None)

    def all(self) -> Records:
        return {(record.row.key, record.digest): record for record in self._select("")}

    def _select(self, where: str, *values: str) -> list[RowRecord]:
        records = []
        for key, digest, number, cells, text in self._db.execute(f"SELECT * FROM records {where}", values):
            row, request, stem, fakes, *newer = json.loads(text)
            row["questions"] = [AskRequest.model_validate(question) for question in row["questions"]]
            known = BatchRow(key=key, number=number or 0, cells=json.loads(cells), **row)
            records.append(RowRecord(known, digest, request, stem, fakes, *(newer or [key])))
        return records

    def put(self, records: Iterable[RowRecord]) -> None:
        """Insert or replace records. The row number 0 marks a record that is no longer in the sheet."""
        self._db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", map(_values_of, records))

    def delete(self, keys_and_digests: Iterable[tuple[str, str]]) -> None:
        self._db.executemany("DELETE FROM records WHERE key = ? AND digest = ?", keys_and_digests)

    def sources(self) -> dict[str, list[str]]:
        """Return the asset id and type of each file that was read for a slot, keyed by its path, size and times."""
        return {signature: json.loads(asset) for signature, asset in self._db.execute("SELECT * FROM sources")}

    def put_sources(self, sources: dict[str, list[str]]) -> None:
        self._db.execute("DELETE FROM sources")
        self._db.executemany("INSERT INTO sources VALUES (?, ?)", ((k, json.dumps(v)) for k, v in sources.items()))


def _values_of(record: RowRecord) -> tuple[Any, ...]:
    row = vars(record.row) | {"questions": [to_json(question) for question in record.row.questions]}
    key, number, cells = row.pop("key"), row.pop("number"), row.pop("cells")
    text = json.dumps([row, record.request, record.stem, record.fakes, record.origin, record.aside, record.version])
    return key, record.digest, number or None, json.dumps(cells), text


@contextmanager
def open_state(folder: Path, *, create: bool = False) -> Iterator[BatchState]:
    """Open a batch's state. Without `create`, a folder that has no batch reads as empty and is left untouched."""
    path = folder / STATE_FILE
    try:
        target = path if create or path.exists() else ":memory:"
        with closing(sqlite3.connect(target, timeout=30, isolation_level=None)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise StoreError(f"{path} was written by a newer Orchestral. Upgrade.", code="STORE_TOO_NEW")
            if version < _VERSION:
                connection.executescript(_SCHEMA)
            yield BatchState(connection)
    except sqlite3.Error as error:
        message = f"{path} cannot be used: {error}. Check the disk and the permissions, or use another folder."
        raise StoreError(message, code="STORE_UNAVAILABLE", details={"path": str(path)}) from error
