"""A batch whose rows run an agent."""

import pytest

from orchestral_core import ExecutionContext, Policy, meta
from orchestral_hosts.batch import Batch
from orchestral_runtime import DirectoryMediaStore
from orchestral_runtime.agents import permission_gate
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.agents.helpers import Harness, agent, task
from tests.runtime.helpers import Line


@meta("meta_delegating")
async def delegating(input: Line, ctx: ExecutionContext) -> dict:
    return await ctx.step("agent_artist", task(input.text)["input"])


class FailingLoop:
    """Pays for a turn that it does not record, calls a tool, and fails."""

    turns = 0

    async def run(self, run):
        self.turns += 1
        await run.on_tool_call("text-to-image", {"prompt": "a fox"})
        raise OSError("the model is gone")


@pytest.mark.parametrize(
    ("pattern", "templates"),
    [("agent_artist", {"description": "A task", "prompt": "{Name}"}), ("meta_delegating", {"text": "{Name}"})],
)
async def test_an_answered_row_restarts_a_loop_that_records_no_turns_only_on_request(tmp_path, pattern, templates):
    loop, sheet = FailingLoop(), tmp_path / "rows.csv"
    sheet.write_text("SKU,Name\n001,a fox\n")
    stores = {"store": SqliteJobStore(tmp_path / "jobs.db"), "media": DirectoryMediaStore(tmp_path / "media")}
    artist, policy = agent(gates=[permission_gate(ask=["text-to-image"])]), Policy(prices={"fake": 0.1})
    harness = Harness((), artist, delegating, agent_run_impl=loop, ask_user="park", policy=policy, **stores)
    async with harness.runtime as runtime:
        batch = Batch(runtime, tmp_path / "out")

        async def run(**options):
            (row,) = await batch.run(await batch.prepare(pattern, sheet, templates, key="SKU", **options))
            return row

        row = await run()
        await runtime.answer(row.questions[0].id, {"confirmed": True})
        await runtime.wait_job(row.job_id)
        assert ([(await run()).error_code for _ in range(2)], loop.turns) == (["CALL_OUTCOME_UNKNOWN"] * 2, 1)
        await run(redo=["001"])
        assert loop.turns == 2
