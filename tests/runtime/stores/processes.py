"""Other processes that use a store. Each runs one function of this module, and talks in lines of JSON."""

import asyncio
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from orchestral_core import StoreError
from orchestral_core.record import Admit, Emit, Row, RowFilter
from orchestral_runtime import DirectoryMediaStore
from orchestral_runtime.sqlite import SqliteJobStore

NOBODY = 65534


def root(id, **fields):
    return Row(id, id, None, "p", id, "queued", "{}", None, None, "pattern", 1, 1)._replace(**fields)


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def spawned(function, *arguments):
    command = [sys.executable, "-m", "tests.runtime.stores.processes", function.__name__, *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, cwd=Path(__file__).parents[3])
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
        process.stdin.close()
        await process.communicate()


async def heard(process):
    return json.loads(await process.stdout.readline())


def say(value):
    print(json.dumps(value), flush=True)


def open_store(target):
    if not target.startswith("postgresql:"):
        return SqliteJobStore(target, lock_timeout=60)
    from orchestral_adapters.postgres import PostgresJobStore

    return PostgresJobStore(target, timeout=60, reconnect_grace=1)


async def admit_200(target):
    store = open_store(target)
    say("ready")
    sys.stdin.readline()
    rows = [root(f"{os.getpid()}-{n}", key=f"key-{n}") for n in range(200)]
    results = [await store.commit([Admit(row)], sync=False) for row in rows]
    say([row.key for row, (admission,) in zip(rows, results, strict=True) if admission.holder is None])


async def own_a_job(target, how="and-stay"):
    store = open_store(target)
    await store.commit([Admit(root("owned"), claim=True)])
    say("owning")
    if how == "and-stay":
        sys.stdin.readline()


async def own_a_job_and_fork(target):
    store = open_store(target)
    await store.commit([Admit(root("owned"), claim=True)])
    assert await store.row("owned")

    async def outlive_the_parent():
        await store.commit([Admit(root("early"), claim=True)])
        say(await store.orphans(0))
        await until(lambda: store.orphans(0))
        await store.commit([Admit(root("late"))])
        say(await store.orphans(0))

    fork = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(outlive_the_parent()))
    await asyncio.to_thread(fork.start)
    await store.commit([Emit("owned", "after the fork", 1)])
    say([])
    sys.stdin.readline()
    await store.aclose()
    fork.join()


async def look_for_orphans(target):
    store = open_store(target)
    say([await store.orphans(0), len(await store.events("a", 0, 10**6))])
    await store.aclose()


async def write_events(target, count):
    store = open_store(target)
    for _ in range(int(count)):
        await store.commit([Emit("a", "note", 1)], sync=False)
    await store.aclose()


async def hold_slots(target, count):
    store = open_store(target)
    holds = [store.limiter.hold({"acme": 3}, {}) for _ in range(int(count))]
    for hold in holds:
        await hold.__aenter__()
    say("holding")
    sys.stdin.readline()


async def call_under_a_limit(target):
    store = open_store(target)

    async def call():
        async with store.limiter.hold({"acme": 3}, {}):
            began = time.monotonic()
            await asyncio.sleep(0.03)
            return began, time.monotonic()

    say(await asyncio.gather(*(call() for _ in range(30))))
    await store.aclose()


async def outcome(work):
    try:
        await work
    except StoreError as error:
        return error.code
    return "ok"


async def meet_a_read_only_folder(folder):
    folder = Path(folder)
    with tempfile.TemporaryDirectory() as scratch:  # loads modules that the other user may not be able to read
        await DirectoryMediaStore(scratch).put(b"x")
    if os.geteuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
        os.setuid(NOBODY)
    store, media = SqliteJobStore(folder / "jobs.db"), DirectoryMediaStore(folder / "media")
    for id in ("new", "used"):
        for mode in (0o500, 0o700):
            for path in (folder, *folder.rglob("*")):
                path.chmod(mode)
            media = DirectoryMediaStore(media.path)
            say([await outcome(work) for work in (store.commit([Admit(root(id))]), media.check(), media.put(b"x"))])
        await store.aclose()
    say([row.id for row in await store.rows(RowFilter())])


async def run_out_of_room(folder):
    store, media = SqliteJobStore(Path(folder, "jobs.db")), DirectoryMediaStore(Path(folder, "media"))
    await store.commit([Admit(root("a"))])
    batch, data = [Emit("a", "small", 1), Emit("a", "large", 1, "x" * 2**21)], bytes(3 * 2**20)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in ((2**20, unlimited[1]), unlimited):
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        outcomes = [await outcome(store.commit(batch)), await outcome(media.put(data))]
        files = sum(path.is_file() for path in media.path.rglob("*"))
        say([*outcomes, [event.seq for event in await store.events("a", 0, 9)], files])


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
