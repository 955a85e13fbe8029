"""The manual's app under plain uvicorn, stopped by real signals. The provider's own bill is the judge."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest

from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.hosts.sample_app import ENVIRONMENT, bill
from tests.hosts.web.helpers import ok, until


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@asynccontextmanager
async def uvicorn(app="app"):
    """The process, and a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", f"tests.hosts.web.manual_app:{app}", "--fd", str(listener.fileno())]
        process = await asyncio.create_subprocess_exec(
            *command, env=os.environ | ENVIRONMENT, pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        async with httpx.AsyncClient(base_url=url, timeout=120, trust_env=False) as client:
            ok(await client.get("/jobs"))
            yield process, client
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def start(client, *prompts):
    return ok(await client.post("/jobs", json={"patternId": "meta_chain", "input": {"prompts": prompts}}))["id"]


async def ledger(job_id):
    async with InlineRuntime(store=SqliteJobStore("state/jobs.db"), take_over=False) as reader:
        return [call.status for call in (await reader.spend(job_id)).entries]


@pytest.mark.services
@pytest.mark.parametrize("order", ["stop then start", "start then stop"])
async def test_a_deploy_during_long_direct_calls_finishes_every_job_and_pays_once(order):
    chains = [[f"20 draft {n}", f"0 final {n}"] for n in range(3)]
    async with AsyncExitStack() as stack:
        old, client = await stack.enter_async_context(uvicorn())
        ids = [await start(client, *prompts) for prompts in chains]
        await stack.enter_async_context(client.stream("GET", f"/jobs/{ids[0]}/events"))
        await until(lambda: len(bill()) == 3)
        if order == "start then stop":
            _, client = await stack.enter_async_context(uvicorn())
        assert len(bill()) == 3
        old.terminate()
        await asyncio.wait_for(old.wait(), 60)
        if order == "stop then start":
            assert len(bill()) == 3
            _, client = await stack.enter_async_context(uvicorn())

        await until(lambda: len(bill()) >= 6)  # with no request that could set a job going
        for id, prompts in zip(ids, chains, strict=True):
            await client.get(f"/jobs/{id}/events")
            job = ok(await client.get(f"/jobs/{id}"))
            assert (job["status"], job["output"], job["spend"]["total"]) == ("done", {"prompts": prompts}, 0.08)
    assert sorted(bill()) == sorted(prompt for prompts in chains for prompt in prompts)


@pytest.mark.parametrize("app", ["app", pytest.param("mounted", marks=pytest.mark.services)])
async def test_one_signal_ends_the_streams_and_a_second_cuts_the_call_off(app):
    async with uvicorn(app) as (server, client):
        id = await start(client, "600 draft", "0 final")
        async with client.stream("GET", f"/jobs/{id}/events") as events:
            await until(bill)
            server.send_signal(signal.SIGINT)
            await asyncio.wait_for(events.aread(), 60)
        await asyncio.sleep(1.2)
        assert server.returncode is None
        server.terminate()
        await asyncio.wait_for(server.wait(), 60)
    assert (bill(), await ledger(id)) == (["600 draft"], ["uncertain"])


@pytest.mark.services
async def test_a_response_that_never_ends_does_not_keep_the_runtime_paying():
    async with uvicorn() as (server, client):
        id = await start(client, *(f"3 part {n}" for n in range(20)))
        async with client.stream("GET", f"/own/{id}"):
            await until(bill)
            server.terminate()
            await asyncio.wait_for(server.wait(), 50)
    assert await ledger(id) == ["billed"] * len(bill()) and len(bill()) < 10
