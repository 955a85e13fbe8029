"""The job routes. Each is a thin layer over a runtime call, behind the session's `SessionGuard`."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from orchestral_core import (
    JOB_TERMINAL_STATUSES,
    InputError,
    Job,
    JobEvent,
    JobStatus,
    OrchestralError,
    Pattern,
    input_schema,
    to_json_schema,
)
from orchestral_core._internal import is_truncated
from orchestral_core.quote import Quote
from orchestral_runtime import InlineRuntime, JobPage

from .._sessions import session_job
from ..history import events_so_far, follow
from ..projection import Projection
from ._ag_ui import ag_ui_router
from ._batch_folders import BatchFolders
from ._batch_review import BatchActivity
from ._batch_router import batch_router
from ._bodies import (
    AnswerRequest,
    CancelRequest,
    JobDetail,
    JobRequest,
    PatternInfo,
    Problem,
    ResumeQuote,
    ResumeRequest,
    Take,
    UploadedAsset,
)
from ._downloads import download
from ._event_stream import EventStream
from ._lru import LruCache
from ._origins import read_origins
from ._ownership import AssetOwnership, handles_in
from ._route import Route
from ._session_guard import SessionGuard
from ._shutdown import GracefulShutdown
from ._takes import price_resume, takes_of
from ._uploads import UPLOAD_BODY, upload_of

MAX_UPLOAD_BYTES = 100 * 2**20
_PROJECTIONS_KEPT = 256
_REFUSAL = {
    "description": "An error, with the library's error code.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_EVENT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": JobEvent},
    204: {"description": "The job has ended, and the caller has all of its events."},
    "4XX": _REFUSAL,
}
_BYTES = {"description": "The bytes.", "content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}


def create_router(
    runtime: InlineRuntime,
    *,
    session: Callable[..., Any],
    patterns: Iterable[str] | None = None,
    origins: Iterable[str] = (),
    max_upload_bytes: int = MAX_UPLOAD_BYTES,
    max_json_bytes: int = 2**20,
    batches: BatchFolders | None = None,
) -> APIRouter:
    """Create a router with endpoints for jobs, assets, patterns and quotes, to include in your own FastAPI app.

    The app must keep the runtime open, typically in its lifespan. Each caller can access only their own session's jobs
    and media.

    ```python
    from fastapi import FastAPI

    def add_jobs_api(app: FastAPI, runtime, current_user_id) -> None:
        app.include_router(create_router(runtime, session=current_user_id), prefix="/api")
    ```

    Args:
        runtime: The runtime that runs the jobs.
        session: A FastAPI dependency that returns the caller's session id as a string, such as their user id.
        patterns: The ids of the patterns that callers may start. The default is those exposed to `chatTurn`.
        origins: Other origins from which a browser may make changes, in addition to the app's own.
        max_upload_bytes: The maximum size of one upload.
        max_json_bytes: The maximum size of a JSON request body.
        batches: Where batches are kept. If it is set, the routes that start and review batches are added.
    """
    if not callable(session) or isinstance(patterns, str) or min(max_upload_bytes, max_json_bytes) < 1:
        message = "create_router takes a function as session, a list of ids as patterns, and limits above 0."
        raise InputError(message, code="ROUTER_OPTIONS_INVALID")
    exposed = None if patterns is None else frozenset(patterns)
    ownership, projections = AssetOwnership(runtime), LruCache(Projection, _PROJECTIONS_KEPT)
    shutdown, batch_activity = GracefulShutdown(runtime), BatchActivity()

    class ConfiguredRoute(Route):
        body_limit = max_json_bytes
        trusted_origins = read_origins(origins)

    async def session_guard(session_id: Annotated[object, Depends(session)]) -> SessionGuard:
        return SessionGuard(runtime, ownership, exposed, _checked(session_id))

    Guard = Annotated[SessionGuard, Depends(session_guard)]

    async def own_job(job_id: str, guard: Guard) -> Job:
        return await session_job(runtime, guard.session, job_id)

    OwnJob = Annotated[Job, Depends(own_job)]
    refusals: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem, "description": _REFUSAL["description"]}}
    router = APIRouter(
        route_class=ConfiguredRoute,
        dependencies=[Depends(session_guard)],
        responses=refusals,
        lifespan=shutdown.lifespan,
    )

    @router.post("/jobs")
    async def start_job(request: JobRequest, guard: Guard) -> Job:
        """Start a job and return it immediately. If an identical job is running or finished, it is returned instead."""
        return await runtime.start_job(await guard.spec(request))

    @router.get("/jobs")
    async def list_jobs(
        guard: Guard,
        status: Annotated[list[JobStatus] | None, Query()] = None,
        pattern_id: Annotated[str | None, Query(alias="patternId")] = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        cursor: str | None = None,
        latest: bool = False,
    ) -> JobPage:
        """List the caller's jobs, newest first. With `latest`, only the newest job of each request is included."""
        return await runtime.list_jobs(
            session_id=guard.session,
            status=status or (),
            pattern_id=pattern_id,
            latest=latest,
            limit=limit,
            cursor=cursor,
        )

    @router.get("/jobs/{job_id}")
    async def get_job(job: OwnJob) -> JobDetail:
        """Return a job with its steps and spending.

        To follow it from there, stream its events after `projection.seq`.
        """
        projection = projections[job.id]
        async for event in events_so_far(runtime, job.id, projection.seq):
            projection.apply(event)
        view = projection.view()
        # Read last, so that a client that follows from the view's `seq` misses no change to them.
        row, spend = await runtime.poll_job(job.id), await runtime.spend(job.id)
        for entry in spend.entries:
            entry.checkpoint = None  # it identifies a job in the application's provider account
        return JobDetail(**dict(row), projection=view, spend=spend, handles=await handles_in(runtime, row))

    @router.get("/jobs/{job_id}/events", status_code=200, response_class=EventStream, responses=_EVENT_RESPONSES)
    async def follow_job(
        job: OwnJob,
        after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
        last_event_id: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
    ) -> Response:
        """Stream the job's events as JSON until it ends. Each event's id is its `seq`, and its job omits `input`."""
        seq = after if last_event_id is None else last_event_id
        if job.status in JOB_TERMINAL_STATUSES:
            pulse = (await runtime.store.pulses([job.id])).get(job.id)
            if pulse is None or pulse.last_seq <= seq:
                # Only a 204 stops an EventSource from reconnecting.
                return Response(status_code=204, media_type=EventStream.media_type)
        return EventStream(follow(runtime, job.id, seq), shutdown)

    @router.post("/jobs/{job_id}/answers")
    async def answer_question(request: AnswerRequest, job: OwnJob, guard: Guard) -> Job:
        """Answer one of the job's questions. An invalid answer leaves the question open."""
        await guard.answer(job, request.ask_id, request.answer)
        return await runtime.poll_job(job.id)

    @router.post("/jobs/{job_id}/cancel")
    async def cancel_job(job: OwnJob, request: CancelRequest | None = None) -> Job:
        """Cancel a job and its steps."""
        await runtime.cancel_job(job.id, request.reason if request else None)
        return await runtime.poll_job(job.id)

    @router.post("/jobs/{job_id}/resume")
    async def resume_job(job: OwnJob, guard: Guard, request: ResumeRequest | None = None) -> Job:
        """Resume an ended job, paying only for what is missing or named in `redo`. Returns the new job immediately."""
        guard.pattern(job.pattern_id)
        request = request or ResumeRequest()
        return await runtime.start_resume(job.id, redo=request.redo, budget=request.budget)

    @router.post("/jobs/{job_id}/resume/quote")
    async def quote_resume(job: OwnJob, request: ResumeRequest | None = None) -> ResumeQuote:
        """Estimate what a resume would cost. No model is called."""
        return await price_resume(runtime, job, request.redo if request else ())

    @router.get("/jobs/{job_id}/takes")
    async def list_takes(job: OwnJob) -> list[Take]:
        """List the jobs of the same request, oldest first, each with its own cost."""
        return await takes_of(runtime, job)

    @router.post("/assets", openapi_extra={"requestBody": UPLOAD_BODY})
    async def upload_asset(request: Request, guard: Guard) -> UploadedAsset:
        """Upload a file, as the request body or as a form's only part. Its type is detected from its bytes."""
        asset = await runtime.media.put(upload_of(request, max_upload_bytes))
        if await is_truncated(runtime.media, asset):
            raise InputError("the file is cut off. Save or download it again.", code="UPLOAD_INVALID")
        return UploadedAsset(**dict(asset), handle=(await ownership.add_upload(guard.session, asset)).handle)

    @router.head("/assets/{asset_id}", include_in_schema=False)
    @router.get("/assets/{asset_id}", response_class=Response, responses={200: _BYTES, 206: _BYTES})
    async def download_asset(asset_id: str, request: Request, guard: Guard) -> Response:
        """Download an asset that the caller uploaded or that one of their jobs produced. Ranges are supported."""
        if not batch_activity.offers(guard.session, asset_id):
            await ownership.require(guard.session, asset_id)
        return download(request, runtime.media, await runtime.media.stat(asset_id))

    @router.get("/patterns")
    async def list_patterns(guard: Guard) -> list[PatternInfo]:
        """List the patterns that the caller may start."""
        return [_described(pattern) for pattern in guard.patterns()]

    @router.post("/quote")
    async def quote_job(request: JobRequest, guard: Guard) -> Quote:
        """Return what this job would cost. No model is called."""
        return await runtime.quote(await guard.spec(request))

    router.include_router(ag_ui_router(session_guard, shutdown, ConfiguredRoute))
    if batches is not None:
        router.include_router(batch_router(batches, batch_activity, session_guard, ConfiguredRoute, max_upload_bytes))
    return router


def _checked(session_id: object) -> str:
    if session_id is None or (isinstance(session_id, str) and not session_id.strip()):
        raise OrchestralError("this request has no session. Sign in first.", code="SESSION_REQUIRED")
    if not isinstance(session_id, str):
        message = f"the session dependency returned {type(session_id).__name__}. Return a string, such as str(user.id)."
        raise OrchestralError(message, code="SESSION_INVALID")
    return session_id


def _described(pattern: Pattern) -> PatternInfo:
    return PatternInfo(
        id=pattern.id,
        kind=pattern.kind,
        description=pattern.tool.description if pattern.tool else pattern.description,
        input_schema=to_json_schema(input_schema(pattern)),
        output_schema=None if pattern.outputs is None else to_json_schema(pattern.outputs),
        asset_needs=list(pattern.asset_needs),
    )
