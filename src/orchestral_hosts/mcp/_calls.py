"""Handles one tool call, from its arguments to its result."""

import json
import time
from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import is_version_at_least
from pydantic import ValidationError

from orchestral_core import InputError, Job, OrchestralError, validate
from orchestral_core._internal import describe_issues, issues_of

from .._sessions import media_ids_in
from ._media import MediaExchange
from ._questions import McpQuestion, questions_of
from ._session import McpSession, ProgressNotifier
from ._tools import ADD_FILE, ANSWER_QUESTION, CANCEL_JOB, GET_JOB, AnswerInput, FileInput, JobInput

_RESOURCE_LINKS = "2025-06-18"
_FORMS_IN_RESULTS = "2026-07-28"
"""From this protocol version on, a server sends no requests. It returns its forms, and the client calls again."""


class ToolCallHandler:
    """Serves one tool call: starts or finds its job, waits for it, and shows its questions as forms.

    A library error becomes a result that the model can read. The job continues if the call times out or is cancelled.
    """

    def __init__(
        self, session: McpSession, media: MediaExchange, context: ServerRequestContext[Any], wait: float
    ) -> None:
        self._session = session
        self._media = media
        self._client = context.session
        self._request_id = context.request_id
        self._progress = ProgressNotifier(context.session.report_progress)
        self._give_up = time.monotonic() + wait

    async def serve(self, params: types.CallToolRequestParams) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if params.request_state is not None:
                job = await self._session.job(params.request_state)
                return await self._follow(job, await self._take_forms(job, params.input_responses or {}))
            begun = await self._begin(params.name, params.arguments or {})
            return await self._follow(begun) if isinstance(begun, Job) else _result(begun, is_error="code" in begun)
        except OrchestralError as error:
            return _result({"code": error.code, "message": error.message}, is_error=True)

    async def _begin(self, tool: str, arguments: dict[str, Any]) -> Job | dict[str, Any]:
        session = self._session
        if media_ids_in(arguments):
            raise InputError("name media by a handle such as image_1, never by its id.", code="INVALID_INPUT")
        if tool == GET_JOB:
            return await session.job(_parsed(JobInput, arguments).job_id)
        if tool == CANCEL_JOB:
            job = await session.cancel(_parsed(JobInput, arguments).job_id)
            return {"job_id": job.id, "status": job.status}
        if tool == ANSWER_QUESTION and session.model_answers:
            given = _parsed(AnswerInput, arguments)
            job, question = await session.question(given.question_id)
            await session.answer(question, question.answer_from_model(given.answer))
            return job
        if tool == ADD_FILE and self._media.folders:
            return await self._media.add_file(_parsed(FileInput, arguments).path)
        return await session.toolbox.start(tool, arguments)

    async def _follow(self, job: Job, left_open: str | None = None) -> types.CallToolResult | types.InputRequiredResult:
        """Wait for a job, asking its questions. `left_open` explains an unanswered form, and stops further asking."""
        while True:
            job = await self._session.wait(job, self._give_up - time.monotonic(), self._progress)
            forms = await self._forms(job) if job.outcome == "paused" and left_open is None else {}
            if not forms:
                return await self._report(job, left_open)
            if is_version_at_least(self._client.protocol_version, _FORMS_IN_RESULTS):
                requests: types.InputRequests = {id: types.ElicitRequest(params=form) for id, form in forms.items()}
                return types.InputRequiredResult(input_requests=requests, request_state=job.id)
            id, form = next(iter(forms.items()))
            try:
                reply = await self._client.elicit_form(form.message, form.requested_schema, self._request_id)
            except (MCPError, ValidationError):
                left_open = "The client could not show the question."
            else:
                left_open = await self._take_forms(job, {id: reply})

    async def _forms(self, job: Job) -> dict[str, types.ElicitRequestFormParams]:
        capabilities = self._client.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        if modes is None or (modes.form is None and modes.url is not None):
            return {}
        forms = {}
        for question in questions_of(job):
            files, _ = await self._save(question.names)
            if form := question.form(files):
                forms[question.request.id] = form
        return forms

    async def _take_forms(self, job: Job, replies: Mapping[str, object]) -> str | None:
        """Submit the forms' answers, and return any problem.

        A dismissed form is not a "no", so its question stays open.
        """
        problem = None
        for question in questions_of(job):
            if question.request.id in replies:
                problem = await self._take_form(question, replies[question.request.id]) or problem
        return problem if replies else "The client sent no answer."

    async def _take_form(self, question: McpQuestion, reply: object) -> str | None:
        if not isinstance(reply, types.ElicitResult) or reply.action != "accept":
            return "The user closed the form without an answer. Ask whether to answer or to cancel the job."
        try:
            await self._session.answer(question, question.answer_from_form(reply.content or {}))
        except OrchestralError as error:
            return error.message
        return None

    async def _report(self, job: Job, left_open: str | None) -> types.CallToolResult:
        result, names = await self._session.outcome(job)
        files, unsaved = await self._save(names)
        more = {
            "files": files,
            "progress": self._progress.latest if job.outcome is None else None,
            "note": " ".join(filter(None, [left_open, unsaved])),
        }
        reply = _result(result | {name: value for name, value in more.items() if value})
        has_links = is_version_at_least(self._client.protocol_version, _RESOURCE_LINKS)
        reply.content += await self._media.blocks(names, as_links=has_links and job.outcome == "ok")
        reply.is_error = job.outcome == "error"
        return reply

    async def _save(self, names: Mapping[str, str]) -> tuple[dict[str, str], str | None]:
        """Save media, returning any error as a note, so that a full disk does not make paid work look failed."""
        try:
            return await self._media.save(names), None
        except (OSError, OrchestralError) as error:
            return {}, f"The media is kept, but no file could be saved ({error}). get_job tries again."


def _parsed(schema: type[Any], arguments: dict[str, Any]) -> Any:
    try:
        return validate(schema, arguments)
    except ValueError as error:
        message = f"the arguments are invalid ({describe_issues(issues_of(error))}). Correct them, and call again."
        raise InputError(message, code="INVALID_INPUT") from None


def _result(value: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(text=json.dumps(value, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=value, is_error=is_error)
