import asyncio
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_core.memory import InMemoryMediaStore
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.fleet.cluster import REPOSITORY
from tests.fleet.provider import Provider
from tests.fleet.racer import CREDITS, spec
from tests.fleet.user_app import PRICE
from tests.runtime.test_fairness import calls_ahead_of_a_single_job
from tests.runtime.test_webhooks import each_end_and_question_is_delivered_once


async def assert_limits_held(runtime, provider):
    bill = Counter(call.prompt.split()[0] for call in provider.charges)
    assert {session: calls * PRICE for session, calls in bill.items()} == CREDITS
    report = await runtime.spend_report(["session"])
    assert {row.group["session"]: (row.calls, row.total) for row in report} == {
        session: (calls, calls * PRICE) for session, calls in bill.items()
    }
    ends = Counter(job.error and job.error.code for job in (await runtime.list_jobs(limit=1000)).jobs)
    assert ends == {None: bill.total(), "SPEND_LIMIT_EXCEEDED": 200 - bill.total()}
    print("calls by process:", Counter(call.worker for call in provider.charges))


async def test_two_processes_on_sqlite_race_200_jobs(tmp_path):
    with closing(Provider()) as provider, ExitStack() as stack:
        command = [sys.executable, "-m", "tests.fleet.racer", tmp_path / "jobs.db", provider.url]
        pipes = {"cwd": REPOSITORY, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        racers = [stack.enter_context(subprocess.Popen([*command, first], **pipes)) for first in "01"]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 2
        for racer in racers:
            racer.stdin.close()
        assert [racer.wait(120) for racer in racers] == [0, 0]
        async with InlineRuntime(store=SqliteJobStore(tmp_path / "jobs.db")) as runtime:
            await assert_limits_held(runtime, provider)


async def test_three_workers_on_postgres_race_200_jobs(cluster):
    # On a busy machine, a burst can make Temporal lose an attempt, which only a timeout brings back.
    cluster.settings |= {"credits": CREDITS, "heartbeat_timeout": 30}
    await cluster.start_workers(3, jobs=20)
    client = await cluster.client()
    jobs = []
    for first in range(0, 200, 20):
        jobs += await asyncio.gather(*(client.start_job(spec(n)) for n in range(first, first + 20)))
    await asyncio.gather(*(client.wait_job(job.id) for job in jobs))
    await assert_limits_held(client, cluster.provider)


async def test_sessions_take_turns_at_the_fleets_slots(conninfo):
    assert await calls_ahead_of_a_single_job({"store": PostgresJobStore(conninfo), "media": InMemoryMediaStore()}) <= 5


async def test_webhooks_leave_a_shared_outbox_once(conninfo):
    await each_end_and_question_is_delivered_once(lambda: PostgresJobStore(conninfo), media=InMemoryMediaStore())
