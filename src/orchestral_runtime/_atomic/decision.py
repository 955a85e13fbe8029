"""The decision to pay: what to do about a request, given what is recorded under its key.

When in doubt, do not pay. A model is called, and may bill, only if:

1. The work is new: its key has no call, or its job was removed by `prune` or `delete_session`. A key is the explicit
   `idempotency_key` in its session, or else covers the content, the session, the pinned model, the pattern's version
   and a step's position among identical steps. A plain `JobStore` keeps no calls, so it forgets them in a restart.
2. The earlier take was retired: by `redo` or `fresh`, by a `check` that rejected it, or because it was outdated.
3. The earlier attempt produced no usable result. It failed, its reply was rejected or no longer fits the pattern's
   schema, a fake made it, or `settle` closed it with neither an output nor a checkpoint. An exception that
   `classification` does not recognize counts as a failure of unknown cost.
4. The earlier attempt is uncertain, and somebody asked for it again: by `resume_job` once a job had shown the doubt,
   by a submit made after a cancel, or by `Policy(uncertain_calls="repeat")`. A plain resubmit does not count.
5. A call of this job has just failed, and `classification` allows the same model or the next one to be tried. When no
   model is left, an alternative pattern may run, whose calls are decided in the same way.

Recoveries, resumes, resubmits and a step's `retry` add no condition: each can only bring a key here again. A
resubmitted meta that had stopped on an uncertain call comes here before it starts. An uncertain call is first
recovered, if its adapter declares a strategy. Resending it with its token is not a second payment.

An agent can also pay through the host's own code, which has no line in the ledger. `may_call_host` and `may_start_loop`
decide that. Such calls belong to one agent job, so two requests that run the same agent step at once each make them.
All other host code counts as free, and runs again after any interruption: computes, idempotent tools, override
functions, hooks, middleware, and whatever a loop that records turns does outside `record_turn`.

Everything here is pure. Both running and quoting call `decide`.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Literal, NamedTuple

from orchestral_core import CallOutcomeUnknown, Policy
from orchestral_core._internal import load_json
from orchestral_core.record import LIVE, Call, Row

from .._base.failures import failed_on_doubt
from .._base.keys import is_within
from .._base.records import StepRecord, ran_unrecorded
from .._base.requests import ResumeInfo
from .._state.recorder import NextMove


class Action(Enum):
    REUSE = auto()
    """The result exists."""
    WAIT = auto()
    """A live process is still working on it."""
    ATTACH = auto()
    """The provider has the job, so the adapter continues from its checkpoint and fetches the result.

    An adapter that orders a long input in pieces goes on to order the missing ones. It repeats a piece that is in
    doubt only if `may_repeat` allows that.
    """
    RESEND = auto()
    """It may have been billed, but the provider bills each token only once. Send it again as the same call."""
    SEARCH = auto()
    """It may have been billed. Ask the provider for its job, and decide again with the answer."""
    UNCERTAIN = auto()
    """It may have been billed, and nobody has asked for it again. Fail with `CALL_OUTCOME_UNKNOWN`."""
    FAIL = auto()
    """This same job had already met a final error when it was interrupted."""
    CALL = auto()
    """Call a model. This is the only action that starts a new call in the ledger."""


class Asker(NamedTuple):
    """The job that wants the result. A quote has no ids."""

    submitted_at: int
    """When its root job was submitted or resumed."""
    repeats_uncertain_calls: bool
    job_id: str | None = None
    root_id: str | None = None
    account: str | None = None
    asked_again_at: int | None = None
    """The calls that were uncertain by this time are asked for again.

    For a submit after a cancel, it is the time of the submit. For `resume_job`, it is when the request last failed on
    an uncertain call, was cancelled or went stale. Resuming any other failure, or redoing a step, repeats no such call.
    """
    was_told_of_doubt: bool = False
    """Whether this same step had failed with `CALL_OUTCOME_UNKNOWN`, perhaps because of another request's call."""


class Facts(NamedTuple):
    """What the store holds under one key."""

    holder: Row | None = None
    """Another job that holds the key. It is `None` for a running job, which was admitted because there was none."""
    call: Call | None = None
    """The asker's own last call or else the last of any job."""
    row: Row | None = None
    """The job that made that call. It is retired after `redo`, `fresh` or a `check` that rejected its output."""
    is_in_flight: bool = False
    """Whether the process that made the call is alive and still waiting for the reply."""
    is_usable: bool = True
    """False for the work of a missing fake model or of outdated code, and for an output that no longer validates."""
    recovery: Literal["resend", "search"] | None = None
    """The recovery strategy that is still available, if the call is uncertain."""


