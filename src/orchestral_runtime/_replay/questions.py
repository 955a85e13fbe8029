"""Implements `ctx.ask_user`. A question is stored, then answered by a handler, a person or its default."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from orchestral_core import AskRequest, InputError, OrchestralError
from orchestral_core._internal import dump_json, load_json, now_ms, resolved, to_job_error
from orchestral_core.record import Question

from .._base.cancellation import Stopped, StopReason
from .._base.config import Config
from .._base.keys import canonical, digest, join_path
from .._state.scheduler import AnswerWait
from .replayer import PendingStep, Replayer

if TYPE_CHECKING:
    from orchestral_core import Ask


def request_of(question: Question) -> AskRequest:
    return AskRequest.model_validate(load_json(question.data_json))


def check_can_ask(config: Config) -> None:
    if config.ask_user is None:
        message = 'the job asks a question, and nobody can answer. Pass ask_user=handler or ask_user="park".'
        raise OrchestralError(message, code="ASK_USER_NOT_SUPPORTED")


class Questions:
    """Assigns each question its identity at the moment `ctx.ask_user` is called."""

    def __init__(self, replayer: Replayer, next_number: Callable[[], int]) -> None:
        self._replayer = replayer
        self._next_number = next_number
        self._askers: dict[str, object] = {}

    def __call__(self, ask: "Ask") -> Callable[[], Awaitable[Any]]:
        replayer = self._replayer
        outer, number = replayer.job.path.name, self._next_number()
        content = digest(canonical([ask.kind, ask.payload, ask.id]))
        name = ask.id or f"ask#{number}"
        record, _ = replayer.identify("ask", content, join_path(outer, name))

        if replayer.has_lost_its_basis(record):  # the person has not seen the new results that precede it
            replaced, times = record.child, record.attempts
            record.reset()
            record.origin, record.attempts = replaced, times + 1

        async def answer() -> Any:
            asker = weakref.ref(asyncio.current_task())  # a strong reference would keep a parked job alive in a cycle
            if self._askers.setdefault(content, asker) != asker:
                message = "two tasks ask the same question, so their answers could be mixed up. Give each an id=."
                raise InputError(message, code="AMBIGUOUS_QUESTION")
            return replayer.value_of(
                await replayer.result_of(
                    record, lambda pending: _OpenQuestion(pending, ask, number).run(), is_local=True
                )
            )

        return answer


class _OpenQuestion:
    """One question, from being recorded until it is answered, expires or is withdrawn."""

    def __init__(self, pending: PendingStep, ask: "Ask", number: int) -> None:
        self._pending = pending
        self._ask = ask
        self._number = number
        self._tree = pending.replayer.tree
        self._news = asyncio.Event()
        self._id = ""

    @property
    def _question(self) -> Question:
        return self._tree.questions[self._id]

    async def run(self) -> None:
        pending, tree = self._pending, self._tree
        await pending.replayer.caught_up(pending.scope)
        self._id = self._name()
        replaced = tree.questions.get(pending.record.origin or "")
        if replaced is not None and replaced.state in ("open", "proposed"):
            tree.questions[replaced.id] = await tree.recorder.question_closed(replaced, None) or replaced
        stored = tree.questions.get(self._id)
        if stored is None or stored.state not in ("proposed", "answered"):
            check_can_ask(tree.config)
        pending.replayer.job.mark_asked()
        pending.record.asked = True
        if stored is None or stored.state == "withdrawn":
            await self._open(stored)
        try:
            while self._question.state != "answered":
                await (self._judge_proposal() if self._question.state == "proposed" else self._wait())
        except (Exception, Stopped) as error:
            is_let_go = isinstance(error, Stopped) and error.leaves_job_unfinished
            if not is_let_go and self._question.state in ("open", "proposed"):
                await self._close(None)
            raise
        pending.succeed(self._question.answer_json or "null")

    def _name(self) -> str:
        """Return an id that no other question of the job has, or had before a deploy."""
        replayer, record = self._pending.replayer, self._pending.record
        if record.child is None:
            record.child = f"{self._tree.id}:ask:{self._number}"
            if replayer.job.parent is not None or replayer.is_replay:
                own = digest(replayer.job.row.id + record.call + "+" * record.attempts)[:12]
                record.child = f"{self._tree.id}:ask:{own}:{self._number}"
            timeout = self._ask.timeout
            seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
            record.deadline = None if seconds is None else now_ms() + round(seconds * 1000)
            replayer.save(record)
        return record.child

    async def _open(self, stored: Question | None) -> None:
        ask, tree, replayer = self._ask, self._tree, self._pending.replayer
        request = AskRequest(
            id=self._id,
            kind=ask.kind,
            payload=ask.payload,
            job_id=replayer.job.audience_id,
            session_id=replayer.request.spec.session_id,
            deadline=self._pending.record.deadline,
        )
        checked_by = "kind" if ask.standard else "nobody" if ask.answer_schema is None else "meta"
        data = tree.config.redactor.json(dump_json({**request.model_dump(mode="json"), "checkedBy": checked_by}))
        question = Question(self._id, tree.id, "open", data)
        await self._write(
            tree.recorder.question_opened(tree.row, question, stored, request_of(question), replayer.job.path.name)
        )

    async def _close(self, answer_json: str | None) -> None:
        await self._write(self._tree.recorder.question_closed(self._question, answer_json))

    async def _write(self, change: Awaitable[Question | None]) -> None:
        """Change the question, unless an answer arrived first. Either way, refresh the local copy."""
        tree, before = self._tree, self._tree.questions.get(self._id)
        stored = await change
        if stored is None or tree.questions.get(self._id) is not before:
            questions = await tree.recorder.read(lambda: tree.config.store.questions(tree.id))
            stored = next(question for question in questions if question.id == self._id)
        tree.questions[self._id] = stored

    async def _judge_proposal(self) -> None:
        question = self._question
        try:
            self._ask.check(load_json(question.answer_json or "null"))
        except InputError as error:
            await self._write(self._tree.recorder.answer_rejected(question, to_job_error(error)))
        else:
            await self._close(question.answer_json)

    async def _wait(self) -> None:
        tree, scope, deadline = self._tree, self._pending.scope, self._pending.record.deadline
        if deadline is not None and deadline <= now_ms():
            await self._time_out()
            return
        handler = tree.config.ask_user
        self._news.clear()
        waits = [asyncio.ensure_future(self._news.wait())]
        if callable(handler):
            waits.append(asyncio.ensure_future(self._ask_handler(handler)))
        tree.monitor.questions[self._id] = AnswerWait(self._news, scope)
        if deadline is not None:
            tree.monitor.deadlines[scope] = deadline
        try:
            seconds = None if deadline is None else (deadline - now_ms()) / 1000
            with scope.at(StopReason.HALTED), tree.monitor.idle():
                await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if len(waits) == 2 and waits[1].done():
                if waits[1].cancelled():
                    raise OrchestralError("the ask_user handler was cancelled.", code="CANCELLED")
                await self._answer(waits[1].result())
        finally:
            del tree.monitor.questions[self._id]
            tree.monitor.deadlines.pop(scope, None)
            for wait in waits:
                wait.cancel()

    async def _ask_handler(self, handler: Callable[[AskRequest], Any]) -> Any:
        answer = await resolved(handler(request_of(self._question)))
        try:
            self._ask.check(answer)
        except InputError as error:
            # An invalid answer from a handler is a bug in the host, not a person's mistake, so use the generic code.
            raise OrchestralError(f"the ask_user handler's answer is invalid. {error}", details=error.details) from None
        return answer

    async def _answer(self, answer: Any) -> None:
        if self._question.state == "open":
            text = self._tree.config.redactor.seal(dump_json(answer))
            await self._close(text)

    async def _time_out(self) -> None:
        if self._ask.default is not None:
            await self._answer(self._ask.default)
            return
        await self._close(None)
        if self._question.state == "withdrawn":
            message = (
                f"nobody answered {self._id} in time. Resume the job to ask again, or give the question a default."
            )
            raise OrchestralError(message, code="ASK_TIMED_OUT")
