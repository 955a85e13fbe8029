"""Calls that the runtime does not make itself but must not repeat: a host loop's turns, and non-idempotent tools."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from orchestral_core import CallOutcomeUnknown, Policy
from orchestral_core._internal import now_ms

from .._atomic.decision import may_call_host
from .._base.cancellation import StopReason
from .._replay.replayer import PendingStep
from .._state.tree import AwaitedCall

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
    record, replayer = pending.record, pending.replayer
    is_new = record.call not in replayer.records
    if not may_call_host(record, replayer.tree.resume, replayer.config.policy, is_new=is_new):
        raise needs_resume(f"a call to {subject} was interrupted, and may have taken effect")


def report_doubt(policy: Policy, problem: str) -> None:
    """Stop the job after a call whose outcome is unknown, unless the policy allows such calls to be repeated."""
    if policy.uncertain_calls != "repeat":
        raise needs_resume(problem)


def needs_resume(problem: str) -> CallOutcomeUnknown:
    return CallOutcomeUnknown(f"{problem}. Resume the job to run it again.")
