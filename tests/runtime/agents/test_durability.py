import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from orchestral_adapters.fake import HANG, fake_chat, fake_model, fake_models, tool_call
from orchestral_core import AgentLimits, Policy, ProviderError, SpendLimit, tool
from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from orchestral_runtime.agents import Conversation, permission_gate
from orchestral_runtime.sqlite import SqliteJobStore
from orchestral_runtime.testing import check_crashes
from tests.runtime.agents.helpers import Harness, agent, dispatch, draw, edit, finish, plan, task
from tests.runtime.helpers import until


@tool
async def palette() -> list[str]:
    return ["rust", "cream"]


async def test_an_agent_passes_the_crash_checker_with_a_parked_approval():
    script = [[draw("a"), draw("b"), tool_call("palette")], edit("image_2"), finish("image_3")]
    artist = agent(tools=[palette], gates=[permission_gate(ask=["image-to-image"])])
    report = await check_crashes(
        task(),
        models=lambda: [fake_chat(script, cost=0.01), *fake_models(0.1, vary=False)],
        patterns=[*atomic_patterns(), artist],
    )
    assert report.problems == []
    calm = report.trials[0]
    assert calm.job.status == "done" and len(report.trials) > 20
    for trial in report.trials:
        assert trial.job.output == calm.job.output
        assert sum(entry.status == "billed" for entry in trial.spend.entries) == 6


KILLED = """
import asyncio, os, sys
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.agents.helpers import Harness, agent, draw, finish

async def main():
    def die(turn):
        return os._exit(9) if turn.number == 3 else turn
    await Harness([draw("a"), draw("b")], agent(modifiers=[die]), store=SqliteJobStore(sys.argv[1])).run()

asyncio.run(main())
"""


async def test_a_killed_agent_goes_on_from_its_last_turn_with_its_whole_history(tmp_path):
    root, path = Path(__file__).parents[3], tmp_path / "jobs.db"
    assert subprocess.run([sys.executable, "-c", KILLED, path], cwd=root).returncode == 9
    reworded = agent(system="A deploy has changed this.")
    harness = Harness([None, None, finish("image_2")], reworded, store=SqliteJobStore(path))
    async with harness.runtime as runtime:
        (job,) = await runtime.recover()
        assert (await runtime.wait_job(job.id)).status == "done"
        assert (len(harness.chat.calls), harness.paid) == (1, [])
        assert [result["assets"][0]["handle"] for result in harness.results] == ["image_1", "image_2"]
        assert [event.turn for event in await harness.events(job, "job:usage")] == [1, 2, 3]
        kinds = [row.kind for row in await runtime.transcripts.read_all(job.id)]
        assert kinds == ["user", *["assistant", "tool-result"] * 3]


async def test_a_resume_repeats_no_turn_no_host_tool_and_no_failure_that_the_model_was_told():
    runs = []

    async def budget_is_spent():
        failed = await harness.runtime.store.query({"status": ["error"]})
        return any(job.error.code == "BUDGET_EXCEEDED" for job in failed)

    @tool
    async def notify() -> None:
        await until(budget_is_spent)  # so that it is recorded after the failure beside it
        runs.append(1)

    script = [draw("refused"), draw("a"), [draw("b"), tool_call("notify")], finish("image_1", "image_2")]
    policy, refusal = Policy(prices={"fake:chat": 0.01, "fake": 0.1}), ProviderError(kind="refused", cost=0)
    harness = Harness(script, agent(tools=[notify]), scripts={"text-to-image": [refusal]}, policy=policy)
    job = await harness.run(budget=0.2)
    assert job.error.code == "BUDGET_EXCEEDED"
    job = await harness.runtime.resume_job(job.id, budget=1)
    assert len(job.output["assets"]) == 2
    assert (len(harness.chat.calls), len(harness.paid), runs) == (4, 3, [1])


async def test_a_spend_limit_ends_the_run_unseen_by_the_model_and_a_resume_pays_for_the_rest():
    credits, script = {"red": 0.15}, [draw("a"), draw("b"), finish("image_1", "image_2")]
    limit = SpendLimit(credits.get, per="metadata.team")
    harness = Harness(script, policy=Policy(prices={"fake:chat": 0.01, "fake": 0.1}, spend_limits=[limit]))
    job = await harness.run(metadata={"team": "red"})
    assert (job.error.code, len(harness.chat.calls), len(harness.paid)) == ("SPEND_LIMIT_EXCEEDED", 2, 1)
    credits["red"] = 1
    assert (await harness.runtime.resume_job(job.id)).status == "done"
    assert (len(harness.chat.calls), len(harness.paid)) == (3, 2)


