"""The official client against the server: in this process, and over standard input and output."""

import asyncio
import base64
import json
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types

from orchestral_core import InputError
from orchestral_hosts.mcp import create_server
from tests.hosts import sample_app
from tests.hosts.sample_app import ENVIRONMENT, bill
from tests.runtime.helpers import until

COMMAND = [str(Path(sys.executable).with_name("orchestral")), "mcp", "--app", "tests.hosts.sample_app:chatty"]
both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@asynccontextmanager
async def connected(person=None, mode="auto", make=sample_app.runtime, **options):
    defaults = {"session_id": "ada", "budget": 1, "daily_budget": 10, "output": "out", "wait": 120}
    async with (
        make() as runtime,
        Client(create_server(runtime, **defaults | options), mode=mode, elicitation_callback=person) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).structured_content


async def run(client, pattern_id, **input):
    return await call(client, "dispatch_pattern", pattern_id=pattern_id, input=input)


class Person:
    """Fills in each form with the next of these: its content, an option's number, or `None` to dismiss it."""

    def __init__(self, *contents):
        self._contents, self.forms = list(contents), []

    async def __call__(self, context, form):
        self.forms.append(form)
        content = self._contents.pop(0)
        if isinstance(content, int):
            content = {"chosen": form.requested_schema["properties"]["chosen"]["enum"][content - 1]}
        return types.ElicitResult(action="cancel" if content is None else "accept", content=content)


@both_protocols
async def test_over_stdio_the_client_lists_tools_runs_a_job_and_answers_its_question(mode, caplog):
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "-o", "out"], env=ENVIRONMENT)
    person, progress = Person(2), []

    async def hear(done, total, message):
        progress.append(message)

    with Path("log").open("w") as log:
        async with Client(stdio_client(server, log), mode=mode, elicitation_callback=person) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            found = await call(client, "find_pattern", query="draw logos")
            logo = {"pattern_id": "meta_logo", "input": {}}
            result = await client.call_tool("dispatch_pattern", logo, progress_callback=hear)
            (served,) = (await client.read_resource("asset://image_1")).contents

    assert names >= {"find_pattern", "dispatch_pattern", "get_job"} and not names & {"answer_question", "add_file"}
    assert "meta_logo" in json.dumps(found)
    (form,), done = person.forms, result.structured_content
    assert form.requested_schema["properties"]["chosen"]["enumNames"] == ["Option 1", "Option 2"]
    offered = Path(form.message.partition("Option 2: ")[2]).read_bytes()
    assert (done["output"]["assets"][0]["handle"], done["cost_usd"], len(bill())) == ("image_1", 0.5, 2)
    assert [block.type for block in result.content] == ["text", "resource_link", "image"]
    assert base64.b64decode(served.blob) == Path(done["files"]["image_1"]).read_bytes() == offered
    assert {"draft-1: done", "draft-2: done"} <= set(progress)
    assert "sha256-" not in result.model_dump_json() + form.model_dump_json()
    assert (set(Path("log").read_text().split()), caplog.text) == ({"loading", "created"}, "")


async def test_a_client_of_an_old_protocol_gets_no_resource_link():
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*COMMAND, "-o", "out", env=ENVIRONMENT, limit=2**22, **pipes)
    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    for message in [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "text-to-image", "arguments": {"prompt": "fox"}}},
    ]:
        process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        reply = json.loads(await process.stdout.readline()) if "id" in message else None
    await process.communicate(b"")
    assert [block["type"] for block in reply["result"]["content"]] == ["text", "text", "image"]


async def test_the_server_takes_over_a_job_only_when_it_is_asked_for():
    job = await sample_app.leave_unfinished()
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "-o", "out"], env=ENVIRONMENT)
    with Path("log").open("w") as log:
        async with Client(stdio_client(server, log)) as client, sample_app.runtime(take_over=False) as reader:
            await run(client, "text-generation", prompt="other")
            assert (await reader.poll_job(job.id)).status == "running"
            assert (await call(client, "get_job", job_id=job.id))["output"] == {"text": "Of slow"}


async def test_sigterm_ends_the_server_while_its_input_is_open():
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*COMMAND, "-o", "out", env=ENVIRONMENT, **pipes)
    process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    assert json.loads(await process.stdout.readline())["id"] == 1
    process.terminate()
    assert await process.wait() == -signal.SIGTERM
    await process.communicate()


