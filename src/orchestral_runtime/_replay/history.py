"""How much of an earlier job's record a resume or a resubmit inherits."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from orchestral_core._internal import load_json

from .._base.keys import is_within
from .._base.records import StepRecord


def _unfinished(record: StepRecord, how: Literal["resume", "resubmit"], redo: Collection[str] = ()) -> StepRecord:
    """Only where the step stood, so that it finds its earlier calls by the same key."""
    origin = (record.child or record.origin) if how == "resume" else None
    below = [name for name in (*redo, *(record.redo or ())) if is_within(name, record.name) and name != record.name]
    return StepRecord(
        record.call, record.kind, record.name, record.path, record.key, inherited=how, origin=origin, redo=below or None
    )


def for_resume(records: Iterable[StepRecord], redo: Collection[str]) -> list[StepRecord]:
    """All but the steps to take again, and the local results and answers that may have followed from them."""
    kept: list[StepRecord] = []
    first_retaken = first_redone = math.inf
    # What the job inherited and never came to can have led to nothing that it did come to.
    in_turn = sorted(records, key=lambda record: (record.order is None, bool(record.inherited), record.position))
    for turn, record in enumerate(in_turn):
        order = math.inf if record.order is None else turn
        is_redone = any(is_within(name, record.name) for name in redo)
        is_retaken = is_redone or record.order is None or (record.error is not None and not record.handled)
        is_outdated = order > (first_redone if record.kind == "ask" else first_retaken)
        if is_retaken:
            first_retaken, first_redone = min(first_retaken, order), min(first_redone, order if is_redone else math.inf)
        if record.kind in ("step", "job") and is_retaken:
            fresh_start = _unfinished(record, "resume", redo)
            fresh_start.origin = None if record.name in redo else fresh_start.origin
            kept.append(fresh_start)
        elif record.kind in ("step", "job") or not (is_retaken or is_outdated):
            record.inherited = record.inherited or "resume"
            kept.append(record)
    return kept


def for_resubmit(records: Iterable[StepRecord], retired: Mapping[str, bool]) -> list[StepRecord]:
    """The finished steps alone, in their order. `retired` says of each child whether a newer take was asked for."""
    steps = [record for record in records if record.kind in ("step", "job")]
    reusable = {
        record.call
        for record in steps
        if record.value is not None and not retired.get(record.child or "", record.asked)
    }
    last_success = max((record.order or 0 for record in steps if record.call in reusable), default=-1)
    kept = []
    for record in steps:
        # Trying a rejected reply again would throw away the second try, and all that was built on it.
        was_mended = record.handled and (record.order or 0) < last_success and _code_of(record) == "OUTPUT_REJECTED"
        if record.call in reusable or was_mended:
            record.inherited = "resubmit"
            kept.append(record)
        else:
            kept.append(_unfinished(record, "resubmit"))
    return kept


def _code_of(record: StepRecord) -> str | None:
    return load_json(record.error)["code"] if record.error else None
