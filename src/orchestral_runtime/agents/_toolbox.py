"""The catalog as tools for an agent that runs in another framework."""

from collections.abc import Sequence
from typing import Any

from orchestral_core import (
    AssetLike,
    AssetRecord,
    Audience,
    InputError,
    Job,
    JobError,
    JobFailed,
    JobSpec,
    ResolvedAssetRef,
    ToolDescriptor,
    from_asset_uri,
    to_json,
)
from orchestral_core._internal import dump_json, job_not_found, load_json, row_to_job, to_job_error
from orchestral_core.record import RowFilter

from .._base.job_client import JobClient
from .._base.requests import key_of, read_spec, validate_request
from ._catalog import Answer, Catalog, spelled_id
from ._guards import ToolScope
from ._handles import HandleTable, refusal


class Toolbox:
    """A runtime's patterns as tools for a language model that you run yourself.

    ```python
    toolbox = Toolbox(runtime, session_id="ada")
    tools = toolbox.descriptors  # offer these to your model
    result = await toolbox.call("text-to-image", {"prompt": "a fox"})
    ```

    Results are JSON in which media appears as handles, never as an asset id or URL. Handles are kept in the runtime's
    store, so another toolbox for the same session can use them.

    Args:
        runtime: The runtime that runs the jobs.
        session_id: The session that owns the jobs and the handles.
        audience: Which exposed patterns to offer.
        allow: The only patterns that may run, including as steps of a meta.
        budget: The most that one call may cost, in USD.
        daily_budget: The most that the session may spend in a UTC day, in USD.
    """

    def __init__(
        self,
        runtime: JobClient,
        *,
        session_id: str,
        audience: Audience = "chat-turn",
        allow: Sequence[str] | None = None,
        budget: float | None = None,
        daily_budget: float | None = None,
    ) -> None:
        if not session_id or isinstance(allow, str):
            raise InputError("a Toolbox needs a session_id, and allow must be a list of pattern ids.")
        self._runtime = runtime
        self._config = runtime._config
        self._session_id = session_id
        self._audience = audience
        self._allow = None if allow is None else list(allow)
        self._scope = ToolScope(allow)
        checked = JobSpec(pattern_id="", budget=budget, daily_budget=daily_budget)
        self._rules = {"budget": checked.budget, "daily_budget": checked.daily_budget, "allow": self._allow}
        self._handles = HandleTable(runtime._config.store, session_id)

    @property
    def descriptors(self) -> list[ToolDescriptor]:
        """The tools to offer: the always-load patterns, then `find_pattern` and `dispatch_pattern`."""
        return self._catalog().descriptors

    async def call(self, name: str, input: Any) -> Any:
        """Run one tool call, and return its result. A mistake or a failure is a result with a `code`, not an error."""
        started = await self.start(name, input)
        return await self.result(await self._runtime.wait_job(started.id)) if isinstance(started, Job) else started

    async def start(self, name: str, input: Any) -> Job | dict[str, Any]:
        """Start a call and return its job. For a search or a refused call, return the result instead."""
        if refused := spelled_id(name, input):
            return refused
        catalog, redactor = self._catalog(), self._config.redactor
        call = await catalog.read(name, input, JobSpec(pattern_id=name, session_id=self._session_id))
        spec = (
            call
            if isinstance(call, Answer)
            else await catalog.spec_for(call, self._handles, await self._handles.index(), self._session_id)
        )
        if isinstance(spec, Answer):
            result: dict[str, Any] = load_json(redactor.json(dump_json(spec.result)))
            return result
        try:
            # A submit would fail in the same way, and add a row for each try of a model that does not give up.
            for last in await self._config.store.rows(
                RowFilter(key=key_of(validate_request(self._config, spec)), limit=1)
            ):
                if load_json(last.error_json or "{}").get("code") == "CALL_OUTCOME_UNKNOWN":
                    return row_to_job(last)
            return await self._runtime.start_job(spec.model_copy(update=self._rules))
        except InputError as error:
            return await self._handles.show_failure(spec.pattern_id, redactor.error(to_job_error(error)), None)

    async def result(self, job: Job | str) -> Any:
        """Return what a model may see of one of this session's jobs, and give a finished job's assets handles.

        For a job that has not ended, the result has its `job_id` and the code `JOB_RUNNING`, or `JOB_PAUSED` while it
        waits for a person.
        """
        if isinstance(job, str):
            job = await self._runtime.poll_job(job)
        if job.session_id != self._session_id:
            raise job_not_found(job.id)
        if job.outcome in (None, "paused"):
            code, state = ("JOB_PAUSED", "waits for a person") if job.outcome else ("JOB_RUNNING", "is at work")
            hint = "Its result comes later. Do not start it again."
            return refusal(code, f"The job {state}.", hint, pattern_id=job.pattern_id, job_id=job.id)
        if job.outcome == "error":
            error = job.error or JobError(code=JobFailed(job).code, message=f"The job is {job.status}.")
            return await self._handles.show_failure(job.pattern_id, error, job.id)
        row = await self._config.store.row(job.id)
        sources: Sequence[ResolvedAssetRef] = (read_spec(self._config, row)[0].assets if row else None) or ()
        return await self._handles.show(to_json(job.output), sources, job.id, job.id, job.pattern_id)

    async def add(self, asset: AssetLike, *, label: str | None = None) -> str:
        """Make an asset, such as an upload, available to the model, and return its handle."""
        return await self._handles.enter(asset.asset_id, asset.modality, "upload", None, label)

    async def resolve(self, handle: str) -> AssetRecord:
        """Return the asset that a handle or its URI names. Raises `HANDLE_NOT_FOUND` if there is none."""
        for record in await self._handles.records():
            if record.handle == from_asset_uri(handle):
                return record
        raise InputError(f"no asset of this session has the handle {handle[:200]!r}.", code="HANDLE_NOT_FOUND")

    def _catalog(self) -> Catalog:
        return Catalog(self._config, self._scope, self._audience)
