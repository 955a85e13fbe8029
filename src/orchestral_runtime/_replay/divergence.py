"""Holding back a replay that does not repeat its record."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

from orchestral_core import OrchestralError
from orchestral_core._internal import load_json

from .._base.records import StepRecord

PATIENCE_SECONDS = 5.0
"""How long a `compose` may do nothing, as a branch that sleeps does, before its replay counts as diverged."""


class Expectations:
    """The recorded calls that `compose` has not come to yet, and what a changed result does to them.

    Until something that `compose` receives differs from the record, it must ask for every recorded paid step before
    any new step may start. Otherwise a clock or a random number in a prompt would buy the same work on every replay.
    Once something differs, what was inherited *lapses*: see `StepRecord.lapsed`. A job's own record never lapses for
    a new result, since the job had come to all of it before that result existed.
    """

    def __init__(self, records: Iterable[StepRecord], save: Callable[[StepRecord], None]) -> None:
        self.unclaimed = {record.call: record for record in records}
        self.paid = {
            call: record for call, record in self.unclaimed.items() if record.may_have_cost and not record.lapsed
        }
        self._save = save
        self._applied: set[str] = set()
        self._all_claimed = asyncio.Event()
        self._last_unnamed: dict[str, StepRecord] | None = None

    def claim(self, record: StepRecord) -> None:
        self.unclaimed.pop(record.call, None)
        self._drop(record)

    def note_deploy(self) -> None:
        """The runtime is not the one that made the record, so the job's own record can lapse too."""
        for record in self._first_time("deploy"):
            record.inherited = record.inherited or "deploy"
            self._save(record)
        self._applied = {"deploy"}

    def note_change(self, changed: StepRecord, *, is_unrecorded: bool) -> None:
        """`compose` has received a result that the record did not have."""
        for record in self._first_time("any"):
            if record.inherited and (record.kind == "compute" or record.may_hold_answers):
                record.lapsed |= record.kind == "compute"
                record.needs_same_basis |= record.may_hold_answers
                self._save(record)
        # A compute that comes out otherwise may just as well be a slip, so it excuses no missing step.
        for record in self._first_time("result") if changed.kind != "compute" else ():
            if record.inherited and record.is_step:
                record.lapsed = True
                self._save(record)
                self._drop(record)
        for record in self._first_time("unrecorded") if is_unrecorded else ():
            if record.may_hold_answers:
                record.needs_same_basis = True
                self._save(record)

    def is_replaced_for_good(self, old: StepRecord, running: Iterable[str]) -> bool:
        """Whether a new meta that has the name of `old` may take over its draws. `running` names the steps under way.

        A step id settles it. A name such as `meta_card#2` is only a position, and `old` may have moved further down.
        That is ruled out if a changed result is the cause, and `compose` has got as far as its last such call.
        """
        stem, _, number = old.name.rpartition("#")
        if not stem or not number.isdecimal():
            return True
        if "result" not in self._applied:
            return False
        if self._last_unnamed is None:
            metas = [(each.name.rpartition("#"), each) for each in self.unclaimed.values() if each.is_meta]
            metas.sort(key=lambda pair: (len(pair[0][2]), pair[0][2]))
            self._last_unnamed = {parts[0]: each for parts, each in metas}
        last = self._last_unnamed.get(stem)
        if last is not None and last.call in self.unclaimed and last.name != old.name and last.name not in running:
            return False
        self._last_unnamed.pop(stem, None)
        return True

    async def wait(self) -> None:
        """Until no paid step is expected any more, or the patience has run out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._all_claimed.wait()

    def _first_time(self, change: str) -> Iterable[StepRecord]:
        """The unclaimed records, unless this kind of change has been applied to them already."""
        if change in self._applied:
            return ()
        self._applied.add(change)
        return self.unclaimed.values()

    def _drop(self, record: StepRecord) -> None:
        if self.paid.pop(record.call, None) and not self.paid:
            self._all_claimed.set()


def divergence_error(
    new: StepRecord, new_input: str | None, missing: StepRecord, missing_input: str | None
) -> OrchestralError:
    field = _first_difference(load_json(missing_input), load_json(new_input)) if new_input and missing_input else None
    if missing.name == new.name:
        what = f"the step {new.name} differs from its record" + (f" in {field}" if field else "")
    else:
        what = f"the new step {new.name} was asked for, and the recorded step {missing.name} was not"
        what += f" (they differ in {field})" if field else ""
    return OrchestralError(
        f"{what}, although the code is unchanged, so nothing more was paid for. The likely cause is randomness, a clock"
        " or I/O outside ctx.compute, a compute that came out otherwise (pass keep=True), or a change in another file"
        " (raise the pattern's version). Fix that and resume the job; or resume it now to pay for the new steps.",
        code="REPLAY_DIVERGED",
        details={"step": new.name, "recordedStep": missing.name, "field": field},
    )


def _first_difference(old: Any, new: Any, path: str = "input") -> str | None:
    """The recorded input has its defaults filled in, so only the fields of the new one are compared."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(f"{path}.{key}", old.get(key, old.get(to_camel(key))), value) for key, value in new.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(f"{path}[{index}]", *items) for index, items in enumerate(zip(old, new, strict=True))]
    else:
        return None if old == new else path
    return next(filter(None, (_first_difference(before, after, inner) for inner, before, after in pairs)), None)
