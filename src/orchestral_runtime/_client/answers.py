"""Answering a question, from any process."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from orchestral_core import Ask, InputError, JobError, OrchestralError
from orchestral_core._internal import load_json, now_ms
from orchestral_core.record import LIVE, Poke, Question, Reply, Row, Write

from .._base.keys import canonical
from .._base.validation import input_text
from .._replay.questions import closing, request_of
from .._worker.worker import check_open, wake

if TYPE_CHECKING:
    from .._base.config import Services

_VERDICT_SECONDS = 30.0


async def answer(services: Services, ask_id: str, given: Any) -> None:
    check_open(services)
    text = services.redactor.json(input_text(given, services.policy))
    while True:
        root, question = await _find(services, ask_id)
        if question.state in ("answered", "proposed"):
            if canonical(load_json(question.answer_json or "null")) != canonical(load_json(text)):
                message = f"{ask_id} has another answer already. To change it, redo the question in a resume."
                raise OrchestralError(message, code="ASK_ALREADY_ANSWERED")
            break
        if await _store_answer(services, root, question, text):
            break
    await wake(services, root.id)
    await _await_verdict(services, ask_id)


async def _find(services: Services, ask_id: str) -> tuple[Row, Question]:
    root = await services.store.row(ask_id.partition(":ask:")[0])
    for question in await services.store.questions(root.id) if root else ():
        if root and question.id == ask_id:
            return root, question
    raise OrchestralError(f"there is no question {ask_id[:200]!r}. Take the id from job.waiting.", code="ASK_NOT_FOUND")


async def _store_answer(services: Services, root: Row, question: Question, text: str) -> bool:
    request, checked_by = request_of(question), load_json(question.data_json)["checkedBy"]
    is_late = request.deadline is not None and request.deadline <= now_ms()
    if is_late or question.state == "withdrawn" or root.status not in LIVE:
        await wake(services, root.id)
        why = "its deadline has passed" if is_late else "its job no longer waits for it"
        raise OrchestralError(f"{question.id} is closed: {why}. See job.waiting for open ones.", code="ASK_CLOSED")
    Ask(kind=request.kind, payload=request.payload, standard=checked_by == "kind").check(load_json(text))
    proposal = Reply(question._replace(state="proposed", answer_json=text, rejection_json=None), "open")
    writes: list[Write] = [proposal if checked_by == "meta" else closing(question, "answered", text), Poke(root.id)]
    results = await services.store.commit(writes)
    services.watcher.written(writes, results, lambda _: root)
    return results[0] is not None


async def _await_verdict(services: Services, ask_id: str) -> None:
    """Only the meta has a custom question's schema, so wait until it has been replayed up to the question."""
    give_up = asyncio.get_running_loop().time() + _VERDICT_SECONDS
    while True:
        root, question = await _find(services, ask_id)
        if question.state == "open" and question.rejection_json:
            error = JobError.model_validate_json(question.rejection_json)
            raise InputError(error.message, code=error.code, details=error.details)
        can_run = services.engine is not None or services.registry.has(root.pattern_id)
        if question.state != "proposed" or root.status not in LIVE or not can_run:
            return
        if asyncio.get_running_loop().time() > give_up:
            return  # it stays proposed, and is checked when a worker comes to it
        await asyncio.sleep(0.01)
