"""The AG-UI routes: a chat front end posts a run, and reads the job that serves it as the protocol's events."""

import base64
import hashlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request, Response
from pydantic import ConfigDict, Field

from orchestral_core import (
    InputError,
    Job,
    JobSpec,
    OrchestralError,
    Pattern,
    ResolvedAssetRef,
    StoredAsset,
    WireModel,
    input_schema,
    to_json_schema,
)
from orchestral_core._internal import dump_json, is_truncated, job_not_found
from orchestral_core.record import RowFilter
from orchestral_runtime import InlineRuntime

from .._sessions import session_job
from ..history import follow
from ._ag_ui_events import AgUiEvent, AgUiTranslator
from ._bodies import JobRequest, Problem
from ._event_stream import EventStream
from ._ownership import handles_in
from ._problems import problem_response
from ._route import Route
from ._session_guard import SessionGuard
from ._shutdown import GracefulShutdown

_THREAD, _MESSAGE = "ag-ui.thread", "ag-ui.message"
_INTERRUPT_ID = re.compile(r"(?P<ask>(?P<job>[^:]+):ask:.+)@(?P<seq>[0-9]{1,9})")
_TITLE_LENGTH = 80
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {EventStream.media_type: {"schema": {"type": "object", "description": "An AG-UI event."}}}},
    "4XX": {
        "description": "A refusal, with the library's code.",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    },
}


class _OpenModel(WireModel):
    model_config = ConfigDict(extra="allow")


class AgUiSource(_OpenModel):
    """Where an attachment's bytes are."""

    type: str
    value: str


class AgUiPart(_OpenModel):
    """A piece of a message: text or an attachment."""

    type: str
    text: str | None = None
    source: AgUiSource | None = None


class AgUiToolCall(_OpenModel):
    """A tool call in an assistant's message."""

    id: str


class AgUiMessage(_OpenModel):
    """A message of the thread, as the client holds it."""

    id: str
    role: str
    content: str | list[AgUiPart] | dict[str, Any] | None = None
    tool_calls: list[AgUiToolCall] | None = None


class AgUiResume(WireModel):
    """The response to one interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiRequest(WireModel):
    """The fields of AG-UI's `RunAgentInput` that are used. Others are ignored."""

    thread_id: str = Field(min_length=1)
    run_id: str
    messages: list[AgUiMessage]
    protocol_version: str | None = None
    forwarded_props: Any = None
    resume: list[AgUiResume] | None = None


def ag_ui_router(
    session_guard: Callable[..., Awaitable[SessionGuard]], shutdown: GracefulShutdown, route_class: type[Route]
) -> APIRouter:
    router = APIRouter(route_class=route_class, default_response_class=EventStream, responses=_RESPONSES)
    Guard = Annotated[SessionGuard, Depends(session_guard)]

    def respond(events: AsyncGenerator[AgUiEvent, None]) -> Response:
        return EventStream(aclosing(events), shutdown, encode=lambda event: f"data: {dump_json(event)}\n\n")

    @router.post("/ag-ui/{pattern_id:path}", status_code=200)
    async def run_ag_ui(pattern_id: str, body: AgUiRequest, request: Request, guard: Guard) -> Response:
        """Serve an AG-UI run: start a job for the user's last message, or answer the questions in `resume`."""
        assets_url = _assets_url(request, f"/ag-ui/{pattern_id}")
        run = _AgUiRun(guard, guard.pattern(pattern_id), body, assets_url)
        begin = await run.checked()
        messages = [message.model_dump(mode="json", exclude_none=True) for message in body.messages]
        has_parts = body.protocol_version is not None
        translator = AgUiTranslator(body.thread_id, body.run_id, messages, assets_url, has_parts=has_parts)
        return respond(_events(guard.runtime, translator, begin))

    @router.get("/jobs/{job_id}/ag-ui", status_code=200)
    async def follow_job_as_ag_ui(job_id: str, request: Request, guard: Guard) -> Response:
        """Stream a job's events from the start as one AG-UI run, until the job ends or waits for an answer."""
        job = await session_job(guard.runtime, guard.session, job_id)

        async def from_the_start() -> tuple[str, int]:
            return job.id, 0

        translator = AgUiTranslator(job.id, job.id, (), _assets_url(request, f"/jobs/{job_id}/ag-ui"), has_parts=True)
        return respond(_events(guard.runtime, translator, from_the_start))

    return router


