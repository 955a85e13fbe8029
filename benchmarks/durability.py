"""What durability costs on SQLite: take-overs, news between processes, parked and finished jobs, and replay.

usage: python benchmarks/durability.py [MEASURE ...]
Prints a line of JSON for each measure, each taken in new processes. Memory is the resident size, read from /proc.
"""

import argparse
import asyncio
import gc
import json
import mmap
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pydantic import BaseModel

sys.path.append(str(Path(__file__).parents[1]))

from orchestral_core import ExecutionContext, JobSpec, meta, model
from orchestral_patterns import atomic_patterns, text_generation
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import until
from tests.runtime.processes import user_app
from tests.runtime.processes.provider import Provider
from tests.runtime.processes.worker import start_worker

TRIALS = 20
AT_ONCE = 50
calls_made = 0


@model("acme:echo", "text-generation")
async def echo(input, ctx):
    global calls_made
    calls_made += 1
    return input.prompt


class Script(BaseModel):
    name: str
    steps: int = 1


@meta("meta_write-and-ask")
async def write_and_ask(input: Script, ctx: ExecutionContext) -> bool:
    """Take some steps in a row, then ask."""
    for n in range(input.steps):
        await text_generation(ctx, {"prompt": f"{input.name} {n}"})
    return await ctx.ask_user.confirm("Go on?")


def open_runtime(folder):
    store = SqliteJobStore(Path(folder, "jobs.db"))
    return InlineRuntime(store=store, models=[echo], patterns=[*atomic_patterns(), write_and_ask], ask_user="park")


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def spread(seconds):
    return {"trials": len(seconds), "median_s": round(statistics.median(seconds), 3), "max_s": round(max(seconds), 3)}


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def between_processes(folder, trial):
    """Time `trial(provider, owner, other, n)` again and again, at random phases of the processes' polls."""
    seconds = []
    with Provider() as provider:
        async with start_worker(folder, provider.url) as other:
            for n in range(TRIALS):
                async with start_worker(folder, provider.url) as owner:
                    seconds.append(await trial(provider, owner, other, n))
    return spread(seconds)


async def at_a_random_phase():
    await asyncio.sleep(random.uniform(0.1, 0.3))


async def polling(provider, owner, n):
    """A job of the owner's that waits in the provider's queue."""
    prompt = f"fox{n}-queued"
    provider.held.add(prompt)
    job = await owner.start_job(spec := user_app.order("text-to-image", prompt))
    await until(lambda: provider.requests["status", prompt])
    return spec, job


async def take_over(folder):
    """From SIGKILL until an identical submit, already waiting in another process, has the finished job."""

    async def trial(provider, owner, other, n):
        spec, _ = await polling(provider, owner, n)
        waiting = asyncio.create_task(other.submit_job(spec))
        await at_a_random_phase()
        began = time.perf_counter()
        await owner.kill()
        provider.release()
        assert (await waiting).status == "done"
        return time.perf_counter() - began

    return await between_processes(folder, trial)


async def cancel(folder):
    """From `cancel_job` in one process until the owner has stopped the call and told its own waiter."""

    async def trial(provider, owner, other, n):
        _, job = await polling(provider, owner, n)
        waiting = asyncio.create_task(owner.wait_job(job.id))
        await at_a_random_phase()
        seconds = await timed(asyncio.gather(other.cancel_job(job.id), waiting))
        assert waiting.result().status == "cancelled"
        return seconds

    return await between_processes(folder, trial)


async def answer(folder):
    """From `answer` in one process until the next step, in the process that owns the job, reaches the provider."""

    async def trial(provider, owner, other, n):
        provider.held.add(f"fox{n}-right")  # this branch keeps the job from parking
        job = await owner.start_job(user_app.order(user_app.branches, f"fox{n}"))
        while not (waiting := (await other.poll_job(job.id)).waiting):
            await asyncio.sleep(0.01)
        await at_a_random_phase()
        next_step = until(lambda: provider.bill[f"fox{n}-left-colder"])
        return await timed(asyncio.gather(other.answer(waiting[0].id, {"chosen": "colder"}), next_step))

    return await between_processes(folder, trial)


async def submit_many(runtime, spec_of, numbers, outcome):
    numbers = iter(numbers)

    async def lane():
        for n in numbers:
            assert (await runtime.submit_job(spec_of(n))).outcome == outcome

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))


async def parked(folder):
    """What 10,000 parked jobs add to a process that has parked 100."""

    def spec_of(n):
        return JobSpec(pattern_id=write_and_ask.id, input={"name": f"job {n}"})

    async with open_runtime(folder) as runtime:
        sizes = []
        for numbers in (range(-100, 0), range(10_000)):
            await submit_many(runtime, spec_of, numbers, "paused")
            await asyncio.sleep(0.3)
            sizes.append((resident_mb(), len(asyncio.all_tasks())))
    megabytes, tasks = (after - before for before, after in zip(*sizes, strict=True))
    return {"jobs": 10_000, "added_mb": round(megabytes, 1), "added_tasks": tasks}


async def finished(folder):
    """Process size, and the median of 500 submits in a row, after 10,000 and after 100,000 finished jobs."""

    def spec_of(n):
        return JobSpec(pattern_id="text-generation", input={"prompt": f"job {n}"})

    figures, done = {}, 0
    async with open_runtime(folder) as runtime:
        for total in (10_000, 100_000):
            await submit_many(runtime, spec_of, range(done, total), "ok")
            done, cpu = total + 500, time.process_time()
            seconds = [await timed(runtime.submit_job(spec_of(n))) for n in range(total, done)]
            figures[f"after_{total}"] = {
                "submit_ms": round(statistics.median(seconds) * 1000, 2),
                "submit_cpu_ms": round((time.process_time() - cpu) * 1000 / len(seconds), 2),
                "resident_mb": round(resident_mb(), 1),
            }
    return figures


async def replay(folder):
    """Running 1,000 steps in a row up to a question, against replaying them in a new runtime. The best of three."""
    runs, replays = [], []
    for n in range(3):
        async with open_runtime(folder) as runtime:
            spec = JobSpec(pattern_id=write_and_ask.id, input={"name": f"job {n}", "steps": 1000})
            runs.append(await timed(runtime.submit_job(spec)))
            job = await runtime.start_job(spec)
        async with open_runtime(folder) as runtime:
            began = time.perf_counter()
            await runtime.answer(job.waiting[0].id, {"confirmed": True})
            assert (await runtime.wait_job(job.id)).output is True
            replays.append(time.perf_counter() - began)
    assert calls_made == 3000
    return {"steps": 1000, "run_s": round(min(runs), 3), "replay_s": round(min(replays), 3)}


MEASURES = {measure.__name__: measure for measure in (take_over, cancel, answer, parked, finished, replay)}


def take(name):
    with tempfile.TemporaryDirectory() as folder:
        return {"measure": name, **asyncio.run(MEASURES[name](folder))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; by default all")
    for name in parser.parse_args().measures or MEASURES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(json.dumps(process.submit(take, name).result()), flush=True)