def decide(facts: Facts, asker: Asker) -> Action:
    call, row = facts.call, facts.row
    if not facts.is_usable:
        return Action.CALL
    if facts.holder is not None:
        return Action.REUSE if facts.holder.status == "done" else Action.WAIT
    if call is None:
        return Action.CALL  # new work
    is_own = call.job_id == asker.job_id
    if not is_own and (row is None or row.retired or row.status in (*LIVE, "done")):
        return Action.CALL  # pruned, or retired for a new take; a live or done row here is one that a redo replaces
    if facts.is_in_flight:
        return Action.WAIT
    if call.output_json is not None:
        return Action.REUSE
    if call.checkpoint_json is not None:
        return Action.ATTACH
    if call.status == "open" and call.cost == 0:
        return Action.CALL  # an unbilled model
    is_in_doubt = call.status in ("open", "uncertain")
    if is_own and not is_in_doubt and next_move(call) == "stop":
        return Action.FAIL
    if is_in_doubt and facts.recovery is not None:
        return Action.RESEND if facts.recovery == "resend" else Action.SEARCH
    if is_in_doubt or (is_own and call.status == "billed"):  # the second was settled before its job was recovered
        return Action.CALL if may_repeat(call, row, asker) else Action.UNCERTAIN
    return Action.CALL  # the earlier attempt definitely produced no usable result


def may_repeat(call: Call, row: Row | None, asker: Asker) -> bool:
    return asker.repeats_uncertain_calls or was_asked_again(call, row, asker)


def was_asked_again(call: Call, row: Row | None, asker: Asker) -> bool:
    """Return whether somebody explicitly asked for this call's result again after it was left uncertain."""
    if call.root_id == asker.root_id:
        return False  # the call became uncertain after they asked
    if row is not None and row.status == "cancelled" and asker.submitted_at >= row.updated_at:
        return True  # a submit or a resume after the cancel that cut the call off
    is_their_doubt = call.account == asker.account or asker.was_told_of_doubt
    return asker.asked_again_at is not None and is_their_doubt and asker.asked_again_at >= (call.ended_at or 0)


def shows_doubt(row: Row) -> bool:
    """Return whether the way that a job ended tells whoever resumes it that a call may have been billed."""
    return failed_on_doubt(row) if row.error_json else row.status in ("stale", "cancelled")


def may_call_host(record: StepRecord, resume: ResumeInfo, policy: Policy, *, is_new: bool) -> bool:
    """Decide about a call with no result that the host makes: a custom loop's turn, or a tool that is not idempotent.

    Its intent is in the agent's record. `redo` drops a result there, and a resume, a resubmit or a step's `retry` drops
    a turn's failure. A tool's definite failure is a result, which the model is shown.
    """
    if policy.uncertain_calls == "repeat":
        return True
    if record.attempts:
        return False  # this job began the call, and its process stopped
    if is_new or resume.after == "CANCELLED":
        return True
    if record.previous != CallOutcomeUnknown.code:
        return record.previous is not None  # without an outcome, an earlier job began it and never reported it
    was_shown = resume.doubt_shown_at is not None and resume.doubt_shown_at >= record.began_at
    return was_shown or any(is_within(record.name, name) for name in resume.redo)


def may_start_loop(records: Iterable[StepRecord], resume: ResumeInfo, policy: Policy, *, has_started: bool) -> bool:
    """Decide whether a custom loop may run. One that ran before without recording its turns pays for them all again.

    It is refused only after a crash of this same job (`has_started`), and on a resubmit of a failed request. Otherwise
    it starts over: on any resume, on a submit after a cancel, on its step's `retry`, for a different request, by
    policy, and whenever its finished job is not reused because it asked a question, or is outdated, retired or pruned.
    """
    if policy.uncertain_calls == "repeat" or not ran_unrecorded(records):
        return True
    return not has_started and (resume.resubmits is None or resume.after == "CANCELLED")


def next_move(call: Call) -> NextMove | None:
    return load_json(call.failure_json).get("then") if call.failure_json else None
