"""Calls that the runtime does not make itself but must not repeat: a host loop's turns, and non-idempotent tools."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from orchestral_core import CallOutcomeUnknown
from orchestral_core._internal import now_ms

from .._base.cancellation import StopReason
from .._base.keys import is_within
from .._replay.replayer import PendingStep
from .._state.tree import AwaitedCall, JobTree

T = TypeVar("T")


async def call_once(pending: PendingStep, subject: str, call: Callable[[], Awaitable[T]]) -> T:
    """Record the intent to make a call, then make it under the policy's call deadline.

    If an earlier attempt recorded its intent but no result, this raises `CallOutcomeUnknown` instead, unless someone
    has asked for the call again. A runtime that is shutting down waits for the call, as it does for a billed one.
    """
    replayer, record, scope = pending.replayer, pending.record, pending.scope
    tree = replayer.tree
    check_earlier_call(pending, subject)
    scope.check()
    record.attempts, record.began_at = 1, now_ms()
    tree.recorder.step(replayer.job.row.id, record, had_effects=True)
    await tree.recorder.flush()
    tree.awaited_calls[scope] = AwaitedCall(subject)
    try:
        with scope.at(StopReason.ABORTED):
            tree.owner.call_deadlines.start(scope, tree.loop)
            return await call()
    finally:
        del tree.awaited_calls[scope]
        tree.owner.call_deadlines.cancel(scope)


def check_earlier_call(pending: PendingStep, subject: str) -> None:
    """Raise `CallOutcomeUnknown` if an earlier attempt was interrupted, and nobody has asked for the call again."""
    if _is_in_doubt(pending):
        refuse_to_repeat(pending.replayer.tree, f"a call to {subject} was interrupted, and may have taken effect")


def _is_in_doubt(pending: PendingStep) -> bool:
    record, resume = pending.record, pending.replayer.tree.resume
    if record.attempts:  # this job began the call, and its process stopped
        return True
    if record.call not in pending.replayer.records or resume.after == "CANCELLED":
        return False
    # An earlier job began it. A resume asks for it again only once that doubt has been reported.
    was_shown = resume.doubt_shown_at is not None and resume.doubt_shown_at >= record.began_at
    is_asked_for = was_shown or any(is_within(record.name, name) for name in resume.redo)
    return record.previous is None or (record.previous == CallOutcomeUnknown.code and not is_asked_for)


def refuse_to_repeat(tree: JobTree, problem: str) -> None:
    """Raise `CallOutcomeUnknown`, unless the policy is to repeat uncertain calls."""
    if tree.config.policy.uncertain_calls != "repeat":
        raise CallOutcomeUnknown(f"{problem}. Resume the job to run it again.")