async def test_a_run_that_hit_a_limit_is_resumed_or_resubmitted_for_only_the_rest():
    store, tight = InMemoryJobStore(), Policy(agent_limits=AgentLimits(max_turns=3))
    harness = Harness([draw("a"), edit("image_9"), draw("b"), finish("image_2")], store=store)
    for n, go_on in enumerate(
        (lambda job: harness.runtime.resume_job(job.id), lambda job: harness.run(session_id="1"))
    ):
        job = await harness.open(policy=tight).submit_job(task(session_id=str(n)))
        assert job.error.code == "AGENT_LIMIT_EXCEEDED"
        assert (await go_on(job)).status == "done"
        assert (len(harness.chat.calls), len(harness.paid)) == (4 * (n + 1), 2 * (n + 1))


async def test_a_call_that_may_have_been_billed_ends_the_run_before_the_model_can_repeat_it():
    harness = Harness([draw(), draw("a fox, again")], scripts={"text-to-image": [ProviderError(kind="uncertain")]})
    assert ((await harness.run()).error.code, len(harness.paid)) == ("CALL_OUTCOME_UNKNOWN", 1)


async def test_a_redo_takes_one_tool_call_again():
    def hand_over(input, ctx):
        return finish(harness.results[0]["assets"][0]["handle"])

    harness = Harness([draw(), hand_over])
    job = await harness.runtime.resume_job((await harness.run()).id, redo=["text-to-image#0"])
    assert job.output["assets"] == harness.fakes.calls[1].output["assets"]
    assert len(harness.chat.calls) == 3


WARMER = {"prompt": "warmer", "references": {"source": "image_1"}}
BEST_OF_TWO = {"innerPatternId": "image-to-image", "innerInput": WARMER, "n": 2, "targetDescription": "warm"}


@pytest.mark.parametrize("step", [("image-to-image", WARMER), ("meta_image-best-of-n", BEST_OF_TWO)])
async def test_runs_share_no_turn_and_a_handle_in_a_plan_means_each_runs_own_asset(step):
    allow = ["meta_plan", "meta_image-best-of-n", "image-to-image", "image-to-text"]
    harness = Harness([plan(step), finish("image_2")], agent(allow=allow))
    for id in ("first-photo", "second-photo"):
        await harness.run(session_id="s", assets=[{"slot": "images", "assetId": id, "modality": "image"}])
    sources = {call.assets[0].asset_id for call in harness.fakes["image-to-image"].calls}
    assert sources == {"first-photo", "second-photo"}
    assert len(harness.chat.calls) == 4


