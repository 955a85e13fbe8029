"""Spend limits and reports on a long ledger, and jobs in an outage.

python benchmarks/service.py ledger [POSTGRES_URL]    (in new schemas of that database; without it, on SQLite)
python benchmarks/service.py outage

With ORDER_IDS=1 in the environment, each line's metadata also has an id of its own, which is the worst case.
"""

import asyncio
import os
import sys
import tempfile
import time
import uuid
from collections import Counter
from datetime import UTC, datetime

import psycopg

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_core import JobSpec, Policy, ProviderError, SpendLimit, model
from orchestral_core.memory import InMemoryMediaStore
from orchestral_core.record import Admit, Call, Cap, Intent, Row
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

MONTH = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def spec(n):
    labels = {"session_id": f"customer-{n % 1000}", "metadata": {"campaign": f"campaign-{n % 50}"}}
    return JobSpec(pattern_id="text-generation", input={"prompt": str(n)}, **labels)


def line(n, lines):
    """All lines fall in this month, and come from 1,000 sessions, 50 campaigns and 4 models."""
    id, at = f"{n:032x}", int(MONTH.timestamp() * 1000) + n * 28 * 86_400_000 // lines
    call = Call(id, id, id, id, id * 2, "text-generation", "", f"acme:{n // 7 % 4}", "billed", at, 0.01, 0.01, at)
    order = f',"order":"{n}"' if os.environ.get("ORDER_IDS") else ""
    metadata = f'{{"campaign":"campaign-{n % 50}"{order}}}'
    labels = {"session_id": f"customer-{n * 7919 % 1000}", "metadata_json": metadata}
    return call._replace(output_json=f'{{"text":"{"x" * 200}"}}', **labels)


async def fill(store, lines, url, schema):
    await store.calls(id="")  # which makes the tables
    if url is None:
        for start in range(0, lines, 1000):
            await store.commit([line(n, lines) for n in range(start, start + 1000)], sync=False)
        return
    with psycopg.connect(url, options=f"-c search_path={schema}", autocommit=True) as connection:
        with connection.cursor().copy(f"COPY calls (n, {', '.join(Call._fields)}) FROM STDIN") as copy:
            for n in range(lines):
                copy.write_row((n, *line(n, lines)))
        while connection.execute("SELECT summarize()").fetchone()[0]:  # as the stores' heartbeats would have
            pass
        connection.execute("VACUUM ANALYZE")


async def timed(work):
    began, cpu = time.perf_counter(), time.process_time()
    await work
    return time.perf_counter() - began, time.process_time() - cpu


async def ledger(folder, url=None):
    @model("acme:write", "text-generation")
    async def write(input, ctx):
        return input.prompt

    limits = [SpendLimit(1e6, per="session", period="month"), SpendLimit(1e6, per="metadata.campaign")]
    options = {"models": [write], "patterns": atomic_patterns(), "media": InMemoryMediaStore()}
    for lines in (1000, 1_000_000):
        name = f"ledger_{uuid.uuid4().hex}"
        store = PostgresJobStore(url, schema=name, timeout=60) if url else SqliteJobStore(f"{folder}/{name}.db")
        policy = Policy(prices={"acme": 0.01}, spend_limits=limits)
        async with InlineRuntime(store=store, policy=policy, take_over=False, **options) as runtime:
            await fill(store, lines, url, name)
            first_job, waits = asyncio.create_task(timed(runtime.submit_job(spec(0)))), []
            while not first_job.done():
                waits.append((await timed(store.commit([line(0, lines)], sync=False)))[0])
                await asyncio.sleep(0.05)
            first = first_job.result()
            print(f"{lines:,} lines: the first job, which adds up the ledger, {first[0]:.2f} s ({first[1]:.2f} CPU)")
            print(f"  the longest wait of another write meanwhile: {max(waits):.2f} s")
            await store.commit(
                [Admit(Row("job", "job", None, "p", "job", "running", "{}", None, None, "pattern", 1, 1))]
            )
            caps = (Cap("session", "month", 1e6), Cap("metadata.campaign", None, 0))  # both are read, and it is refused
            checks = [Intent(line(n, 1000)._replace(id="new", job_id="job"), caps) for n in range(1000)]
            wall, cpu = min([await timed(store.commit(checks, sync=False)) for _ in range(20)])
            print(f"  checking two limits: {wall * 1000:.0f} us ({cpu * 1000:.0f} CPU)")
            for names in (["session"], ["session", "model"], ["day"], ["metadata.campaign"]):
                wall, cpu = await timed(runtime.spend_report(names, since=MONTH))
                print(f"  report by {', '.join(names)}: {wall:.2f} s ({cpu:.2f} CPU)", flush=True)


async def outage(folder):
    calls, began = Counter(), time.monotonic()

    @model("acme:write", "text-generation")
    async def write(input, ctx):
        is_down = time.monotonic() - began < 60
        calls["refused" if is_down else "served"] += 1
        await asyncio.sleep(0.05)
        if is_down:
            raise ProviderError(kind="transient", http_status=503)
        return input.prompt

    options = {"store": SqliteJobStore(f"{folder}/jobs.db"), "policy": Policy(outage_wait=600)}
    async with InlineRuntime(models=[write], patterns=atomic_patterns(), **options) as runtime:
        jobs = await asyncio.gather(*(runtime.submit_job(spec(n)) for n in range(300)))
    print(f"{Counter(job.status for job in jobs)} after {time.monotonic() - began:.0f} s; calls: {calls}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run({"ledger": ledger, "outage": outage}[sys.argv[1]](folder, *sys.argv[2:]))
