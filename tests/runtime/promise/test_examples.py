"""Sequences that chance is slow to find. The world's oracle judges them, as it does the random ones."""

import pytest

from tests.runtime.promise.programs import DRAWS, FAKE, Node, Program
from tests.runtime.promise.provider import FAULTS
from tests.runtime.promise.world import World

STEP, ASK, TWIN = Node("step", "step0"), Node("ask", "ask1"), Node("twin", "twin2")
ROWS = Node("rows", "rows3")
UNQUEUED = "garbled"
"""A harmless fault. A call that has one saves no checkpoint."""


def paid_on(kind, uses=None, style=""):
    """A statement, and a step whose prompt holds its result."""
    return Node(kind, f"{kind}4", uses, style=style), Node("step", "step5", f"{kind}4")


def nested(*body, uses=None, label="meta6"):
    return Node("meta", label, uses, blocks=(body,))


@pytest.fixture
def start():
    """Starts a world on these statements and a last step."""
    worlds = []

    def start(*body, last="step", **settings):
        worlds.append(World(Program((*body, Node(last, "last")), **settings)))
        return worlds[-1]

    yield start
    for world in worlds:
        world.close()


def run(world, process=0, **request):
    world.submit(process, **request)
    world.wait()
    return world.newest


def deploy(world, edit, place=0):
    world.deploy(0, edit, place)
    world.deploy(1)


def resume(world, redo=None, job=0):
    world.resume(0, job, 100, redo)
    world.wait()
    return world.newest


def answer(world):
    world.answer(0, 0)
    world.wait()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_provider(start, fault):
    world = start(STEP, Node("step", "step1", style="pair"))
    world.fault(fault)
    for budget in (2, 2, 5):
        run(world, budget=budget)
    world.quote(0, 0)
    world.finish()


@pytest.mark.parametrize("accident", ["timeout", "crash"])
def test_a_policy_that_repeats_uncertain_calls(start, accident):
    world = start(uncertain_calls="repeat")
    world.fault("timeout" if accident == "timeout" else UNQUEUED)
    world.submit(0)
    world.wait(0.1)
    if accident == "crash":
        world.crash(0)
    world.finish()


def test_a_doubt_stops_a_resubmit_before_its_other_steps(start):
    world = start(Node("optional", "optional0"))
    world.fault("refused")
    world.fault("timeout")
    run(world)
    world.quote(0, 0)
    world.finish()


def test_a_resume_meets_the_uncertain_call_of_another_request(start):
    world = start(ROWS)
    run(world, rows="a", budget=1)
    world.fault("timeout", 1)
    run(world, rows="b")
    assert resume(world, job=1).error.code == "CALL_OUTCOME_UNKNOWN"
    world.finish()


def test_a_resume_meets_a_call_that_became_uncertain_after_it_began(start):
    world = start(Node("nap", "nap0"), ROWS)
    world.fault("timeout")
    run(world, rows="a", key="order")
    run(world, rows="a")
    world.fault("timeout")
    world.resume(0, 1)
    world.wait(0.5)
    assert resume(world, job=1).error.code == "CALL_OUTCOME_UNKNOWN"


def test_a_submit_follows_a_cancel_that_the_owner_has_not_seen_yet(start):
    world = start()
    world.fault(UNQUEUED)
    world.submit(0)
    world.wait(0.1)
    world.cancel(1, 0)
    assert run(world, process=1).status == "done"


def test_a_resume_has_a_budget_that_is_still_too_small(start):
    world = start(ROWS)
    run(world, budget=1)
    world.resume(0, 0, 2)
    world.wait()
    assert world.newest.error.code == "BUDGET_EXCEEDED"


def test_a_submit_after_a_cancel_pays_and_one_before_it_does_not(start):
    world = start(Node("nap", "nap0"))
    world.fault(UNQUEUED)
    world.submit(0, "a")
    world.wait(0.5)
    world.submit(1, "b")
    world.wait(0.6)
    world.cancel(0, 1)
    world.wait()
    assert world.newest.error.code == "CALL_OUTCOME_UNKNOWN"
    assert run(world, rows="a").status == "done"


