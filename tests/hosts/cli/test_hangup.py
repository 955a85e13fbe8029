"""Closing the terminal of a command that has a paid call in flight."""

import asyncio
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from orchestral_core import Policy, model
from orchestral_patterns import atomic_patterns
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.hosts.cli.test_terminal import Terminal
from tests.hosts.sample_app import ENVIRONMENT, bill

RUN = "run", "text-generation", "prompt=fox"
PAST_RELAY = 1.1  # signals that are closer together count as one
LOGIN = """
import fcntl, signal, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.{hangup})
from orchestral_hosts.cli import main
main()
"""


@model("acme:talkative", "text-generation")
async def talkative(input, ctx):
    """It has no checkpoint. Once the file `go` exists, it prints for a while and replies."""
    with Path("bill").open("a") as file:
        print(input.prompt, file=file)
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    for stream in (sys.stdout, sys.stderr) * 10:
        print("nearly there", file=stream, flush=True)
        await asyncio.sleep(0.02)
    return f"Of {input.prompt}"


def runtime():
    stores = {"store": SqliteJobStore("state/jobs.db"), "media": DirectoryMediaStore("state/media")}
    return InlineRuntime(**stores, models=[talkative], patterns=atomic_patterns(), policy=Policy(prices={"acme": 0.25}))


@pytest.fixture(autouse=True)
def app(orchestral, monkeypatch):
    monkeypatch.setenv("ORCHESTRAL_APP", f"{__name__}:runtime")


@contextmanager
def closed_afterwards(*words, hangup="SIG_DFL", pipe=False):
    """Run the command on its controlling terminal. After the block, close the terminal and let the call reply."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", LOGIN.format(hangup=hangup), *words]
    streams = {"stdin": theirs} | dict.fromkeys(("stdout", "stderr"), subprocess.PIPE if pipe else theirs)
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, start_new_session=True, **streams) as process:
        try:
            os.close(theirs)
            with open(ours, "rb"):
                yield Terminal(process, ours)
                wait_for_the_call(process)
            for reader in filter(None, (process.stdout, process.stderr)):
                reader.close()
            Path("go").touch()
            process.wait()
        finally:
            process.kill()


def wait_for_the_call(process):
    while not bill():
        assert process.poll() is None
        time.sleep(0.01)


def assert_kept(orchestral):
    (job,) = orchestral("jobs", "--json").json["jobs"]
    assert (orchestral("resume", job["id"]).out, bill()) == ("Of fox\n", ["fox"])


@pytest.mark.parametrize("pipe", [False, True], ids=["terminal", "tee"])
def test_run_keeps_the_call(orchestral, pipe):
    with closed_afterwards(*RUN, pipe=pipe) as screen:
        pass
    assert screen.process.returncode == 130
    assert_kept(orchestral)


def test_batch_keeps_the_call(orchestral):
    Path("rows.csv").write_text("id,Name\n1,fox\n")
    with closed_afterwards("batch", "text-generation", "rows.csv", "prompt={Name}", "--key=id", "-yo", "out") as screen:
        pass
    assert screen.process.returncode == 130
    assert_kept(orchestral)


def test_it_is_never_a_second_signal(orchestral):
    with closed_afterwards(*RUN) as screen:
        wait_for_the_call(screen.process)
        screen.type("Job ", "\x03")
        screen.expect("Interrupted")
        time.sleep(PAST_RELAY)
    assert_kept(orchestral)


def test_a_command_that_ignores_it_finishes():
    with closed_afterwards(*RUN, "-o", "fox.txt", hangup="SIG_IGN") as screen:
        pass
    assert (screen.process.returncode, Path("fox.txt").read_text()) == (0, "Of fox\n")


@pytest.mark.parametrize("after_ctrl_c", [False, True])
def test_serve_keeps_the_call(orchestral, after_ctrl_c):
    with closed_afterwards("serve", "--port", "0") as screen:
        screen.expect("serving: ")
        screen.expect("\n")
        job = {"patternId": "text-generation", "input": {"prompt": "fox"}}
        httpx.post(
            f"{screen.screen.split()[-1].decode()}jobs", json=job, trust_env=False, timeout=60
        ).raise_for_status()
        if after_ctrl_c:
            wait_for_the_call(screen.process)
            screen.type("", "\x03")
            time.sleep(PAST_RELAY)
    assert_kept(orchestral)


def test_mcp_keeps_the_call(orchestral):
    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    call = {"name": "dispatch_pattern", "arguments": {"pattern_id": "text-generation", "input": {"prompt": "fox"}}}
    with closed_afterwards("mcp", "-o", "out") as screen:
        for prompt, message in [
            ("", {"id": 1, "method": "initialize", "params": hello}),
            ("serverInfo", {"method": "notifications/initialized"}),
            ("", {"id": 2, "method": "tools/call", "params": call}),
        ]:
            screen.type(prompt, json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    assert_kept(orchestral)
