"""Every public call, route and command, on a store of 1,000 jobs and on one of 100,000.

usage: python benchmarks/growth.py FOLDER [--jobs N ...] [--postgres CONNINFO]

The stores are built in FOLDER on the first run, by copying the records of real jobs, and each run works on a copy. With
--postgres they are built in new schemas on every run, and the commands are left out. A tenth of the jobs belong to one
session, which most calls use. The table shows milliseconds of CPU in this process (wall time with --postgres), and in
brackets the longest time for which a call held the event loop, if that is above 20 ms.
"""

import argparse
import asyncio
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx
from fastapi import FastAPI

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_core import JobSpec, Policy, model
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import Admit, Emit, Move
from orchestral_hosts.web import create_router
from orchestral_patterns import atomic_patterns
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

SESSION = "ada"
_IDS = re.compile(r"sha256-[0-9a-f]{64}")


@model("acme:draw", "text-to-image")
async def draw(input, ctx):
    return b'<svg xmlns="http://www.w3.org/2000/svg">' + input.prompt.encode() + b"</svg>"


def runtime_on(store, folder):
    options = {"models": [draw], "patterns": atomic_patterns(), "policy": Policy(prices={"acme": 0.01})}
    return InlineRuntime(store=store, media=DirectoryMediaStore(folder / "media"), **options)


def spec(prompt, session=SESSION):
    return JobSpec(pattern_id="text-to-image", input={"prompt": prompt}, session_id=session, metadata={"team": "red"})


async def fill(store, folder, jobs):
    """Store one job a minute, up to now. One in a thousand was cancelled."""
    async with runtime_on(memory := InMemoryJobStore(), folder) as runtime:
        real = await runtime.submit_job(spec("the original"))
        row, (call,) = await memory.row(real.id), await memory.calls(account=real.id)
        events = await memory.events(real.id, 0, 100)

    def copy(n):
        at, key = row.created_at - (jobs - n) * 60_000, hashlib.sha256(b"%d" % n).hexdigest()
        id, session = f"{at:012x}{n:020x}", SESSION if n % 10 == 0 else f"customer-{n % 997}"

        def own(text):
            return text and _IDS.sub(f"sha256-{key}", text).replace(f'"{SESSION}"', f'"{session}"')

        labels = {"root_id": id, "key": key, "session_id": session}
        queued = row._replace(id=id, status="queued", created_at=at, updated_at=at, output_json=None, **labels)
        yield Admit(queued._replace(spec_json=own(row.spec_json)))
        yield from (Emit(id, event.type, at, own(event.data_json)) for event in events[:-1])
        yield call._replace(id=id, account=id, job_id=id, started_at=at, ended_at=at, output_json=None, **labels)
        yield Move(id, "cancelled", at) if n % 1000 == 500 else Move(id, "done", at, own(row.output_json))

    for start in range(0, jobs, 500):
        await store.commit([write for n in range(start, start + 500) for write in copy(n)], sync=False)


async def timed(work, clock):
    """The time that `work` takes, and the most CPU time that passes on this thread between two turns of the loop."""
    held, loop, last = 0.0, asyncio.get_running_loop(), time.thread_time()

    def look():
        nonlocal held, last, timer
        held, last = max(held, time.thread_time() - last), time.thread_time()
        timer = loop.call_later(0.005, look)

    timer, began = loop.call_later(0.005, look), clock()
    result = await work
    seconds, held = clock() - began, max(held, time.thread_time() - last)
    timer.cancel()
    if isinstance(result, httpx.Response):
        result.raise_for_status()
    return f"{seconds * 1000:,.1f}" + (f" [{held * 1000:,.0f}]" if held > 0.02 else "")


async def events_of(runtime, job_id):
    return [event async for event in runtime.events(job_id)]


async def status_of(request):
    return (await request).status_code


