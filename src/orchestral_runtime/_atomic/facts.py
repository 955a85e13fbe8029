"""Reads from the store the facts that `decide` needs."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from orchestral_core import Alternative, CallOutcomeUnknown, OutputError, Pattern, Resend
from orchestral_core._internal import dump_json, load_json, resolved
from orchestral_core.record import LIVE, Call, Row, RowFilter

from .._base.config import Config
from .._base.failures import Failure
from .._base.provenance import ONLY_FAKES, fakes_named_in, is_outdated, is_row_outdated, provenance_of
from .._base.records import FAKES_CALLED, REDIRECT
from .._base.requests import ValidatedRequest, check_holder
from .._base.validation import ValidatedJson, check_output, output_text
from .._state.job import RunningJob
from .decision import Action, Asker, Facts, decide, next_move
from .recovery import may_be_resent, read_lost_call


def asker_of(job: RunningJob) -> Asker:
    tree = job.tree
    return Asker(
        job_id=job.row.id,
        root_id=tree.id,
        account=tree.account,
        submitted_at=tree.row.created_at,
        repeats_uncertain_calls=tree.config.policy.uncertain_calls == "repeat",
        asked_again_at=tree.row.created_at if tree.resume.after == "CANCELLED" else tree.resume.doubt_shown_at,
        was_told_of_doubt=job.was_told_of_doubt,
    )


async def read_facts(config: Config, request: ValidatedRequest, key: str) -> Facts:
    """Read the facts for a job that has not been admitted yet."""
    for row in await config.store.rows(RowFilter(key=key, statuses=(*LIVE, "done"))):
        if not row.retired:
            check_holder(request, row)
            return Facts(holder=row, is_usable=row.status in LIVE or not await is_row_outdated(config, row, request))
    calls = await config.store.calls(key=key) if request.pattern.kind == "atomic" else []
    return await read_call_facts(config, request.pattern, calls, None)


async def read_call_facts(config: Config, pattern: Pattern, calls: list[Call], job_id: str | None) -> Facts:
    """Read the facts about the latest of a key's calls, preferring a call of the job `job_id`."""
    store, calls = config.store, [call for call in calls if call.pattern_id == pattern.id]
    if not calls:
        return Facts()
    call = next((call for call in reversed(calls) if call.job_id == job_id), calls[-1])
    row = await store.row(call.job_id)
    if row is None:
        return Facts(call=call)
    if row.retired and call.job_id != job_id:
        call, row = await _call_of_newer_take(config, calls, row) or (call, row)
    if call.job_id != job_id and call.status == "open":
        pulse = (await store.pulses([row.id])).get(row.id)
        if row.status != "stale" and pulse is not None and pulse.owned:
            return Facts(call=call, row=row, is_in_flight=True)
        # Its owner may have recorded the result and released the lease between the two reads.
        call = next(iter(await store.calls(id=call.id)), call)
    fakes = provenance_of(row) or await _fakes_called_by(config, row) or fakes_named_in(pattern.id, call.output_json)
    is_foreign_fake = f"fake:{call.model}" in fakes and await is_outdated(config, fakes, None, ONLY_FAKES)
    is_unfit = call.output_json is not None and stored_output(config, pattern, call) is None
    return Facts(
        call=call, row=row, is_usable=not is_foreign_fake and not is_unfit, recovery=await _recovery_of(config, call)
    )


async def begun_alternative(config: Config, pattern: Pattern, key: str, asker: Asker) -> Alternative | None:
    """Return the alternative that holds an earlier job's paid call, which a model that is back must not replace."""
    if not (config.takes_alternatives and (calls := await config.store.calls(key=key))):
        return None
    route = await _alternatives_before(config, calls[-1], pattern.id)
    if not route or (last := config.registry.get(calls[-1].pattern_id)) is None:
        return None
    facts = await read_call_facts(config, last, calls, asker.job_id)
    if facts.call is None or decide(facts, asker) is Action.CALL:
        return None
    if facts.call.checkpoint_json is not None and next_move(facts.call) == "cancelled":
        return None  # the provider was told to drop it
    is_usable = facts.call.output_json is None or await _can_be_mapped(config, facts.call.output_json, route, pattern)
    return route[0] if is_usable else None


