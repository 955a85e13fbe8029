import asyncio
import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestral_core import OrchestralError
from orchestral_runtime import BlockingRuntime, InlineRuntime
from tests.pages import ROOT
from tests.runtime.helpers import Provider, make_runtime, request, say

FORKING = """
import asyncio, gc, os, sys, time
from orchestral_runtime import BlockingRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import Provider, make_runtime, request

async def slow(ctx):
    await asyncio.to_thread(time.sleep, 0.5)
    await asyncio.to_thread(print, "served", flush=True)

provider = Provider(script={"parent": [slow], "last": [slow]})
client = BlockingRuntime(make_runtime(provider, store=SqliteJobStore(sys.argv[1]), drain_timeout=None))
job = client.start_job(request(text="parent"))
while not provider.calls:
    time.sleep(0.01)
if os.fork() == 0:
    own = client.submit_job(request(text="child"))
    gc.collect()
    print(own.status, client.wait_job(job.id).output["text"], provider.calls, flush=True)
    sys.exit()
assert os.wait()[1] == 0
client.start_job(request(text="last"))
while len(provider.calls) < 2:
    time.sleep(0.01)
"""


def test_it_has_every_call_of_the_async_class():
    calls = {name for name, _ in inspect.getmembers(InlineRuntime, inspect.isfunction) if name[0] != "_"} - {"aclose"}
    assert calls <= vars(BlockingRuntime).keys()
    assert inspect.signature(BlockingRuntime.list_jobs) == inspect.signature(InlineRuntime.list_jobs)


def test_a_started_job_keeps_running_and_any_thread_may_call():
    served = threading.Event()

    async def serve(ctx):
        served.set()

    provider = Provider(script={"x": [serve]})
    with BlockingRuntime(make_runtime(provider)) as client, ThreadPoolExecutor(8) as pool:
        job = client.start_job(request())
        assert served.wait(30)
        assert [event.type for event in client.events(job.id)] == ["job:started", "job:completed"]
        assert {said.text for said in pool.map(lambda _: client.run(say, {"text": "y"}), range(8))} == {"y!1"}
        with pytest.raises(OrchestralError, match="JOB_NOT_FOUND"):
            client.poll_job("none")
        with pytest.raises(OrchestralError, match="BLOCKING_CALL_ON_LOOP"):
            client.call(client.poll_job, job.id)
    with pytest.raises(OrchestralError, match="RUNTIME_CLOSED"):
        client.start_job(request())
    with client:
        assert client.poll_job(job.id).status == "done"


async def test_it_works_where_a_loop_is_running_as_in_a_notebook():
    with BlockingRuntime(make_runtime(Provider())) as client:
        assert client.submit_job(request()).status == "done"
        assert client.call(asyncio.get_running_loop) is not asyncio.get_running_loop()


def test_a_fork_leaves_the_parents_job_alone_and_an_exit_waits_for_a_paid_call(tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, tmp_path / "jobs.db"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["served", "done parent!1 ['parent', 'child']", "served"]
