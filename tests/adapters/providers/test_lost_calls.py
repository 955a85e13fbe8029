"""Finding an order that the provider took on, and whose reply never came."""

import asyncio
import os
import random
import signal
import sys
import threading
from pathlib import Path

import pytest

from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.mocks.server import HANG_UP, LoseReply, Reply
from tests.adapters.providers.vendors import QUEUES, ledger, made, run_one, runtime_of, until

pytestmark = pytest.mark.parametrize("name", [*QUEUES, "elevenlabs"])

# For each session that it reads, it forks a process that prints its id, submits the job, and waits to be killed.
LAUNCHER = """
import asyncio, os, sys
from orchestral_runtime.sqlite import SqliteJobStore
from tests.adapters.providers.vendors import VENDORS, runtime_of

async def main(name, url, path, session):
    async with runtime_of(VENDORS[name].model(url), store=SqliteJobStore(path)) as runtime:
        print(os.getpid(), flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        await runtime.submit_job(VENDORS[name].spec.model_copy(update={"session_id": session}))
        await asyncio.sleep(60)

while session := sys.stdin.readline().strip():
    if os.fork() == 0:
        asyncio.run(main(*sys.argv[1:], session))
        os._exit(1)
    print(os.wait()[1], flush=True)
"""


def in_session(vendor, session):
    return vendor.spec.model_copy(update={"session_id": session})


async def request_ids(runtime, job):
    return [entry.request_id for entry in (await runtime.spend(job.id)).entries]


def ids_of(mock):
    return [order.get("request_id") or order["id"] for order in mock.accepted]


async def test_a_lost_reply_is_found_on_any_page_and_fetched(vendor, mock):
    async with runtime_of(vendor.model(mock.url)) as runtime:
        await runtime.submit_job(in_session(vendor, "earlier"))
        mock.page_size = 1
        mock.next("order", LoseReply())
        job = await runtime.submit_job(vendor.spec)
        assert (await made(runtime, job), len(mock.seen("list"))) == ([vendor.media], 2)
        assert (await ledger(runtime, job), await request_ids(runtime, job)) == ([("billed", None)], ids_of(mock)[1:])
    assert vendor.capability != "text-to-speech" or [word["text"] for word in job.output["words"]] == ["a", "fox"]


async def test_an_order_that_never_arrived_takes_no_other_job(vendor, mock):
    (field,) = vendor.spec.input
    await run_one(vendor.model(mock.url), {field: "a hen"})
    await run_one(vendor.model(mock.url, model_id="acme/other"), vendor.spec.input)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        await runtime.submit_job(in_session(vendor, "earlier"))
        mock.next("order", HANG_UP)
        assert (await runtime.submit_job(vendor.spec)).error.code == "CALL_OUTCOME_UNKNOWN"


async def test_an_equal_order_from_long_before_is_no_match(vendor, mock):
    await run_one(vendor.model(mock.url), vendor.spec.input)
    mock.accepted[0] |= dict.fromkeys(("sent_at", "created_at"), "2020-01-01T00:00:00Z") | {"date_unix": 1}
    mock.next("order", LoseReply())
    assert (await run_one(vendor.model(mock.url), vendor.spec.input))[1] == [vendor.media]


@pytest.mark.parametrize("fate", [LoseReply(), HANG_UP], ids=["accepted", "never arrived"])
async def test_two_equal_orders_in_flight_are_never_confused(vendor, mock, fate):
    accepted, release = threading.Event(), threading.Event()
    mock.next("order", LoseReply(lambda: (accepted.set(), release.wait(60))), fate)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        first = await runtime.start_job(in_session(vendor, "first"))
        await until(accepted.is_set)
        second = await runtime.submit_job(in_session(vendor, "second"))
        release.set()
        codes = [job.error.code for job in (await runtime.wait_job(first.id), second)]
    assert (codes, len(mock.seen("order"))) == (["CALL_OUTCOME_UNKNOWN"] * 2, 2)


@pytest.mark.parametrize("reply", [Reply(b"", 403), Reply(b"", 503), Reply(b"<html>"), Reply({})], ids=str)
async def test_a_list_that_fails_leaves_the_call_for_a_resume_to_find(vendor, mock, reply):
    mock.next("order", LoseReply())
    mock.always("list", reply)
    async with runtime_of(vendor.model(mock.url)) as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert job.error.code == "CALL_OUTCOME_UNKNOWN"
        mock.always("list", None)
        assert ((await runtime.resume_job(job.id)).status, len(mock.seen("order"))) == ("done", 1)


async def test_recovery_can_be_turned_off(vendor, mock):
    mock.next("order", LoseReply())
    job, _ = await run_one(vendor.model(mock.url, recover=False), vendor.spec.input)
    assert (job.error.code, mock.seen("list")) == ("CALL_OUTCOME_UNKNOWN", [])


@pytest.mark.services
async def test_a_hundred_kills_before_the_checkpoint_cost_nothing_twice(name, vendor, mock, tmp_path):
    path, chance, pipe = tmp_path / "jobs.db", random.Random(16), asyncio.subprocess.PIPE
    arguments = "-c", LAUNCHER, name, mock.url, path
    launcher = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=Path(__file__).parents[3], stdin=pipe, stdout=pipe
    )
    try:
        for number in range(100):  # every order equals all the others
            launcher.stdin.write(b"%d\n" % number)
            pid = int(await launcher.stdout.readline())
            delay = chance.choice([0, chance.random() / 100])  # as the order is taken, or during the search for it
            kill = threading.Timer(delay, os.kill, [pid, signal.SIGKILL])
            mock.next("order", LoseReply(kill.start if delay else kill.run))
            launcher.stdin.write(b"go\n")
            assert int(await launcher.stdout.readline()) == signal.SIGKILL
            async with runtime_of(vendor.model(mock.url), store=SqliteJobStore(path)) as runtime:
                job = await runtime.submit_job(in_session(vendor, str(number)))
                assert (job.status, await request_ids(runtime, job)) == ("done", ids_of(mock)[number:])
    finally:
        launcher.stdin.close()
        await launcher.wait()
    assert len(mock.seen("order")) == 100
