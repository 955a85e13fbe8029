"""Two processes on one store, a provider, and the things that people and accidents do to them."""

import asyncio
import functools
import math
from contextlib import suppress
from dataclasses import replace

from orchestral_core import (
    JobSpec,
    Middleware,
    OrchestralError,
    OwnershipLost,
    Policy,
    Reject,
    ResolveContext,
    silent_diagnostics_logger,
)
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import Admit, Lease, RecordStore, Release
from orchestral_patterns import create_image_to_text_pattern, create_text_generation_pattern
from orchestral_runtime import InlineRuntime
from tests.runtime.promise import metas, programs
from tests.runtime.promise.clock import SimulatedLoop
from tests.runtime.promise.oracle import Oracle, Request
from tests.runtime.promise.provider import Provider

_ATOMICS = [create_text_generation_pattern(), create_image_to_text_pattern()]
_STOPS = {"QUOTA", "PROVIDER_REFUSED", "PROVIDER_FAILED", "BUDGET_EXCEEDED"}
_STOPS_BY_FAULT = {
    "OUTPUT_REJECTED": {"junk"},
    "DISPATCH_EXECUTE_FAILED": {"throttled", "unreachable", "unclassed"},
}
_REFUSALS = {"JOB_STILL_RUNNING", "JOB_ALREADY_TERMINAL", "REDO_STEP_UNKNOWN", "ASK_CLOSED"}


@RecordStore.register
class Process:
    """A runtime, and the store as that runtime sees it. Once it is dead, nothing that it does reaches anybody."""

    def __init__(self, world, program):
        self.program, self.is_dead, self.writes_left = program, False, math.inf
        self._world, self._store, self._written = world, world.store, []
        self.runtime = InlineRuntime(
            store=self,
            models=world.provider.models(self),
            patterns=[*_ATOMICS, *metas.patterns_of(program)],
            policy=Policy(prices={"acme": 1}, uncertain_calls=program.uncertain_calls),
            resolve_ctx_provider=(lambda spec: ResolveContext(pinned_model=program.pin)) if program.pin else None,
            ask_user="park",
            middleware=[Middleware(before_dispatch=world.check_quota)],
            logger=silent_diagnostics_logger,
        )

    def commit(self, writes, lease=None, sync=True):
        if self.writes_left <= 0:
            self.die()
        if self.is_dead:
            raise OwnershipLost("this process is dead.")
        self.writes_left -= 1
        self._written.append(writes)
        for write in writes:
            if isinstance(write, Admit) and write.row.parent_id is None:
                self._world.admitting(write.row.id, self)
        return self._store.commit(writes, lease, sync)

    async def claim(self, root_id, token=None):
        if lease := None if self.is_dead else await self._store.claim(root_id, token):
            self._world.owners[root_id] = self
        return lease

    def die(self):
        if not self.is_dead:
            self.is_dead, written = True, repr(self._written)
            self._world.has_had_accidents = True
            for payment in self._world.provider.bill.values():
                is_kept = payment.state == "failed" or (payment.state == "delivered" and f'"{payment.take}"' in written)
                if payment.process is self and not is_kept:
                    payment.state = "lost"
            self._world.in_background(self._world.restart(self))

    async def aclose(self):
        """The store outlives the process."""

    def __getattr__(self, name):
        return getattr(self._store, name)


def operation(method):
    """Runs it on the world's loop, and then fails if the promise has been broken."""

    @functools.wraps(method)
    def run(self, *arguments, **options):
        async def checked():
            await asyncio.sleep(0.002)  # no two operations share a millisecond
            try:
                await method(self, *arguments, **options)
            except OrchestralError as error:
                if not isinstance(error, OwnershipLost) and error.code not in _REFUSALS:
                    raise
            await self._observe()

        given = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())]
        self.script.append(f"world.{method.__name__}({', '.join(given)})")
        try:
            self._loop.run_until_complete(checked())
            assert not self.oracle.violations, "\n".join(self.oracle.violations)
        except Exception as error:
            self.has_failed = True
            error.add_note("\n".join(["To repeat it:", *self.script]))
            raise

    return run