@pytest.mark.parametrize("make", [sample_app.runtime, sample_app.with_engine])
async def test_without_forms_the_model_passes_on_the_answer_even_after_a_restart(make):
    async with connected(make=make) as client:
        result = await client.call_tool("dispatch_pattern", {"pattern_id": "meta_logo", "input": {}})
    (question,) = result.structured_content["questions"]
    assert not result.is_error and [block.type for block in result.content].count("image") == 2
    assert "sha256-" not in result.model_dump_json()

    async with connected(make=make, model_answers=True) as client:
        id, first = question["question_id"], question["payload"]["options"][0]["value"]
        wrong = await call(client, "answer_question", question_id=id, answer={"chosen": "image_9"})
        done = await call(client, "answer_question", question_id=id, answer={"chosen": first})
    assert wrong["code"] == "ASK_ANSWER_INVALID"
    assert (done["output"]["assets"][0]["handle"], len(bill())) == ("image_1", 2)


@both_protocols
async def test_each_standard_question_is_a_form(mode):
    async with connected(Person({"confirmed": False}, {"chosen": "1"}, {"copies": 3}), mode) as client:
        done = await run(client, "meta_interview")
    assert done["output"] == {"sure": False, "count": "1", "form": {"name": "Ada", "copies": 3}}


@both_protocols
@pytest.mark.parametrize("content", [None, {"chosen": "image_9"}])
async def test_a_form_that_gives_no_answer_leaves_the_question_open(mode, content):
    async with connected(Person(content, 1), mode) as client:
        paused = await run(client, "meta_logo")
        assert paused["code"] == "JOB_PAUSED" and paused["note"]
        assert "output" in await call(client, "get_job", job_id=paused["job_id"])


@both_protocols
@pytest.mark.parametrize("dismissed", [True, False])
async def test_by_default_only_a_person_answers(mode, dismissed):
    async with connected(Person(None) if dismissed else None, mode) as client:
        paused = await run(client, "meta_logo")
        (question,) = paused["questions"]
        id, first = question["question_id"], question["payload"]["options"][0]["value"]
        refused = await call(client, "answer_question", question_id=id, answer={"chosen": first})
        assert refused["code"] == "UNKNOWN_TOOL" and "answer_question" not in json.dumps(paused)

        async with sample_app.runtime() as terminal:
            (still_open,) = (await terminal.poll_job(paused["job_id"])).waiting
            await terminal.answer(id, {"chosen": still_open.payload["options"][0]["value"]})
        assert "output" in await call(client, "get_job", job_id=paused["job_id"])


async def test_drafts_on_offer_do_not_become_the_latest_image():
    async with connected() as client:
        await run(client, "text-to-image", prompt="fox")
        paused = await run(client, "meta_logo")
        edited = await run(client, "image-to-image", prompt="red")
    assert len(paused["files"]) == 2
    assert edited["output"]["assets"][0]["from"] == [{"handle": "image_1", "role": "source"}]


async def test_a_custom_question_goes_to_the_model():
    async with connected(Person(), model_answers=True) as client:
        (question,) = (await run(client, "meta_custom"))["questions"]
        done = await call(client, "answer_question", question_id=question["question_id"], answer={"width": 4})
    assert done["output"] == {"size": {"width": 4}}


async def test_a_long_job_gives_an_id_that_outlives_the_server():
    async with connected(wait=0) as client:
        running = await run(client, "meta_story", topic="slow")
        await until(lambda: "slow" in bill())
        again = await run(client, "meta_story", topic="slow")
    assert (again["code"], again["job_id"]) == ("JOB_RUNNING", running["job_id"])
    assert again["progress"] == "50% Writing of slow"

    Path("go").touch()
    async with connected() as client:
        assert (await call(client, "get_job", job_id=running["job_id"]))["output"] == {"text": "Of slow"}
    assert bill() == ["opening", "slow"]


async def test_a_job_stops_at_its_budget():
    async with connected(budget=0.3) as client:
        result = await client.call_tool("dispatch_pattern", {"pattern_id": "meta_story", "input": {}})
    assert result.is_error and result.structured_content["code"] == "BUDGET_EXCEEDED"
    assert bill() == ["opening"]


async def test_the_daily_budget_holds_across_parallel_calls_and_restarts(monkeypatch):
    limits = {"budget": 0.25, "daily_budget": 0.75}
    async with connected(**limits) as client:
        await asyncio.gather(*(run(client, "text-generation", prompt=f"take {n}") for n in range(8)))
    assert len(bill()) == 3

    async with connected(**limits) as client:
        refused = await run(client, "text-generation", prompt="one more")
        assert refused["code"] == "SPEND_LIMIT_EXCEEDED" and "renews on" in refused["message"]
        assert "output" in await run(client, "text-generation", prompt=bill()[0])
        monkeypatch.setattr("orchestral_runtime._atomic.call.now_ms", lambda: int(time.time() + 86_400) * 1000)
        assert "output" in await run(client, "text-generation", prompt="one more")
    assert len(bill()) == 4


