"""Answering a question, from any process."""

import asyncio
from typing import Any

from orchestral_core import Ask, InputError, JobError, OrchestralError
from orchestral_core._internal import load_json, now_ms
from orchestral_core.record import LIVE, Question, Row

from .._base.keys import canonical
from .._base.validation import input_text
from .._replay.questions import request_of
from .._worker.worker import Worker

_VERDICT_SECONDS = 30.0


async def answer(worker: Worker, ask_id: str, given: Any) -> None:
    worker.check_open()
    text = worker.config.redactor.seal(input_text(given, worker.config.policy))
    while True:
        root, question = await _find(worker, ask_id)
        if question.state in ("answered", "proposed"):
            if canonical(load_json(question.answer_json or "null")) != canonical(load_json(text)):
                message = (
                    f"{ask_id} already has a different answer. To change it, resume the job and redo the question."
                )
                raise OrchestralError(message, code="ASK_ALREADY_ANSWERED")
            break
        if await _store_answer(worker, root, question, text):
            break
    await worker.wake(root.id)
    await _await_verdict(worker, ask_id)


async def _find(worker: Worker, ask_id: str) -> tuple[Row, Question]:
    root = await worker.store.row(ask_id.partition(":ask:")[0])
    for question in await worker.store.questions(root.id) if root else ():
        if root and question.id == ask_id:
            return root, question
    raise OrchestralError(f"there is no question {ask_id[:200]!r}. Use an id from job.waiting.", code="ASK_NOT_FOUND")


async def _store_answer(worker: Worker, root: Row, question: Question, text: str) -> bool:
    request, checked_by = request_of(question), load_json(question.data_json)["checkedBy"]
    is_late = request.deadline is not None and request.deadline <= now_ms()
    if is_late or question.state == "withdrawn" or root.status not in LIVE:
        await worker.wake(root.id)
        why = "its deadline has passed" if is_late else "its job no longer waits for it"
        raise OrchestralError(f"{question.id} is closed: {why}. See job.waiting for open ones.", code="ASK_CLOSED")
    Ask(kind=request.kind, payload=request.payload, standard=checked_by == "kind").check(load_json(text))
    return await worker.recorder.answer(root, question, text, is_checked=checked_by != "meta")


async def _await_verdict(worker: Worker, ask_id: str) -> None:
    """Wait until the meta has checked the answer. Only its replay has a custom question's schema."""
    give_up = asyncio.get_running_loop().time() + _VERDICT_SECONDS
    while True:
        root, question = await _find(worker, ask_id)
        if question.state == "open" and question.rejection_json:
            error = JobError.model_validate_json(question.rejection_json)
            raise InputError(error.message, code=error.code, details=error.details)
        if question.state != "proposed" or root.status not in LIVE or not worker.can_run(root.pattern_id):
            return
        if asyncio.get_running_loop().time() > give_up:
            return  # it stays proposed, and is checked when a worker reaches it
        await asyncio.sleep(0.01)