@pytest.mark.parametrize("writes", range(2, 9))
def test_a_crash_at_each_write(start, writes):
    world = start(STEP, Node("step", "step3"))
    world.crash(0, writes)
    run(world)
    world.finish()


def test_two_jobs_need_one_step_at_once(start):
    world = start(STEP)
    world.fault(UNQUEUED)
    world.submit(0, "a")
    world.submit(1, "b")
    world.deploy(0)
    world.finish()


def test_rows_are_deleted_and_inserted(start):
    world = start(ROWS)
    for rows in ("ab", "b", "cab"):
        run(world, rows=rows)
    run(world, session="bob")


def test_equal_steps_in_nested_metas(start):
    world = start(STEP, nested(TWIN))
    run(world)
    deploy(world, "add a twin")
    run(world, key="order")
    run(world, session="bob")


def test_a_plan_is_quoted_as_it_runs(start):
    world = start(Node("planned", "planned0"), Node("planned", "planned1", "planned0", style="pair"), last="planned")
    run(world, budget=1)
    world.quote(0, 0)
    world.quote(0, 0)
    world.quote(0, 0, fresh=True)


@pytest.mark.parametrize("style", DRAWS)
def test_a_draw_is_kept_until_there_is_a_reason(start, style):
    world = start(STEP, *paid_on("draw", "step0", style))
    run(world, budget=2)
    seed = run(world).output["draw4"]
    assert resume(world, redo="last").output["draw4"] == seed
    assert resume(world, redo="draw4").output["draw4"] != seed
    resume(world, redo="step0")
    deploy(world, "reword", 2)
    run(world)


@pytest.mark.parametrize("fault", [None, "refused"])
def test_a_draw_in_a_nested_meta_is_redone_once(start, fault):
    world = start(nested(*paid_on("draw"), STEP))
    run(world)
    world.fault(fault)
    resume(world, redo="meta6/draw4")
    assert resume(world, redo="meta6/step0").status == "done"


def test_a_nested_meta_gets_a_new_input(start):
    world = start(STEP, nested(*paid_on("draw"), uses="step0"))
    assert run(world).output["draw4"] == resume(world, redo="step0").output["draw4"]


@pytest.mark.parametrize("style", ["", "sync"])
def test_a_compute_is_never_stale(start, style):
    world = start(Node("read", "read1"), STEP, *paid_on("compute", "step0", style))
    run(world, budget=2)
    run(world)
    resume(world, redo="step0")
    deploy(world, "delete")
    resume(world, redo="last")


def test_a_resubmit_asks_again(start):
    world = start(STEP, ASK)
    run(world, budget=1)
    answer(world)
    run(world)
    world.finish()


def test_a_slip_stops_the_job_until_it_is_resumed(start):
    world = start(Node("slip", "slip"))
    run(world, budget=1)
    assert run(world).error.code == "REPLAY_DIVERGED"
    world.finish()


def test_a_branch_sleeps_before_its_recorded_step(start):
    outlasting = [Node("step", f"step{number}") for number in range(3, 9)]
    branches = (Node("nap", "nap2"), STEP), (*outlasting, ASK, Node("step", "step9"))
    world = start(Node("parallel", "parallel10", blocks=branches))
    run(world)
    world.finish()


@pytest.mark.parametrize("edit", ["reword", "inner version", "version"])
@pytest.mark.parametrize("key", [None, "order"])
def test_a_finished_job_meets_new_code(start, edit, key):
    world = start(nested(Node("step", "step0", "input")))
    run(world, key=key)
    deploy(world, edit)
    run(world, key=key)
    run(world, key=key, session="bob")


@pytest.mark.parametrize("question", [ASK, nested(ASK), nested(nested(ASK), label="meta7")], ids=["0", "1", "2"])
def test_a_deploy_changes_what_a_question_follows(start, question):
    world = start(STEP, question)
    run(world)
    deploy(world, "reword")
    answer(world)
    world.finish()


def test_a_race_is_replayed(start):
    world = start(*paid_on("race"), ASK)
    run(world)
    answer(world)
    assert world.newest.output["race4"] == "quick"


@pytest.mark.parametrize("edit", ["name a model", "pin", "other models"])
def test_the_models_change(start, edit):
    world = start(STEP)
    run(world)
    deploy(world, edit)
    world.quote(0, 0)
    run(world, rows="b")


