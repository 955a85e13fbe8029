"""Reports jobs and calls to the application's tracer. It is not used if the runtime has no tracer."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from orchestral_core import JobError, ModelCapability
from orchestral_core.record import Call
from orchestral_core.tracing import CallTrace, JobTrace, Tracer

from .._base.config import Config
from .._base.failures import Failure
from .._base.requests import ValidatedRequest
from .job import RunningJob

T = TypeVar("T")


@contextmanager
def job_traced(tracer: Tracer, job: RunningJob) -> Iterator[JobTrace]:
    config, row = job.tree.config, job.row
    trace = JobTrace(
        job_id=row.id,
        root_job_id=row.root_id,
        pattern_id=row.pattern_id,
        kind=job.request.pattern.kind,
        parent_kind=job.parent.request.pattern.kind if job.parent else None,
        step=config.redactor.text(job.path.name),
        session_id=row.session_id and config.redactor.text(row.session_id),
        continued=row.status != "queued",
    )
    with _isolated(config, tracer.job, trace):
        yield trace


@contextmanager
def call_traced(
    tracer: Tracer, job: RunningJob, request: ValidatedRequest, model: ModelCapability, call: Call
) -> Iterator[CallTrace]:
    config, row = job.tree.config, job.row
    trace = CallTrace(
        call_id=call.id,
        job_id=row.id,
        root_job_id=row.root_id,
        capability=request.pattern.id,
        provider=model.provider,
        model_id=model.model_id,
        input_json=config.redactor.json(request.input_json),
        session_id=row.session_id and config.redactor.text(row.session_id),
        reattached=call.checkpoint_json is not None,
    )
    with _isolated(config, tracer.call, trace):
        yield trace


def without_cause(failure: Failure) -> JobError:
    return failure.error.model_copy(update={"cause": None})


@contextmanager
def _isolated(config: Config, begin: Callable[[T], AbstractContextManager[object]], trace: T) -> Iterator[None]:
    """Keep the job's and the tracer's exceptions apart.

    One may hold a secret, and the other must not lose paid work.
    """
    block = ExitStack()
    try:
        block.enter_context(begin(trace))
    except Exception as error:
        config.log.warn("the tracer raised", error)
    try:
        yield
    finally:
        try:
            block.close()
        except Exception as error:
            config.log.warn("the tracer raised", error)