async def test_the_daily_budget_holds_across_servers():
    limits = {"budget": 0.25, "daily_budget": 0.25}
    async with connected(**limits) as one, connected(**limits) as other:
        await asyncio.gather(run(one, "text-generation", prompt="a"), run(other, "text-generation", prompt="b"))
    assert len(bill()) == 1


async def test_an_uncertain_call_keeps_its_reserve_and_is_not_offered_as_a_retry():
    async with connected(budget=1, daily_budget=0.25) as client:
        lost = await run(client, "text-generation", prompt="lost")
        assert lost["code"] == "CALL_OUTCOME_UNKNOWN" and "ask the user first" in lost["hint"]
        assert (await run(client, "text-generation", prompt="a"))["code"] == "SPEND_LIMIT_EXCEEDED"


async def test_another_sessions_jobs_questions_and_media_do_not_exist():
    async with connected() as client:
        paused = await run(client, "meta_logo")
        assert "image_1" in (await run(client, "text-to-image", prompt="fox"))["files"]
    job, question = {"job_id": paused["job_id"]}, {"question_id": paused["questions"][0]["question_id"]}
    async with connected(session_id="bob", model_answers=True) as client:
        results = [
            await call(client, "get_job", **job),
            await call(client, "cancel_job", **job),
            await call(client, "answer_question", **question, answer={"chosen": "image_1"}),
            (await client.session.call_tool("get_job", {}, request_state=paused["job_id"])).structured_content,
        ]
        with pytest.raises(MCPError, match="HANDLE_NOT_FOUND"):
            await client.read_resource("asset://image_1")
    assert [result["code"] for result in results] == ["JOB_NOT_FOUND"] * 4


async def test_only_media_in_the_named_folders_comes_in(tmp_path):
    async with connected(session_id="painter") as client:
        outside = Path((await run(client, "text-to-image", prompt="fox"))["files"]["image_1"])
    (photos := tmp_path / "photos").mkdir()
    (photos / "fox.png").write_bytes(outside.read_bytes())
    (photos / "notes.png").write_text("not a picture")
    (photos / "link.png").symlink_to(outside)

    async with connected(files=[photos]) as client:
        for path in (str(outside), f"../out/{outside.name}", "link.png", "notes.png", "absent.png", ".", "a\0"):
            assert (await call(client, "add_file", path=path))["code"] == "FILE_NOT_OFFERED"
        added = await call(client, "add_file", path="fox.png")
        assert added == await call(client, "add_file", path=str(photos / "fox.png"))
        edited = await run(client, "image-to-image", prompt="red", references={"source": added["handle"]})
    assert list(edited["files"]) == ["image_2"]
    async with connected() as client:
        assert (await call(client, "add_file", path=str(outside)))["code"] == "UNKNOWN_TOOL"


async def test_media_that_cannot_be_saved_is_still_a_result():
    Path("out").write_text("a file in the folder's place")
    async with connected() as client:
        done = await run(client, "text-to-image", prompt="fox")
    assert done["output"]["assets"] and "no file could be saved" in done["note"]


@pytest.mark.parametrize(
    ("allow", "paid"), [(["meta_story"], []), (["meta_story", "text-generation"], ["opening", "fox"])]
)
async def test_the_allow_list_holds_for_steps_that_a_meta_did_not_declare(allow, paid):
    async with connected(allow=allow) as client:
        result = await run(client, "meta_story")
    assert ("output" in result, bill()) == (bool(paid), paid)


async def test_the_allow_list_holds_after_a_question_and_a_restart():
    async with connected(allow=["meta_gated"]) as client:
        paused = await run(client, "meta_gated")
    async with connected(Person({"confirmed": True}), allow=["meta_gated"]) as client:
        result = await call(client, "get_job", job_id=paused["job_id"])
    assert (result["code"], bill()) == ("SUBAGENT_TOOL_OUT_OF_SCOPE", [])


async def test_a_mistake_is_a_result_that_the_model_can_read():
    async with connected(allow=["text-generation"]) as client:
        for tool, arguments in [
            ("get_job", {"job_id": 1}),
            ("dispatch_pattern", {"pattern_id": "text-generation", "input": {"prompt": f"sha256-{'0' * 64}"}}),
            ("dispatch_pattern", {"pattern_id": "text-generation", "input": {}}),
            ("dispatch_pattern", {"pattern_id": "text-to-image", "input": {"prompt": "fox"}}),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and json.loads(result.content[0].text)["message"]
    assert bill() == []


@pytest.mark.parametrize(
    "options",
    [{"budget": None}, {"daily_budget": float("inf")}, {"session_id": ""}, {"files": ["x"]}, {"allow": ["x"]}],
)
def test_there_is_no_server_without_sound_settings(options):
    with pytest.raises(InputError):
        create_server(sample_app.forgetful(), **{"session_id": "ada", "budget": 1, "daily_budget": 1} | options)
