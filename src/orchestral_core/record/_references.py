"""Finds what each write refers to, for the index that lets a store delete a job without reading all the others."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from operator import attrgetter
from typing import Any

from .._base.json import load_json
from ..media import MEDIA_ID
from ._tables import Call, Entry
from ._writes import Admit, Emit, Intent, Move, Replace, Reply, Settle

_ROW = ("id", "input_json", "spec_json", "output_json", "error_json", "notes_json")
_CALL = ("job_id", "checkpoint_json", "output_json", "failure_json")
_JOB_AND_TEXTS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    Move: attrgetter("job_id", "output_json", "error_json", "notes_json", "data_json"),
    Admit: attrgetter(*(f"row.{name}" for name in _ROW)),
    Replace: attrgetter(*(f"new.{name}" for name in _ROW)),
    Call: attrgetter(*_CALL),
    Intent: attrgetter(*(f"call.{name}" for name in _CALL)),
    Settle: attrgetter(*(f"new.{name}" for name in _CALL)),
    Reply: attrgetter("question.root_id", "question.data_json", "question.answer_json", "question.rejection_json"),
}


def metadata_targets(metadata: Mapping[str, str] | None) -> list[str]:
    """Return the reference targets for a root job's metadata, which `RowFilter.metadata` searches by."""
    pairs = (f"{key}={value}".encode() for key, value in (metadata or {}).items())
    return [f"metadata-{hashlib.sha256(pair).hexdigest()[:32]}" for pair in pairs]


def references(writes: Iterable[Any]) -> set[tuple[str, str]]:
    """Return a `(target, job id)` pair for each reference in the writes.

    A target is a media id, the id of a job that is being continued, or one of `metadata_targets`. After applying a
    batch, a store must keep each pair whose job exists, under that job's root, until the tree is erased.
    """
    found: set[tuple[str, str]] = set()
    for write in writes:
        kind = type(write)
        if kind is Emit or kind is Entry:
            if (text := write.data_json) and "sha256-" in text:
                found.update(product(MEDIA_ID.findall(text), [write.job_id]))
        elif read := _JOB_AND_TEXTS.get(kind):
            fields = read(write)
            for text in filter(None, fields):
                if "sha256-" in text:
                    found.update(product(MEDIA_ID.findall(text), fields[:1]))
            if kind is Admit and (write.continues or (write.row.notes_json and write.row.parent_id is None)):
                found.update(product(_named_by_root(write), fields[:1]))
            elif kind is Replace and write.new.notes_json != write.old.notes_json and write.new.parent_id is None:
                found.update(product(_named_by_root(Admit(write.new)), fields[:1]))
    return found


def _named_by_root(admit: Admit) -> list[str]:
    notes = admit.row.notes_json
    targets = metadata_targets(load_json(notes).get("metadata")) if notes and '"metadata"' in notes else []
    return [*targets, admit.continues] if admit.continues else targets