def calls(runtime, web, job):
    """Each is timed after a first try, unless its name ends with "!"."""
    asset, new = job.output["assets"][0]["assetId"], lambda: str(uuid.uuid4())
    body = {"patternId": "text-to-image", "input": {"prompt": "a fox"}}
    return {
        "submit_job, new": lambda: runtime.submit_job(spec(new())),
        "submit_job, repeated": lambda: runtime.submit_job(spec("a fox")),
        "quote": lambda: runtime.quote(spec(new())),
        "explain": lambda: runtime.explain("text-to-image"),
        "poll_job, latest": lambda: runtime.poll_job(job.id, latest=True),
        "wait_job": lambda: runtime.wait_job(job.id),
        "resume_job": lambda: runtime.resume_job(job.id),
        "events": lambda: events_of(runtime, job.id),
        "spend": lambda: runtime.spend(job.id),
        "spend_report": lambda: runtime.spend_report(["month", "model"]),
        "spend_report, one session": lambda: runtime.spend_report(["day"], session_id=SESSION),
        "uncertain_calls": runtime.uncertain_calls,
        "recover": runtime.recover,
        "abandon_orphaned_jobs": runtime.abandon_orphaned_jobs,
        "list_jobs": runtime.list_jobs,
        "list_jobs, latest": lambda: runtime.list_jobs(latest=True),
        "list_jobs, running": lambda: runtime.list_jobs(status=["running"]),
        "list_jobs, a status that none has": lambda: runtime.list_jobs(status=["error"]),
        "list_jobs, a pattern that none has": lambda: runtime.list_jobs(pattern_id="text-to-video"),
        "list_jobs, metadata that all have": lambda: runtime.list_jobs(metadata={"team": "red"}),
        "list_jobs, metadata that none has": lambda: runtime.list_jobs(metadata={"team": "blue"}),
        "list_jobs, session and metadata": lambda: runtime.list_jobs(session_id="customer-1", metadata={"team": "red"}),
        "POST /jobs": lambda: web.post("/jobs", json=body),
        "POST /quote": lambda: web.post("/quote", json=body),
        "POST /assets": lambda: web.post("/assets", content=f'<svg xmlns="http://www.w3.org/2000/svg">{new()}</svg>'),
        "GET /patterns": lambda: web.get("/patterns"),
        "GET /jobs": lambda: web.get("/jobs?latest=true"),
        "GET /jobs, a status that none has": lambda: web.get("/jobs?status=error"),
        "GET /jobs/ID": lambda: web.get(f"/jobs/{job.id}"),
        "GET /jobs/ID/events": lambda: web.get(f"/jobs/{job.id}/events"),
        "GET /jobs/ID/takes": lambda: web.get(f"/jobs/{job.id}/takes"),
        "POST /jobs/ID/resume/quote": lambda: web.post(f"/jobs/{job.id}/resume/quote"),
        "GET /assets/ID": lambda: web.get(f"/assets/{asset}"),
        "GET /assets/ID, another session's!": lambda: status_of(web.get(f"/assets/sha256-{'0' * 64}")),
        "prune, nothing!": lambda: runtime.prune(10 * 365 * 86_400),
        "delete_session, a small one!": lambda: runtime.delete_session("customer-1"),
    }


async def measure_calls(store, folder, jobs, clock):
    async with runtime_on(store, folder) as runtime:
        job = await runtime.submit_job(spec("a fox"))
        app = FastAPI()
        app.include_router(create_router(runtime, session=lambda: SESSION, patterns=["text-to-image"]))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as web:
            wanted = calls(runtime, web, job) | {"prune, 500 jobs!": lambda: runtime.prune((jobs - 500) * 60)}
            times = {}
            for name, call in wanted.items():
                if not name.endswith("!"):
                    await call()
                times[name.removesuffix("!")] = await timed(call(), clock)
    return job, times


def measure_commands(folder, job):
    (folder / "orchestral.toml").write_text('[stores]\nfolder = "."\n')
    times = {}
    for words in ("--help", "jobs", "spend --by month", "show ID", "prune --older-than 999w"):
        command, runs = [Path(sys.executable).with_name("orchestral"), *words.replace("ID", job.id).split()], []
        for _ in range(3):
            before = sum(os.times()[2:4])
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            runs.append(sum(os.times()[2:4]) - before)
        times[f"orchestral {words}"] = f"{min(runs) * 1000:,.0f}"
    return times


async def measure(kept, jobs, postgres):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if postgres:
            store = PostgresJobStore(postgres, schema=f"growth_{uuid.uuid4().hex}", timeout=60)
            await fill(store, folder, jobs)
            return (await measure_calls(store, folder, jobs, time.perf_counter))[1]
        if not (built := kept / f"{jobs}.db").exists():
            await fill(store := SqliteJobStore(folder / "new.db"), folder, jobs)
            await store.aclose()
            shutil.move(folder / "new.db", built)
        shutil.copy(built, folder / "jobs.db")
        job, times = await measure_calls(SqliteJobStore(folder / "jobs.db"), folder, jobs, time.process_time)
        return times | measure_commands(folder, job)


async def main(folder, jobs, postgres):
    folder.mkdir(parents=True, exist_ok=True)
    columns = [await measure(folder, count, postgres) for count in jobs]
    print(f"{'':40}", *(f"{count:>16,}" for count in jobs))
    for name in columns[0]:
        print(f"{name:40}", *(f"{column[name]:>16}" for column in columns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--postgres")
    asyncio.run(main(**vars(parser.parse_args())))
