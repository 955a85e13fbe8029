"""`ctx.ask_user`: a question is opened in the store, and answered there by a handler, a person or its deadline."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from orchestral_core import Ask, AskRequest, InputError, OrchestralError
from orchestral_core._internal import dump_json, load_json, now_ms, resolved, to_job_error
from orchestral_core.record import Emit, Question, QuestionState, Reply

from .._base.cancellation import Stopped, Why
from .._base.keys import canonical, digest

if TYPE_CHECKING:
    from .._base.config import Services
    from .replayer import Frame, Operation


def request_of(question: Question) -> AskRequest:
    return AskRequest.model_validate(load_json(question.data_json))


def closing(question: Question, state: QuestionState, answer_json: str | None = None) -> Reply:
    """The write that takes a question out of `waiting`."""
    fields = {"askId": question.id} | ({"answer": load_json(answer_json)} if answer_json else {})
    event = Emit(question.root_id, "job:question-closed", now_ms(), dump_json(fields))
    return Reply(question._replace(state=state, answer_json=answer_json, rejection_json=None), question.state, event)


def withdrawal(question: Question) -> Reply:
    return closing(question, "withdrawn")


def check_can_ask(services: Services) -> None:
    if services.ask_user is None:
        message = 'the job asks a question, and nobody can answer. Pass ask_user=handler or ask_user="park".'
        raise OrchestralError(message, code="ASK_USER_NOT_SUPPORTED")


class Questions:
    """Gives each question its identity when it is called."""

    def __init__(self, frame: Frame, next_number: Callable[[], int]) -> None:
        self._frame = frame
        self._next_number = next_number
        self._askers: dict[str, object] = {}

    def __call__(self, ask: Ask) -> Callable[[], Awaitable[Any]]:
        frame = self._frame
        outer, number = frame.node.place.name, self._next_number()
        content = digest(canonical([ask.kind, ask.payload, ask.id]))
        name = ask.id or f"ask#{number}"
        memo, _ = frame.identify("ask", content, f"{outer}/{name}" if outer else name)

        async def answer() -> Any:
            asker = weakref.ref(asyncio.current_task())  # the task itself would tie a parked job up in a cycle
            if self._askers.setdefault(content, asker) != asker:
                message = "two tasks ask the same question, so their answers could be mixed up. Give each an id=."
                raise InputError(message, code="AMBIGUOUS_QUESTION")
            await frame.result_of(memo, lambda operation: _Asking(operation, ask, number).run(), is_local=True)
            return load_json(memo.value or "null")

        return answer


class _Asking:
    def __init__(self, operation: Operation, ask: Ask, number: int) -> None:
        self._operation = operation
        self._ask = ask
        self._number = number
        self._run = operation.frame.run
        self._news = asyncio.Event()
        self._id = ""

    @property
    def _question(self) -> Question:
        return self._run.questions[self._id]

    async def run(self) -> None:
        operation, run = self._operation, self._run
        await operation.frame.caught_up(operation.brake)
        self._id = self._name()
        stored = run.questions.get(self._id)
        if stored is None or stored.state not in ("proposed", "answered"):
            check_can_ask(run.services)
        operation.frame.node.mark_asked()
        operation.memo.asked = True
        if stored is None or stored.state == "withdrawn":
            await self._open(stored)
        try:
            while self._question.state != "answered":
                await (self._judge_proposal() if self._question.state == "proposed" else self._wait())
        except (Exception, Stopped) as error:
            is_let_go = isinstance(error, Stopped) and error.leaves_job_unfinished
            if not is_let_go and self._question.state in ("open", "proposed"):
                await self._write(withdrawal(self._question))
            raise
        operation.succeed(self._question.answer_json or "null")

    def _name(self) -> str:
        """An id that no other question of the job has, or had before a deploy."""
        frame, memo = self._operation.frame, self._operation.memo
        if memo.child is None:
            memo.child = f"{self._run.id}:ask:{self._number}"
            if frame.node.parent is not None or frame.is_replay:
                memo.child = f"{self._run.id}:ask:{digest(frame.node.row.id + memo.call)[:12]}:{self._number}"
            timeout = self._ask.timeout
            seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
            memo.deadline = None if seconds is None else now_ms() + round(seconds * 1000)
            frame.save(memo)
        return memo.child

    async def _open(self, stored: Question | None) -> None:
        ask, run, frame = self._ask, self._run, self._operation.frame
        request = AskRequest(
            id=self._id,
            kind=ask.kind,
            payload=ask.payload,
            job_id=frame.node.tree_id,
            session_id=frame.order.spec.session_id,
            deadline=self._operation.memo.deadline,
        )
        checked_by = "kind" if ask.standard else "nobody" if ask.answer_schema is None else "meta"
        data = run.services.redactor.json(dump_json({**request.model_dump(mode="json"), "checkedBy": checked_by}))
        question = Question(self._id, run.id, "open", data)
        fields = {"question": request_of(question), "path": frame.node.place.name}
        await self._write(
            Reply(question, stored and stored.state, Emit(run.id, "job:question", now_ms(), dump_json(fields)))
        )

    async def _write(self, reply: Reply, *, sync: bool = False) -> None:
        """Change the question, unless an answer got there first; either way, know how it now stands."""
        run, before = self._run, self._run.questions.get(self._id)
        (stored,) = await run.journal.commit(reply, sync=sync)
        if stored is None or run.questions.get(self._id) is not before:
            questions = await run.journal.read(lambda: run.services.store.questions(run.id))
            run.questions[self._id] = next(question for question in questions if question.id == self._id)
        else:
            run.questions[self._id] = reply.question

    async def _judge_proposal(self) -> None:
        question = self._question
        try:
            self._ask.check(load_json(question.answer_json or "null"))
        except InputError as error:
            rejection = self._run.services.redactor.json(dump_json(to_job_error(error)))
            await self._write(Reply(question._replace(state="open", rejection_json=rejection), "proposed"))
        else:
            await self._write(closing(question, "answered", question.answer_json), sync=True)

    async def _wait(self) -> None:
        run, brake, deadline = self._run, self._operation.brake, self._operation.memo.deadline
        if deadline is not None and deadline <= now_ms():
            await self._time_out()
            return
        handler = run.services.ask_user
        self._news.clear()
        waits = [asyncio.ensure_future(self._news.wait())]
        if callable(handler):
            waits.append(asyncio.ensure_future(self._ask_handler(handler)))
        run.parking.waiting[self._id] = (self._news, brake)
        if deadline is not None:
            run.parking.deadlines[brake] = deadline
        try:
            seconds = None if deadline is None else (deadline - now_ms()) / 1000
            with brake.at(Why.HALTED), run.parking:
                await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if len(waits) == 2 and waits[1].done():
                if waits[1].cancelled():
                    raise OrchestralError("the ask_user handler was cancelled.", code="CANCELLED")
                await self._answer(waits[1].result())
        finally:
            del run.parking.waiting[self._id]
            run.parking.deadlines.pop(brake, None)
            for wait in waits:
                wait.cancel()

    async def _ask_handler(self, handler: Callable[[AskRequest], Any]) -> Any:
        answer = await resolved(handler(request_of(self._question)))
        try:
            self._ask.check(answer)
        except InputError as error:
            # A wrong answer from a handler is the host's bug, not a person's slip, so it has the generic code.
            raise OrchestralError(f"the ask_user handler's answer is invalid. {error}", details=error.details) from None
        return answer

    async def _answer(self, answer: Any) -> None:
        if self._question.state == "open":
            text = self._run.services.redactor.json(dump_json(answer))
            await self._write(closing(self._question, "answered", text), sync=True)

    async def _time_out(self) -> None:
        if self._ask.default is not None:
            await self._answer(self._ask.default)
            return
        await self._write(withdrawal(self._question))
        if self._question.state == "withdrawn":
            message = (
                f"nobody answered {self._id} in time. Resume the job to ask again, or give the question a default."
            )
            raise OrchestralError(message, code="ASK_TIMED_OUT")