def _assets_url(request: Request, route: str) -> str:
    return str(request.url.replace(path=f"{request.url.path.removesuffix(route)}/assets/", query=""))


_Begin = Callable[[], Awaitable[tuple[str, int]]]
"""Starts or answers a job. Returns its id, and the `seq` after which to follow it."""


async def _events(runtime: InlineRuntime, translator: AgUiTranslator, begin: _Begin) -> AsyncGenerator[AgUiEvent, None]:
    yield translator.started()
    try:
        # Nothing is sent between these two lines, so that the job's first streamed words are not missed.
        job_id, after = await begin()
        async with follow(runtime, job_id, after) as events:
            is_named = False
            async for event in events:
                if not is_named:
                    is_named = True
                    yield translator.job_found(job_id)
                for translated in translator.translate(event):
                    yield translated
                if event.type == "job:paused" and event.seq and (job := await _if_waiting(runtime, job_id, event.seq)):
                    for translated in translator.interrupted(job, event.seq, await handles_in(runtime, job)):
                        yield translated
                    return
    except OrchestralError as error:
        problem = Problem.model_validate_json(bytes(problem_response(error).body))  # without a store's own message
        for translated in translator.failed(problem.code, problem.message):
            yield translated


async def _if_waiting(runtime: InlineRuntime, job_id: str, seq: int) -> Job | None:
    """Return the job if it is still in the pause that has this `seq`."""
    job = await runtime.poll_job(job_id)
    pulse = (await runtime.store.pulses([job_id])).get(job_id)
    return job if job.waiting and pulse is not None and pulse.last_seq == seq else None


