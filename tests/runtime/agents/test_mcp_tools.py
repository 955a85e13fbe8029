import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from orchestral_adapters.fake import tool_call
from orchestral_adapters.mcp import mcp_tools
from orchestral_core import InputError, PatternRegistry, RegistryError
from orchestral_runtime.agents import Conversation, permission_gate
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.agents import mcp_server
from tests.runtime.agents.helpers import Harness, agent, finish


@pytest.fixture
def bill(tmp_path, monkeypatch):
    path = tmp_path / "bill"
    path.touch()
    monkeypatch.setattr(sys, "argv", ["server", str(path)])
    return lambda: path.read_text().splitlines()


def over_stdio(folder):
    arguments = [mcp_server.__file__, str(Path(folder, "bill")), str(os.getpid())]
    return Client(StdioServerParameters(command=sys.executable, args=arguments))


def order(word, then=None):
    return tool_call("order", ctx=word, **({"then": then} if then else {}))


async def test_every_page_of_tools_is_offered_under_a_portable_name(bill):
    async with Client(mcp_server.server) as client:
        tools = await mcp_tools(client)
        names = [tool.name for tool in tools]
        harness = Harness([[tool_call(name) for name in names], finish()], agent(tools=tools))
        await harness.run()
        assert [tool.name for tool in await mcp_tools(client, prefix="a_", only=["files.read"])] == ["a_files_read"]
        with pytest.raises(InputError, match=r"no tool 'oder'.*order, photo"):
            await mcp_tools(client, only=["oder"])
    assert names[:2] + names[3:4] == ["order", "photo", "files_read"] and len(names[4]) == 64
    assert sorted(bill()) == sorted(f"{name} " for name in mcp_server.NAMES)
    offered = {each["name"]: each["inputSchema"] for each in harness.chat.calls[0].input["tools"]}
    assert offered["order"] == mcp_server.SCHEMA
    with pytest.raises(RegistryError, match="AGENT_TOOL_NAME_CONFLICT"):
        PatternRegistry().register(agent(tools=tools + tools))


async def test_results_and_errors_are_external_text_and_media_gets_a_handle(bill):
    calls = [tool_call("photo"), order("a", "fail"), order("b", "refuse"), order("x" * 81), tool_call("order", no=1)]
    async with Client(mcp_server.server) as client:
        harness = Harness([calls, finish("image_1")], agent(tools=await mcp_tools(client)))
        job = await harness.run()
    assert harness.codes == [None, "TOOL_FAILED", "TOOL_FAILED", "INVALID_INPUT", "INVALID_INPUT"]
    photo, failed, refused = harness.results[0], harness.results[1]["message"], harness.results[2]["message"]
    assert all(text.count("</untrusted>") == 1 and text.endswith("</untrusted>") for text in (photo, failed, refused))
    assert all(part in photo for part in ("image_1", "stock://licence", "By Ada", "could not be stored"))
    assert "out of stock" in refused and len(bill()) == 3
    assert await harness.runtime.media.read(job.output["assets"][0]["assetId"]) == mcp_server.PNG


async def test_a_server_cannot_name_stored_media(bill):
    async with Client(mcp_server.server) as client:
        harness = Harness((), agent(tools=await mcp_tools(client)))
        digest = (await harness.runtime.media.put(mcp_server.PNG)).asset_id.removeprefix("sha256-")
        harness.chat.script.extend([order(digest, "structured"), finish("image_1"), finish()])
        assert (await harness.run()).output["assets"] == []
    assert "[asset]" in harness.results[0] and harness.codes[1] == "UNRESOLVED_DELIVERABLE"


async def test_gates_apply_under_either_name(bill):
    gate = permission_gate(deny=["files.read"], ask=["s_order"])
    script = [[tool_call("s_files_read"), tool_call("s_order", ctx="tea")], finish()]
    async with Client(mcp_server.server) as client:
        tools = await mcp_tools(client, prefix="s_", only=["files.read", "order"])
        harness = Harness(script, agent(tools=tools, gates=[gate]), ask_user="park")
        job = await harness.run()
        assert bill() == [] and "tea" in job.waiting[0].payload["body"]
        await harness.runtime.answer(job.waiting[0].id, {"confirmed": True})
        await harness.runtime.wait_job(job.id)
    assert (harness.codes, bill()) == (["TOOL_DENIED", None], ["order tea"])


