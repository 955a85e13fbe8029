"""Paid work is never lost and never silently paid for twice, whatever is done to a job and in whatever order.

ORCHESTRAL_SEQUENCES sets the number of sequences, and ORCHESTRAL_SEED their seed. A failure prints a script that
repeats it, with the names of `world.py` and `programs.py`. ORCHESTRAL_SHRINK=0 skips the search for a shorter one.
"""

import os

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.runtime.promise.programs import EDITS, programs
from tests.runtime.promise.provider import FAULTS
from tests.runtime.promise.world import World

PROCESS = st.sampled_from([0, 1])
RECENT = st.sampled_from([0, 0, 0, 1, 2])
PLACE = st.integers(0, 11)
PAUSE = st.sampled_from([None, None, None, 0, 0.1, 0.35, 0.7])
"""How long things run before the next operation. `None` is until every job has ended or is parked."""
BUDGET = st.sampled_from([None, None, 1, 2, 4])
KEY = st.sampled_from([None, "order"])
FAULT = st.sampled_from(FAULTS)
BATCH = 10
"""Sequences for each seed. In a longer run, most of those that Hypothesis makes are near copies of an earlier one."""
has_jobs = precondition(lambda self: self.world.jobs)


class Promise(RuleBasedStateMachine):
    world = None

    @initialize(
        program=programs(), fault=st.none() | FAULT, after=st.integers(0, 3), budget=BUDGET, key=KEY, pause=PAUSE
    )
    def first_submit(self, program, fault, after, budget, key, pause):
        self.world = World(program)
        if fault:
            self.world.fault(fault, after)
        self.submit(0, "ab", "ada", key, budget, pause)

    @rule(
        process=PROCESS,
        rows=st.sampled_from(["ab", "b", "cab"]),
        session=st.sampled_from(["ada", "bob"]),
        key=KEY,
        budget=BUDGET,
        pause=PAUSE,
    )
    def submit(self, process, rows, session, key, budget, pause):
        self.world.submit(process, rows, session, key, budget)
        self.world.wait(pause)

    @rule(
        process=PROCESS,
        lag=st.sampled_from([0, 0.1, 0.3]),
        fault=st.sampled_from([None, "timeout"]),
        after_calls=st.integers(0, 2),
        first_ends_by=st.sampled_from(["cancel", "crash", "wait"]),
        second=st.sampled_from(["submit", "resume"]),
    )
    def two_jobs_that_share_steps(self, process, lag, fault, after_calls, first_ends_by, second):
        """In a new session, so that both have all their work before them."""
        session = f"user{len(self.world.script)}"
        if second == "resume":
            self.world.submit(process, "b", session, budget=1)
            self.world.wait()
        self.world.fault(fault, after_calls)
        self.world.submit(0, "ab", session)
        self.world.wait(lag)
        self.world.submit(process, "b", session) if second == "submit" else self.world.resume(process, 1, 100)
        if first_ends_by != "wait":
            self.world.cancel(0, 1) if first_ends_by == "cancel" else self.world.crash(0)
        self.world.wait()

    @has_jobs
    @rule(process=PROCESS, job=RECENT, budget=st.just("same") | BUDGET, pause=PAUSE)
    def resubmit(self, process, job, budget, pause):
        self.world.resubmit(process, job, budget)
        self.world.wait(pause)

    @has_jobs
    @rule(process=PROCESS, job=RECENT, pause=PAUSE)
    def fresh(self, process, job, pause):
        self.world.resubmit(process, job, fresh=True)
        self.world.wait(pause)

    @has_jobs
    @rule(process=PROCESS, job=RECENT, fresh=st.sampled_from([False, False, True]))
    def quote(self, process, job, fresh):
        self.world.quote(process, job, fresh)

    @has_jobs
    @rule(process=PROCESS, job=RECENT, budget=st.sampled_from([None, 3, 100]), pause=PAUSE)
    def resume(self, process, job, budget, pause):
        self.world.resume(process, job, budget)
        self.world.wait(pause)

    @precondition(lambda self: self.world.ended)
    @rule(process=PROCESS, statement=st.none() | PLACE)
    def resume_twice_with_the_first_refused(self, process, statement):
        self.world.refuse_next_job()
        self.world.resume(process, 0, 100, statement)
        self.world.wait()
        self.world.resume(process, 0, 100)
        self.world.wait()

    @precondition(lambda self: self.world.ended)
    @rule(process=PROCESS, job=RECENT, statement=PLACE, budget=st.sampled_from([100, None]), pause=PAUSE)
    def redo(self, process, job, statement, budget, pause):
        self.world.resume(process, job, budget, statement)
        self.world.wait(pause)

    @precondition(lambda self: self.world.waiting)
    @rule(process=PROCESS, question=RECENT, fault=st.none() | FAULT, pause=PAUSE)
    def answer(self, process, question, fault, pause):
        if fault:
            self.world.fault(fault)
        self.world.answer(process, question)
        self.world.wait(pause)

    @precondition(lambda self: self.world.unfinished)
    @rule(process=PROCESS, job=RECENT, pause=PAUSE)
    def cancel(self, process, job, pause):
        self.world.cancel(process, job)
        self.world.wait(pause)

    @precondition(lambda self: self.world.unfinished)
    @rule(after_writes=st.just(0) | st.integers(1, 12), pause=PAUSE)
    def crash_both(self, after_writes, pause):
        for process in (0, 1):
            self.world.crash(process, after_writes)
        self.world.wait(pause)

    @rule(process=PROCESS, after_writes=st.just(0) | st.integers(1, 12), pause=PAUSE)
    def crash(self, process, after_writes, pause):
        self.world.crash(process, after_writes)
        self.world.wait(pause)

    @rule(
        process=PROCESS,
        edit=st.sampled_from([*EDITS, None]),
        place=PLACE,
        everywhere=st.sampled_from([True, True, False]),
        then=st.sampled_from([None, "resubmit", "resume", "quote"]),
        pause=PAUSE,
    )
    def deploy(self, process, edit, place, everywhere, then, pause):
        self.world.deploy(process, edit, place)
        if everywhere:
            self.world.deploy(1 - process)
        if then and self.world.jobs:
            getattr(self.world, then)(process, 0)
        self.world.wait(pause)

    @precondition(lambda self: self.world.ended)
    @rule(process=PROCESS, older_than=st.sampled_from([0, 1, 3]))
    def prune(self, process, older_than):
        self.world.prune(process, older_than)

    @rule(kind=FAULT, after_calls=st.integers(0, 2))
    def fault(self, kind, after_calls):
        self.world.fault(kind, after_calls)

    def teardown(self):
        if self.world is not None:
            try:
                if not self.world.has_failed:
                    self.world.finish()
            finally:
                self.world.close()


def test_the_promise_holds():
    options = settings(
        max_examples=BATCH,
        stateful_step_count=12,
        database=None,
        deadline=None,
        phases=[Phase.generate, *[Phase.shrink] * (os.environ.get("ORCHESTRAL_SHRINK") != "0")],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for batch in range(int(os.environ.get("ORCHESTRAL_SEQUENCES", "150")) // BATCH):
        seeded = seed(f"{os.environ.get('ORCHESTRAL_SEED', '0')} {batch}")(Promise)
        run_state_machine_as_test(seeded, settings=options)
