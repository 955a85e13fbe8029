"""What the record says of one `ctx` call, and how much of that a later job inherits."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from pydantic_core import to_json

from orchestral_core._internal import load_json
from orchestral_core.record import Entry

from .._base.budget import is_within

MEMO_PREFIX = "#"
"""Starts the `call` of every memo, as against a job's other entries."""


@dataclass(slots=True)
class Memo:
    """Stored as a JSON list of these fields, less `call`. New fields go at the end."""

    call: str
    kind: Literal["step", "job", "compute", "ask"]
    name: str
    """The effective id."""
    path: str = ""
    key: str | None = None
    child: str | None = None
    """The latest attempt's job, or the question."""
    attempts: int = 0
    order: int | None = None
    """Its turn among the results of its `compose`, once it has a result."""
    value: str | None = None
    error: str | None = None
    handled: bool = False
    """The task that received its error went on to another `ctx` call."""
    asked: bool = False
    duration_ms: int = 0
    deadline: int | None = None
    inherited: Literal["", "resume", "resubmit"] = ""
    """Set until this job comes to the call itself."""
    origin: str | None = None
    """The earlier job that its child resumes."""
    redo: list[str] | None = None
    reached: int = -1
    """When this job came to an inherited call, on the scale of `order`, which stays the earlier job's for replay."""

    @property
    def position(self) -> float:
        """Where its result stands among this job's, old and new."""
        return math.inf if self.order is None else max(self.order, self.reached)

    def entry(self, job_id: str) -> Entry:
        return Entry(job_id, self.call, to_json(_STORED(self)).decode())


_STORED = attrgetter(*Memo.__slots__[1:])


def read_memos(entries: Iterable[tuple[str, str]]) -> dict[str, Memo]:
    return {call: Memo(call, *load_json(data)) for call, data in entries if call.startswith(MEMO_PREFIX)}


def _unfinished(memo: Memo, how: Literal["resume", "resubmit"], redo: Collection[str] = ()) -> Memo:
    """Only where the step stood, so that it finds its earlier calls by the same key."""
    origin = (memo.child or memo.origin) if how == "resume" else None
    below = [name for name in (*redo, *(memo.redo or ())) if is_within(name, memo.name) and name != memo.name]
    return Memo(memo.call, memo.kind, memo.name, memo.path, memo.key, inherited=how, origin=origin, redo=below or None)


def for_resume(memos: Iterable[Memo], redo: Collection[str]) -> list[Memo]:
    """All but the steps to take again, and the local results and answers that may have followed from them."""
    kept: list[Memo] = []
    first_retaken = first_redone = math.inf
    # What the job inherited and never came to can have led to nothing that it did come to.
    in_turn = sorted(memos, key=lambda memo: (memo.order is None, bool(memo.inherited), memo.position))
    for turn, memo in enumerate(in_turn):
        order = math.inf if memo.order is None else turn
        is_redone = any(is_within(name, memo.name) for name in redo)
        is_retaken = is_redone or memo.order is None or (memo.error is not None and not memo.handled)
        is_outdated = order > (first_redone if memo.kind == "ask" else first_retaken)
        if is_retaken:
            first_retaken, first_redone = min(first_retaken, order), min(first_redone, order if is_redone else math.inf)
        if memo.kind in ("step", "job") and is_retaken:
            fresh_start = _unfinished(memo, "resume", redo)
            fresh_start.origin = None if memo.name in redo else fresh_start.origin
            kept.append(fresh_start)
        elif memo.kind in ("step", "job") or not (is_retaken or is_outdated):
            memo.inherited = memo.inherited or "resume"
            kept.append(memo)
    return kept


def for_resubmit(memos: Iterable[Memo], retired: Mapping[str, bool]) -> list[Memo]:
    """The finished steps alone, in their order. `retired` says of each child whether a newer take was asked for."""
    steps = [memo for memo in memos if memo.kind in ("step", "job")]
    reusable = {memo.call for memo in steps if memo.value is not None and not retired.get(memo.child or "", memo.asked)}
    last_success = max((memo.order or 0 for memo in steps if memo.call in reusable), default=-1)
    kept = []
    for memo in steps:
        # Trying a rejected reply again would throw away the second try, and all that was built on it.
        was_mended = memo.handled and (memo.order or 0) < last_success and _code_of(memo) == "OUTPUT_REJECTED"
        if memo.call in reusable or was_mended:
            memo.inherited = "resubmit"
            kept.append(memo)
        else:
            kept.append(_unfinished(memo, "resubmit"))
    return kept


def _code_of(memo: Memo) -> str | None:
    return load_json(memo.error)["code"] if memo.error else None
