"""A step's request, and the handling of its output: the check, the event and the ledger entry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from orchestral_core import JobSpec, OutputError, Pattern, RetryPolicy
from orchestral_core._internal import load_json, resolved, validate_text

from .._base.failures import Failure
from .._base.keys import with_version
from .._base.outputs import assets_of
from .._base.overrides import StepCall
from .._base.provenance import ALL_BUT_PINS, EVERYTHING, ONLY_FAKES, fakes_named_in, is_outdated, unpinned_by_default
from .._base.records import StepRecord
from .._state.job import StepPath
from .redo import rows_behind
from .replayer import Replayer


@dataclass(slots=True, eq=False, repr=False)
class StepRequest:
    """What `compose` asked for in one step, after any override."""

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
    overridden: StepCall | None = None
    pattern: Pattern | None = None
    """Set by an agent, which has also resolved the handles and made `content` the whole key."""
    row_input_json: str | None = None
    """What the row stores instead of the input."""


def note_kind(replayer: Replayer, record: StepRecord, pattern_id: str) -> None:
    """For a step that is a meta, record the results before it. If they changed, its questions are asked again."""
    pattern = replayer.config.registry.get(pattern_id)
    if pattern is not None and pattern.kind != "atomic":
        record.is_meta = True
        if replayer.has_lost_its_basis(record) and record.asked:
            record.reset(resumes=True)


async def review(replayer: Replayer, record: StepRecord, request: StepRequest) -> None:
    """Accept a recorded result, or reset it if the current runtime would not reuse it."""
    if record.value is None:
        return
    if not await _still_holds(replayer, record, request):
        if not record.inherited:  # a fake made it, before a restart
            replayer.expected.note_deploy()
        record.reset(resumes=record.is_meta and record.inherited != "resubmit")
    elif record.inherited in ("resume", "resubmit"):
        if request.check is not None:  # otherwise the check would reject missing bytes, and the step would pay again
            await replayer.job.verify_media(record.value)
        if request.check is not None and await rejection(replayer, record, request, record.value):
            record.reset()
        elif not replayer.is_closed:
            report(replayer, record, request, record.value, None, reused=True)


async def _still_holds(replayer: Replayer, record: StepRecord, request: StepRequest) -> bool:
    config, spec, is_resubmit = replayer.config, request.spec, record.inherited == "resubmit"
    pattern, is_explicit = config.registry.get(spec.pattern_id), spec.idempotency_key is not None
    if pattern is not None and record.key is not None:
        is_other_version = not is_explicit and record.key != with_version(record.key, pattern)
        if is_other_version and (is_resubmit or (record.is_meta and record.inherited)):
            return False
        if is_other_version:  # this job keeps the result, but must not be reused as the work of the new version
            replayer.job.note_provenance({f"version:{pattern.id}": ""})
        if is_resubmit and pattern.check_permissions is not None:
            return False
    aspects = ONLY_FAKES if is_explicit or not record.inherited else EVERYTHING if is_resubmit else ALL_BUT_PINS
    made_with = record.made_with or fakes_named_in(spec.pattern_id, record.value)
    if not record.is_meta and (unpinned := unpinned_by_default(config, spec)):
        record.made_with = made_with = unpinned | made_with
    if await is_outdated(config, made_with, spec.session_id, aspects):
        return False
    return replayer.occurrences.take(record.occurrences or [], record.name)


async def rejection(replayer: Replayer, record: StepRecord, request: StepRequest, text: str) -> Failure | None:
    """Run the step's `check`, and return the failure if it rejects. A rejected result is retired, never reused."""
    assert request.check is not None
    cause = None
    try:
        whole = replayer.config.redactor.unseal(text)
        value = load_json(whole) if request.returns is None else validate_text(request.returns, whole)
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
    record.is_rejected = True
    recorder = replayer.tree.recorder
    recorder.retired(rows=await recorder.read(lambda: rows_behind(replayer.config.store, record)))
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
    """Record a finished step's event, and a ledger entry if it reused another request's work."""
    output = load_json(text)
    if reused or receipt is None:
        named = output.get("model") if isinstance(output, dict) else None
        receipt = {"model": named if isinstance(named, str) else None} | ({"cost": 0, "reused": True} if reused else {})
    assets = assets_of(output)
    emit_step_event(replayer, record, request, "job:step", receipt | {"assets": assets} if assets else receipt)
    if reused and not _is_in_ledger(replayer, record):
        replayer.job.record_reuse(record.child or "", request.spec.pattern_id, record.name, receipt["model"])


def _is_in_ledger(replayer: Replayer, record: StepRecord) -> bool:
    return record.inherited == "resume" or (bool(record.inherited) and replayer.tree.resume.account is not None)


def emit_step_event(
    replayer: Replayer, record: StepRecord, request: StepRequest, type: str, fields: dict[str, Any]
) -> None:
    if request.step_id:
        event = {
            "path": record.name,
            "stepId": request.step_id,
            "patternId": request.spec.pattern_id,
            "childJobId": record.child,
            **fields,
        }
        replayer.tree.recorder.event(replayer.job.audience_id, type, event)
