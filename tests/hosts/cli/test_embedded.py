"""The command inside another program, and beside jobs that are not its own."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.hosts import sample_app
from tests.hosts.sample_app import bill


def signalled_twice_at_once():
    """As when a terminal signals the process, and its parent passes the signal on."""

    async def stop_in_the_call():
        while not bill():
            await asyncio.sleep(0.01)
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(0.3)
        Path("go").touch()

    tasks = []
    return sample_app.with_direct_calls(on_job_created=lambda *_: tasks.append(asyncio.create_task(stop_in_the_call())))


def test_the_programs_own_handler_is_called_and_restored(orchestral):
    heard = []

    def own(number, frame):
        heard.append(number)

    before = signal.signal(signal.SIGTERM, own), signal.getsignal(signal.SIGINT)
    try:
        result = orchestral("run", "text-generation", "prompt=fox", "--app", f"{__name__}:signalled_twice_at_once")
        assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)) == (own, before[1])
    finally:
        signal.signal(signal.SIGTERM, before[0])
    assert (result.code, heard) == (130, [signal.SIGTERM] * 2)
    assert [job["status"] for job in orchestral("jobs", "--json").json["jobs"]] == ["done"]


def test_a_command_runs_off_the_main_thread(orchestral):
    with ThreadPoolExecutor() as threads:
        assert threads.submit(orchestral, "run", "story").result().out == "Of fox\n"


def test_no_command_takes_over_a_job_that_it_was_not_given(orchestral):
    job = asyncio.run(sample_app.leave_unfinished())
    for words in (["jobs"], ["show", job.id], ["quote", "text-to-image", "prompt=a"], ["prune", "--older-than", "1d"]):
        assert orchestral(*words).code == 0
    assert orchestral("run", "text-generation", "prompt=other").code == 0
    assert orchestral("show", job.id, "--json").json["status"] == "running"
    assert orchestral("resume", job.id).out == "Of slow\n"
