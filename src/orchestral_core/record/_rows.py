"""Converts between a stored row and the public `Job`."""

import hashlib
import re
from typing import Any

from .._base.json import dump_json, load_json
from .._jobs.job import Job, JobError, JobStatus
from ._tables import Row

REDACTED = "[redacted]"
SEAL = "[sealed "
_SEALED = re.compile(rf"{re.escape(SEAL)}[0-9a-f]{{16}}\]")
_SESSION_MARK = "\x1f"
_SESSION_SUFFIX = re.compile(f"{_SESSION_MARK}[0-9a-f]{{32}}$")
_NOTES = {"resumed_from", "alternatives", "cancel_reason", "metadata"}


def without_seals(text: str) -> str:
    """Replace sealed secrets with the redaction marker, so that stored JSON can be shown."""
    return _SEALED.sub(REDACTED, text) if SEAL in text else text


def session_key(key: str, session_id: str | None) -> str:
    """Return the stored form of an explicit idempotency key, which no other session can produce."""
    key = key.replace(_SESSION_MARK, _SESSION_MARK * 2)
    return key if session_id is None else f"{key}{_SESSION_MARK}{hashlib.sha256(session_id.encode()).hexdigest()[:32]}"


def row_to_job(row: Row, **more: Any) -> Job:
    """Return the public `Job` for a row. The two share no mutable state."""
    return Job(
        id=row.id,
        pattern_id=row.pattern_id,
        idempotency_key=_SESSION_SUFFIX.sub("", row.key) if _SESSION_MARK in row.key else row.key,
        status=row.status,
        input=load_json(without_seals(row.input_json)),
        output=row.output_json and load_json(without_seals(row.output_json)),
        error=JobError.model_validate_json(row.error_json) if row.error_json else None,
        created_at=row.created_at,
        updated_at=row.updated_at,
        session_id=row.session_id,
        job_kind=row.kind,
        parent_id=row.parent_id,
        **(load_json(row.notes_json) if row.notes_json else {}),
        **more,
    )


def job_to_row(job: Job) -> Row:
    """Return the row for a `Job`, as a root with no spec for running it."""
    notes = job.model_dump(mode="json", include=_NOTES)
    return Row(
        id=job.id,
        root_id=job.id,
        parent_id=None,
        pattern_id=job.pattern_id,
        key=job.idempotency_key,
        status=job.status,
        input_json=dump_json(job.input),
        spec_json=None,
        session_id=job.session_id,
        kind=job.job_kind,
        created_at=job.created_at,
        updated_at=job.updated_at,
        output_json=None if job.output is None else dump_json(job.output),
        error_json=None if job.error is None else dump_json(job.error),
        notes_json=dump_json(notes) if notes else None,
    )


def row_before_its_end(row: Row, status: JobStatus, at: int) -> Row:
    """Return the row as it was at an earlier time, while it was queued or running."""
    return row._replace(status=status, updated_at=at, output_json=None, error_json=None)