@dataclass(frozen=True)
class _AgUiRun:
    """One request. A thread is the session's jobs that carry its id in their metadata."""

    guard: SessionGuard
    pattern: Pattern
    body: AgUiRequest
    assets_url: str

    async def checked(self) -> _Begin:
        """Make the router's access checks, so that a refusal is an HTTP error and changes no job."""
        if not self.body.resume:
            return partial(self._start, await self._spec())
        job = await self._interrupted_job()
        is_abandoned = any(entry.status == "cancelled" for entry in self.body.resume)
        # A user may abandon a question by typing a new message, and one request then carries both.
        last = self.body.messages[-1] if self.body.messages else None
        is_new = last is not None and last.role == "user" and _digest(last.id) != (job.metadata or {}).get(_MESSAGE)
        return partial(self._resume, job, await self._spec() if is_abandoned and is_new else None)

    async def _spec(self) -> JobSpec:
        message = next((each for each in reversed(self.body.messages) if each.role == "user"), None)
        content = message and message.content
        parts = content if isinstance(content, list) else [AgUiPart(type="text", text=str(content or ""))]
        prompt = "\n".join(part.text or "" for part in parts if part.type == "text")
        if self.pattern.kind == "agent":
            input = {"description": prompt[:_TITLE_LENGTH] or "A message", "prompt": prompt}
        else:
            fields = to_json_schema(input_schema(self.pattern)).get("properties", ())
            input = dict.fromkeys([name for name in ("prompt", "text") if prompt and name in fields][:1], prompt)
        props = self.body.forwarded_props
        if isinstance(props, dict) and isinstance(props.get("input"), dict):
            input |= props["input"]
        if self.pattern.kind == "agent" and not input.get("prompt"):
            raise InputError("the last user message has no text. Say what the agent should do.")
        assets = [await self._attachment(part) for part in parts if part.type != "text"]
        # The run's id is left out, so that a retry finds the job that the first try started.
        key = _digest([self.pattern.id, self.body.thread_id, message and message.id, input, assets])
        request = JobRequest(pattern_id=self.pattern.id, input=input, assets=assets, idempotency_key=f"ag-ui:{key}")
        metadata = {_THREAD: _digest(self.body.thread_id), _MESSAGE: _digest(message and message.id)}
        return (await self.guard.spec(request)).model_copy(update={"metadata": metadata})

    async def _attachment(self, part: AgUiPart) -> ResolvedAssetRef:
        asset, needs = await self._stored(part.source), self.pattern.asset_needs
        fitting = [need.slot for need in needs if need.modality in (asset.modality, "other")]
        slot = fitting[0] if fitting else needs[0].slot if needs else "attachments"
        return ResolvedAssetRef(slot=slot, asset_id=asset.asset_id, modality=asset.modality)

    async def _stored(self, source: AgUiSource | None) -> StoredAsset:
        guard, media = self.guard, self.guard.runtime.media
        if source and source.type == "url" and (found := re.search(r"/assets/([^/?#]+)$", source.value)):
            await guard.ownership.require(guard.session, found[1])
            return await media.stat(found[1])
        if source is None or source.type != "data":
            message = f"attachments are not fetched. Send the bytes inline, or a URL under {self.assets_url}."
            raise InputError(message, code="UPLOAD_INVALID")
        try:
            data = base64.b64decode(source.value, validate=True)
        except ValueError:
            raise InputError("an attachment's data is not base64.", code="UPLOAD_INVALID") from None
        if not data or await is_truncated(media, asset := await media.put(data)):
            raise InputError("an attachment is empty or truncated. Send the whole file.", code="UPLOAD_INVALID")
        await guard.ownership.add_upload(guard.session, asset)
        return asset

    async def _start(self, spec: JobSpec) -> tuple[str, int]:
        runtime = self.guard.runtime
        if self.pattern.kind == "agent":
            where = RowFilter(
                roots_only=True,
                session_id=self.guard.session,
                pattern_id=self.pattern.id,
                metadata={_THREAD: _digest(self.body.thread_id)},
                oldest_first=True,
                limit=1,
            )
            first = next((row.id for row in await runtime.store.rows(where)), None)
            spec = spec.model_copy(update={"resume_from_run_id": first, "job_kind": "agent"})
        return (await runtime.start_job(spec)).id, 0

    def _responses(self) -> list[tuple[re.Match[str], AgUiResume]]:
        responses = []
        for entry in self.body.resume or ():
            if (id := _INTERRUPT_ID.fullmatch(entry.interrupt_id)) is None:
                message = f"there is no interrupt {entry.interrupt_id[:200]!r}. Use an id from RUN_FINISHED."
                raise OrchestralError(message, code="ASK_NOT_FOUND")
            responses.append((id, entry))
        return responses

    async def _interrupted_job(self) -> Job:
        job = await session_job(self.guard.runtime, self.guard.session, self._responses()[0][0]["job"])
        if job.pattern_id != self.pattern.id:
            raise job_not_found(job.id)
        return job

    async def _resume(self, job: Job, next_message: JobSpec | None) -> tuple[str, int]:
        responses, still_open = self._responses(), {question.id for question in job.waiting}
        if any(entry.status == "cancelled" and id["ask"] in still_open for id, entry in responses):
            await self.guard.runtime.cancel_job(job.id, "its question was dismissed")
        else:
            for id, entry in responses:
                if entry.status == "resolved":
                    await self.guard.answer(job, id["ask"], entry.payload)
        if next_message is not None:
            return await self._start(next_message)
        return job.id, int(responses[0][0]["seq"]) - 1  # the pause itself is read again, in case it still holds


def _digest(value: Any) -> str:
    return hashlib.sha256(dump_json(value).encode()).hexdigest()