def alternative_named(config: Config, pattern_id: str, id: str | None) -> Alternative | None:
    entry = config.registry.get_entry(pattern_id)
    return next((each for each in entry.alternatives if each.id == id), None) if entry else None


async def _alternatives_before(config: Config, call: Call, pattern_id: str) -> list[Alternative]:
    """Return the alternatives that a call's job took to get from a pattern to that call."""
    if call.pattern_id == pattern_id or (row := await config.store.row(call.job_id)) is None:
        return []
    taken = {entry.call: load_json(entry.data_json) for entry in await config.store.entries(row.id)}
    route: list[Alternative] = []
    ids = [row.pattern_id]
    while ids[-1] != call.pattern_id:
        if (alternative := alternative_named(config, ids[-1], taken.get(f"{REDIRECT}{len(route)}"))) is None:
            return []
        route.append(alternative)
        ids.append(alternative.via.pattern_id)
    return route[ids.index(pattern_id) :] if pattern_id in ids else []


async def _can_be_mapped(config: Config, output_json: str, route: list[Alternative], pattern: Pattern) -> bool:
    output = load_json(config.redactor.unseal(output_json))
    try:
        for alternative in reversed(route):
            output = load_json(output_text(pattern, await resolved(alternative.via.map_output(output))))
        check_output(pattern, dump_json(output), strict=config.checks_outputs)
    except Exception:
        return False
    return True


async def _fakes_called_by(config: Config, row: Row) -> dict[str, Any] | None:
    entries = await config.store.entries(row.id)
    return next((load_json(entry.data_json) for entry in entries if entry.call == FAKES_CALLED), None)


async def _call_of_newer_take(config: Config, calls: list[Call], retired: Row) -> tuple[Call, Row] | None:
    """A job that was retired while it ran may have made its call after the job that replaces it."""
    rows = await config.store.rows(RowFilter(key=retired.key))
    newer = {row.id: row for row in rows if not row.retired and row.created_at >= retired.created_at}
    return next(((call, newer[call.job_id]) for call in reversed(calls) if call.job_id in newer), None)


async def _recovery_of(config: Config, call: Call) -> Literal["resend", "search"] | None:
    is_lost = call.status in ("open", "uncertain") and call.checkpoint_json is None
    if not is_lost or (lost := await read_lost_call(config, call)) is None:
        return None
    if isinstance(lost.model.recovery, Resend):
        return "resend" if may_be_resent(lost.model, call) else None
    return "search"


def stored_output(config: Config, pattern: Pattern, call: Call) -> ValidatedJson | None:
    try:
        return ValidatedJson(check_output(pattern, call.output_json or "null", strict=config.checks_outputs).json, None)
    except OutputError:
        return None


async def standing_failure(
    config: Config, failed: Row, asker: Asker, find: Callable[[Call], Awaitable[bool]] | None = None
) -> Failure | None:
    """Return the failure of a job that stopped on an uncertain call, if that call would also stop an identical submit.

    `find` searches for the call, and returns whether it now has a checkpoint.
    """
    failure = Failure.from_json(failed.error_json) if failed.error_json else None
    if failure is None or failure.error.code != CallOutcomeUnknown.code or asker.repeats_uncertain_calls:
        return None
    if (call_id := (failure.error.details or {}).get("callId")) is None:
        return failure  # the uncertain work is a turn of a host's own agent loop
    for call in await config.store.calls(id=call_id):
        if pattern := config.registry.get(call.pattern_id):
            facts = await read_call_facts(config, pattern, await config.store.calls(key=call.key), None)
            if decide(facts, asker) is Action.SEARCH:
                facts = facts._replace(recovery=None)
                if decide(facts, asker) is Action.UNCERTAIN and find and facts.call and await find(facts.call):
                    return None
            return failure if decide(facts, asker) is Action.UNCERTAIN else None
    return None