@pytest.mark.parametrize("key", [None, "order"])
def test_a_fake_is_taken_away(start, key):
    world = start(STEP)
    deploy(world, "fake")
    run(world, key=key)
    deploy(world, "fake")
    world.quote(0, 0)


@pytest.mark.parametrize("setting", ["fake", "pin"])
@pytest.mark.parametrize("writes", range(2, 7))
def test_the_models_change_around_a_crash(start, setting, writes):
    world = start()
    if setting == "fake":
        deploy(world, "fake")
    world.crash(0, writes)
    world.submit(0)
    world.wait(0.5 if setting == "pin" else None)
    deploy(world, setting)
    world.quote(0, 0)


def test_a_job_is_finished_under_a_pin_that_it_began_without(start):
    world = start(STEP)
    world.submit(0)
    world.deploy(0, "insert")
    deploy(world, "pin")
    world.quote(0, 0)


def test_a_cancelled_job_had_met_an_uncertain_call_that_another_job_shared(start):
    world = start(last="planned")
    world.fault("timeout")
    world.submit(0, "a")
    world.submit(1, "b")
    world.cancel(0, 1)
    world.quote(0, 1)


def test_fresh_with_a_key_is_sent_again_after_a_redo_of_an_older_job(start):
    world = start(STEP, ROWS)
    run(world, key="order", budget=1)
    run(world, key="order", fresh=True)
    world.resume(0, 1, None, "step0")
    world.wait()
    run(world, key="order", fresh=True)


def test_fresh_with_a_key_is_sent_again_and_resumed(start):
    world = start(TWIN)
    run(world)
    run(world, key="order", fresh=True, budget=1)
    deploy(world, "add a twin")
    resume(world)
    run(world, key="order", fresh=True)
    assert len(world.provider.bill) == 2 + 3


def test_fresh_with_a_key_is_sent_again_after_a_plain_submit_was_cancelled(start):
    world = start(nested(*paid_on("draw"), ROWS))
    run(world, key="order", fresh=True, budget=1)
    world.submit(0, key="order")
    world.cancel(0, 0)
    run(world, key="order", fresh=True)


@pytest.mark.parametrize("style", ["", "by hand"])
def test_a_redone_step_needs_its_second_try_again(start, style):
    world = start(Node("retried", "retried0", style=style))
    world.fault("junk")
    run(world)
    world.fault("junk")
    assert resume(world, redo="retried0").status == "done"


def test_a_job_rejects_a_shared_reply_after_another_has_begun_the_next_try(start):
    world = start(Node("retried", "retried1"), uncertain_calls="repeat")
    world.fault("junk", 1)
    world.submit(0, "a")
    world.submit(0, "b")
    world.crash(0)
    world.wait()


def test_a_job_is_resumed_twice_across_versions(start):
    world = start(STEP)
    run(world, budget=1)
    deploy(world, "version", 2)
    resume(world)
    deploy(world, "version", 2)
    resume(world, job=1)


def test_a_resume_never_begins(start):
    world = start(*paid_on("draw"), ASK)
    run(world, budget=1)
    answer(world)
    world.refuse_next_job()
    resume(world)
    world.finish()


@pytest.mark.parametrize("then", ["resume", "resubmit"])
def test_another_job_makes_the_new_take_of_a_redo_that_never_began(start, then):
    world = start(STEP)
    run(world)
    world.refuse_next_job()
    resume(world, redo="last")
    new_take = run(world, rows="b").output["last"]
    deploy(world, "comment")
    assert (resume(world, job=1) if then == "resume" else run(world)).output["last"] == new_take


@pytest.mark.parametrize("stop", ["before the draw", "after the draw"])
def test_a_draw_is_redone_in_a_job_that_had_not_reached_the_later_steps(start, stop):
    world = start(STEP, *paid_on("draw"))
    run(world)
    world.resume(0, 0, 100, "step0" if stop == "before the draw" else "step5")
    world.wait(0)
    world.cancel(0, 0)
    assert resume(world, redo="draw4").status == "done"


