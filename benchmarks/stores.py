"""What the writes of one atomic step cost a job store, with no runtime around them.

usage: python benchmarks/stores.py [--steps N] [--finished N] [--postgres CONNINFO]
Prints the best of three runs for steps in a row and for steps at once. With --postgres, name an empty database.
"""

import argparse
import asyncio
import hashlib
import itertools
import tempfile
import time
from pathlib import Path

from orchestral_core.record import Admit, Call, Emit, Entry, Intent, Lease, Move, RecordStore, Row, Write
from orchestral_runtime.sqlite import SqliteJobStore

OUTPUT = '{"modality":"image","assets":[{"assetId":"sha256-' + "0" * 64 + '","modality":"image"}],"cost":0.04}'
numbers = itertools.count()


def new_row(parent: Row | None = None) -> Row:
    number, now = next(numbers), time.time_ns() // 10**6
    id, key = f"{now:012x}{number:020x}", hashlib.sha256(b"%d" % number).hexdigest()
    root_id, parent_id = (parent.id, parent.id) if parent else (id, None)
    return Row(
        id, root_id, parent_id, "text-to-image", key, "queued", '{"prompt":"a fox"}', "{}", None, "pattern", now, now
    )


def step(root: Row) -> tuple[list[Write], list[Write], list[Write]]:
    row = new_row(root)
    now, name = row.created_at, row.key[:32]
    call = Call(row.id, root.id, root.id, row.id, row.key, row.pattern_id, "draw", "acme:draw", "open", now, 0.04)
    start: list[Write] = [
        Admit(row, family=row.key),
        Entry(root.id, name, f'{{"job":"{row.id}"}}'),
        Emit(root.id, "step:started", now, "{}"),
        Move(row.id, "running", now),
    ]
    end: list[Write] = [
        call._replace(status="billed", cost=0.04, ended_at=now),
        Move(row.id, "done", now, OUTPUT),
        Entry(root.id, name, f'{{"job":"{row.id}","order":1}}'),
        Emit(root.id, "step:completed", now, "{}"),
    ]
    return start, [Intent(call)], end


async def measure(store: RecordStore, steps: int, at_once: int) -> tuple[float, float]:
    root = new_row()
    await store.commit([Admit(root, claim=True)])
    planned = [step(root) for _ in range(steps)]
    batches = [
        ([write for batches in planned[first : first + at_once] for write in batches[phase]], phase == 1)
        for first in range(0, steps, at_once)
        for phase in range(3)
    ]
    cpu, wall = time.process_time(), time.perf_counter()
    for writes, sync in batches:
        await store.commit(writes, Lease(root.id, 1), sync)
    return (time.process_time() - cpu) * 1e6 / steps, (time.perf_counter() - wall) * 1e6 / steps


async def main(steps: int, finished: int, postgres: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store: RecordStore = SqliteJobStore(Path(folder, "jobs.db"))
        if postgres:
            from orchestral_adapters.postgres import PostgresJobStore

            store = PostgresJobStore(postgres)
        for _ in range(finished // 1000):
            await measure(store, 1000, 1000)
        for name, at_once in (("in a row", 1), ("at once", steps)):
            runs = [await measure(store, steps, at_once) for _ in range(3)]
            cpu, wall = map(min, zip(*runs, strict=True))
            print(f"{name}: {cpu:.0f} µs of CPU and {wall:.0f} µs of wall time a step")
        await store.aclose()
        if not postgres:
            print(f"{Path(folder, 'jobs.db').stat().st_size / (finished + 6 * steps):.0f} bytes a step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--finished", type=int, default=0, help="steps to store first")
    parser.add_argument("--postgres")
    asyncio.run(main(**vars(parser.parse_args())))
