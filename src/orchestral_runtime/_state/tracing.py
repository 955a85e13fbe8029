"""Telling the host's tracer of jobs and calls. A runtime without one never comes here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

from orchestral_core import JobError
from orchestral_core.tracing import CallTrace, JobTrace, Tracer

from .._base.failures import Failure

if TYPE_CHECKING:
    from .._atomic.call import ModelCall
    from .._base.config import Services
    from .._base.requests import Order
    from .job import Node

T = TypeVar("T")


@contextmanager
def job_traced(tracer: Tracer, node: Node) -> Iterator[JobTrace]:
    services, row = node.run.services, node.row
    trace = JobTrace(
        job_id=row.id,
        root_job_id=row.root_id,
        pattern_id=row.pattern_id,
        kind=node.order.pattern.kind,
        parent_kind=node.parent.order.pattern.kind if node.parent else None,
        step=services.redactor.text(node.place.name),
        session_id=row.session_id and services.redactor.text(row.session_id),
        continued=row.status != "queued",
    )
    with _sheltered(services, tracer.job, trace):
        yield trace


def begin_call(tracer: Tracer, model_call: ModelCall, order: Order) -> Callable[[BaseException | None], None]:
    """Gives the function that ends the trace, with whatever the call raised."""
    services, row, model = model_call.node.run.services, model_call.node.row, model_call.model
    trace = CallTrace(
        call_id=model_call.call.id,
        job_id=row.id,
        root_job_id=row.root_id,
        capability=order.pattern.id,
        provider=model.provider,
        model_id=model.model_id,
        input_json=services.redactor.json(order.input_json),
        session_id=row.session_id and services.redactor.text(row.session_id),
        reattached=model_call.call.checkpoint_json is not None,
    )
    block = ExitStack()
    block.enter_context(_sheltered(services, tracer.call, trace))

    def end(raised: BaseException | None) -> None:
        with block:
            call = model_call.call
            trace.status, trace.cost, trace.output_json = call.status, call.cost, call.output_json
            trace.request_id = model_call.request_id()
            if isinstance(failure := getattr(raised, "failure", None), Failure):
                trace.error = without_cause(failure)

    return end


def without_cause(failure: Failure) -> JobError:
    return failure.error.model_copy(update={"cause": None})


@contextmanager
def _sheltered(services: Services, begin: Callable[[T], AbstractContextManager[object]], trace: T) -> Iterator[None]:
    """Neither sees the other's exceptions: the job's may hold a secret, and the tracer's must lose no paid work."""
    block = ExitStack()
    try:
        block.enter_context(begin(trace))
    except Exception as error:
        services.log.warn("the tracer raised", error)
    try:
        yield
    finally:
        try:
            block.close()
        except Exception as error:
            services.log.warn("the tracer raised", error)
