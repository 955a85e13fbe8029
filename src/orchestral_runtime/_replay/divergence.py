"""Detects a replay that does not repeat its record, and stops it before it pays again."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

from orchestral_core import OrchestralError
from orchestral_core._internal import load_json

from .._base.records import StepRecord

PATIENCE_SECONDS = 5.0
"""How long a `compose` may be idle, for example in a sleep, before its replay counts as diverged."""


class Expectations:
    """Tracks the recorded calls that `compose` has not reached yet, and how a changed result affects them.

    Until something that `compose` receives differs from the record, it must request every recorded paid step before any
    new step may start. Otherwise a clock or a random number in a prompt would pay for the same work on every replay.
    Once something differs, the inherited records *lapse*: see `StepRecord.lapsed`. A job's own records never lapse
    because of a new result, since the job reached all of them before that result existed.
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
        """Note that the runtime has changed since the record was made, so the job's own records can lapse too."""
        for record in self._first_time("deploy"):
            record.inherited = record.inherited or "deploy"
            self._save(record)
        self._applied = {"deploy"}

    def note_change(self, changed: StepRecord, *, is_unrecorded: bool) -> None:
        """Note that `compose` has received a result that the record did not have."""
        for record in self._first_time("any"):
            if record.inherited and (record.kind == "compute" or record.may_hold_answers):
                record.lapsed |= record.kind == "compute"
                record.needs_same_basis |= record.may_hold_answers
                self._save(record)
        # A changed compute result may be a bug in the meta, so it does not excuse a missing step.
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
        """Return whether a new meta with the name of `old` may take over its draws. `running` names the active steps.

        With a step id, it always may. A name such as `meta_card#2` is only a position, and `old` may have moved further
        down. That is ruled out if a changed result is the cause, and `compose` has reached its last such call.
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
        """Wait until no paid step is expected any more, for at most `PATIENCE_SECONDS`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._all_claimed.wait()

    def _first_time(self, change: str) -> Iterable[StepRecord]:
        """Return the unclaimed records, unless this kind of change has already been applied to them."""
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
        what = f"the new step {new.name} was requested, and the recorded step {missing.name} was not"
        what += f" (they differ in {field})" if field else ""
    return OrchestralError(
        f"{what}, although the code is unchanged, so nothing more was paid for. The likely cause is randomness, a clock"
        " or I/O outside ctx.compute, a compute whose result changed (pass keep=True), or a change in another file"
        " (raise the pattern's version). Fix that and resume the job, or resume it now to pay for the new steps.",
        code="REPLAY_DIVERGED",
        details={"step": new.name, "recordedStep": missing.name, "field": field},
    )


def _first_difference(old: Any, new: Any, path: str = "input") -> str | None:
    """Return the path of the first difference. Only the new input's fields count, as the old one has defaults."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(f"{path}.{key}", old.get(key, old.get(to_camel(key))), value) for key, value in new.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(f"{path}[{index}]", *items) for index, items in enumerate(zip(old, new, strict=True))]
    else:
        return None if old == new else path
    return next(filter(None, (_first_difference(before, after, inner) for inner, before, after in pairs)), None)
