"""Calls the application's middleware hooks."""

from orchestral_core import JobSpec, OrchestralError
from orchestral_core._internal import load_json, resolved, row_to_job

from .._base.failures import Failure
from .._base.outputs import accept_output
from .._base.requests import ValidatedRequest, metadata_of, validate_request
from .._base.spend_limits import with_own_limits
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
                fields = dict(decision["spec"])  # validated again, because `model_copy` does not check its updates
                spec = JobSpec.model_validate(fields).model_copy(update={"pattern_id": pattern.id})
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


def apply_rewrite(job: RunningJob, original: ValidatedRequest) -> None:
    """Give the job the limits and the metadata that hooks have added to its spec. A hook cannot lift a limit."""
    tree, old, new = job.tree, original.spec, job.request.spec
    job.request.own_model = original.own_model
    if new.budget is not None and new.budget != old.budget:
        job.budgets += (tree.budget_for(job.path.name, new.budget, "middleware"),)
    if (new.daily_budget, new.metadata_budgets) != (old.daily_budget, old.metadata_budgets):
        job.spend_limits = with_own_limits(job.spend_limits, new)
    if new.allow is not None:
        job.allow = [id for id in new.allow if job.allow is None or id in job.allow]
    stored, inherited = metadata_of(job.row) or {}, job.parent and metadata_of(job.parent.row)
    if job.row.status == "queued" and (metadata := (new.metadata or {}) | stored | (inherited or {})) != stored:
        job.row = tree.recorder.relabelled(job.row, metadata)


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
