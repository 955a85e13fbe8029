"""What a step asks for, and what follows from its output: its check, its event and its line in the ledger."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestral_core import JobSpec, OutputError, Pattern, RetryPolicy
from orchestral_core._internal import load_json, resolved, validate_text
from orchestral_core.record import Emit, Write

from .._atomic.call import reused_call
from .._base.failures import Failure
from .._base.keys import with_version
from .._base.outputs import assets_of
from .._state.job import Place
from .history import Memo
from .redo import retire_all

if TYPE_CHECKING:
    from .replayer import Frame


class StepRequest(NamedTuple):
    spec: JobSpec
    input_json: str
    place: Place
    step_id: str
    """Empty for `ctx.submit_job`."""
    content: str
    """A step's content hash, or the whole key of a submitted job."""
    returns: Any = None
    retry: RetryPolicy | None = None
    timeout: float | None = None
    check: Callable[[Any], object] | None = None
    pattern: Pattern | None = None
    """Set by an agent, which has also resolved the handles and made `content` the whole key."""
    row_input_json: str | None = None
    """What the row keeps in place of the input."""


async def inherit(frame: Frame, memo: Memo, request: StepRequest) -> None:
    """Take over a result from an earlier job; or forget it, if today's code would not accept it."""
    pattern = frame.services.registry.get(request.spec.pattern_id)
    if memo.value is not None and pattern is not None and memo.key is not None:
        is_current = request.spec.idempotency_key is not None or memo.key == with_version(memo.key, pattern)
        needs_a_look = memo.inherited == "resubmit" and (not is_current or pattern.check_permissions is not None)
        if needs_a_look or (request.check is not None and await rejection(frame, memo, request, memo.value)):
            frame.forget(memo)
    if memo.value is not None and not frame.is_closed:
        is_new = memo.inherited == "resubmit"
        memo.inherited = ""
        frame.save(memo, *reports(frame, memo, request, memo.value, None, reused=True, is_new_to_ledger=is_new))


async def rejection(frame: Frame, memo: Memo, request: StepRequest, text: str) -> Failure | None:
    """Run the step's `check`. What it rejects is retired, so that no job is served it again."""
    assert request.check is not None
    cause = None
    try:
        value = load_json(text) if request.returns is None else validate_text(request.returns, text)
        if await resolved(request.check(value)) is not False:
            return None
    except Exception as error:
        cause = error
    reason = "its check returned False" if cause is None else str(cause) or type(cause).__name__
    details = {"patternId": request.spec.pattern_id, "reason": reason, "rawOutput": load_json(text)}
    rejected = OutputError(f"the output of {memo.name} was rejected: {reason}", code="OUTPUT_REJECTED", details=details)
    rejected.__cause__ = cause
    frame.run.journal.add(*await frame.run.journal.read(lambda: retire_all(frame.services.store, memo)))
    return Failure.of(rejected, frame.services.redactor)


def reports(
    frame: Frame,
    memo: Memo,
    request: StepRequest,
    text: str,
    receipt: dict[str, Any] | None,
    *,
    reused: bool,
    is_new_to_ledger: bool,
) -> list[Write]:
    """The event of a finished step, and the ledger's line if it was another job's work."""
    output = load_json(text)
    named = output.get("model") if isinstance(output, dict) else None
    model = named if isinstance(named, str) else None
    fields: dict[str, Any] = (
        {"model": model, "cost": 0, "reused": True} if reused else dict(receipt or {"model": model})
    )
    if assets := assets_of(output):
        fields["assets"] = assets
    writes: list[Write] = [step_event(frame, memo, request, "job:step", fields)] if request.step_id else []
    if is_new_to_ledger:
        writes.append(reused_call(frame.node, memo.child or "", request.spec.pattern_id, memo.name, model))
    return writes


def step_event(frame: Frame, memo: Memo, request: StepRequest, type: str, fields: dict[str, Any]) -> Emit:
    pattern_id = request.spec.pattern_id
    return frame.node.tree_event(
        type, path=memo.name, stepId=request.step_id, patternId=pattern_id, childJobId=memo.child, **fields
    )
