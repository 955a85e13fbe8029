"""What a step asks for, and what follows from its output: its check, its event and its line in the ledger."""

from collections.abc import Callable
from typing import Any, NamedTuple

from orchestral_core import JobSpec, OutputError, Pattern, RetryPolicy
from orchestral_core._internal import load_json, resolved, validate_text

from .._base.failures import Failure
from .._base.keys import with_version
from .._base.outputs import assets_of
from .._base.records import StepRecord
from .._state.job import StepPath
from .redo import keys_of
from .replayer import Replayer


class StepRequest(NamedTuple):
    spec: JobSpec
    input_json: str
    path: StepPath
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


async def inherit(replayer: Replayer, record: StepRecord, request: StepRequest) -> None:
    """Take over a result from an earlier job; or forget it, if today's code would not accept it."""
    pattern = replayer.config.registry.get(request.spec.pattern_id)
    if record.value is not None and pattern is not None and record.key is not None:
        is_current = request.spec.idempotency_key is not None or record.key == with_version(record.key, pattern)
        needs_a_look = record.inherited == "resubmit" and (not is_current or pattern.check_permissions is not None)
        if needs_a_look or (request.check is not None and await rejection(replayer, record, request, record.value)):
            replayer.forget(record)
    if record.value is not None and not replayer.is_closed:
        report(replayer, record, request, record.value, None, reused=True)
        record.inherited = ""
        replayer.save(record)


async def rejection(replayer: Replayer, record: StepRecord, request: StepRequest, text: str) -> Failure | None:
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
    rejected = OutputError(
        f"the output of {record.name} was rejected: {reason}", code="OUTPUT_REJECTED", details=details
    )
    rejected.__cause__ = cause
    replayer.tree.recorder.retired(await replayer.tree.recorder.read(lambda: keys_of(replayer.config.store, record)))
    return Failure.of(rejected, replayer.config.redactor)


def report(
    replayer: Replayer,
    record: StepRecord,
    request: StepRequest,
    text: str,
    receipt: dict[str, Any] | None,
    *,
    reused: bool,
) -> None:
    """Record the event of a finished step, and the ledger's line if it was another request's work."""
    output = load_json(text)
    named = output.get("model") if isinstance(output, dict) else None
    model = named if isinstance(named, str) else None
    fields: dict[str, Any] = (
        {"model": model, "cost": 0, "reused": True} if reused else dict(receipt or {"model": model})
    )
    if assets := assets_of(output):
        fields["assets"] = assets
    emit_step_event(replayer, record, request, "job:step", **fields)
    if reused and record.inherited != "resume":
        replayer.job.record_reuse(record.child or "", request.spec.pattern_id, record.name, model)


def emit_step_event(replayer: Replayer, record: StepRecord, request: StepRequest, type: str, **fields: Any) -> None:
    if request.step_id:
        ids = {"stepId": request.step_id, "patternId": request.spec.pattern_id, "childJobId": record.child}
        replayer.job.emit_to_audience(type, path=record.name, **ids, **fields)