def test_a_redone_draw_does_not_excuse_a_step_before_it(start):
    world = start(Node("slip", "slip"), *paid_on("draw"))
    run(world)
    world.resume(0, 0, 100, "last")
    world.cancel(0, 0)
    assert resume(world, redo="draw4").error.code == "REPLAY_DIVERGED"


@pytest.mark.parametrize("writes", range(5, 12))
def test_a_meta_with_a_twin_ends_just_before_a_crash_and_a_deploy(start, writes):
    world = start(nested(TWIN), *paid_on("twin"))
    world.deploy(1, "reword")
    world.crash(0, writes)
    world.restarts_with_newest_code = True
    run(world)
    world.finish()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_budget_stop_does_not_hide_the_uncertain_call_of_another_request(start, is_nested):
    world = start(nested(ROWS) if is_nested else ROWS)
    world.fault("timeout")
    run(world, rows="a")
    assert run(world, rows="bca", budget=0.5).error.code == "CALL_OUTCOME_UNKNOWN"
    assert resume(world).status == "done"


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_refusal_does_not_hide_a_call_that_becomes_uncertain_after_it(start, is_nested):
    world = start(Node("parallel", "parallel0", blocks=((STEP,), (nested(TWIN) if is_nested else TWIN,))))
    world.fault("refused")
    world.fault("timeout")
    assert run(world).error.code == "CALL_OUTCOME_UNKNOWN"
    world.finish()


def test_fresh_with_a_key_is_quoted_after_it_paid_for_some_steps(start):
    world = start(Node("planned", "planned0"), last="planned")
    run(world, key="order", fresh=True, budget=1)
    world.quote(0, 0, fresh=True)


def test_a_job_keeps_a_nested_meta_of_an_older_version_and_is_submitted_again(start):
    world = start(nested(Node("step", "step1", "input")), Node("nap", "nap0"))
    world.submit(0)
    world.wait(0.7)
    deploy(world, "inner version")
    world.wait()
    run(world)


def test_a_resubmit_is_quoted_after_a_step_that_it_shared_was_pruned(start):
    world = start(Node("planned", "planned0"), last="planned")
    run(world, rows="a", budget=1)
    world.wait(3)
    run(world, rows="b")
    world.prune(0, 2)
    deploy(world, "reword", 2)
    world.quote(0, 0)


def test_fresh_with_a_key_is_sent_again_after_its_take_was_finished(start):
    world = start(*paid_on("optional"))
    run(world, key="order", fresh=True)
    world.fault("junk")
    resume(world, redo="optional4")
    run(world)
    run(world, key="order", fresh=True)


def test_an_overtaken_job_calls_after_the_fresh_take_became_uncertain(start):
    world = start()
    world.fault("busy")
    world.fault("timeout")
    world.submit(0)
    world.wait(0.06)
    assert run(world, fresh=True).error.code == "CALL_OUTCOME_UNKNOWN"
    assert run(world, rows="b").status == "error"


def test_a_nested_meta_runs_again_after_its_draw_was_redone(start):
    world = start(nested(*paid_on("draw")), ASK)
    world.fault("junk")
    run(world)
    resume(world, redo="meta6/draw4")
    deploy(world, "comment")
    deploy(world, "insert", 1)
    world.finish()


def test_a_nested_meta_fails_after_its_draw_was_redone(start):
    world = start(nested(*paid_on("draw")))
    run(world)
    world.fault("junk")
    resume(world, redo="meta6/draw4")
    world.finish()


def test_an_uncertain_call_that_the_policy_repeats_hides_no_error(start):
    world = start(Node("parallel", "parallel0", blocks=((STEP,), (TWIN,))), uncertain_calls="repeat")
    world.fault("refused")
    world.fault("timeout")
    assert run(world).error.code == "PROVIDER_REFUSED"


def test_a_new_twin_takes_the_result_of_one_in_a_parked_meta(start):
    world = start(STEP, nested(*paid_on("twin"), ASK))
    run(world)
    deploy(world, "add a twin")
    world.finish()


def test_fresh_with_a_key_is_quoted_after_its_first_try_failed(start):
    world = start(Node("planned", "planned0"), last="planned")
    run(world, key="order")
    world.fault("junk")
    run(world, key="order", fresh=True)
    world.quote(0, 0, fresh=True)


