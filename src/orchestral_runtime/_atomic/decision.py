"""The decision to pay: what to do about a request, given what is recorded under its key.

`decide` is pure, and both running and quoting call it. It covers work that was tried before. Whether one failed call
may be followed by another within the same job is decided in `classification`.
"""

from dataclasses import dataclass
from enum import Enum, auto

from orchestral_core._internal import load_json
from orchestral_core.record import LIVE, Call, RecordStore, Row, RowFilter

from .._state.recorder import NextMove


class Action(Enum):
    REUSE = auto()
    """The result exists."""
    WAIT = auto()
    """A live process is still working on it."""
    ATTACH = auto()
    """The provider has the job, so its result is only fetched."""
    UNCERTAIN = auto()
    """It may have been billed, and nobody has asked for it again. Fail with `CALL_OUTCOME_UNKNOWN`."""
    FAIL = auto()
    """This very job had met a final error when it was interrupted."""
    CALL = auto()
    """Call a model. This is the only action that spends money."""


@dataclass(frozen=True, kw_only=True)
class Asker:
    """The job that wants the result. A quote has no ids."""

    job_id: str | None = None
    root_id: str | None = None
    account: str | None = None
    submitted_at: int
    """When its root job was submitted or resumed."""
    repeats_uncertain_calls: bool


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What the store holds under one key."""

    holder: Row | None = None
    """Another job that holds the key. A running job has none, since the store admits a job only if there is none."""
    call: Call | None = None
    """The asker's own last call or else the last of any job."""
    row: Row | None = None
    """The job that made that call. It is retired after `redo`, `fresh` or a `check` that rejected its output."""
    is_in_flight: bool = False
    """The process that made the call is alive, and still waits for the reply."""
    is_output_usable: bool = True
    """False if the call's output does not fit today's schema."""


def decide(facts: Facts, asker: Asker) -> Action:
    call, row = facts.call, facts.row
    if facts.holder is not None:
        return Action.REUSE if facts.holder.status == "done" else Action.WAIT
    if call is None:
        return Action.CALL  # new work
    is_own = call.job_id == asker.job_id
    if not is_own and (row is None or row.retired or row.status in (*LIVE, "done")):
        return Action.CALL  # the result was pruned, or a new take was asked for
    if facts.is_in_flight:
        return Action.WAIT
    if call.output_json is not None:
        return Action.REUSE if facts.is_output_usable else Action.CALL
    if call.checkpoint_json is not None:
        return Action.ATTACH
    if call.status == "open" and call.cost == 0:
        return Action.CALL  # an unbilled model
    is_in_doubt = call.status in ("open", "uncertain")
    if is_own and not is_in_doubt and next_move(call) == "stop":
        return Action.FAIL
    if is_in_doubt or (is_own and call.status == "billed"):  # the second was settled before its job was recovered
        return Action.CALL if asker.repeats_uncertain_calls or was_asked_again(call, row, asker) else Action.UNCERTAIN
    return Action.CALL  # the earlier try definitely gave no usable result


def was_asked_again(call: Call, row: Row | None, asker: Asker) -> bool:
    """Whether the asker was submitted or resumed by somebody who had given up on this call."""
    is_of_another_tree = call.root_id != asker.root_id
    if call.status == "open":
        return (is_of_another_tree and call.account == asker.account) or (row is not None and row.status == "cancelled")
    return is_of_another_tree and (asker.submitted_at >= (call.ended_at or 0) or next_move(call) == "cancelled")


def next_move(call: Call) -> NextMove | None:
    return load_json(call.failure_json).get("then") if call.failure_json else None


async def read_holder(store: RecordStore, key: str) -> Row | None:
    """The job that a new one with this key would be given in its place."""
    return next(
        (row for row in await store.rows(RowFilter(key=key, statuses=(*LIVE, "done"))) if not row.retired), None
    )


async def read_facts(store: RecordStore, calls: list[Call], asker: Asker) -> Facts:
    """The facts about the last of a key's calls."""
    if not calls:
        return Facts()
    call = next((call for call in reversed(calls) if call.job_id == asker.job_id), calls[-1])
    row = await store.row(call.job_id)
    if call.job_id == asker.job_id or row is None:
        return Facts(call=call, row=row)
    pulse = (await store.pulses([row.id])).get(row.id)
    if call.status == "open" and row.status != "stale" and pulse is not None and pulse.owned:
        return Facts(call=call, row=row, is_in_flight=True)
    # Its owner may have recorded the result and let go between the two reads.
    return Facts(call=next(iter(await store.calls(id=call.id)), None), row=row)
