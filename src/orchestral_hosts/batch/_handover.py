"""Decides whether a runtime may continue a batch that another one ran."""

from dataclasses import replace
from pathlib import Path

from orchestral_core import InputError, Pattern, ResolveContext
from orchestral_runtime import InlineRuntime

from ._planning import UNCERTAIN
from ._state import BatchSettings, Records, RowRecord

Identity = dict[str, str] | None


def is_rehearsal(runtime: InlineRuntime, pattern: Pattern | None) -> bool:
    """Return whether every model that the pattern could call is a fake."""
    callees = [pattern] if pattern is not None and pattern.kind == "atomic" else runtime.registry
    capabilities = [callee.id for callee in callees if callee.kind == "atomic"]
    offers = [runtime.router.check_satisfiable(capability, (), ResolveContext()) for capability in capabilities]
    return {model.fake for offer in offers for model in offer.candidates} == {True}


def is_other_store(recorded: Identity, current: Identity) -> bool:
    return recorded is not None and recorded.get("id") != (current or {}).get("id")


def store_mismatch(folder: Path, recorded: Identity) -> InputError:
    name = (recorded or {}).get("sqlite") or (recorded or {}).get("postgres") or "another job store"
    message = (
        f"the batch in {folder} keeps its jobs and spending in {name}, and this runtime has a different store. "
        "Use the same --fake, --app, --config and --state options as before, and if you moved the project, move its "
        ".orchestral folder too. If that store is lost, run the batch with --new-store, which restarts its budget."
    )
    return InputError(message, code="BATCH_STORE_MISMATCH")


def hand_over(
    folder: Path, old: BatchSettings | None, new: BatchSettings, stored: Records, *, new_store: bool
) -> Records:
    """Return the records to continue from under the `new` settings, or raise if that would put paid work at risk."""
    if old is None:
        return stored
    if old.is_real is None:
        old = _inferred(old, new, stored)
    if old.is_real and not new.is_real:
        message = f"{folder} holds a batch that ran on real models, and these are fakes. Rehearse in another folder."
        raise InputError(message, code="BATCH_IS_REAL")
    if not old.is_real or not is_other_store(old.store, new.store):
        return stored
    if not new_store:
        raise store_mismatch(folder, old.store)
    return {at: _without_its_store(record) for at, record in stored.items()}


def _inferred(old: BatchSettings, new: BatchSettings, stored: Records) -> BatchSettings:
    """Complete settings that were written without `is_real`, when `--fake` could also replace the recorded store."""
    if Path((old.store or {}).get("sqlite", "")).match("fake/jobs.db"):
        old = replace(old, store=None)
    done = [record for record in stored.values() if record.row.status == "done"]
    return replace(old, is_real=not all(each.fakes for each in done) if done else is_other_store(old.store, new.store))


def _without_its_store(record: RowRecord) -> RowRecord:
    if record.row.status != "waiting" or record.row.job_id is None:
        return record
    error = "its job was in a store that is lost, and may have been billed. To pay for it again, redo the row."
    row = replace(record.row, status="error", error=error, error_code=UNCERTAIN, cost=None, questions=[])
    return replace(record, row=row)