def test_an_older_version_finds_an_answered_job(start):
    world = start(STEP, ASK)
    world.deploy(0, "version")
    run(world)
    world.answer(1, 0)
    world.wait()
    world.finish()


def test_a_pin_is_not_served_by_the_call_of_a_replaced_take(start):
    world = start(Node("optional", "optional0"))
    world.fault("throttled")
    world.submit(0)
    world.wait(0)
    run(world, fresh=True)
    deploy(world, "pin")
    run(world)


@pytest.mark.parametrize("commits", range(1, 9))
def test_a_process_without_the_fake_takes_over_its_job(start, commits):
    world = start()
    world.deploy(0, "fake")
    world.crash(0, commits + 1)
    world.deploy(1, "fake")
    world.restarts_with_newest_code = True
    job = run(world)
    is_taken_over = world.owners[job.id].program.models == world.oracle.programs[-1].models
    assert not is_taken_over or world.provider.bill[job.output["last"]].model != FAKE
    run(world, process=1)


def test_an_answered_job_ends_while_its_fresh_take_waits(start):
    world = start(ASK, *paid_on("draw"))
    run(world)
    fresh = run(world, fresh=True)
    world.answer(0, 1)
    world.wait()
    assert run(world).id == fresh.id


def test_a_refused_step_is_deleted_before_its_compute(start):
    world = start(Node("optional", "optional0"), *paid_on("compute", "optional0"), ASK)
    world.fault("refused")
    run(world)
    deploy(world, "delete")
    world.finish()


@pytest.mark.parametrize("own_fault", ["junk", "timeout"])
def test_a_resume_meets_the_uncertain_call_of_another_requests_nested_meta(start, own_fault):
    world = start(nested(STEP, TWIN))
    world.fault("timeout", after_calls=1)
    run(world, rows="ab", key="order")
    deploy(world, "reword", 1)
    world.fault(own_fault)
    run(world, rows="ab")
    assert resume(world).error.code == "CALL_OUTCOME_UNKNOWN"
    assert resume(world).status == "done"


def test_a_halted_meta_reports_an_uncertain_call_that_it_had_just_received(start):
    branches = (nested(Node("race", "race2")),), paid_on("draw")
    world = start(Node("parallel", "parallel0", blocks=branches))
    world.submit(0, budget=1)
    world.wait(0)
    world.crash(0)
    world.wait()
    assert run(world, rows="b", budget=1).error.code == "CALL_OUTCOME_UNKNOWN"


@pytest.mark.parametrize("redo", ["meta6", "meta6/step0"])
def test_a_redo_finds_the_old_take_in_a_nested_meta_of_the_next_version(start, redo):
    world = start(nested(STEP))
    run(world)
    deploy(world, "inner version")
    take = run(world, key="order").output["step0"]
    assert resume(world, redo=redo, job=1).output["step0"] != take


def test_a_resubmit_takes_the_draw_of_a_request_that_continued_its_nested_meta(start):
    world = start(nested(STEP, Node("step", "step1"), *paid_on("draw"), TWIN))
    world.fault("refused", after_calls=1)
    run(world)
    world.fault("refused", after_calls=2)
    run(world, key="order")
    paid_on_the_draw = list(world.provider.bill)[-1]
    assert run(world).output["step5"] == paid_on_the_draw


def test_a_resubmit_keeps_its_own_draw_in_a_nested_meta_that_another_request_also_began(start):
    world = start(nested(STEP, *paid_on("draw"), ASK))
    world.submit(0, key="order")
    world.wait(0)
    world.submit(0, budget=1)
    world.fault("refused", after_calls=1)
    world.wait()
    world.cancel(0, 0)
    paid = len(world.provider.bill)
    run(world, key="order")
    assert len(world.provider.bill) == paid


def test_a_resume_is_cancelled_before_it_reaches_its_uncertain_call(start):
    world = start(Node("planned", "planned0"), last="planned")
    world.fault("timeout", after_calls=1)
    run(world)
    deploy(world, "reword")
    world.resume(0, 0)
    world.wait(0)
    world.cancel(0, 0)
    world.quote(0, 0)


def test_a_step_lacks_its_media(start):
    assert run(start(Node("misfit", "misfit0"))).output["misfit0"] == "REQUIRED_ASSET_MISSING"