class World:
    """Jobs and questions are named by a number, which counts back from the newest and wraps around."""

    def __init__(self, program):
        self.script, self.has_failed = [f"world = World({program})"], False
        self.store, self.oracle = InMemoryJobStore(), Oracle()
        self.provider = Provider(self.oracle)
        self.jobs, self.owners = {}, {}
        self.oracle.programs.append(program)
        self._loop, self._background = SimulatedLoop(), []
        self._asking, self._questions, self._fresh_keys, self._answered = None, {}, set(), set()
        self._candidates, self._resumes, self._is_over_quota = {}, {}, False
        self._faults, self._pruned_requests, self.has_had_accidents = set(), set(), False
        self.restarts_with_newest_code = False
        metas.shown.clear()
        self.processes = [self._loop.run_until_complete(self._start(program)) for _ in range(2)]

    @property
    def newest(self):
        return _pick(self.jobs.values(), 0)

    @property
    def ended(self):
        return [job for job in self.jobs.values() if job.outcome in ("ok", "error")]

    @property
    def unfinished(self):
        return [job for job in self.jobs.values() if job.outcome in (None, "paused")]

    @property
    def waiting(self):
        return [(job, question) for job in self.unfinished for question in job.waiting]

    # People

    @operation
    async def submit(self, process, rows="ab", session="ada", key=None, budget=None, fresh=False):
        await self._submit(process, rows, session, key and f"{key}-{rows}", budget, fresh)

    @operation
    async def resubmit(self, process, job, budget="same", fresh=False):
        request = self.oracle.jobs[_pick(self.jobs, job)]
        if budget == "same":
            budget = None if request.budget == math.inf else request.budget
        await self._submit(process, request.rows, request.session, request.key, budget, fresh)

    @operation
    async def quote(self, process, job, fresh=False):
        """Once all is quiet, quote an earlier request, submit it, and compare."""
        request = self.oracle.jobs[_pick(self.jobs, job)]
        self._stop_accidents()
        await self._settle()
        if any(job.outcome is None for job in self.jobs.values()):
            return  # a job waits for a newer version
        spec = self._spec(request.rows, request.session, request.key, None, fresh)
        quote, paid_before = await self.processes[process].runtime.quote(spec), len(self.provider.bill)
        done_before = {job.id for job in self.ended}
        id = (await self._submit(process, request.rows, request.session, request.key, None, fresh)).id
        await self._settle()
        cost = sum(payment.cost for payment in list(self.provider.bill.values())[paid_before:])
        self.oracle.check_quote(quote, self.jobs[id], cost, id in done_before)

    def _spec(self, rows, session, key, budget, fresh):
        """Equal requests have their sets and dicts in either order."""
        numbers = [0, 8][:: 1 if len(self.oracle.jobs) % 2 else -1]
        input = metas.Input(rows=rows, sizes=set(numbers), tags={str(number): number for number in numbers})
        return JobSpec(
            pattern_id=metas.ROOT, input=input, session_id=session, idempotency_key=key, budget=budget, fresh=fresh
        )

    async def _submit(self, number, rows, session, key, budget, fresh):
        process, oracle = self.processes[number], self.oracle
        request = Request(session, rows, key, process.program.version, budget or math.inf)
        same = [job for job in self.jobs.values() if _is_same(oracle.jobs[job.id], request)]
        request.may_repeat, grant = oracle.cut_by_cancels(), None
        versions = {each.version for each in oracle.jobs.values() if each.name == request.name}
        if key is None and versions - {request.version}:
            oracle.grant(session, times=0)  # another version is another request, with new draws and no new takes
        if fresh and (session, key) not in self._fresh_keys:
            grant = oracle.grant(session, redraws=bool(versions))
            request.stale = set() if key and same else set(self.provider.bill)
        elif same and all(job.status == "error" for job in same):
            last = [each for each in oracle.jobs.values() if each.name == request.name][-1]
            if last is oracle.jobs[same[-1].id]:  # or a later job, since pruned, may have ended that request
                request.account = last.account
            if same[-1].error.code == "CALL_OUTCOME_UNKNOWN" and len(same) == len(oracle.jobs) and not fresh:
                request.may_pay = False
        elif any(job.status in ("done", "cancelled") for job in same):
            oracle.grant(session, [programs.Node("slip", "slip")])  # the request is over, and this is a new one
        is_kept = request.name not in self._pruned_requests  # or the job that is left may be one that was replaced
        finished = same[-1] if key and same and not fresh and is_kept and self._is_final(same[-1]) else None
        job = await self._ask(process.runtime.start_job(self._spec(rows, session, key, budget, fresh)), request, grant)
        if fresh and key:
            self._fresh_keys.add((session, key))
        oracle.require(job.session_id == session, f"{session} was given a job of {job.session_id}")
        oracle.require(finished is None or job.id == finished.id, "an explicit key did not return its finished job")
        if job.status == "done":
            check = oracle.check_output if key is None else oracle.check_models
            check(job.id, job.output, self.provider.bill, [process.program])
        return job

    def _is_final(self, job):
        """A job that asked anything is run again for the next submit, and so may be one that a fake served."""
        is_final = job.status == "done" and self.oracle.jobs[job.id].is_done
        return is_final and not any(label.startswith("ask") for label in job.output)

    @operation
    async def resume(self, process, job, budget=None, redo=None):
        """`redo` is the path or the number of a statement."""
        await self._resume(self.processes[process], _pick(self.jobs.values(), job), budget, redo)

    async def _resume(self, process, job, budget, redo=None):
        oracle, earlier = self.oracle, self.oracle.jobs[job.id]
        chain = [each for each in oracle.jobs.values() if each.name == earlier.name]
        budget_then = budget or max(each.budget for each in chain)
        answers = set().union(*(each.answers for each in oracle.jobs.values() if each.session == earlier.session))
        request = replace(earlier, budget=budget_then, answers=answers, is_done=False, stale=set(), may_pay=True)
        request.is_resume = True
        if any(each.status == "cancelled" and oracle.jobs[each.id] in chain for each in self.jobs.values()):
            # A submit after a cancel opens a new ledger, and a resume continues the latest try.
            request.account = min(earlier.account, chain[-1].account, key=len)
        request.version, grant, paths = process.program.version, None, []
        stops = {
            each.error.code for each in self.jobs.values() if each.error and oracle.jobs[each.id].name == earlier.name
        }
        is_plain = redo is None and job.status == "error" and chain[-1] is earlier
        request.resumes = (*earlier.resumes, job.id) if is_plain else ()
        was_told = "CALL_OUTCOME_UNKNOWN" in stops
        request.may_repeat = oracle.cut_by_cancels() | oracle.in_doubt(request, was_told=was_told)
        if "REPLAY_DIVERGED" in stops:
            oracle.grant(earlier.session, [programs.Node("slip", "slip")])
        if redo is not None:
            named = {path: node for path, node in process.program.nodes().items() if node.kind != "parallel"}
            path = redo if redo in named else _pick(named, redo)
            node, paths = named[path], [f"{path}-0" if named[path].kind in ("rows", "race") else path]
            grant = oracle.grant(
                earlier.session, [each for _, each in programs.walk([node])], math.inf if node.blocks else 1
            )
            request.stale = {(job.output or {}).get(node.label)}
            if len({each.program for each in self.processes}) > 1:  # the other code may need the retired take's prompt
                oracle.grant(earlier.session, [each for _, each in programs.walk([node])], 1, redraws=False)
        first = self.jobs.get(self._resumes.get(job.id)) if redo is None else None
        found = await self._ask(process.runtime.start_resume(job.id, redo=paths, budget=budget), request, grant)
        if redo is None and oracle.jobs[found.id].is_resume and found.created_at >= job.created_at:
            self._resumes[job.id] = found.id
        is_second = first is not None and first.outcome != "error"
        oracle.require(not (is_second and oracle.jobs[found.id] is request), "a second resume did not find the first")
        return found

    async def _ask(self, starting, request, grant):
        """The job that this starts, if any, is known by `request` from its first write on."""
        self._asking = request, grant
        try:
            job = await starting
        finally:
            self._asking = None
            await self._observe()
            if grant and grant.job not in self.jobs:  # it was refused, or it found an earlier job
                self.oracle.grants.remove(grant)
        found = self.oracle.jobs[job.id]
        found.budget = max(found.budget, request.budget)
        return job

    def admitting(self, job_id, process):
        request, grant = self._asking
        request.paid_before = frozenset(self.provider.bill.values())
        self.oracle.jobs[job_id], self.owners[job_id] = request, process
        self._candidates[job_id] = {each.program for each in self.processes}
        if grant:
            grant.job = job_id

    @operation
    async def answer(self, process, question):
        if self.waiting:
            await self._answer(self.processes[process], *_pick(self.waiting, question))

    async def _answer(self, process, job, question):
        word, seen = f"answer{len(self.oracle.shown)}", self._questions[question.id]
        self.oracle.shown[word] = seen
        self.oracle.jobs[job.id].answers.add(word)
        await process.runtime.answer(question.id, {"values": {"word": word}})
        asked = question.payload["title"], repr(seen)
        is_repeat = any((id, asked) in self._answered for id in (job.id, *self.oracle.jobs[job.id].resumes))
        is_needless = is_repeat and len(self.oracle.programs) == 1
        self.oracle.require(not is_needless, f"{asked[0]} was asked again, and nothing had changed")
        self._answered.add((job.id, asked))

    @operation
    async def cancel(self, process, job):
        if self.unfinished:
            job = _pick(self.unfinished, job)
            self.oracle.cancelled(job.session_id)
            self.has_had_accidents = True
            await self.processes[process].runtime.cancel_job(job.id)

    @operation
    async def prune(self, process, older_than=0):
        await self.processes[process].runtime.prune(older_than)

    @operation
    async def deploy(self, process, edit=None, place=0):
        """Start a process on the newest code, after an edit if one is given, and stop the old one in good order."""
        program = self.oracle.programs[-1]
        if edit is not None:
            program = programs.edited(program, edit, place, len(self.oracle.programs))
            self.oracle.programs.append(program)
        await self._replace(self.processes[process], program)

    async def _replace(self, old, program):
        old.writes_left = math.inf
        self.in_background(old.runtime.aclose())
        self.processes[self.processes.index(old)] = await self._start(program)

    # Accidents

    @operation
    async def crash(self, process, after_writes=0):
        """Kill a process now, or when it has made that many more commits. A new one takes its place."""
        if after_writes:
            self.processes[process].writes_left = after_writes - 1
        else:
            self.processes[process].die()
            await asyncio.sleep(0.001)

    async def restart(self, dead):
        owned = [id for id, owner in self.owners.items() if owner is dead]
        for id, pulse in (await self.store.pulses(owned)).items():
            if pulse.owned:  # what the operating system does for a dead process
                await self.store.commit([Release(id)], Lease(id, pulse.token))
        program = self.oracle.programs[-1] if self.restarts_with_newest_code else dead.program
        self.processes[self.processes.index(dead)] = await self._start(program)
        with suppress(TimeoutError, OwnershipLost):
            await asyncio.wait_for(dead.runtime.aclose(), 0.001)

    @operation
    async def fault(self, kind, after_calls=0):
        self.provider.faults += [None] * after_calls + [kind]
        self._faults.add(kind)

    @operation
    async def refuse_next_job(self):
        """The host's middleware ends it before its `compose` begins."""
        self._is_over_quota = True

    def check_quota(self, spec):
        if self._is_over_quota and spec.pattern_id == metas.ROOT:
            self._is_over_quota = False
            return Reject("QUOTA", "Over today's quota.")
        return None

    # Time

    @operation
    async def wait(self, seconds=None):
        """By default, until every job has ended or is parked."""
        await (self._settle() if seconds is None else asyncio.sleep(seconds))

    async def _settle(self):
        newest = max(process.program.version for process in self.processes)
        for _ in range(200):
            await asyncio.sleep(0.45)
            await self._observe()
            if all(job.outcome or self.oracle.jobs[job.id].version > newest for job in self.jobs.values()):
                return
        self.oracle.violations.append(f"nobody finishes {[job.id for job in self.jobs.values() if not job.outcome]}")

    @operation
    async def finish(self):
        """Once nothing goes wrong any more, a person can bring the newest job to its end."""
        self._stop_accidents()
        if self._has_lost_models():
            models = (*self.oracle.programs[-1].models, programs.FIRST, programs.THIRD)
            self.oracle.programs.append(replace(self.oracle.programs[-1], models=tuple(dict.fromkeys(models))))
        for process in list(self.processes):
            if process.program != self.oracle.programs[-1]:
                await self._replace(process, self.oracle.programs[-1])
        await self._settle()
        charged = sum(row.known + row.reserved for row in await self.processes[0].runtime.spend_report([]))
        self.oracle.check_ledger(
            charged, self.provider.bill, is_exact=not (self.has_had_accidents or "dear" in self._faults)
        )
        if not self.jobs or {"slip", "ask"} <= {node.kind for node in self.oracle.programs[0].nodes().values()}:
            return  # such a job diverges after every answer
        id = _pick(self.jobs, 0)
        for _ in range(30):
            if (job := self.jobs[id]).status == "done":
                return
            if job.waiting:
                await self._answer(self.processes[0], job, job.waiting[0])
            else:
                id = (await self._resume(self.processes[0], job, 1000)).id
            await self._settle()
        self.oracle.violations.append(f"the job cannot be finished: {job.error}")

    def _stop_accidents(self):
        self.provider.faults.clear()
        self._is_over_quota = False
        for process in self.processes:
            process.writes_left = math.inf

    def _has_lost_models(self):
        return any(programs.FIRST not in program.models for program in self.oracle.programs)

    def _may_stop_with(self, code):
        first = self.oracle.programs[0]
        return {
            "REPLAY_DIVERGED": "slip" in first.nodes(),
            "CHECKPOINT_MODEL_MISSING": self._has_lost_models(),
            "CALL_OUTCOME_UNKNOWN": first.uncertain_calls == "fail",
        }.get(code, code in _STOPS or self._faults & _STOPS_BY_FAULT.get(code, set()))

    def close(self):
        async def stop():
            for process in self.processes:
                self.in_background(process.runtime.aclose())
            await asyncio.gather(*self._background)
            for task in (left := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

        try:
            self._loop.run_until_complete(stop())
        finally:
            self._loop.close()

    def in_background(self, work):
        self._background.append(self._loop.create_task(work))

    async def _start(self, program):
        process = Process(self, program)
        for candidates in self._candidates.values():
            candidates.add(program)
        await process.runtime.__aenter__()
        return process

    async def _observe(self):
        """Read the jobs as a person would, and check those that have ended since the last look."""
        oracle, reader = self.oracle, self.processes[0].runtime
        before, self.jobs = self.jobs, {}
        for id in await self.store.pulses(oracle.jobs):
            is_over = id in before and before[id].outcome in ("ok", "error")
            self.jobs[id] = job = before[id] if is_over else await reader.poll_job(id)
            for question in job.waiting:
                self._questions.setdefault(question.id, metas.shown[id, question.payload["title"]])
            if job.status == "done" and not is_over:
                owed = {"skipped", *(take for take, each in self.provider.bill.items() if each.model == programs.FAKE)}
                has_pins = any(each.pin for each in oracle.programs)  # so the take that was replaced may be another's
                oracle.jobs[id].is_done = owed.isdisjoint(job.output.values()) and not has_pins
                able = [program for program in self._candidates[id] if program.version >= oracle.jobs[id].version]
                oracle.check_output(id, job.output, self.provider.bill, able)
            elif job.status == "error" and not is_over:
                oracle.require(self._may_stop_with(job.error.code), f"a job stopped needlessly: {job.error.message}")
        for id in before.keys() - self.jobs.keys():
            oracle.pruned(id)
            self._pruned_requests.add(oracle.jobs[id].name)
            self._fresh_keys.discard((oracle.jobs[id].session, oracle.jobs[id].key))


def _pick(items, number):
    return list(items)[-1 - number % len(items)]


def _is_same(one, other):
    is_same_code = one.key is not None or one.version == other.version
    return one.name == other.name and is_same_code