async def test_a_closed_client_is_a_plain_failure(bill):
    async with Client(mcp_server.server) as client:
        harness = Harness([order("tea"), finish()], agent(tools=await mcp_tools(client)))
    assert ((await harness.run()).status, harness.codes) == ("done", ["TOOL_FAILED"])


@pytest.mark.parametrize(("status", "type"), [(504, "text/html"), (200, "text/html"), (200, "application/json")])
async def test_a_gateway_that_loses_the_reply_stops_the_job_before_the_model_can_repeat_the_call(bill, status, type):
    class Gateway(httpx2.ASGITransport):
        async def handle_async_request(self, request):
            reply = await super().handle_async_request(request)
            return httpx2.Response(status, headers={"content-type": type}, content=b"<") if bill() else reply

    app = mcp_server.server.streamable_http_app(json_response=True, stateless_http=True)
    async with (
        app.router.lifespan_context(app),
        httpx2.AsyncClient(transport=Gateway(app)) as http,
        Client(streamable_http_client("http://127.0.0.1:8000/mcp", http_client=http)) as client,
    ):
        job = await Harness([order("tea"), order("tea"), finish()], agent(tools=await mcp_tools(client))).run()
    assert (job.error and job.error.code, bill()) == ("CALL_OUTCOME_UNKNOWN", ["order tea"])


KILLED = """
import asyncio, os, signal, sys
from orchestral_adapters.mcp import mcp_tools
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.agents.helpers import Harness, agent
from tests.runtime.agents.test_mcp_tools import order, over_stdio

def die(turn):
    return os.kill(os.getpid(), signal.SIGKILL) if turn.number == 3 else turn

async def main(folder, then):
    async with over_stdio(folder) as client:
        shopper = agent(tools=await mcp_tools(client), modifiers=[die])
        await Harness([order("tea"), order("jam", then)], shopper, store=SqliteJobStore(f"{folder}/jobs.db")).run()

asyncio.run(main(*sys.argv[1:]))
"""


def run_until_killed(folder, then):
    command = [sys.executable, "-c", KILLED, folder, then]
    assert subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True).returncode == -9


async def continued(client, folder, **options):
    shopper = agent(tools=await mcp_tools(client, **options))
    return Harness([None, None, finish()], shopper, store=SqliteJobStore(folder / "jobs.db"))


@pytest.mark.services
async def test_a_killed_agent_continues_without_repeating_its_calls(tmp_path, bill):
    run_until_killed(tmp_path, "")
    async with over_stdio(tmp_path) as client, (harness := await continued(client, tmp_path)).runtime as runtime:
        (job,) = (await runtime.list_jobs()).jobs
        assert (await runtime.wait_job(job.id)).status == "done"
    assert (bill(), len(harness.chat.calls)) == (["order tea", "order jam"], 1)
    assert "order jam" in harness.results[1]


@pytest.mark.services
@pytest.mark.parametrize("idempotent", [[], ["order"]])
async def test_a_call_in_flight_at_a_kill_is_repeated_only_on_request(tmp_path, bill, idempotent):
    run_until_killed(tmp_path, "kill the client")
    async with over_stdio(tmp_path) as client:
        harness = await continued(client, tmp_path, idempotent=idempotent)
        async with harness.runtime as runtime:
            job = await runtime.wait_job((await runtime.list_jobs()).jobs[0].id)
            if not idempotent:
                assert {job.error.code, (await harness.run()).error.code} == {"CALL_OUTCOME_UNKNOWN"}
                assert bill() == ["order tea", "order jam"]
                job = await runtime.resume_job(job.id)
    assert (job.status, bill()) == ("done", ["order tea", "order jam", "order jam"])


@pytest.mark.services
async def test_a_server_that_dies_in_a_call_stops_the_job_before_the_model_can_repeat_it(tmp_path, bill):
    async with over_stdio(tmp_path) as client:
        harness = Harness(reply=order("tea", "exit"))
        harness.runtime.registry.register(agent("agent_shopper", tools=await mcp_tools(client)))
        conversation = Conversation(harness.runtime, "agent_shopper")
        jobs = [await conversation.send("Buy tea.") for _ in range(2)]
    assert (jobs[0].error.code, jobs[1].id) == ("CALL_OUTCOME_UNKNOWN", jobs[0].id)
    assert (bill(), len(harness.chat.calls)) == (["order tea"], 1)