async def test_a_conversation_keeps_its_turns_and_handles_across_restarts(tmp_path):
    script = [[draw("a"), draw("b")], finish(), edit("image_2"), finish("image_3"), edit("image_3"), finish("image_4")]
    harness, id = Harness(script), None
    for message in ("Draw two foxes.", "Make it warmer.", "Make it warmer."):
        async with harness.open(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
            conversation = Conversation(runtime, "agent_artist", id, session_id="ada")
            job, id = await conversation.send(message), conversation.id
            assert (await runtime.get_agent_envelope(job.id)).run_id == id
            await runtime.dispose_agent_envelope(job.id)
            assert await runtime.get_agent_envelope(job.id) is None
    _, second, warmer, warmest = harness.fakes.calls
    assert warmer.assets[0].asset_id == second.output["assets"][0]["assetId"]
    assert job.output["assets"] == warmest.output["assets"]
    roles = "".join(message["role"][0] for message in harness.chat.calls[-1].input["messages"])
    assert roles == "uattat" + "uatat" + "uat"


async def test_conversations_with_the_same_opening_are_apart_and_belong_to_their_session():
    harness = Harness(reply=finish())
    one, other = (Conversation(harness.runtime, "agent_artist", session_id="ada") for _ in range(2))
    await one.send("Hello.")
    await other.send("Hello.")
    assert one.id != other.id and len(harness.chat.calls) == 2
    for id, session in ((one.id, "eve"), (one.id, None), ("ada", "ada")):
        job = await Conversation(harness.runtime, "agent_artist", id, session_id=session).send("What was said?")
        assert job.error.code == "RESUME_TARGET_NOT_FOUND"
    again = await harness.run("Hello.", session_id="ada", resume_from_run_id=one.id)
    assert (again.status, len(harness.chat.calls)) == ("done", 3)


async def test_a_double_click_joins_and_another_message_is_refused_until_a_cancel():
    harness = Harness([finish(), draw(), finish()], scripts={"text-to-image": [HANG]})
    conversation = Conversation(harness.runtime, "agent_artist")
    await conversation.send("Hello.")
    job, twin = await asyncio.gather(conversation.start("Draw."), conversation.start("Draw."))
    assert job.id == twin.id
    assert (await conversation.send("Hurry.")).error.code == "CONVERSATION_BUSY"
    await harness.fakes["text-to-image"].wait_for_calls()
    await harness.runtime.cancel_job(job.id)
    assert (await conversation.send("Never mind.")).status == "done"
    assert harness.codes == [None, "TOOL_INTERRUPTED"]


async def test_a_failed_message_that_is_sent_again_is_history_once():
    runs = []

    @tool
    async def notify() -> None:
        runs.append(1)

    script = [finish(), [draw(), tool_call("notify")], ProviderError(kind="refused"), finish()]
    harness = Harness(script, agent(tools=[notify]))
    conversation = Conversation(harness.runtime, "agent_artist")
    await conversation.send("Hello.")
    assert (await conversation.send("Draw.")).status == "error"
    harness.chat.script[2] = finish("image_1")
    assert (await conversation.send("Draw.")).status == "done"
    await conversation.send("Thanks.")
    said = [message["content"] for message in harness.chat.calls[-1].input["messages"] if message["role"] == "user"]
    assert (said, len(harness.chat.calls), len(harness.paid)) == (["Hello.", "Draw.", "Thanks."], 5, 1)
    assert runs == [1]


async def test_pruning_spares_a_conversation_in_use_and_deleting_its_session_does_not():
    harness = Harness(
        [draw(), finish(), dispatch("text-to-image", prompt="b")], scripts={"text-to-image": [None, HANG]}
    )
    conversation, runtime = Conversation(harness.runtime, "agent_artist", session_id="ada"), harness.runtime
    await conversation.send("Draw.")
    await conversation.start("Draw more.")
    await harness.fakes["text-to-image"].wait_for_calls(2)
    assert (await runtime.prune(0)).jobs == 0
    await runtime.delete_session("ada")
    assert await runtime.transcripts.read_all(conversation.id) == []
    assert await runtime.assets.list_context(conversation.id) == []


class OwnLoop:
    """Draws, then asks for an edit."""

    def __init__(self):
        self.runs = []

    async def run(self, run):
        self.runs.append(run)
        for index, call in enumerate((draw(), edit("image_1"), finish("image_2"))):
            await asyncio.sleep(0.001)
            await run.on_tool_call(call.name, call.parsed(), f"{len(self.runs)}-{index}")
            await run.on_step_finish({"step_index": index, "tool_calls": [{"name": call.name}], "text": "On it."})
        return {"text": "Done.", "usage": {"total_tokens": 12}}


async def test_a_hosts_loop_that_records_no_turns_stays_loaded_while_its_question_waits():
    loop, gated = OwnLoop(), agent(gates=[permission_gate(ask=["image-to-image"])])
    harness = Harness((), gated, agent_run_impl=loop, ask_user="park")
    job = await harness.run()
    await harness.runtime.answer(job.waiting[0].id, {"confirmed": True})
    assert (await harness.runtime.wait_job(job.id)).output["stepCount"] == 3
    assert (len(loop.runs), harness.paid) == (1, ["text-to-image", "image-to-image"])
    assert (await harness.runtime.get_agent_envelope(job.id)).usage.total_tokens == 12
    await harness.runtime.start_job(task("More.", resume_from_run_id=job.id))
    while len(loop.runs) < 2:
        await asyncio.sleep(0.001)
    assert [message.role for message in loop.runs[1].messages] == ["user", *["assistant", "tool"] * 3, "user"]
    await harness.runtime.aclose()


class PayingLoop:
    """Pays for a turn before each tool call. It hangs in the turn named by `hangs_in`."""

    def __init__(self, *, records, hangs_in=None):
        self.bill, self.records, self.hangs_in = [], records, hangs_in

    async def run(self, run):
        for call in (draw(), edit("image_1"), finish("image_2")):

            async def take_turn(call=call):
                self.bill.append(call.name)
                if self.hangs_in == call.name:
                    self.hangs_in = None
                    await asyncio.Event().wait()
                return [call.name, call.parsed()]

            await run.on_tool_call(*await (run.record_turn(take_turn) if self.records else take_turn()))
        return {"text": "Done."}


async def test_a_hosts_recorded_turns_are_not_paid_for_again_in_another_process():
    loop, gated = PayingLoop(records=True), agent(gates=[permission_gate(ask=["image-to-image"])])
    harness = Harness(
        (), gated, agent_run_impl=loop, ask_user="park", store=InMemoryJobStore(), media=InMemoryMediaStore()
    )
    async with harness.runtime:
        job = await harness.run()
    async with harness.open() as runtime:
        await runtime.answer(job.waiting[0].id, {"confirmed": True})
        assert (await runtime.wait_job(job.id)).status == "done"
    assert loop.bill == ["text-to-image", "image-to-image", "complete_task"]


@pytest.mark.parametrize(("records", "turns"), [(True, 4), (False, 5)])
async def test_a_hosts_loop_that_was_cut_off_goes_on_only_when_it_is_resumed(records, turns):
    loop = PayingLoop(records=records, hangs_in="image-to-image")
    harness = Harness(agent_run_impl=loop, store=InMemoryJobStore(), media=InMemoryMediaStore(), drain_timeout=0)
    async with harness.runtime:
        job = await harness.runtime.start_job(task())
        await until(lambda: len(loop.bill) == 2)
    async with harness.open() as runtime:
        for failed in (await runtime.wait_job(job.id), await runtime.submit_job(task())):
            assert (failed.error.code, len(loop.bill)) == ("CALL_OUTCOME_UNKNOWN", 2)
        assert (await runtime.resume_job(job.id)).status == "done"
    assert (len(loop.bill), harness.paid) == (turns, ["text-to-image", "image-to-image"])


@pytest.mark.parametrize(("records", "turns"), [(True, 3), (False, 5)])
async def test_a_hosts_loop_pays_for_no_turn_again_on_a_resubmit_after_a_budget_stop(records, turns):
    loop = PayingLoop(records=records)
    harness = Harness(agent_run_impl=loop, policy=Policy(prices={"fake": 0.1}))
    jobs = [await harness.run(budget=0.1) for _ in range(3)]
    assert (jobs[0].error.code, len(loop.bill)) == ("BUDGET_EXCEEDED", 2)
    assert records or "record_turn" in jobs[2].error.message
    assert (await harness.runtime.resume_job(jobs[0].id, budget=1)).status == "done"
    assert (len(loop.bill), harness.paid) == (turns, ["text-to-image", "image-to-image"])


async def test_sending_a_failed_message_again_does_not_restart_a_loop_that_records_no_turns():
    loop = PayingLoop(records=False)
    conversation = Conversation(Harness(agent_run_impl=loop, policy=Policy(prices={"fake": 0.1})).runtime, agent())
    codes = [(await conversation.send("Draw.", budget=0.1)).error.code for _ in range(2)]
    assert (codes, len(loop.bill)) == (["BUDGET_EXCEEDED"] * 2, 2)


async def test_a_hosts_turn_that_timed_out_is_not_paid_for_again_by_a_resubmit():
    turns = []

    class TimingOut:
        async def run(self, run):
            await run.record_turn(self.take_turn)

        async def take_turn(self):
            turns.append("paid")
            raise TimeoutError

    runtime = Harness(agent_run_impl=TimingOut()).runtime
    codes = {(await runtime.submit_job(task())).error.code for _ in range(3)}
    assert (codes, turns) == ({"CALL_OUTCOME_UNKNOWN"}, ["paid"])


async def test_the_default_limit_on_cost_bounds_models_that_have_no_price():
    painter, script = fake_model("text-to-image"), [[draw(str(n)) for n in range(50)], finish()]
    runtime = InlineRuntime(
        models=[painter, fake_chat(script)], patterns=[*atomic_patterns(), agent(allow=["text-to-image"])]
    )
    job = await runtime.submit_job(task())
    job = await runtime.resume_job(job.id)
    assert (job.error.code, len(painter.calls)) == ("BUDGET_EXCEEDED", 20)


async def test_a_hosts_loop_that_raises_has_an_envelope():
    class Crashing:
        async def run(self, run):
            raise OSError("the model is gone")

    runtime = Harness(agent_run_impl=Crashing()).runtime
    envelope = await runtime.get_agent_envelope((await runtime.submit_job(task())).id)
    assert (envelope.status, envelope.error_message) == ("errored", "the model is gone")


async def test_a_transcript_store_that_fails_does_not_fail_the_run():
    class Broken:
        async def read(self, run_id, agent_id):
            return []

        async def append(self, run_id, agent_id, message):
            raise OSError("disk full")

    assert (await Harness([draw(), finish()], transcript_store=Broken()).run()).status == "done"


@pytest.mark.parametrize("input", [{"description": "A task"}, {"description": "A task", "prompt": ""}])
async def test_a_missing_prompt_fails_the_job(input):
    job = await Harness().runtime.submit_job({"pattern_id": "agent_artist", "input": input})
    assert job.error.code == "AGENT_SEED_PROMPT_MISSING"
