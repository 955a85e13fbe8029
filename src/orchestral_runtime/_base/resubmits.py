"""Finds the earlier jobs that an identical submit continues."""

from orchestral_core.record import LIVE, Row, RowFilter

from .config import Config
from .provenance import EVERYTHING, is_outdated
from .records import has_begun, read_records
from .requests import ResumeInfo, ValidatedRequest, read_spec


def newest_first(rows: list[Row]) -> list[Row]:
    """Sort rows newest first. A store returns rows with the same key and millisecond in insertion order."""
    return sorted(rows, key=lambda row: row.created_at)[::-1]


async def find_unfinished(config: Config, request: ValidatedRequest, key: str, own_id: str | None = None) -> Row | None:
    """Return the last root job of this request, if it failed or was cancelled."""
    family = request.family_of(key)
    for where in (RowFilter(key=key), *([RowFilter(family=family)] if family else [])):
        for row in newest_first(await config.store.rows(where)):
            is_refusal = row.retired and row.status == "error"
            if row.id != own_id and row.parent_id is None and row.pattern_id == request.pattern.id and not is_refusal:
                return None if row.retired or row.status in (*LIVE, "done") else row
    return None


async def earlier_tries(config: Config, request: ValidatedRequest, key: str) -> list[Row]:
    """Return the jobs whose record a meta may start from: those with its key and then other versions, newest first."""
    family = request.family_of(key)
    same_key = newest_first(await config.store.rows(RowFilter(key=key)))
    versions = await config.store.rows(RowFilter(family=family)) if family else []
    rows = [*same_key, *(row for row in versions if row.key != key)]
    return [row for row in rows if row.pattern_id == request.pattern.id]


async def pruned_results(config: Config, request: ValidatedRequest, key: str) -> dict[str, str]:
    """Return, by key, the outputs that a meta would take from its record although their own jobs were pruned."""
    for row in await earlier_tries(config, request, key):
        if has_begun(entries := await config.store.entries(row.id)):
            steps = {step.child: step for step in read_records(entries).values() if step.child and step.is_step}
            for child in await config.store.rows(RowFilter(ids=list(steps))):
                del steps[child.id]
            return {
                step.key: step.value
                for step in steps.values()
                if step.key and step.value is not None and not step.asked
                if not await is_outdated(config, step.made_with or {}, row.session_id, EVERYTHING)
            }
    return {}


async def continuing(config: Config, row: Row) -> ResumeInfo:
    """Link an identical submit to that job. After a failure they share one ledger, so the budget is not reset."""
    spec, earlier = read_spec(config, row)
    after = "CANCELLED" if row.status == "cancelled" else None
    is_keyed_cancel = after is not None and spec.idempotency_key is not None
    is_one_take = is_keyed_cancel and has_fresh_take(config, await config.store.rows(RowFilter(key=row.key)))
    return ResumeInfo(earlier.account or row.id if is_one_take or not after else None, resubmits=row.id, after=after)


def has_fresh_take(config: Config, rows: list[Row]) -> bool:
    """Return whether this explicit key was already sent with `fresh=True`. Repeating it makes no further take."""
    return any(read_spec(config, row)[0].fresh for row in rows)


async def keys_of_fresh_take(config: Config, key: str) -> set[str] | None:
    """Return the keys of the steps that `fresh=True` with this explicit key has already paid for, in any ledger.

    Return `None` once that take was finished, because nothing is left to renew.
    """
    rows = await config.store.rows(RowFilter(key=key))
    if has_fresh_take(config, [row for row in rows if row.status == "done"]):
        return None
    specs = {row.id: read_spec(config, row) for row in rows}
    accounts = {resume.account or id for id, (spec, resume) in specs.items() if spec.fresh}
    return {call.key for account in accounts for call in await config.store.calls(account=account)}
