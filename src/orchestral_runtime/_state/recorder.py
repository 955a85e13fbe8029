"""Every durable write that the runtime makes, with one method for each fact."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from orchestral_core import AskRequest, JobStatus
from orchestral_core._internal import dump_json, load_json, now_ms, without_seals
from orchestral_core.record import (
    LIVE,
    Admission,
    Admit,
    Call,
    Cap,
    Delivery,
    Emit,
    Enqueue,
    Entry,
    Intent,
    Join,
    Lease,
    Move,
    Overspend,
    Poke,
    Progress,
    Question,
    QuestionState,
    Release,
    Replace,
    Reply,
    Reschedule,
    Retire,
    Row,
    Settle,
    Write,
)

from .._base.config import Config
from .._base.failures import Failure
from .._base.keys import new_id
from .._base.records import StepRecord, record_json
from .._base.webhooks import end_notice, question_notice
from .notifier import Notifier
from .scheduler import IdleMonitor
from .write_buffer import WriteBuffer

T = TypeVar("T")

NextMove: TypeAlias = Literal["retry", "next", "wait", "stop", "cancelled"]
"""What followed a failed call.

`retry` is the same model again, and `next` is the next model. `wait` is the next model, and then this one again after
its outage. `stop` is the job's failure, and `cancelled` is its cancellation.
"""


class Recorder:
    """Writes the facts of one job tree, under its lease.

    Facts reach the store in the order in which they are recorded, and those with no `await` between them share a
    commit. A method therefore needs to be awaited only if the caller needs the store's answer.

    Facts that concern money are synced to disk: an intent, a checkpoint, the end of a call, and an answer. Everything
    else can be derived again after a power cut. A step's reply is committed before `compose` receives it. It is synced
    before it has any effect outside the process: the next call, a compute, a question or the end of the root job.

    Once the lease is lost, nothing more is written and the awaited methods raise `Stopped`.
    """

    def __init__(self, config: Config, lease: Lease, buffer: WriteBuffer, monitor: IdleMonitor) -> None:
        self._config = config
        self._root_id = lease.job_id
        self._buffer = buffer
        self._monitor = monitor
        self._owes_progress = lease.claims > 0

    async def read(self, query: Callable[[], Awaitable[T]]) -> T:
        """Read from the store, retrying until it works, because a store failure is not a failure of the job."""
        self._monitor.begin_work()  # `compose` itself may be the reader, and must not be unloaded meanwhile
        try:
            return await self._buffer.read(query)
        finally:
            self._monitor.end_work()

    async def flush(self) -> None:
        """Wait until every fact so far is in the store, and synced if it concerns money."""
        await self._buffer.commit()

    # Calls

    def intent(self, call: Call, caps: tuple[Cap, ...] = (), *, is_payment: bool) -> Awaitable[bool | Overspend]:
        """Record that a call is about to be sent. Send it only if this returns `True`.

        It returns `False` if the job has ended, and an `Overspend` if the call would exceed a cap.
        """
        return self._buffer.commit(Intent(call, caps), sync=is_payment)

    def checkpoint(self, call: Call) -> None:
        self._buffer.add(call, sync=True)
        if self._owes_progress:
            self._progressed()

    def call_ended(self, call: Call, *, billed: bool) -> None:
        self._buffer.add(call, sync=billed and "soon")
        if self._owes_progress and call.output_json is not None:
            self._progressed()

    def call_failed(self, call: Call, failure: Failure | None, then: NextMove) -> Call:
        text = dump_json({"then": then}) if failure is None else failure.to_json(then=then)
        self._buffer.add(failed := call._replace(failure_json=text), sync=True)
        return failed

    def late_result(self, uncertain: Call, billed: Call) -> None:
        self._buffer.add(Settle(uncertain, billed), sync=True)

    def reuse(self, account: str, job_id: str, pattern_id: str, step: str, model: str | None) -> None:
        """Add a ledger entry for a result that another job paid for."""
        id, now = new_id(), now_ms()  # the id is also its key: no later job looks for it
        self._buffer.add(
            Call(id, account, self._root_id, job_id, id, pattern_id, step, model, "reused", now, 0.0, 0.0, now)
        )

    # Steps and questions

    def step(self, job_id: str, record: StepRecord, *, is_result: bool = False, had_effects: bool = False) -> None:
        """Record a step. `had_effects` marks work outside the runtime, which must not be repeated after a power cut."""
        self._buffer.add(Entry(job_id, record.call, record.to_json()), sync=had_effects)
        if self._owes_progress and is_result:
            self._progressed()

    def child_admitted(self, row: Row, record: StepRecord, family: str | None, *, joins: bool) -> Awaitable[Admission]:
        """Add a step's job unless another holds its key: a finished one or, with `joins`, one in flight."""
        entry = Entry(row.parent_id or "", record.call, record.to_json())
        return self._buffer.commit(Admit(row, True, joins, family), entry, sync="optional")

    async def joined(self, job_id: str, record: StepRecord, shared: Row) -> None:
        await self._buffer.commit(Entry(job_id, record.call, record.to_json()), Join(shared.id, job_id))

    def retired(self, keys: Iterable[str] = (), rows: Iterable[Row] = ()) -> None:
        """Record that the results under these keys, and those of these rows, must not be reused."""
        for key in keys:
            self._buffer.add(Retire(key))
        for row in rows:
            self._buffer.add(_retiring(row))

    async def question_opened(
        self, root: Row, question: Question, before: Question | None, shown: AskRequest, path: str
    ) -> Question | None:
        if self._config.webhook is not None:
            self._buffer.add(question_notice(root, shown))
        event = Emit(self._root_id, "job:question", now_ms(), dump_json({"question": shown, "path": path}))
        return await self._change_question(Reply(question, before.state if before else None, event))

    async def question_closed(self, question: Question, answer_json: str | None) -> Question | None:
        """Answer a question or, with no answer, withdraw it."""
        return await self._change_question(_closing(question, answer_json))

    async def answer_rejected(self, question: Question, error: object) -> Question | None:
        rejection = self._config.redactor.json(dump_json(error))
        return await self._change_question(Reply(question._replace(state="open", rejection_json=rejection), "proposed"))

    async def _change_question(self, reply: Reply) -> Question | None:
        """Return the question as it was stored, or `None` if an answer arrived first."""
        stored = await self._buffer.commit(reply, sync=reply.question.state == "answered")
        return None if stored is None else reply.question

    # Jobs

    def job_started(self, row: Row) -> Row:
        move = Move(row.id, "running", now_ms())
        self._buffer.add(move)
        return move.applied_to(row)

    def respecified(self, row: Row, spec_json: str) -> Row:
        """Update a root job's spec, when it turns out to continue an earlier job or is run by another version."""
        self._buffer.add(Replace(row, changed := row._replace(spec_json=spec_json)))
        return changed

    def relabelled(self, row: Row, metadata: dict[str, str]) -> Row:
        notes_json = self._config.redactor.json(_with_notes(row, {"metadata": metadata}) or "")
        self._buffer.add(Replace(row, changed := row._replace(notes_json=notes_json)))
        return changed

    def event(self, job_id: str, type: str, fields: dict[str, Any]) -> None:
        text = self._config.redactor.json(record_json(fields))
        self._buffer.add(Emit(job_id, type, now_ms(), text))

    def note(self, job_id: str, name: str, value: Any, *, is_payment: bool = False) -> None:
        """Record a decision that the job must repeat if it is continued."""
        self._buffer.add(Entry(job_id, name, self._config.redactor.seal(dump_json(value))), sync=is_payment)

    async def job_ended(
        self,
        row: Row,
        status: JobStatus,
        output_json: str | None = None,
        failure: Failure | None = None,
        *,
        notes: dict[str, Any] | None = None,
        receipt: dict[str, Any] | None = None,
        retires: bool = False,
        releases: bool = False,
    ) -> Move | None:
        """Record the end of a job. Return the change to its row, or `None` if it was already ended from outside."""
        error_json = failure.to_json() if failure else None
        notes_json = _with_notes(row, notes) if notes else None
        receipt_json = record_json(receipt) if receipt else None
        move = Move(row.id, status, now_ms(), output_json, error_json, notes_json, receipt_json)
        is_root = row.parent_id is None
        writes: list[Write] = [move, *_end_notices(self._config, row, move)] if is_root else [move]
        if retires:
            writes.append(Retire(row.key))
        if releases:
            writes.append(Release(row.id))
        seq = await self._buffer.commit(*writes, sync=False if is_root else "optional")
        return None if seq is None else move

    def abandoned(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._buffer.add(Move(row.id, "stale", now_ms()))

    async def released(self) -> None:
        await self._buffer.commit(Release(self._root_id))

    async def parked(self, pokes_seen: int, wake_at: int | None, unasked: Iterable[Question]) -> bool:
        """Release the lease until an answer arrives. Return `False` if one has already arrived."""
        for question in unasked:
            self._buffer.add(_closing(question, None))
        self._buffer.add(Emit(self._root_id, "job:paused", now_ms()))
        return bool(await self._buffer.commit(Release(self._root_id, pokes_seen, wake_at)))

    def _progressed(self) -> None:
        """Reset the count of claims, which is used to detect a job that keeps crashing its process."""
        self._owes_progress = False
        self._buffer.add(Progress(self._root_id))


class ClientRecorder:
    """Writes the facts that any process may record without owning the job. Each is one commit."""

    def __init__(self, config: Config, notifier: Notifier) -> None:
        self._config = config
        self._store = config.store
        self._notifier = notifier

    def root_admitted(
        self,
        row: Row,
        family: str | None,
        continues: str | None,
        *,
        reuses: bool,
        claims: bool,
        retires: Sequence[Row] | Literal["all"],
    ) -> Awaitable[list[Any]]:
        """Add a root job unless another holds its key. The last result is the `Admission`."""
        writes: list[Write] = [Retire(row.key)] if retires == "all" else [*map(_retiring, retires)]
        admit = Admit(row, reuse=reuses, family=family, claim=claims, continues=continues)
        # An owner syncs before it spends. A job that is left for another process must be synced now.
        return self._store.commit([*writes, admit], None, not claims)

    async def refusal(self, row: Row, failure: Failure) -> Row:
        """Record a failed job that holds no key."""
        row, move = row._replace(retired=True), Move(row.id, "error", now_ms(), error_json=dump_json(failure.error))
        await self._store.commit([Admit(row, reuse=False, join=False), move, *_end_notices(self._config, row, move)])
        return move.applied_to(row)

    async def jobs_ended(
        self, rows: Sequence[Row], status: JobStatus, notes: dict[str, str] | None = None, lease: Lease | None = None
    ) -> None:
        """End jobs from outside, and notify their owners. If `lease` is passed, it is released instead."""
        writes: list[Write] = []
        for row in rows:
            move = Move(row.id, status, now_ms(), notes_json=_with_notes(row, notes))
            writes += [move, *_end_notices(self._config, row, move)]
        writes += [Release(lease.job_id)] if lease else [Poke(root_id) for root_id in {row.root_id for row in rows}]
        self._notifier.written(writes, await self._store.commit(writes, lease), {row.id: row for row in rows}.get)

    async def answer(self, root: Row, question: Question, text: str, *, is_checked: bool) -> bool:
        """Store an answer, or return `False` if the question has changed. The meta checks an unchecked answer later."""
        proposal = Reply(question._replace(state="proposed", answer_json=text, rejection_json=None), "open")
        writes: list[Write] = [_closing(question, text) if is_checked else proposal, Poke(root.id)]
        results = await self._store.commit(writes)
        self._notifier.written(writes, results, lambda _: root)
        return results[0] is not None

    async def settlement(self, uncertain: Call, settled: Call) -> bool:
        return bool((await self._store.commit([Settle(uncertain, settled)]))[0])

    async def note_removed(self, job_id: str, name: str) -> None:
        await self._store.commit([Entry(job_id, name, "null")])

    async def released(self, lease: Lease) -> None:
        await self._store.commit([Release(lease.job_id)], lease, False)

    async def deliveries_claimed(self, due: Sequence[Delivery], until: int) -> list[Delivery]:
        """Claim deliveries, and return those that no other sender claimed first.

        The commit is synced, so that a power cut cannot undo something that a receiver was already told.
        """
        results = await self._store.commit([Reschedule(each, until, each.attempts + 1) for each in due])
        claimed = (each for each, is_ours in zip(due, results, strict=True) if is_ours)
        return [each._replace(due_at=until, attempts=each.attempts + 1) for each in claimed]

    async def delivery_ended(self, claimed: Delivery, retry_at: int | None) -> None:
        await self._store.commit([Reschedule(claimed, retry_at, claimed.attempts)], None, False)


def _end_notices(config: Config, row: Row, move: Move) -> tuple[Enqueue, ...]:
    if config.webhook is None or row.parent_id is not None or row.status not in LIVE:
        return ()
    return (end_notice(move.applied_to(row)),)


def _retiring(row: Row) -> Replace:
    return Replace(row, row._replace(retired=True))


def _with_notes(row: Row, notes: dict[str, Any] | None) -> str | None:
    return dump_json(load_json(row.notes_json or "{}") | notes) if notes else None


def _closing(question: Question, answer_json: str | None) -> Reply:
    fields = {"askId": question.id} | ({"answer": load_json(without_seals(answer_json))} if answer_json else {})
    event = Emit(question.root_id, "job:question-closed", now_ms(), dump_json(fields))
    state: QuestionState = "answered" if answer_json else "withdrawn"
    return Reply(question._replace(state=state, answer_json=answer_json, rejection_json=None), question.state, event)
