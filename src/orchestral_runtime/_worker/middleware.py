"""Calls the application's middleware hooks."""

from orchestral_core import JobSpec, OrchestralError
from orchestral_core._internal import load_json, resolved, row_to_job

from .._base.failures import Failure
from .._base.outputs import accept_output
from .._base.requests import validate_request
from .._base.validation import ValidatedJson
from .._state.job import RunningJob


class HookFailed(Exception):
    """A middleware hook ended the job. `on_error` runs for the middleware at index `first_told` and after."""

    def __init__(self, failure: Failure, first_told: int) -> None:
        self.failure = failure
        self.first_told = first_told


async def before_dispatch(job: RunningJob) -> ValidatedJson | None:
    """Run the hooks, and return the output if one short-circuits the job. A hook may replace `job.request`."""
    config, pattern = job.tree.config, job.request.pattern
    for index, middleware in enumerate(config.middleware):
        if (hook := getattr(middleware, "before_dispatch", None)) is None:
            continue
        try:
            returned = await resolved(hook(job.request.public_spec()))
            # A `Continue`, `ShortCircuit` or `Reject`, or its fields as a dict.
            decision = {} if returned is None else returned if isinstance(returned, dict) else vars(returned)
            if decision.get("spec") is not None:
                spec = JobSpec.model_validate(decision["spec"]).model_copy(update={"pattern_id": pattern.id})
                job.request = validate_request(config, spec, pattern=pattern)
        except Exception as error:
            raise HookFailed(Failure.of(error, config.redactor, "MIDDLEWARE_BEFORE_FAILED"), index + 1) from None
        if "output" in decision:
            return await accept_output(config, pattern, decision["output"])
        if "code" in decision:
            refusal = Failure.of(OrchestralError(code=decision["code"]), config.redactor)
            message = config.redactor.text(decision["message"])
            raise HookFailed(refusal.changed(message=message, cause=None), len(config.middleware))
    return None


async def after_dispatch(job: RunningJob, output: ValidatedJson) -> ValidatedJson:
    config = job.tree.config
    await job.tree.recorder.flush()  # store the paid output before user code sees it
    for middleware in reversed(config.middleware):
        if (hook := getattr(middleware, "after_dispatch", None)) is None:
            continue
        try:
            shown = row_to_job(job.row._replace(output_json=output.json))
            replacement = await resolved(hook(shown, load_json(output.json)))
        except Exception as error:
            raise HookFailed(Failure.of(error, config.redactor, "MIDDLEWARE_AFTER_FAILED"), 0) from None
        if replacement is not None:
            output = await accept_output(config, job.request.pattern, replacement)
    return output


async def on_error(job: RunningJob, failure: Failure, first_told: int) -> None:
    for middleware in job.tree.config.middleware[first_told:]:
        if hook := getattr(middleware, "on_error", None):
            try:
                await resolved(hook(row_to_job(job.row), failure.error.model_copy()))
            except Exception as error:
                job.tree.config.log.error(f"an on_error hook raised for job {job.row.id}", error)
