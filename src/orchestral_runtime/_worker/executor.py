"""One job, from its queued row to its ended one. Roots and steps take the same path."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from orchestral_core import JobSpec, OrchestralError
from orchestral_core._internal import dump_json, load_json, now_ms, resolved, row_to_job
from orchestral_core.record import Admission, Entry, Move, Release, Retire, Row, RowFilter, Write

from .._base.cancellation import Stopped, Why
from .._base.failures import Failure
from .._base.outputs import accept_output
from .._base.requests import Order, make_order
from .._base.validation import Checked
from .._state.job import Node, Origin, Outcome
from .._state.tracing import job_traced, without_cause
from .dispatch import dispatch

if TYPE_CHECKING:
    from orchestral_core.tracing import Tracer

    from .._base.config import Services

_REWRITTEN_SPEC = "spec"


class _HookFailed(Exception):
    """A middleware hook ended the job. `on_error` runs for the middleware from `first_told` on."""

    def __init__(self, failure: Failure, first_told: int) -> None:
        self.failure = failure
        self.first_told = first_told


def execute(node: Node, admission: Admission | None) -> Awaitable[Outcome]:
    """Run a job whose row was just admitted or, without an admission, is being continued."""
    tracer = node.run.services.tracer
    return _execute(node, admission) if tracer is None else _execute_traced(tracer, node, admission)


async def _execute_traced(tracer: Tracer, node: Node, admission: Admission | None) -> Outcome:
    with job_traced(tracer, node) as trace:
        outcome = await _execute(node, admission)
        trace.outcome, trace.error = outcome.status, without_cause(outcome.failure) if outcome.failure else None
        return outcome


async def _execute(node: Node, admission: Admission | None) -> Outcome:
    services = node.run.services
    try:
        try:
            if admission is None:
                await _load(node)
            else:
                _note_previous(node, admission.previous)
                if services.on_job_created is not None:
                    await announce(services, node.order, node.row)
            outcome = Outcome("done", await _produce(node))
        except Stopped as stopped:
            if stopped.leaves_job_unfinished:
                raise
            outcome = Outcome("cancelled")
        except Exception as error:
            outcome = await _fail(node, error)
        return await _end(node, outcome)
    finally:
        del node.run.nodes[node.row.id]


async def announce(services: Services, order: Order, row: Row) -> None:
    if services.on_job_created is not None:
        try:
            await resolved(services.on_job_created(row.id, order.public_spec()))
        except Exception as error:
            services.log.warn(f"on_job_created raised for job {row.id}", error)


def _note_previous(node: Node, previous: Row | None) -> None:
    if previous is not None:
        node.has_history = True
        if node.origin is None and previous.pattern_id == node.row.pattern_id and not node.fresh:
            node.origin = Origin(previous.id, "resubmit")


async def _load(node: Node) -> None:
    store, read, row = node.run.services.store, node.run.journal.read, node.row
    node.has_history = True
    node.recorded = {entry.call: entry.data_json for entry in await read(lambda: store.entries(row.id))}
    if not node.recorded and node.order.pattern.kind != "atomic":
        same_key = await read(lambda: store.rows(RowFilter(key=row.key, limit=2)))
        _note_previous(node, next((other for other in same_key if other.id != row.id), None))


async def _produce(node: Node) -> Checked:
    services = node.run.services
    if node.row.status == "queued":
        node.brake.check()
        if services.middleware and (answer := await _before_dispatch(node)) is not None:
            return answer
        started = Move(node.row.id, "running", now_ms())
        node.run.journal.add(started)
        node.row = started.applied_to(node.row) if node.row.status == "queued" else node.row
    elif node.recorded and _REWRITTEN_SPEC in node.recorded:
        spec = JobSpec.model_validate_json(services.redactor.unseal(node.recorded[_REWRITTEN_SPEC]))
        node.order = make_order(services, spec, pattern=node.order.pattern)
    output = await dispatch(node, node.order, (*node.ancestors, node.row.pattern_id), 0)
    if services.middleware and node.brake.why is not Why.CANCELLED:
        output = await _after_dispatch(node, output)
    return output


async def _before_dispatch(node: Node) -> Checked | None:
    """Run the hooks, and give the output if one of them short-circuits the job."""
    services, original = node.run.services, node.order
    for index, middleware in enumerate(services.middleware):
        if (hook := getattr(middleware, "before_dispatch", None)) is None:
            continue
        try:
            decision = _decision(await resolved(hook(node.order.public_spec())))
            if decision.get("spec") is not None:
                spec = JobSpec.model_validate(decision["spec"])
                spec = spec.model_copy(update={"pattern_id": original.pattern.id})
                node.order = make_order(services, spec, pattern=original.pattern)
        except Exception as error:
            raise _HookFailed(Failure.of(error, services.redactor, "MIDDLEWARE_BEFORE_FAILED"), index + 1) from None
        if "output" in decision:
            return await accept_output(services, original.pattern, decision["output"])
        if "code" in decision:
            refusal = Failure.of(OrchestralError(code=decision["code"]), services.redactor)
            message = services.redactor.text(decision["message"])
            raise _HookFailed(refusal.changed(message=message, cause=None), len(services.middleware))
    if node.order is not original:
        rewritten = services.redactor.seal(dump_json(node.order.public_spec()))
        node.run.journal.add(Entry(node.row.id, _REWRITTEN_SPEC, rewritten))
    return None


def _decision(returned: Any) -> dict[str, Any]:
    """The fields of a `Continue`, `ShortCircuit` or `Reject`, or of the same as a dict."""
    return {} if returned is None else returned if isinstance(returned, dict) else vars(returned)


async def _after_dispatch(node: Node, output: Checked) -> Checked:
    services = node.run.services
    await node.run.journal.commit()  # the paid output is safe before the host's code sees it
    for middleware in reversed(services.middleware):
        if (hook := getattr(middleware, "after_dispatch", None)) is None:
            continue
        try:
            replacement = await resolved(
                hook(row_to_job(node.row._replace(output_json=output.json)), load_json(output.json))
            )
        except Exception as error:
            raise _HookFailed(Failure.of(error, services.redactor, "MIDDLEWARE_AFTER_FAILED"), 0) from None
        if replacement is not None:
            output = await accept_output(services, node.order.pattern, replacement)
    return output


async def _fail(node: Node, raised: Exception) -> Outcome:
    services = node.run.services
    if node.brake.why is Why.CANCELLED:
        return Outcome("cancelled")
    failure = raised.failure if isinstance(raised, _HookFailed) else Failure.of(raised, services.redactor)
    if node.produced:
        failure = failure.changed(
            produced_assets=list(dict.fromkeys([*node.produced, *(failure.error.produced_assets or ())]))
        )
    for middleware in services.middleware[raised.first_told if isinstance(raised, _HookFailed) else 0 :]:
        if hook := getattr(middleware, "on_error", None):
            try:
                await resolved(hook(row_to_job(node.row), failure.error.model_copy()))
            except Exception as error:
                services.log.error(f"an on_error hook raised for job {node.row.id}", error)
    return Outcome("error", failure=failure)


async def _end(node: Node, outcome: Outcome) -> Outcome:
    row, (status, output, failure) = node.row, outcome
    move = Move(
        row.id,
        status,
        now_ms(),
        output and output.json,
        failure.to_json() if failure else None,
        dump_json(load_json(row.notes_json or "{}") | node.notes) if node.notes else None,
        to_json(node.receipt).decode() if node.receipt and output else None,
    )
    writes: list[Write] = [move]
    if node.asked and output and node.order.spec.idempotency_key is None:
        writes.append(Retire(row.key))  # one person's pick or refusal is no answer to the next request
    if node.parent is None and len(node.run.work) == 1 and not node.run.lease.claims:
        node.run.is_released = True  # nothing outlives the job, so its lease needs no commit of its own
        writes.append(Release(row.id))
    if (await node.run.journal.commit(*writes))[0] is not None:
        node.row = move.applied_to(row)
        node.run.services.watcher.wake(row.id)
        return outcome
    store = node.run.services.store
    stored = await node.run.journal.read(lambda: store.row(row.id))
    node.run.ended_outside(node, stored or row._replace(status="cancelled"))
    return Outcome("cancelled")
