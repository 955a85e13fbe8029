import runpy
from pathlib import Path

import pytest
from pydantic import BaseModel

from orchestral_adapters.fake import HANG
from orchestral_core import ExecutionContext, InputError, Job, OrchestralError, Policy, ProviderError, meta
from orchestral_runtime.agents import Toolbox
from tests.adapters.mocks.media import PNG
from tests.runtime.agents.helpers import Harness, agent, edit, finish, plan
from tests.runtime.helpers import recipe

EXAMPLES = Path(__file__).parents[3] / "examples"


class Nothing(BaseModel):
    pass


@meta("meta_ask")
async def ask(input: Nothing, ctx: ExecutionContext) -> dict[str, bool]:
    return {"yes": await ctx.ask_user.confirm("Go on?")}


async def test_handles_belong_to_the_session_and_outlast_a_toolbox():
    harness = Harness()
    first, second, stranger = (Toolbox(harness.runtime, session_id=id) for id in ("ada", "ada", "eve"))
    names = [tool.name for tool in first.descriptors]
    assert names == ["text-to-image", "image-to-image", "find_pattern", "dispatch_pattern"]
    assert (await first.call("text-to-image", {"prompt": "a fox"}))["assets"][0]["handle"] == "image_1"
    (edited,) = (await second.call("image-to-image", edit("image_1").parsed()))["assets"]
    assert edited["from"] == [{"handle": "image_1", "role": "source"}]
    assert (await first.resolve(edited["uri"])).asset_id == harness.fakes.calls[1].output["assets"][0]["assetId"]
    assert (await stranger.call("image-to-image", edit("image_1").parsed()))["code"] == "ASSET_RESOLUTION_FAILED"
    with pytest.raises(InputError, match="HANDLE_NOT_FOUND"):
        await stranger.resolve("image_1")


async def test_a_job_can_be_started_and_read_later_by_its_session_alone():
    harness = Harness(scripts={"text-to-image": [HANG]})
    toolbox = Toolbox(harness.runtime, session_id="ada")
    job = await toolbox.start("text-to-image", {"prompt": "a fox"})
    assert isinstance(job, Job)
    assert (await toolbox.result(job.id))["code"] == "JOB_RUNNING"
    with pytest.raises(OrchestralError, match="JOB_NOT_FOUND"):
        await Toolbox(harness.runtime, session_id="eve").result(job.id)
    await harness.runtime.cancel_job(job.id)
    assert (await toolbox.result(job.id))["inner_code"] == "CANCELLED"
    await harness.runtime.aclose()


async def test_a_parked_job_says_so_and_gives_its_result_once_answered():
    runtime = Harness((), ask, ask_user="park").runtime
    toolbox = Toolbox(runtime, session_id="ada")
    paused = await toolbox.call("dispatch_pattern", {"pattern_id": "meta_ask", "input": {}})
    assert paused["code"] == "JOB_PAUSED"
    await runtime.answer((await runtime.poll_job(paused["job_id"])).waiting[0].id, {"confirmed": True})
    assert await toolbox.result(await runtime.wait_job(paused["job_id"])) == {"yes": True}


async def test_allow_and_budget_hold():
    harness = Harness(policy=Policy(prices={"fake": 0.1}))
    toolbox = Toolbox(harness.runtime, session_id="ada", allow=["meta_plan", "text-to-image"], budget=0.05)
    surf = plan(("text-to-video", {"prompt": "surf"}))
    assert (await toolbox.call(surf.name, surf.parsed()))["via"] == "text-to-video"
    assert (await toolbox.call("text-to-image", {"prompt": "a fox"}))["inner_code"] == "BUDGET_EXCEEDED"
    found = await toolbox.call("find_pattern", {"query": "*"})
    assert ([match["patternId"] for match in found["matches"]], harness.paid) == (["text-to-image", "meta_plan"], [])


async def test_a_repeated_plan_is_one_job_and_an_agent_is_a_pattern_like_any_other():
    harness = Harness([finish("image_1", summary="Nothing to do.")], agent())
    toolbox, fox = Toolbox(harness.runtime, session_id="ada"), plan(("text-to-image", {"prompt": "a fox"}))
    await toolbox.call(fox.name, fox.parsed())
    assert (await toolbox.start(fox.name, fox.parsed())).status == "done"
    await toolbox.add(await harness.runtime.media.put(PNG))
    input = {"description": "Rest", "prompt": "Keep image_2.", "references": {"any": "image_2"}}
    result = await toolbox.call("dispatch_pattern", {"pattern_id": "agent_artist", "input": input})
    assert (result["summary"], result["assets"][0]["handle"]) == ("Nothing to do.", "image_2")
    assert "called image_2 in the task" in harness.shown


async def test_a_model_cannot_order_an_uncertain_call_again():
    harness = Harness(scripts={"text-to-image": [ProviderError(kind="uncertain")]})
    toolbox = Toolbox(harness.runtime, session_id="ada")
    for _ in range(2):
        assert (await toolbox.call("text-to-image", {"prompt": "a fox"}))["inner_code"] == "CALL_OUTCOME_UNKNOWN"
    assert len(harness.paid) == 1
    await harness.runtime.resume_job((await toolbox.start("text-to-image", {"prompt": "a fox"})).id)
    assert (await toolbox.call("text-to-image", {"prompt": "a fox"}))["assets"][0]["handle"] == "image_1"


async def test_the_art_director_example(tmp_path, capsys):
    await runpy.run_path(str(EXAMPLES / "art_director.py"))["main"](tmp_path)
    assert sorted(path.name for path in tmp_path.glob("poster-*")) == [f"poster-{n}.png" for n in (1, 2, 3)]
    assert "Let agent_art-director run image-to-image?" in capsys.readouterr().out


async def test_the_pydantic_ai_example():
    example = runpy.run_path(str(EXAMPLES / "pydantic_ai_agent.py"))
    assert (await example["main"]()).startswith(b"\x89PNG")


async def test_the_allow_list_holds_for_steps_that_a_meta_did_not_declare():
    @recipe("meta_film")
    async def film(ctx, text):
        await ctx.step("text-to-image", {"prompt": "allowed"})
        await ctx.step("text-to-video", {"prompt": "not allowed"})

    harness = Harness((), film)
    toolbox = Toolbox(harness.runtime, session_id="ada", allow=["meta_film", "text-to-image"])
    result = await toolbox.call("dispatch_pattern", {"pattern_id": "meta_film", "input": {}})
    assert (result["inner_code"], harness.paid) == ("SUBAGENT_TOOL_OUT_OF_SCOPE", ["text-to-image"])
